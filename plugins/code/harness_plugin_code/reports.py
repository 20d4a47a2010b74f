"""What one run of a suite found, read from our pytest plugin's report or from any runner's output."""

import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Literal

from harness_host import CommandResult, counted, shorten

WHOLE = "the suite as a whole"  # stands for a failure that names no test
UNNAMED = "a test or step that the runner does not name"  # in a run where others passed

_FAILED = (
    r"^\s*not ok \d+ (?:- )?(?!.*# (?:TODO|SKIP))(.+)",  # TAP
    r"^\s*✖ (?!failing tests|\d+ problem)(.+?)(?: \([\d.]+ms\))?$",  # node --test
    r"^\s*● (?!Console$)(.+)",  # Jest
    r"^\s*FAIL +(.+ > .+|\S+ \[.*\])",  # Vitest
    r"^  \d+\) (.+(?:\n {7,}\S.*)*?):$",  # Mocha
    r"^\s*--- FAIL: (\S+)|^FAIL\t(\S+) \[\w+ failed\]",  # Go
    r"^test (.+) \.\.\. FAILED",  # Cargo
    r"^(?:FAIL|ERROR): (\w+ \(.+?\))",  # unittest
    r"^(?:FAILED|ERROR) (\S+\.py\S*)",  # pytest, when something else starts it
)
# Where the error begins in what a runner prints below a test's name, and the traceback or next part that ends it.
_ERROR = (
    r"(?m)\A - |^ *error: (?:\|-)?|^ *(?=[\w.]*(?:Error|Exception)(?: \[\w+\])?(?::|$)|expect(?:\(|ed:)|\S+\.go:\d)"
    r"|panicked at .*"
)
_AFTER_ERROR = (
    r"(?m)^ *(?:at[ :]|code:|stack\b|note:|[-=⎯]{3}|\.\.\.|[>❯]? *\d+ ?\||❯|[-+] [eE]xpected|FAIL|\d+ failed)"
)
_ERROR_CHARACTERS = 160
_PASS_COUNT = r"(?m)\b(\d+) (?:passed|passing)\b|^\W*pass +(\d+)$"
_FILE_COUNT = r"(?m)^\s*(?:Test Suites:|Test Files|Snapshots:).*"  # Jest and Vitest count these as passed too
_SKIPS = r"(?m)\b[1-9]\d* (?:skipped|pending|ignored)\b|\bskipped[= ][1-9]"
_NO_TESTS = r"(?m)^No tests? (?:files )?found"


@dataclass
class Report:
    """The outcome of one run."""

    output: str
    is_complete: bool
    failed: set[str] = field(default_factory=set)
    passed: set[str] | None = None  # `None` if the runner does not name them
    has_passes: bool = False
    hung: dict[str, float] = field(default_factory=dict)  # what was running when time ran out, and for how long
    timed_out: bool = False
    crashed: bool = False  # the runner ended by itself before it had run every test
    not_run: set[str] = field(default_factory=set)  # skipped files and tests, and tests that were not collected
    pass_count: int | None = None  # from the summary of a runner that does not name them
    errors: dict[str, str] = field(default_factory=dict)  # in one line, for each failed test that gave one
    finished_files: set[str] = field(default_factory=set)  # those whose tests have all run, if that is known

    def after(self, earlier: "Report") -> "Report":
        """This report, together with that of the run which it continued."""
        if not earlier.finished_files:
            return self
        passed, failed, not_run = (
            {test for test in tests if file_of(test) in earlier.finished_files}
            for tests in (earlier.passed or (), earlier.failed, earlier.not_run)
        )
        return replace(
            self,
            passed=passed.union(self.passed or ()),
            failed=failed | self.failed,
            not_run=not_run | self.not_run,
            has_passes=self.has_passes or bool(passed),
            errors=earlier.errors | self.errors,
        )

    def outcome(self, test: str) -> Literal["passed", "failed", "absent"]:
        """How a test did here. The name may also be that of a file which failed to load in another run."""
        if self.passed is None:
            return "failed" if {test, WHOLE} & self.failed or not self.is_complete else "passed"
        if test in self.failed or test in self.hung:
            return "failed"
        if test in self.passed or any(
            test == WHOLE or each.startswith((f"{test}::", f"{test}/")) for each in self.passed
        ):
            return "passed"
        # Its file may not have loaded, or its parameters may be named anew in each run.
        function = _function(test)
        is_alike = (
            each == WHOLE or test.startswith(f"{each}::") or each.startswith((f"{function}[", f"{test}::"))
            for each in self.failed
        )
        return "failed" if any(is_alike) else "absent"

    def lost_since(self, baseline: "Report") -> set[str]:
        """The tests that passed in the baseline, and neither passed nor failed here."""
        if self.passed is None:
            missing = (baseline.pass_count or 0) - (self.pass_count or 0) - len(self.failed - baseline.failed)
            return {counted(missing, "test")} if missing > 0 else set()
        ran = {_function(test) for test in self.passed | self.failed}  # parameters may come from the changed code
        gone = {test for test in baseline.passed or () if test in self.not_run or _function(test) not in ran}
        return {test for test in gone if {test, file_of(test), _without_class(test)} & self.not_run}


def _function(test: str) -> str:
    return test.partition("[")[0]


def file_of(test: str) -> str:
    """The file in a name that pytest gives a test."""
    return test.partition("::")[0]


def _without_class(test: str) -> str:
    return f"{file_of(test)}::{_function(test).rpartition('::')[2]}"


def from_output(result: CommandResult) -> Report:
    """The report of a runner that is known only by its exit code and what it prints."""
    output = re.sub(r"\x1b\[[\d;]*m", "", result.output)
    if result.exit_code is None:
        return Report(output, is_complete=False, timed_out=True)
    count = _pass_count(output)
    not_run = {WHOLE} if count is None or re.search(_SKIPS, output) else set()
    # npm starts `posttest` only once the tests have passed. It is often an audit, which needs the network.
    if result.exit_code == 0 or re.search(r"(?m)^> (?:\S+ )?posttest\b", output):
        has_passes = count != 0 and not re.search(_NO_TESTS, output)
        return Report(output, is_complete=True, has_passes=has_passes, not_run=not_run, pass_count=count)
    has_passes = bool(count or re.search(r"(?m)^\s*ok\s", output))
    errors = _failures(output) or {UNNAMED if has_passes else WHOLE: _error_in(output)}
    return Report(output, True, {*errors}, has_passes=has_passes, not_run=not_run, pass_count=count, errors=errors)


def _pass_count(output: str) -> int | None:
    """How many tests passed, by the runner's summaries. `None` if it printed none."""
    counts = [int("".join(each)) for each in re.findall(_PASS_COUNT, re.sub(_FILE_COUNT, "", output))]
    for ran, ending in re.findall(r"(?m)^Ran (\d+) tests? in .*\s+((?:OK|FAILED|NO TESTS).*)", output):  # unittest
        counts.append(max(0, int(ran) - sum(map(int, re.findall(r"=(\d+)", ending)))))
    return sum(counts) if counts else 0 if re.search(r"(?m)^\s*Tests:? +\d+ skipped", output) else None


def _failures(output: str) -> dict[str, str]:
    """Each failed test, with its error."""
    output = re.split(r"(?m)^(?:✖ failing tests:|Summary of all failing tests)$", output)[-1]  # it repeats them all
    found = [match for form in _FAILED for match in re.finditer(form, output, re.MULTILINE)]
    found.sort(key=lambda match: match.start())
    apart = dict(re.findall(r"(?ms)^---- (\S+) stdout ----$(.*?)(?=^---- |^failures:)", output))  # Cargo
    failed: dict[str, str] = {}
    for match, following in zip_longest(found, found[1:]):
        name = " ".join(re.sub(r"(?:file://)?/\S*/", "", match[match.lastindex or 0]).split())
        error = _error_in(apart.get(name) or output[match.end() : following and following.start()])
        while name in failed:  # names need not be unique
            name += "'"
        failed[name] = error
    return failed


def _error_in(text: str) -> str:
    start = re.search(_ERROR, text)
    return shorten(re.split(_AFTER_ERROR, text[start.end() :], maxsplit=1)[0], _ERROR_CHARACTERS) if start else ""


def from_pytest(result: CommandResult, lines: str, ended_at: float) -> Report:
    """The report of a run with the plugin in `injected/reporter.py`."""
    outcomes: dict[str, set[str]] = defaultdict(set)
    running: dict[str, float] = {}
    errors: dict[str, str] = {}
    for line in lines.splitlines():
        with suppress(ValueError):  # a kill may cut the last line
            kind, test, time, error = json.loads(line)
            if kind == "failed":
                errors.setdefault(test, shorten(error, _ERROR_CHARACTERS))
            if kind == "started":
                running[test] = ended_at - time
            elif kind == "finished":
                running.pop(test, None)
            else:
                outcomes[kind].add(test)
    failed = outcomes["failed"]
    if crashed := result.exit_code is not None and not outcomes["end"]:
        failed |= running.keys() or {WHOLE}
    elif result.exit_code not in (None, 0, 5) and not (failed or outcomes["passed"]):
        failed.add(WHOLE)
    if WHOLE in failed:
        errors[WHOLE] = _error_in(re.sub(r"(?m)^E ", "", result.output))
    passed = outcomes["passed"] - failed
    return Report(
        result.output,
        is_complete="complete" in outcomes["end"],
        failed=failed,
        passed=passed,
        has_passes=bool(passed),
        hung=running if result.exit_code is None else {},
        crashed=crashed,
        not_run=outcomes["not run"],
        timed_out=result.exit_code is None,
        errors=errors,
        finished_files=outcomes["file finished"],
    )
