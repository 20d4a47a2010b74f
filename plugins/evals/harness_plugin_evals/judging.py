"""Applies a case's rules to a run that has ended."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from harness_host import (
    Check,
    Finding,
    Globs,
    HarnessAgent,
    History,
    Host,
    Layer,
    LazyModel,
    Profile,
    Rule,
    RuleEngine,
    SetupError,
    Verifier,
)
from harness_plugin_evals.attempts import Attempt
from harness_plugin_evals.cases import Case, files_in, write_files


@dataclass(frozen=True)
class _Change:
    """A file that the run changed, as `check.changes` has it."""

    path: str
    kind: Literal["added", "modified", "deleted"]
    old: bytes | None
    file: Path

    @property
    def new(self) -> bytes | None:
        return self.file.read_bytes() if self.file.is_file() else None


class Judges:
    """A case's rules, in a host of their own, so that the agent is never told of them."""

    def __init__(self, case: Case, profile: Profile, source: Path) -> None:
        if taken := case.rules.keys() & Verifier(host=profile.host, workspace=profile.workspace).known_names:
            raise SetupError(
                f"In {source}, the rule {min(taken)} has the name of an installed rule. "
                "Rename it or, to use the installed one, name that in `judges`."
            )
        declared = {"plugins": {"kit": {"rules": case.rules}}} if case.rules else {}
        self._case, self._host = case, Host([*profile.layers, Layer(str(source), declared, is_file=True)])
        names = [*case.rules, *case.judges]
        self._verifier = Verifier(host=self._host, workspace=profile.workspace, only=names, where=lambda _: bool(names))
        self._rules = [copy.copy(rule) for rule in self._verifier]
        for rule in self._rules:
            rule.level = "fail"  # a rule that only warns the agent, as in shadow mode, could otherwise never object
            if compile_now := getattr(rule, "compile", None):  # a faulty expression would otherwise fail every run
                compile_now()

    def remember(self, workspace: Path) -> dict[str, bytes]:
        """The content of the files whose changes matter: all, for an installed rule, and else the `unchanged` ones."""
        unchanged = Globs(self._case.unchanged)
        files = files_in(workspace).items()
        return {path: file.read_bytes() for path, file in files if self._case.judges or unchanged.matches(path)}

    async def objections(self, attempt: Attempt, workspace: Path, before: Mapping[str, bytes]) -> list[Finding]:
        """Every finding but a pass or a warning. `before` is what `remember` gave before the run."""
        changes, unchanged = list(self._changes(workspace, before)), Globs(self._case.unchanged)
        findings = [
            Finding("unchanged", "file", "fail", f"It was {change.kind}.", subject=change.path)
            for change in changes
            if change.kind != "added" and unchanged.matches(change.path)
        ]
        write_files(workspace, self._case.hidden_files)
        async with AsyncExitStack() as stack:
            session = None
            if any(rule.needs_session for rule in self._rules):  # for its sandbox and model; it runs no turn
                use = {"shell"} & self._host.plugins.keys()
                agent = HarnessAgent(LazyModel(self._host), use=use, host=self._host, workspace=workspace)
                session = (await stack.enter_async_context(agent.open())).session
            for rule in self._rules:
                engine = RuleEngine([rule], timeout=self._host.settings.limits.tool_seconds)
                checks = list(self._checks(rule, attempt, workspace))
                if rule.on == "file" and not checks:
                    globs = ", ".join(rule.files or ["*"])
                    findings.append(Finding(rule.name, "file", "fail", f"No file matches {globs}."))
                lent = session if rule.needs_session else None
                for check in checks:
                    findings += await engine.check(replace(check, session=lent, changes=changes))
        # A rule such as `tests_pass` is skipped if no code changed, and doing nothing must not solve a case.
        if not (findings or self._case.unchanged) and all(r.on == "answer" and r.verifies for r in self._rules):
            return [Finding(rule.name, "answer", "unchecked", "It did not apply to this run.") for rule in self._rules]
        return [finding for finding in findings if finding.status not in ("pass", "warn")]

    def _changes(self, workspace: Path, before: Mapping[str, bytes]) -> Iterator[_Change]:
        now = files_in(workspace)
        for path, old in before.items():
            if path not in now:
                yield _Change(path, "deleted", old, workspace / path)
            elif now[path].read_bytes() != old:
                yield _Change(path, "modified", old, now[path])
        if self._case.judges:
            yield from (_Change(path, "added", None, file) for path, file in now.items() if path not in before)

    def _checks(self, rule: Rule, attempt: Attempt, workspace: Path) -> Iterator[Check]:
        history, task = attempt.history, self._case.task
        if rule.on == "task":
            yield Check("task", task)
        elif rule.on == "answer":
            yield Check("answer", attempt.answer, data=attempt.answer, history=history)
        elif rule.on == "file":
            for path, file in files_in(workspace).items():
                if rule.covers(path):
                    yield Check.of_file(path, file.read_bytes(), history=history)
        else:
            calls = history.calls()
            for index, call in enumerate(calls):
                if rule.covers(call.tool) and (rule.on == "tool_call" or call.ok):
                    value = call.arguments if rule.on == "tool_call" else call.result
                    action, earlier = self._verifier.action_of(call.tool), History(calls[:index], (), task)
                    yield Check(rule.on, value, call.tool, call.arguments, action, history=earlier)
