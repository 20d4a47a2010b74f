"""The rule that a change breaks no test."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from harness_host import CHANGES, Change, Check, Key, Rule, Session, Unchecked, Verdict, Warn, events, in_thread
from harness_plugin_code import project
from harness_plugin_code.keeping import RECORDED, recorded_judges

if TYPE_CHECKING:
    from harness_plugin_code.suites import Suite

_LAST_RUN = Key[tuple[object, Verdict | list[Verdict]]]("code.last_run")
_BUILT = r"(^|/)(dist|build|out)/.*\.[cm]?js$|\.(so|dylib|pyd|node|wasm)$"


class TestsPass(Rule):
    """No test that passed before the agent's changes fails after them."""

    name, on, live, root_only = "tests_pass", "answer", True, True
    timeout = math.inf  # each run of the tests has its own limit

    def __init__(self, test_command: str | None, test_seconds: float, suite_seconds: float) -> None:
        self._test_command, self._seconds = test_command, (test_seconds, suite_seconds)

    def fits(self, check: Check) -> bool:
        session = check.session
        if not (session and session.workspace) or session.state.abort:
            return False
        if not session.service(CHANGES):
            return bool((judges := recorded_judges(session)) and judges["had_tests"])
        if not (paths := [change.path for change in _testable(check.changes)]):
            return False
        has_source = any(map(project.language_of, paths))
        return has_source or bool(self._test_command) or project.seems_to_have_tests(session.workspace)

    async def check(self, check: Check, session: Session) -> Verdict | list[Verdict]:
        # An agent that is sent back may answer again with nothing done, and the tests need not run again for that.
        contents = await in_thread(lambda: [(change.path, hash(change.new)) for change in check.changes])
        state = session.state.turn, len(session.state.calls), contents
        last = session.local.get(_LAST_RUN)
        if not last or last[0] != state:
            last = session.local[_LAST_RUN] = state, await self._run(check, session)
        return last[1]

    async def _run(self, check: Check, session: Session) -> Verdict | list[Verdict]:
        from harness_plugin_code.regressions import Comparison
        from harness_plugin_code.trial import Trial

        assert session.workspace
        # Where the user has named a check, that decides whether the run is verified.
        not_run = Warn if project.check_commands(session) else Unchecked
        if not session.service(CHANGES):
            return not_run("The tests were not run: no plugin records what changed. Enable snapshots.")
        changes = _testable(check.changes)
        files: list[str] = await in_thread(list, project.walk(session.workspace))
        if not (plans := await in_thread(self._plan, session.workspace, files, changes)):
            return not_run("Files changed, but no tests were found. Set test_command, if there are some.")
        if not session.executor:
            return not_run("The tests were not run: this run cannot run commands.")
        changed = [change.path for change in changes]
        unrecorded = await in_thread(_unrecorded, session, session.workspace, {*files} - {*changed})
        trial = Trial(session.executor, check.changes)
        verdicts: list[Verdict] = []
        try:
            for suite, related, others in plans:
                if obstacle := await _obstacle(session, suite):
                    verdicts.append(not_run(f"`{suite}` was not run: {obstacle}"))
                    continue
                session.progress(f"Running {suite}")
                comparison = Comparison(trial, suite, *self._seconds, changed, unrecorded)
                verdicts += await comparison.verdicts(related, others)
        finally:
            await trial.close()
        return verdicts

    def _plan(
        self, root: Path, files: Sequence[str], changes: Sequence[Change]
    ) -> list[tuple["Suite", list[str], list[str]]]:
        """Each suite to run, with its related test files and its others."""
        from harness_plugin_code.related import rank
        from harness_plugin_code.suites import suites_for

        plans = []
        added = {change.path for change in changes if change.kind == "added"}
        for suite in suites_for(root, files, [change.path for change in changes], self._test_command):
            related, others = rank(root, files, suite.tests, changes)
            if suite.narrowed and added.intersection(related):
                suite.narrowed = None  # the same command must work on the baseline, which lacks that file
            plans.append((suite, related, others))
        return plans


def _testable(changes: Sequence[Change]) -> list[Change]:
    return [change for change in changes if project.belongs_to_tests(change.path) or not project.is_prose(change.path)]


def _unrecorded(session: Session, root: Path, unchanged: set[str]) -> list[str]:
    """The packages and built files that the run has replaced. Git ignores them, so no snapshot has the old ones."""
    from harness_plugin_code.judges import replaced_packages

    if not (judges := recorded_judges(session)):
        return []
    began, rebuilt = session.root.events(RECORDED)[-1].time, []
    for path in unchanged:
        with suppress(OSError):
            if re.search(_BUILT, path) and (root / path).stat().st_mtime > began:
                rebuilt.append(path)
    return [*replaced_packages(root, judges), *rebuilt]


async def _obstacle(session: Session, suite: "Suite") -> str | None:
    """Tests are code that the agent may have written, so they run only if it may run them, or the user says so."""
    if suite.is_configured:
        return None
    if "shell" not in session.tools:
        return "the agent may not run commands. Set test_command to allow it."
    # A pattern that the user wrote for pytest is meant for the project's pytest, however that is started.
    spellings = dict.fromkeys([str(suite), *(["pytest -q", "python -m pytest -q"] if suite.is_pytest else [])])
    objections = [{each.status for each in await session.objections("shell", {"command": line})} for line in spellings]
    if objections[0] & {"fail", "error"} or any("fail" in statuses for statuses in objections):
        return "a rule forbids it."
    if all("ask" in statuses for statuses in objections):
        question = "Run the project's tests, to see whether the changes broke any?"
        decision = await session.ask(question, kind="approval", preview=str(suite), wait=_is_attended(session))
        if not decision.approved:
            return f"it needs approval. To give that in advance, use --allow 'shell({suite.command})'."
    return None


def _is_attended(session: Session) -> bool:
    """Whether a human has decided a request of this turn, perhaps from another process, and so can decide another."""
    began = session.events(events.TURN_STARTED)[-1:]
    decided = (each for each in session.events(events.DECISION) if each.data["choice"] != "withdrawn")
    return any(decision.seq > turn.seq for decision in decided for turn in began)
