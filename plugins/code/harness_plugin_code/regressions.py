"""Runs one suite, related tests first, and finds out whose fault each failure is."""

import math
import posixpath
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from harness_host import Fail, Pass, Unchecked, Verdict, Warn, counted, head_and_tail, shorten
from harness_plugin_code.project import belongs_to_tests, is_test_file, listed
from harness_plugin_code.reports import UNNAMED, WHOLE, Report, file_of
from harness_plugin_code.suites import Suite
from harness_plugin_code.trial import Selection, Trial, TrialError

_SHOWN_CHARACTERS = 4000
_QUICK_SECONDS = 5  # a run this short is repeated whole, so that a failure which depends on other tests recurs
_RERUN_SECONDS = 15
# A regression fails every time after the change and never before it. The order defeats a test that alternates.
_RERUNS_BEFORE = (False, False, True, False)
_MOST_ARGUMENTS = 200
_PATIENCE_SECONDS = 30  # after this long, the first run is examined for a hang, so that one does not cost test_seconds
_HIDDEN = "If it is installed from a folder that the sandbox hides, add that to `readable` under [plugins.shell]."
_KINDS = {
    "broken": "Passed before this change, and fail now",
    "broken or new": "Fail now, and did not before this change",
    "lost": "Passed before this change, and no longer run",
    "new": "New tests that fail",
    "old": "Failing before this change too",
    "flaky": "Flaky, since they both passed and failed on the same files",
}


@dataclass
class Comparison:
    """One suite's runs for one answer."""

    trial: Trial
    suite: Suite
    test_seconds: float
    suite_seconds: float
    changed: Sequence[str]  # paths
    unrecorded: Sequence[str] = ()  # changed packages and built files, which the baseline cannot have as they were
    _reports: list[Report] = field(default_factory=list)
    _baseline_failed: bool = False  # as a whole, so that it says nothing about single tests
    _blame: dict[str, set[str]] = field(default_factory=lambda: {kind: set() for kind in _KINDS})

    async def verdicts(self, related: Sequence[str], others: Sequence[str]) -> list[Verdict]:
        """Run the tests, and say how they did. The paths are those of test files, the likeliest to break first."""
        try:
            return await self._in_stages(related, others)
        except TrialError as error:
            if failed := self._listed({test for report in self._reports for test in report.failed}):
                return [Fail(f"These tests fail: {failed}. It is not known whether they did before: {error}.")]
            return [Unchecked(f"`{self.suite}` could not be run: {error}.")]

    async def _in_stages(self, related: Sequence[str], others: Sequence[str]) -> list[Verdict]:
        suite, began = self.suite, time.monotonic()
        related, others = ([posixpath.relpath(p, suite.folder or ".") for p in each] for each in (related, others))
        can_choose = suite.is_pytest or (suite.narrowed and len(related) <= _MOST_ARGUMENTS)
        if not (related and others and can_choose):
            # With nothing to run first, the whole suite is what is related.
            budget = self.suite_seconds if not related else None
            await self._run_first(Selection([*related, *others], budget=budget))
            return self._conclusion(len(related), is_whole=self._reports[0].is_complete)
        await self._run_first(Selection(related, only=True))
        left = self.suite_seconds - (time.monotonic() - began)
        if left >= 1 and not self._faults:
            await self._run(Selection(others, without=related, budget=left), left)
        is_whole = len(self._reports) == 2 and all(report.is_complete for report in self._reports)
        return self._conclusion(len(related), is_whole=is_whole)

    @property
    def _faults(self) -> list[str]:
        """The kinds of blame that fail the run."""
        # A failing test that comes with no change to the code is how a bug is shown.
        new = () if all(map(belongs_to_tests, self.changed)) else ("broken or new", "new")
        # A human may have agreed to a conftest.py that skips tests.
        lost = () if any(path.endswith("conftest.py") for path in self.changed) else ("lost",)
        return [kind for kind in ("broken", *lost, *new) if self._blame[kind]]

    @property
    def _edited_tests(self) -> list[str]:
        """The changed files that may hold tests, as any Rust file may."""
        return [path for path in self.changed if is_test_file(path) or path.endswith(".rs")]

    def _listed(self, tests: set[str], most: int = 5) -> str:
        """The tests, each with its error."""
        errors = {test: error for report in self._reports for test, error in report.errors.items() if error}
        return listed((f"{test} ({errors[test]})" if test in errors else test for test in tests), most)

    async def _run_first(self, selection: Selection) -> None:
        # If the runner cannot say which test is running, a slow new one would look like a hang.
        if (self.suite.is_pytest or not self._edited_tests) and self.test_seconds > _PATIENCE_SECONDS:
            await self._run(selection, _PATIENCE_SECONDS)
            if self._faults or not self._reports[0].timed_out:
                return
        await self._run(selection, self.test_seconds, earlier=self._reports.pop() if self._reports else None)

    async def _run(self, selection: Selection, seconds: float, earlier: Report | None = None) -> None:
        """With `earlier`, go on from a run that was stopped."""
        began = time.monotonic()
        rest = replace(selection, without=sorted(earlier.finished_files)) if earlier else selection
        report = await self.trial.run(self.suite, rest, seconds)
        self._reports.append(report := report.after(earlier) if earlier else report)
        is_quick = not earlier and time.monotonic() - began < _QUICK_SECONDS
        if failed := report.failed.difference(*self._blame.values()):
            await self._assign_blame(failed, report, selection, is_quick)
        if report.timed_out:
            await self._find_hangs(report, selection, seconds)
        if (
            report.is_complete
            and not self._faults
            and (is_quick or self.suite.is_pytest or report.pass_count is not None)
        ):
            with suppress(TrialError):  # most projects skip some tests, so a skip alone is no ground for doubt
                await self._find_lost(report, selection, seconds)

    async def _find_hangs(self, report: Report, selection: Selection, seconds: float) -> None:
        """It is a hang, and not just a slow test, if it used to take a fraction of that time."""
        is_unknown = len(self._reports) == 1 and not (report.hung or report.passed or report.failed)
        running = {WHOLE: seconds} if is_unknown else report.hung
        if hung := {test: spent for test, spent in running.items() if spent > seconds / 2}:
            limit = max(min(hung.values()) / 4, min(seconds, _QUICK_SECONDS))
            before = await self.trial.run(self.suite, _narrowed(selection, {*hung}), limit, before=True)
            self._blame["broken"] |= {f"{test} (it hangs)" for test in hung if before.outcome(test) == "passed"}

    async def _find_lost(self, report: Report, selection: Selection, seconds: float) -> None:
        """Find the tests that a change to the code keeps from running. `tests_kept` judges changes to the tests."""
        edited = {posixpath.relpath(path, self.suite.folder or ".") for path in self._edited_tests}
        suspects = {test for test in report.not_run if file_of(test) not in edited}
        if suspects and not (edited and report.passed is None):
            baseline = await self.trial.run(self.suite, _narrowed(selection, suspects), seconds, before=True)
            self._blame["lost"] |= replace(report, not_run=suspects).lost_since(baseline)

    async def _assign_blame(self, failed: set[str], report: Report, selection: Selection, is_quick: bool) -> None:
        is_alone = self.suite.is_pytest and not is_quick
        kinds, baseline = await self._repeat(failed, _narrowed(selection, failed) if is_alone else selection)
        # A test may depend on those before it. Alone, it then passes, or fails on the baseline in another way.
        unsure = {
            test
            for test, kind in kinds.items()
            if kind == "flaky" or (kind == "old" and _gist(baseline, test) != _gist(report, test))
        }
        if is_alone and unsure:
            ran = {file_of(test) for test in (*(report.passed or ()), *report.failed)}
            together = Selection([*(path for path in selection.order if path in ran), *ran - {*selection.order}], True)
            second, _ = await self._repeat(unsure, together, seconds=math.inf)
            kinds |= {test: kind for test, kind in second.items() if kind == "broken"}
        for test, kind in kinds.items():
            self._blame[kind].add(test)
        self._baseline_failed |= WHOLE in baseline.failed and WHOLE not in report.failed

    async def _repeat(
        self, failed: set[str], selection: Selection, seconds: float = _RERUN_SECONDS
    ) -> tuple[dict[str, str], Report]:
        """Run tests on both sides, for about that long. Gives each one's kind of blame, and the baseline's report."""
        baseline, began = await self.trial.run(self.suite, selection, self.test_seconds, before=True), time.monotonic()
        if baseline.timed_out and (baseline.passed is None or "absent" in map(baseline.outcome, failed)):
            raise TrialError("on the files as they were, the tests did not finish in time (test_seconds)")
        kinds = {test: "old" for test in failed if baseline.outcome(test) == "failed"}
        for number, before in enumerate(_RERUNS_BEFORE):
            if not (suspects := failed - kinds.keys()) or (number and time.monotonic() - began > seconds):
                break
            again = await self.trial.run(self.suite, selection, self.test_seconds, before=before)
            kinds |= {each: "flaky" for each in suspects if again.outcome(each) == ("failed" if before else "passed")}
        for test in failed - kinds.keys():
            if baseline.passed is None and self._edited_tests:  # a runner that names only failures cannot tell
                kinds[test] = "broken or new"
            else:
                kinds[test] = "new" if baseline.outcome(test) == "absent" else "broken"
        return kinds, baseline

    def _doubt(self, related: int, *, is_whole: bool) -> str | None:
        """Why the runs show nothing, although no test is known to have broken."""
        first, last = self._reports[0], self._reports[-1]
        cause = _likely_cause(last.output)
        if any(report.crashed for report in self._reports):
            return f"`{self.suite}` could not run all of its tests. {cause}"
        if self._blame["lost"]:
            return f"`{self.suite}` runs fewer tests than before."
        if not is_whole and not (related and first.is_complete):
            return f"`{self.suite}` did not finish in time ({'test' if first.timed_out else 'suite'}_seconds)."
        if not (any(report.has_passes for report in self._reports) or self._blame["flaky"]):
            return f"No test passed under `{self.suite}`, so it shows nothing. {cause}"
        if related and not first.has_passes and first.failed & self._blame["old"] - {WHOLE}:
            return f"No test related to the change passed, before it or after. {_likely_cause(first.output)}"
        if last.failed & {WHOLE, UNNAMED} & self._blame["old"]:
            return f"`{self.suite}` failed before this change too, and does not name the tests that fail. {cause}"
        if self._baseline_failed:
            return f"Some tests fail, and `{self.suite}` could not run any on a copy of the files as they were."
        if self._blame["old"] and self.unrecorded:
            return f"The tests that fail may have passed before these were replaced: {listed(self.unrecorded)}."
        return None

    def _conclusion(self, related: int, *, is_whole: bool) -> list[Verdict]:
        last, faults = self._reports[-1], self._faults
        remarks: list[Verdict] = [
            Warn(f"{_KINDS[kind]}: {self._listed(named)}.")
            for kind, tests in self._blame.items()
            if kind not in faults and (named := tests - {WHOLE, UNNAMED} if kind == "old" else tests)
        ]
        if faults:
            said = " ".join(f"{_KINDS[kind]}: {self._listed(self._blame[kind], 10)}." for kind in faults)
            return [*remarks, Fail(f"{said}\n`{self.suite}`:\n{head_and_tail(last.output.strip(), _SHOWN_CHARACTERS)}")]
        if doubt := self._doubt(related, is_whole=is_whole):
            return [*remarks, Unchecked(doubt.strip())]
        # Another runner's second run repeats the tests of its first.
        passed = sum(len(each.passed or ()) for each in self._reports) or max(
            each.pass_count or 0 for each in self._reports
        )
        result = f"{counted(passed, 'test')} passed" if passed else "no test broke" if remarks else "it passed"
        if is_whole:
            return [Pass(f"`{self.suite}` ran the whole suite: {result}."), *remarks]
        scope = f"ran the tests related to the change ({counted(related, 'file')})"
        scope += " and some others" if len(self._reports) > 1 and last.passed else ""
        rest = f"The whole suite was not run: it does not fit in {self.suite_seconds:g} s (suite_seconds)."
        return [Pass(f"`{self.suite}` {scope}: {result}. {rest}"), *remarks]


def _gist(report: Report, test: str) -> str:
    """A test's error, without the numbers, addresses and paths that differ between runs."""
    return re.sub(r"\S*[\d/]\S*", "", report.errors.get(test, ""))[:60]


def _likely_cause(output: str) -> str:
    lines = output.strip().splitlines() or [""]
    found = (line for line in lines if re.search(r"Error: |not found|No module", line))
    cause = shorten(next(found, lines[-1]).removeprefix("E "), 200)
    return f"{cause}. {_HIDDEN}" if "No module" in cause else cause


def _narrowed(selection: Selection, tests: set[str]) -> Selection:
    """Just these tests, where their names say which files hold them."""
    files = sorted(set(map(file_of, tests)))
    return (
        Selection(files, only=True, tests=sorted(tests)) if all(each.endswith(".py") for each in files) else selection
    )
