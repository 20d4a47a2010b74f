"""A session's changes as a patch."""

import json
import os
from collections.abc import Iterator

from harness_host import LoopState, SetupError, diff_hunks
from harness_plugin_snapshots.record import FileChange, add_up, standing_steps
from harness_plugin_snapshots.store import Copies
from harness_plugin_snapshots.tracker import Steps
from harness_plugin_snapshots.versions import NO_COPY, Version, form_of

_MOST_COMPARED = 5000  # lines; comparing takes quadratic time at worst


def changes_of(state: LoopState, copies: Copies, turn: int | None = None) -> list[FileChange]:
    """What one turn changed, or else all of them. Turns that were undone are left out."""
    if turn is not None and not 1 <= turn <= state.turn:
        raise SetupError(f"Session {state.session} has the turns 1 to {state.turn}, and no turn {turn}.")
    net: Steps = {}
    add_up(net, (step for step in standing_steps(state) if turn in (None, step.turn)))
    return [FileChange(path, *versions, copies) for path, versions in sorted(net.items())]


def patch(change: FileChange) -> bytes:
    """In git's format, so `git apply` takes it. A file that cannot be shown gets one line that says why."""
    old, new = change.old or b"", change.new or b""
    for version, content in ((change.before, change.old), (change.after, change.new)):
        if version and (content is None or b"\0" in content[:8000]):
            why = "it is binary" if content else NO_COPY.get(form_of(version), "there is no copy of it")
            return os.fsencode(f"# {_quoted(change.path)} is {change.kind}, and not shown: {why}.\n")
    first, second, modes = _quoted(f"a/{change.path}"), _quoted(f"b/{change.path}"), _modes(change)
    lines = [f"diff --git {first} {second}", *modes]
    if old != new:
        lines += (f"--- {first if change.before else '/dev/null'}", f"+++ {second if change.after else '/dev/null'}")
    return os.fsencode("\n".join(lines) + "\n") + b"".join(_hunks(_lines(old), _lines(new)))


def _modes(change: FileChange) -> list[str]:
    before, after = _mode(change.before), _mode(change.after)
    if change.kind != "modified":
        return [f"new file mode {after}" if change.after else f"deleted file mode {before}"]
    return [] if before == after else [f"old mode {before}", f"new mode {after}"]


def _mode(version: Version) -> str:
    form = form_of(version)
    is_program = form == "program" or (form.isdigit() and int(form, 8) & 0o100)
    return "120000" if form == "link" else "100755" if is_program else "100644"


def _quoted(path: str) -> str:
    quoted = json.dumps(path, ensure_ascii=False)
    return path if quoted[1:-1] == path else quoted


def _lines(content: bytes) -> list[bytes]:
    *whole, last = content.split(b"\n")
    return [line + b"\n" for line in whole] + ([last + b"\n\\ No newline at end of file\n"] if last else [])


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    for header, runs in diff_hunks(old, new, most_compared=_MOST_COMPARED):
        yield f"{header}\n".encode()
        yield from (sign.encode() + line for sign, lines in runs for line in lines)
