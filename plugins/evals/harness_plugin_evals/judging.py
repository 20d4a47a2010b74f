"""Applies a case's rules to a run that has ended."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from harness_host import Check, Finding, Globs, HarnessAgent, History, Host, Layer, Rule, RuleEngine, Verifier
from harness_plugin_evals.attempts import Attempt
from harness_plugin_evals.cases import Case, files_in, write_files


class Judges:
    """A case's rules, in a host of their own, so that the agent is never told of them."""

    def __init__(self, case: Case, layers: list[Layer], source: Path, workspace: Path | None = None) -> None:
        declared = {"plugins": {"kit": {"rules": case.rules}}} if case.rules else {}
        self._case, self._host = case, Host([*layers, Layer(str(source), declared, is_file=True)])
        names = [*case.rules, *case.judges]
        self._verifier = Verifier(host=self._host, workspace=workspace, only=names, where=lambda _: bool(names))
        for rule in self._verifier:
            if compile_now := getattr(rule, "compile", None):  # a faulty expression would otherwise fail every run
                compile_now()

    def protected(self, workspace: Path) -> dict[str, bytes]:
        """The content of the files that must stay unchanged."""
        globs = Globs(self._case.unchanged)
        return {path: file.read_bytes() for path, file in files_in(workspace).items() if globs.matches(path)}

    async def objections(self, attempt: Attempt, workspace: Path, before: dict[str, bytes]) -> list[Finding]:
        """Every finding but a pass or a warning. `before` is what `protected` gave before the run."""
        now = self.protected(workspace)
        changed = (path for path, content in before.items() if now.get(path) != content)
        findings = [Finding("unchanged", "file", "fail", "It was changed or deleted.", subject=p) for p in changed]
        write_files(workspace, self._case.hidden_files)
        async with AsyncExitStack() as stack:
            session = None
            if any(map(_needs_session, self._verifier)):  # it runs no turn, and lends its sandbox and its model
                agent = HarnessAgent(host=self._host, workspace=workspace)
                session = (await stack.enter_async_context(agent.open())).session
            for rule in self._verifier:
                checks = list(self._checks(rule, attempt, workspace))
                if rule.on == "file" and not checks:
                    findings.append(
                        Finding(rule.name, "file", "fail", f"No file matches {', '.join(rule.files or '*')}.")
                    )
                for check in checks:
                    findings += await RuleEngine([rule]).check(
                        replace(check, session=session if _needs_session(rule) else None)
                    )
        return [finding for finding in findings if finding.status not in ("pass", "warn")]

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


def _needs_session(rule: Rule) -> bool:
    return bool(rule.live or rule.needs or rule.takes_session)
