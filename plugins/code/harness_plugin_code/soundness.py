"""The rules that an edit leaves a file in one piece."""

import re
import shlex
from typing import Any

from harness_host import Check, Fail, Rule, Session, Verdict, Warn, in_thread
from harness_plugin_code.baseline import WorkspaceRule, first_seen, since_completion
from harness_plugin_code.tree import Tree

_MEANT_TO_BE_BROKEN = re.compile(r"(^|/)(_*fixtures_*|test_?data)/|(^|/)tests?/.*(invalid|malformed|broken|bad[_.-])")
_GIT_SECONDS = 20
_LOOKED_UP = 20


def _excused(fault: Verdict | None, check: Check, *, of_parsing: bool) -> Verdict | None:
    """In a run, a fault that the agent did not cause is only a warning."""
    if not (isinstance(fault, Fail) and check.session and check.path):
        return fault
    before = first_seen(check.session, check.path) or {}
    if before.get("conflicted"):  # conflicts are resolved one at a time, but all of them before the answer
        excuse = "" if check.session.state.stage.proposal else "The file is still being merged."
    else:
        excuse = "It did not parse before the edit either." if of_parsing and before.get("broken") else ""
    if _MEANT_TO_BE_BROKEN.search(check.path.lower()):
        excuse = "As test data, it may be meant to be so."
    return Warn(f"{fault.message} {excuse}", fault.place) if excuse else fault


class CodeParses(Rule):
    """A Python, JSON, TOML or YAML file parses."""

    name, on = "code_parses", "file"
    files = ("*.py", "*.pyi", "*.json", "*.jsonc", "*.ipynb", "*.toml", "*.yaml", "*.yml")
    passes = [Check.of_file("a.py", b"x = 1\n"), Check.of_file("tsconfig.json", b'{"a": 1, /* why */}')]
    fails = [Check.of_file("a.py", b"def f(:\n"), Check.of_file("a.json", b"{,}"), Check.of_file("a.yml", b"a: [")]

    def check(self, check: Check) -> Verdict | None:
        from harness_plugin_code.syntax import parse_fault

        return _excused(parse_fault(check.path or "", check.content), check, of_parsing=True)


class NoConflictMarkers(Rule):
    """A text file has no markers of a merge conflict."""

    name, on = "no_conflict_markers", "file"
    passes = [Check.of_file("a.rst", b"Heading\n=======\n")]
    fails = [Check.of_file("a.txt", b"<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n")]

    def fits(self, check: Check) -> bool:
        # To pass every note and table would make `harness check` call a file checked when no real rule fits it.
        is_code = CodeParses().covers(check.path)
        return is_code or b"<<<<<<<" in check.content or b">>>>>>>" in check.content

    def check(self, check: Check) -> Verdict | None:
        from harness_plugin_code.syntax import conflict_fault

        return _excused(conflict_fault(check.path or "", check.content), check, of_parsing=False)


class ChangedFilesSound(WorkspaceRule):
    """The files that commands or child agents changed parse too, and have no conflict markers."""

    name = "changed_files_sound"

    async def judge(self, session: Session, baseline: dict[str, Any], tree: Tree) -> list[Verdict]:
        checked = {path for call in session.state.stage.calls if "write" in call.effects for path in call.paths}
        excused = {data["path"] for data in since_completion(session, "code.first_edit") if data.get("broken")}
        paths = [
            path
            for path in tree.changed_since(baseline["last_change"])
            if path not in checked
            and path not in excused
            and not (path.startswith(tuple(tree.inner_repositories)) or _MEANT_TO_BE_BROKEN.search(path.lower()))
        ]
        faults = await in_thread(lambda: [(p, fault) for p in paths if (fault := _fault(p, tree.read(p)))])
        verdicts: list[Verdict] = []
        for path, fault in faults[:_LOOKED_UP]:
            kind = Warn if _fault(path, await _committed(session, path)) else Fail
            verdicts.append(kind(fault.message, f"{path}, {fault.place}" if fault.place else path, path))
        if more := faults[_LOOKED_UP:]:
            verdicts.append(Fail(f"{len(more)} more files are broken, such as {more[0][0]}."))
        return verdicts


def _fault(path: str, content: bytes | None) -> Fail | None:
    from harness_plugin_code.syntax import conflict_fault, parse_fault

    fault = None if content is None else conflict_fault(path, content) or parse_fault(path, content)
    return fault if isinstance(fault, Fail) else None


async def _committed(session: Session, path: str) -> bytes | None:
    """What a command changed was not seen beforehand, so git is asked whether it was broken already."""
    if not session.executor:
        return None
    command = f"git cat-file blob {shlex.quote(f'HEAD:./{path}')}"
    result = await session.executor.run(command, timeout=_GIT_SECONDS)
    is_whole = "bytes left out" not in result.output
    return result.output.encode() if result.exit_code == 0 and is_whole else None
