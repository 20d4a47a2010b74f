"""The rules that an edit leaves a file in one piece."""

import re
from collections.abc import Callable

from harness_host import Check, Fail, Rule, Verdict, Warn, in_thread
from harness_plugin_code.syntax import PARSERS, conflict_fault, may_have_marker, parse_fault

_MEANT_TO_BE_BROKEN = r"(^|/)(_*fixtures_*|test_?data)/|(^|/)tests?/.*(invalid|malformed|broken|bad[_.-])"
_SHORT_BYTES = 20_000  # waking a thread would be much of the work on such a file


class _Soundness(Rule):
    on, verifies = "file", False
    fault: Callable[[str, bytes], Verdict | None]  # of a path and its content

    async def check(self, check: Check) -> Verdict | None:
        path, content = check.path or "", check.content
        fault = self.fault(path, content) if len(content) < _SHORT_BYTES else await in_thread(self.fault, path, content)
        if isinstance(fault, Fail) and check.session and (excuse := await in_thread(self._excuse, path, check)):
            return Warn(f"{fault.message} {excuse}", fault.place)
        return fault

    def _excuse(self, path: str, check: Check) -> str | None:
        """In a run, a fault that the agent did not cause is only a warning."""
        if re.search(_MEANT_TO_BE_BROKEN, path.lower()):
            return "As test data, it may be meant to be so."
        old = next((change.old for change in check.changes if change.path == path), None) or b""
        if conflict_fault(path, old):  # conflicts are resolved one at a time, but all of them before the answer
            return None if check.session and check.session.state.stage.proposal else "The file is still being merged."
        return "It did not parse before the edit either." if old.strip() and self.fault(path, old) else None


class CodeParses(_Soundness):
    """A Python, JSON, TOML or YAML file parses."""

    name, files = "code_parses", tuple(f"*{suffix}" for suffix in PARSERS)
    passes = [Check.of_file("a.py", b"x = 1\n"), Check.of_file("tsconfig.json", b'{"a": 1, /* why */}')]
    fails = [Check.of_file("a.py", b"def f(:\n"), Check.of_file("a.json", b"{,}"), Check.of_file("a.yml", b"a: [")]
    fault = staticmethod(parse_fault)


class NoConflictMarkers(_Soundness):
    """A text file has no markers of a merge conflict."""

    name = "no_conflict_markers"
    passes = [Check.of_file("a.rst", b"Heading\n=======\n")]
    fails = [Check.of_file("a.txt", b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n")]
    fault = staticmethod(conflict_fault)

    def fits(self, check: Check) -> bool:
        # To pass every note and table would make `harness check` call a file checked when no real rule fits it.
        return str(check.path).lower().endswith(tuple(PARSERS)) or may_have_marker(check.content)
