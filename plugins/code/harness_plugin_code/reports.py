"""What one run of a suite found, read from our pytest plugin's report or from any runner's output."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from harness_host import CommandResult, counted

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
    not_run: set[str] = field(default_factory=set)  # skipped tests, and files with tests that were not collected
    pass_count: int | None = None  # from the summary of a runner that does not name them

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
        return {test for test in gone if {test, test.partition("::")[0]} & self.not_run}


def _function(test: str) -> str:
    return test.partition("[")[0]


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
    failed = _failures(output) or {UNNAMED if has_passes else WHOLE}
    return Report(output, is_complete=True, failed=failed, has_passes=has_passes, not_run=not_run, pass_count=count)


def _pass_count(output: str) -> int | None:
    """How many tests passed, by the runner's summaries. `None` if it printed none."""
    counts = [int("".join(each)) for each in re.findall(_PASS_COUNT, re.sub(_FILE_COUNT, "", output))]
    for ran, ending in re.findall(r"(?m)^Ran (\d+) tests? in .*\s+((?:OK|FAILED|NO TESTS).*)", output):  # unittest
        counts.append(max(0, int(ran) - sum(map(int, re.findall(r"=(\d+)", ending)))))
    return sum(counts) if counts else 0 if re.search(r"(?m)^\s*Tests:? +\d+ skipped", output) else None


def _failures(output: str) -> set[str]:
    found = (match[match.lastindex or 0] for form in _FAILED for match in re.finditer(form, output, re.MULTILINE))
    failed: set[str] = set()
    for name in (" ".join(re.sub(r"(?:file://)?/\S*/", "", each).split()) for each in found):
        while name in failed:  # names need not be unique
            name += "'"
        failed.add(name)
    return failed


def from_pytest(result: CommandResult, lines: str, ended_at: float) -> Report:
    """The report of a run with the plugin in `injected/reporter.py`."""
    outcomes: dict[str, set[str]] = {"passed": set(), "failed": set(), "not run": set(), "end": set()}
    running: dict[str, float] = {}
    for line in lines.splitlines():
        with suppress(ValueError):  # a kill may cut the last line
            kind, test, time = json.loads(line)
            if kind == "started":
                running[test] = ended_at - time
            elif kind == "finished":
                running.pop(test, None)
            else:
                outcomes.setdefault(kind, set()).add(test)
    failed = outcomes["failed"]
    if crashed := result.exit_code is not None and not outcomes["end"]:
        failed |= running.keys() or {WHOLE}
    elif result.exit_code not in (None, 0, 5) and not (failed or outcomes["passed"]):
        failed.add(WHOLE)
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
    )
