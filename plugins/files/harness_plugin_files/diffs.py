"""The diff that a human is shown of a change."""

from collections.abc import Sequence

from harness_plugin_files.access import as_lines, is_binary

LARGEST_SHOWN = 1_000_000  # bytes of a file's old text

_CONTEXT = 3
_MOST_COMPARED = 2000  # lines; comparing takes quadratic time at worst
_MOST_REMOVED = 200  # lines shown of a run that is removed
_STEP = 1 << 16


def diff(path: str, before: bytes | None, after: bytes | None) -> str:
    """A unified diff. Every added line is in it, since a human approves by it."""
    from difflib import SequenceMatcher

    out = [
        "--- /dev/null" if before is None else f"--- a/{path}",
        "+++ /dev/null" if after is None else f"+++ b/{path}",
    ]
    if before and is_binary(before):
        before = f"({len(before):,} bytes that are not text)\n".encode()
    before, after = before or b"", after or b""
    start, old_end, new_end = differing(before, after)
    old, new = _lines(before[start : min(old_end, start + LARGEST_SHOWN)]), _lines(after[start:new_end])
    head, tail = shared_ends(old, new)
    skipped, unseen = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    old, new = old[skipped : len(old) - unseen], new[skipped : len(new) - unseen]
    skipped += before.count(b"\n", 0, start)
    groups = [[("replace", 0, len(old), 0, len(new))]]
    if max(len(old), len(new)) <= _MOST_COMPARED:
        groups = list(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT))
    for group in groups:
        out.append(f"@@ -{_span(skipped, group[0][1], group[-1][2])} +{_span(skipped, group[0][3], group[-1][4])} @@")
        for kind, old_from, old_to, new_from, new_to in group:
            if kind == "equal":
                out += (_marked(" ", line) for line in old[old_from:old_to])
                continue
            out += (_marked("-", line) for line in old[old_from : min(old_to, old_from + _MOST_REMOVED)])
            if (more := old_to - old_from - _MOST_REMOVED) > 0:
                out.append(f"\\ {more:,} more lines are removed")
            out += (_marked("+", line) for line in new[new_from:new_to])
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


def shared_ends(old: Sequence[str], new: Sequence[str]) -> tuple[int, int]:
    """How many items the two have in common at their start, and then at their end."""
    most = min(len(old), len(new))
    head = next((at for at in range(most) if old[at] != new[at]), most)
    return head, next((at for at in range(most - head) if old[~at] != new[~at]), most - head)


def _lines(content: bytes | None) -> list[str]:
    *whole, last = as_lines(content or b"").split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])


def _span(skipped: int, start: int, end: int) -> str:
    return f"{skipped + start + (end > start)},{end - start}"


def _marked(sign: str, line: str) -> str:
    return sign + (line[:-1] if line.endswith("\n") else line + "\n\\ No newline at end of file")
