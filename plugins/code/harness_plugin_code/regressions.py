"""Runs one suite, related tests first, and finds out whose fault each failure is."""

import posixpath
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness_host import Fail, Pass, Unchecked, Verdict, Warn, counted, head_and_tail, shorten
from harness_plugin_code.project import listed
from harness_plugin_code.reports import WHOLE, Report
from harness_plugin_code.suites import Suite
from harness_plugin_code.trial import Selection, Trial, TrialError

_SHOWN_CHARACTERS = 4000
_QUICK_SECONDS = 5  # a run this short is repeated whole, so that a failure which depends on other tests recurs
_RERUN_SECONDS = 15
# A regression fails every time after the change and never before it. The order defeats a test that alternates.
_RERUNS_BEFORE = (False, False, True, False)
_MOST_ARGUMENTS = 200


@dataclass
class Comparison:
    """One suite's runs for one answer. `only_tests_changed` says that the project's own code is as it was."""

    trial: Trial
    suite: Suite
    test_seconds: float
    suite_seconds: float
    only_tests_changed: bool
    _reports: list[Report] = field(default_factory=list)
    _blame: dict[str, set[str]] = field(default_factory=lambda: {k: set() for k in ("broken", "new", "old", "flaky")})

    async def verdicts(self, related: Sequence[str], others: Sequence[str]) -> list[Verdict]:
        """Run the tests, and say how they did. The paths are those of test files, the likeliest to break first."""
        try:
            return await self._in_stages(related, others)
        except TrialError as error:
            if failed := listed(test for report in self._reports for test in report.failed):
                return [Fail(f"These tests fail: {failed}. It is not known whether they did before: {error}.")]
            return [Unchecked(f"`{self.suite}` could not be run: {error}.")]

    async def _in_stages(self, related: Sequence[str], others: Sequence[str]) -> list[Verdict]:
        suite, began = self.suite, time.monotonic()
        related, others = ([posixpath.relpath(p, suite.folder or ".") for p in each] for each in (related, others))
        can_choose = suite.is_pytest or (suite.narrowed and len(related) <= _MOST_ARGUMENTS)
        if not (related and others and can_choose):
            # With nothing to run first, the whole suite is what is related.
            hopeless_after = self.suite_seconds if not related else None
            await self._run(Selection([*related, *others], budget=hopeless_after), self.test_seconds)
            return self._conclusion(len(related), is_whole=self._reports[0].is_complete)
        await self._run(Selection(related, only=True), self.test_seconds)
        left = self.suite_seconds - (time.monotonic() - began)
        if left >= 1 and not self._faults:
            await self._run(Selection(others, without=related, budget=left), left)
        is_whole = len(self._reports) == 2 and all(report.is_complete for report in self._reports)
        return self._conclusion(len(related), is_whole=is_whole)

    @property
    def _faults(self) -> set[str]:
        # A failing test that comes with no change to the code is how a bug is shown.
        return (
            set()
            if self.only_tests_changed and not self._blame["broken"]
            else self._blame["broken"] | self._blame["new"]
        )

    async def _run(self, selection: Selection, seconds: float) -> None:
        began = time.monotonic()
        self._reports.append(report := await self.trial.run(self.suite, selection, seconds))
        is_quick = time.monotonic() - began < _QUICK_SECONDS
        if failed := report.failed.difference(*self._blame.values()):
            await self._assign_blame(failed, selection, is_quick)
        if report.passed is None and not report.is_complete and len(self._reports) == 1:
            report.hung = {WHOLE: seconds}
        if hung := {test: spent for test, spent in report.hung.items() if spent > seconds / 2}:
            # It is a hang, and not just a slow test, if it used to take a fraction of that time.
            limit = max(min(hung.values()) / 4, min(seconds, _QUICK_SECONDS))
            before = await self.trial.run(self.suite, _narrowed(selection, {*hung}), limit, before=True)
            self._blame["broken"] |= {f"{test} (it hangs)" for test in hung if before.outcome(test) == "passed"}

    async def _assign_blame(self, failed: set[str], selection: Selection, is_quick: bool) -> None:
        async def rerun(tests: set[str], *, before: bool) -> Report:
            chosen = selection if is_quick or not self.suite.is_pytest else _narrowed(selection, tests)
            return await self.trial.run(self.suite, chosen, self.test_seconds, before=before)

        baseline, began = await rerun(failed, before=True), time.monotonic()
        self._blame["old"] |= {test for test in failed if baseline.outcome(test) == "failed"}
        suspects = failed - self._blame["old"]
        for number, before in enumerate(_RERUNS_BEFORE):
            if not suspects or (number and time.monotonic() - began > _RERUN_SECONDS):
                break
            again = await rerun(suspects, before=before)
            self._blame["flaky"] |= {
                each for each in suspects if again.outcome(each) == ("failed" if before else "passed")
            }
            suspects -= self._blame["flaky"]
        # A runner that names only its failures cannot show that a test is new.
        may_be_new = baseline.passed is None and self.only_tests_changed
        for test in suspects:
            self._blame["new" if may_be_new or baseline.outcome(test) == "absent" else "broken"].add(test)

    def _conclusion(self, related: int, *, is_whole: bool) -> list[Verdict]:
        blame, last = self._blame, self._reports[-1]
        remarks: list[Verdict] = [
            Warn(f"{words}: {listed(blame[kind])}.")
            for kind, words in (
                ("old", "Failing before this change too"),
                ("flaky", "Flaky, since they both passed and failed on the same files"),
                ("new", "New tests that fail"),
            )
            if blame[kind] - self._faults
        ]
        if self._faults:
            kinds = (("broken", "Passed before this change, and fail now"), ("new", "New tests that fail"))
            said = " ".join(f"{words}: {listed(blame[kind], 10)}." for kind, words in kinds if blame[kind])
            return [*remarks, Fail(f"{said}\n`{self.suite}`:\n{head_and_tail(last.output.strip(), _SHOWN_CHARACTERS)}")]
        if not is_whole and not (related and self._reports[0].is_complete):
            setting = "test_seconds" if related or not self.suite.is_pytest else "suite_seconds"
            return [*remarks, Unchecked(f"`{self.suite}` did not finish in time ({setting}).")]
        if not (any(report.has_passes for report in self._reports) or blame["flaky"]):
            ending = shorten(_likely_cause(last.output), 200)
            return [*remarks, Unchecked(f"No test passed under `{self.suite}`, so it shows nothing. {ending}".strip())]
        passed = sum(len(report.passed or ()) for report in self._reports)
        result = f"{counted(passed, 'test')} passed" if passed else "no test broke" if remarks else "it passed"
        if is_whole:
            return [Pass(f"`{self.suite}` ran the whole suite: {result}."), *remarks]
        scope = f"ran the tests related to the change ({counted(related, 'file')})"
        scope += " and some others" if len(self._reports) > 1 and last.passed else ""
        rest = f"The whole suite was not run: it does not fit in {self.suite_seconds:g} s (suite_seconds)."
        return [Pass(f"`{self.suite}` {scope}: {result}. {rest}"), *remarks]


def _likely_cause(output: str) -> str:
    lines = output.strip().splitlines() or [""]
    return next((line for line in lines if re.search(r"Error: |not found|No module", line)), lines[-1])


def _narrowed(selection: Selection, tests: set[str]) -> Selection:
    """Just these tests, where their names say which files hold them."""
    files = sorted({test.partition("::")[0] for test in tests})
    return (
        Selection(files, only=True, tests=sorted(tests)) if all(each.endswith(".py") for each in files) else selection
    )
