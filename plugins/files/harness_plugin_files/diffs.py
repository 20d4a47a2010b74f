"""The diff that a human is shown of a change."""

from harness_host import diff_hunks
from harness_plugin_files.access import as_lines, is_binary

LARGEST_SHOWN = 1_000_000  # bytes of a file's old text

_CONTEXT = 3
_MOST_COMPARED = 2000  # lines; comparing takes quadratic time at worst
_MOST_REMOVED = 200  # lines shown of a run that is removed
_STEP = 1 << 16


def diff(path: str, before: bytes | None, after: bytes | None) -> str:
    """A unified diff. Every added line is in it, since a human approves by it."""
    out = [
        "--- /dev/null" if before is None else f"--- a/{path}",
        "+++ /dev/null" if after is None else f"+++ b/{path}",
    ]
    if before and is_binary(before):
        before = f"({len(before):,} bytes that are not text)\n".encode()
    before, after = before or b"", after or b""
    start, old_end, new_end = differing(before, after)
    old, new = _lines(before[start : min(old_end, start + LARGEST_SHOWN)]), _lines(after[start:new_end])
    skipped = before.count(b"\n", 0, start)
    for header, runs in diff_hunks(old, new, most_compared=_MOST_COMPARED, lines_before=skipped):
        out.append(header)
        for sign, lines in runs:
            shown = lines[:_MOST_REMOVED] if sign == "-" else lines
            out += (_marked(sign, line) for line in shown)
            if more := len(lines) - len(shown):
                out.append(f"\\ {more:,} more lines are removed")
    if (unread := old_end - start - LARGEST_SHOWN) > 0:
        out.append(f"\\ {unread:,} more bytes are removed")
    return "\n".join(out)


def differing(before: bytes, after: bytes) -> tuple[int, int, int]:
    """Where the lines that differ start, and where they end in each, with some to spare. Nothing large is copied."""
    most = min(len(before), len(after))
    head = tail = 0
    while head + _STEP <= most and before[head : head + _STEP] == after[head : head + _STEP]:
        head += _STEP
    while head + tail + _STEP < most and before[~tail - _STEP : ~tail] == after[~tail - _STEP : ~tail]:
        tail += _STEP
    start, end = head, len(before) - (tail if before[-1:] == after[-1:] else 0)
    for _ in range(_CONTEXT + 1):
        start = before.rfind(b"\n", max(head - _STEP, 0), max(start - 1, 0)) + 1 or max(head - _STEP, 0)
        end = before.find(b"\n", end, end + _STEP) + 1 or min(end + _STEP, len(before))
    return start, end, len(after) - (len(before) - end)


def _lines(content: bytes | None) -> list[str]:
    *whole, last = as_lines(content or b"").split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])


def _marked(sign: str, line: str) -> str:
    return sign + (line[:-1] if line.endswith("\n") else line + "\n\\ No newline at end of file")
