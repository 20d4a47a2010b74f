"""What one run of a suite found, read from our pytest plugin's report or from any runner's output."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

from harness_host import CommandResult

WHOLE = "the suite as a whole"  # stands for a failure that names no test
_UNNAMED = "a test or step that the runner does not name"  # in a run where others passed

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
_PASSED = r"(?m)\b[1-9]\d* (?:passed|passing)\b|^\W*pass +[1-9]|^\s*ok\s"
_NO_TESTS = r"(?m)^Ran 0 tests|^\W*tests 0$|^\s*0 passing|^No tests? (?:files )?found"


@dataclass
class Report:
    """The outcome of one run."""

    output: str
    is_complete: bool
    failed: set[str] = field(default_factory=set)
    passed: set[str] | None = None  # `None` if the runner does not name them
    has_passes: bool = False
    hung: dict[str, float] = field(default_factory=dict)  # what was running when time ran out, and for how long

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
        function = test.partition("[")[0]
        is_alike = (
            each == WHOLE or test.startswith(f"{each}::") or each.startswith((f"{function}[", f"{test}::"))
            for each in self.failed
        )
        return "failed" if any(is_alike) else "absent"


def from_output(result: CommandResult) -> Report:
    """The report of a runner that is known only by its exit code and what it prints."""
    output = re.sub(r"\x1b\[[\d;]*m", "", result.output)
    if result.exit_code is None:
        return Report(output, is_complete=False)
    # npm starts `posttest` only once the tests have passed. It is often an audit, which needs the network.
    if result.exit_code == 0 or re.search(r"(?m)^> (?:\S+ )?posttest\b", output):
        return Report(output, is_complete=True, has_passes=not re.search(_NO_TESTS, output))
    failed = _failures(output)
    ran = re.search(r"(?m)^Ran (\d+) tests", output)
    has_passes = bool(re.search(_PASSED, output)) or bool(ran and int(ran[1]) > len(failed))
    return Report(output, is_complete=True, failed=failed or {_UNNAMED if has_passes else WHOLE}, has_passes=has_passes)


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
    outcomes: dict[str, set[str]] = {"passed": set(), "failed": set(), "end": set()}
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
    if result.exit_code is not None and not outcomes["end"]:  # it crashed, or something made it exit
        failed |= running.keys() or {WHOLE}
    elif result.exit_code not in (None, 0, 5) and not (failed or outcomes["passed"]):
        failed.add(WHOLE)
    passed = outcomes["passed"] - failed
    is_complete = "complete" in outcomes["end"]
    return Report(result.output, is_complete, failed, passed, bool(passed), running if result.exit_code is None else {})
