"""The rules that an edit leaves a file in one piece."""

import re

from harness_host import Check, Fail, Rule, Verdict, Warn

_MEANT_TO_BE_BROKEN = re.compile(r"(^|/)(_*fixtures_*|test_?data)/|(^|/)tests?/.*(invalid|malformed|broken|bad[_.-])")


def _excused(fault: Verdict | None, check: Check, *, of_parsing: bool) -> Verdict | None:
    """In a run, a fault that the agent did not cause is only a warning."""
    from harness_plugin_code.syntax import conflict_fault, parse_fault

    if not (isinstance(fault, Fail) and check.session and check.path):
        return fault
    old = next((change.old for change in check.changes if change.path == check.path), None) or b""
    excuse = ""
    if conflict_fault(check.path, old):  # conflicts are resolved one at a time, but all of them before the answer
        excuse = "" if check.session.state.stage.proposal else "The file is still being merged."
    elif of_parsing and old.strip() and parse_fault(check.path, old):
        excuse = "It did not parse before the edit either."
    if _MEANT_TO_BE_BROKEN.search(check.path.lower()):
        excuse = "As test data, it may be meant to be so."
    return Warn(f"{fault.message} {excuse}", fault.place) if excuse else fault


class CodeParses(Rule):
    """A Python, JSON, TOML or YAML file parses."""

    name, on, verifies = "code_parses", "file", False
    files = ("*.py", "*.pyi", "*.json", "*.jsonc", "*.ipynb", "*.toml", "*.yaml", "*.yml")
    passes = [Check.of_file("a.py", b"x = 1\n"), Check.of_file("tsconfig.json", b'{"a": 1, /* why */}')]
    fails = [Check.of_file("a.py", b"def f(:\n"), Check.of_file("a.json", b"{,}"), Check.of_file("a.yml", b"a: [")]

    def check(self, check: Check) -> Verdict | None:
        from harness_plugin_code.syntax import parse_fault

        return _excused(parse_fault(check.path or "", check.content), check, of_parsing=True)


class NoConflictMarkers(Rule):
    """A text file has no markers of a merge conflict."""

    name, on, verifies = "no_conflict_markers", "file", False
    passes = [Check.of_file("a.rst", b"Heading\n=======\n")]
    fails = [Check.of_file("a.txt", b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n")]

    def fits(self, check: Check) -> bool:
        # To pass every note and table would make `harness check` call a file checked when no real rule fits it.
        is_code = CodeParses().covers(check.path)
        return is_code or b"<<<<<<<" in check.content or b">>>>>>>" in check.content

    def check(self, check: Check) -> Verdict | None:
        from harness_plugin_code.syntax import conflict_fault

        return _excused(conflict_fault(check.path or "", check.content), check, of_parsing=False)
