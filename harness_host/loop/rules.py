"""Runs rules. A rule that raises, times out or returns nonsense has not passed."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any

from harness_host.records.calling import call
from harness_host.records.config import Limits
from harness_host.records.errors import StoreError, describe
from harness_host.records.rules import Ask, Check, Fail, Finding, Pass, Rule, Verdict, as_rule

_DEFAULT_SECONDS: float = Limits.model_fields["tool_seconds"].default


class RuleEngine:
    """A set of rules. Given to a run as `verifier=`, they apply beside the installed ones."""

    def __init__(self, rules: Iterable[Rule] = (), *, timeout: float = _DEFAULT_SECONDS) -> None:
        self._by_subject: dict[str, list[Rule]] = {}
        self._timeout = timeout
        for rule in rules:
            self.register(rule)

    def register(self, rule: Rule) -> Rule:
        rule = as_rule(rule)
        peers = self._by_subject.setdefault(rule.on, [])
        if not any(peer is rule or _same_installed(peer, rule) for peer in peers):
            peers.append(rule)
        return rule

    def __iter__(self) -> Iterator[Rule]:
        return (rule for rules in self._by_subject.values() for rule in rules)

    def covering(self, on: str, name: str | None = None) -> list[Rule]:
        """The rules on that subject whose scope takes in the tool or the file."""
        return [rule for rule in self._by_subject.get(on, ()) if rule.covers(name)]

    async def check(self, check: Check) -> list[Finding]:
        """What every rule that applies has to say."""
        findings = []
        for rule in self.covering(check.on, check.path if check.on == "file" else check.tool):
            findings += await self._apply(rule, check)
        return findings

    async def _apply(self, rule: Rule, check: Check) -> list[Finding]:
        seconds = rule.timeout or self._timeout
        deadline = asyncio.timeout(seconds)
        try:
            if not rule.fits(check):
                return []
            judge = check.session.host.wrapped(check.session, "rule", _judge) if check.session else _judge
            async with deadline:
                findings: list[Finding] = await judge(rule, check)
            return findings
        except StoreError:
            raise
        except Exception as error:
            cause = f"took more than {seconds:g} s" if deadline.expired() else f"raised {describe(error)}"
            return [_finding(rule, check, "error", Fail(f"The rule {cause}"))]


async def _judge(rule: Rule, check: Check) -> list[Finding]:
    said = await call(rule.check, check, **({"session": check.session} if rule.takes_session else {}))
    return [_finding(rule, check, verdict.status, verdict) for verdict in _verdicts(said)]


def _finding(rule: Rule, check: Check, status: str, verdict: Verdict) -> Finding:
    return Finding(
        rule.name,
        check.on,
        "warn" if rule.level == "warn" and status in ("fail", "ask", "error") else status,
        str(verdict.message),
        verdict.place,
        subject=check.path if check.on == "file" else verdict.subject or check.tool,
        tool=check.tool,
        step=check.session.state.steps if check.session else 0,
        remember=isinstance(verdict, Ask) and verdict.remember,
    )


def _same_installed(one: Rule, other: Rule) -> bool:
    scope = ("plugin", "name", "tools", "files")
    return bool(one.plugin) and all(getattr(one, key) == getattr(other, key) for key in scope)


def _verdicts(said: object) -> list[Verdict]:
    if said is None or said is True:
        return [Pass()]
    if said is False:
        return [Fail("The check failed.")]
    verdicts: list[Any] = list(said) if isinstance(said, list | tuple | Iterator) else [said]
    if not all(isinstance(verdict, Verdict) for verdict in verdicts):
        raise TypeError(f"a rule returns None, Pass, Fail, Ask, Warn or Unchecked, not {said!r:.80}")
    return verdicts or [Pass()]
