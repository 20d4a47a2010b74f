"""What happened to each file, whichever agent or command did it."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from harness_host import StoryEntry
from harness_plugin_report.entries import Block, diff_lines, hunks

_CUT = re.compile(r"^\\ (?!No newline)", re.MULTILINE)  # the line that stands for what a diff leaves out


@dataclass
class FileChange:
    """What a session did to one file. A change by a command has no diff."""

    path: str
    is_new: bool
    kind: str = ""
    diffs: list[Block] = field(default_factory=list)
    added: int = 0
    removed: int = 0
    is_counted: bool = True  # no diff leaves lines out, so `added` and `removed` are exact


def file_changes(story: Iterable[StoryEntry], root: str) -> list[FileChange]:
    """In the order of their first changes. `story` is of the session `root` and its descendants."""
    files: dict[str, FileChange] = {}
    touched: set[str] = set()  # since the last completed turn, which is the span that an ending's `changes` cover

    def note(path: str, kind: str) -> FileChange:
        change = files.setdefault(path, FileChange(path, is_new=kind in ("added", "created")))
        change.kind = "deleted" if kind == "deleted" else "added" if change.is_new else "modified"
        touched.add(path)
        return change

    for told in sorted(story, key=lambda told: told.time):
        for each in told.changes:
            note(each["path"], each["kind"])
        # An ending that lists nothing proves nothing, since no plugin may have watched the workspace.
        reverted = touched - {each["path"] for each in told.changes} if told.changes else ()
        for path in files.keys() & (told.paths if told.kind == "restored" else reverted):
            files[path].kind = "last change undone"
        if (told.kind, told.status, told.session) == ("ended", "completed", root):
            touched.clear()
        elif told.kind == "diff":
            change = note(told.path, told.status)
            change.diffs.append(Block("", diff := hunks(told.text), "diff"))
            marks = Counter(mark for mark, _ in diff_lines(diff))
            change.added += marks["added"]
            change.removed += marks["removed"]
            change.is_counted &= not _CUT.search(told.text)
    return list(files.values())
