"""Chooses rules and runs them. It needs no loop: a run, a replay and another framework's guardrail all use it."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness_host.core.plugins.host import Host
from harness_host.core.spec.checks import Check
from harness_host.core.spec.config import Limits
from harness_host.core.spec.errors import SetupError, StoreError, describe, refuse_unknown
from harness_host.core.spec.history import EarlierMessages, History
from harness_host.core.spec.rules import Ask, Fail, Finding, Pass, Rule, Unchecked, Verdict, as_rule
from harness_host.core.spec.tools import EFFECTS, Action
from harness_host.core.util.calling import call, run_sync
from harness_host.core.util.spelling import near_miss

Judge = Callable[[Rule, Check], Awaitable[list[Finding]]]

_DEFAULT_SECONDS: float = Limits.model_fields["tool_seconds"].default


async def judge(rule: Rule, check: Check) -> list[Finding]:
    """Call one rule. This raises whatever the rule raises."""
    said = await call(rule.check, check, **({"session": check.session} if rule.takes_session else {}))
    return [_finding(rule, check, verdict.status, verdict) for verdict in _verdicts(said)]


class RuleEngine:
    """A set of rules. Given to a run as `verifier=`, they apply beside the installed ones.

    A rule that raises, times out or returns nonsense has not passed.
    """

    def __init__(self, rules: Iterable[Rule] = (), *, timeout: float = _DEFAULT_SECONDS) -> None:
        self._by_subject: dict[str, list[Rule]] = {}
        self._timeout = timeout
        self.judge: Judge = judge  # a run puts its middleware around this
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
        if check.on == "file":  # rules that never wait must not keep Ctrl-C from a caller that has many files
            await asyncio.sleep(0)
        findings = []
        for rule in self.covering(check.on, check.path if check.on == "file" else check.tool):
            findings += await self._apply(rule, check)
        return findings

    async def _apply(self, rule: Rule, check: Check) -> list[Finding]:
        seconds, deadline = rule.timeout or self._timeout, None
        try:
            if not rule.fits(check):
                return []
            if reason := self._why_not(rule, check):
                return [_finding(rule, check, "unchecked", Unchecked(reason))]
            async with asyncio.timeout(seconds) as deadline:
                return await self.judge(rule, check)
        except StoreError:
            raise
        except Exception as error:
            cause = f"took more than {seconds:g} s" if deadline and deadline.expired() else f"raised {describe(error)}"
            return [_finding(rule, check, "error", Fail(f"The rule {cause}"))]

    def _why_not(self, rule: Rule, check: Check) -> str | None:
        return None


class Verifier(RuleEngine):
    """Applies the installed rules, as the settings have them, to a task, a call, a result, a file or an answer.

    It needs no session, so it can guard any other agent. Each method returns every rule's findings; refuse if one
    `failed` or has the status `ask`. A `history` is a `History`, or the messages so far as Chat Completions dicts.
    A rule that needs a live session says `unchecked`. Each method has an async twin whose name starts with `a`.

    Args:
        rules: Rules to apply beside the installed ones.
        host: Has the installed rules and the settings. By default, a `Host` with default settings.
        workspace: Where rule sources look for rule files.
        only: Apply just the rules with these names, even if they are switched off.
        where: Apply just the rules for which this is true.
    """

    def __init__(
        self,
        rules: Iterable[Rule] = (),
        *,
        host: Host | None = None,
        workspace: str | Path | None = None,
        only: Collection[str] = (),
        where: Callable[[Rule], bool] | None = None,
    ) -> None:
        self.host = host or Host()
        self.host.check()
        super().__init__(timeout=self.host.settings.limits.tool_seconds)
        self._workspace = None if workspace is None else Path(workspace).resolve()
        self._given, self._only, self._where = [as_rule(each) for each in rules], only, where
        self._loaded = [source.load(self._workspace) for source in self.host.rule_sources]
        self._choose()
        refuse_unknown("There is no rule", only, self.known_names)

    def refresh(self) -> bool:
        """Take up the rules that their sources have changed, and say whether there were any."""
        loaded = [source.load(self._workspace) for source in self.host.rule_sources]
        if has_changed := any(new is not old for new, old in zip(loaded, self._loaded, strict=True)):
            self._loaded = loaded
            self._choose()
        return has_changed

    def check_tables(self, other_names: Collection[str] = (), *, complete: bool = False) -> None:
        """Refuse a `[rules.NAME]` table that names no rule.

        Unless the known names are `complete`, it may be for a provider's rule, and only a near miss is refused.
        """
        known = {*self.known_names, *other_names}
        unknown = self.host.settings.rules.keys() - known
        for name in sorted(unknown):
            if (near := near_miss(name, known)) or complete:
                hint = f"Did you mean {near!r}?" if near else f"The rules are: {', '.join(sorted(known))}."
                raise SetupError(f"The settings have a table [rules.{name}], but there is no such rule. {hint}")

    def _choose(self) -> None:
        sourced = [
            with_attributes(as_rule(rule), plugin=rule.plugin or source.plugin)
            for source, rules in zip(self.host.rule_sources, self._loaded, strict=True)
            for rule in rules
        ]
        candidates = [*self.host.rules.values(), *sourced, *self._given]
        self.known_names = {rule.name for rule in candidates}
        self._by_subject = {}
        for rule in map(self.host.configured, candidates):
            if (rule.name in self._only if self._only else rule.enabled) and (not self._where or self._where(rule)):
                self.register(rule)

    def _why_not(self, rule: Rule, check: Check) -> str | None:
        return "It needs a live session." if rule.needs_session and not check.session else None

    async def atask(self, text: str, history: History | EarlierMessages = ()) -> list[Finding]:
        return await self.check(Check("task", text, history=_history(history)))

    async def acall(
        self, tool: str, arguments: dict[str, Any], history: History | EarlierMessages = ()
    ) -> list[Finding]:
        action = self.action_of(tool)
        return await self.check(Check("tool_call", arguments, tool, arguments, action, history=_history(history)))

    async def aresult(
        self, tool: str, arguments: dict[str, Any], result: Any, history: History | EarlierMessages = ()
    ) -> list[Finding]:
        action = self.action_of(tool)
        return await self.check(Check("tool_result", result, tool, arguments, action, history=_history(history)))

    async def afile(self, path: str, content: bytes, history: History | EarlierMessages = ()) -> list[Finding]:
        return await self.check(Check.of_file(path, content, history=_history(history)))

    async def aanswer(self, text: str, history: History | EarlierMessages = ()) -> list[Finding]:
        return await self.check(Check("answer", text, data=text, history=_history(history)))

    def task(self, text: str, history: History | EarlierMessages = ()) -> list[Finding]:
        return run_sync(self.atask(text, history))

    def call(self, tool: str, arguments: dict[str, Any], history: History | EarlierMessages = ()) -> list[Finding]:
        return run_sync(self.acall(tool, arguments, history))

    def result(
        self, tool: str, arguments: dict[str, Any], result: Any, history: History | EarlierMessages = ()
    ) -> list[Finding]:
        return run_sync(self.aresult(tool, arguments, result, history))

    def file(self, path: str, content: bytes, history: History | EarlierMessages = ()) -> list[Finding]:
        return run_sync(self.afile(path, content, history))

    def answer(self, text: str, history: History | EarlierMessages = ()) -> list[Finding]:
        return run_sync(self.aanswer(text, history))

    def action_of(self, tool: str) -> Action:
        """What a call is taken to do outside a run: an installed tool's declared effects, and otherwise all."""
        return Action(known.declared_effects if (known := self.host.tools.get(tool)) else EFFECTS)


def with_attributes(rule: Rule, **attributes: object) -> Rule:
    """The rule or, if these differ from its own, a copy that has them."""
    if all(getattr(rule, key) == value for key, value in attributes.items()):
        return rule
    changed = copy.copy(rule)
    vars(changed).update(attributes)
    return changed


def _history(given: History | EarlierMessages) -> History:
    return given if isinstance(given, History) else History.from_messages(given)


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


def _verdicts(said: object) -> Sequence[Verdict]:
    if said is None or said is True:
        return [Pass()]
    if said is False:
        return [Fail("The check failed.")]
    verdicts: list[Any] = list(said) if isinstance(said, list | tuple | Iterator) else [said]
    if not all(isinstance(verdict, Verdict) for verdict in verdicts):
        raise TypeError(f"a rule returns None, Pass, Fail, Ask, Warn or Unchecked, not {said!r:.80}")
    return verdicts or [Pass()]
