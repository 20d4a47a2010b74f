"""Compares two lists of lines for a unified diff."""

from collections.abc import Iterator, Sequence
from typing import AnyStr

_CONTEXT = 3


def shared_ends(old: Sequence[object], new: Sequence[object]) -> tuple[int, int]:
    """How many items the two have in common at their start, and then at their end."""
    most = min(len(old), len(new))
    head = next((at for at in range(most) if old[at] != new[at]), most)
    return head, next((at for at in range(most - head) if old[~at] != new[~at]), most - head)


def diff_hunks(
    old: list[AnyStr], new: list[AnyStr], *, most_compared: int, lines_before: int = 0
) -> Iterator[tuple[str, list[tuple[str, list[AnyStr]]]]]:
    """Each hunk's `@@` line, and its runs of lines, each with its sign: a space, `-` or `+`.

    Comparing takes quadratic time at worst, so a changed stretch of over `most_compared` lines is replaced whole.
    `lines_before` is how many lines of the file come before those given.
    """
    from difflib import SequenceMatcher

    head, tail = shared_ends(old, new)
    start, unseen = max(head - _CONTEXT, 0), max(tail - _CONTEXT, 0)
    old, new = old[start : len(old) - unseen], new[start : len(new) - unseen]
    head, tail, start = head - start, tail - unseen, start + lines_before
    groups = [
        [
            ("equal", 0, head, 0, head),
            ("replace", head, len(old) - tail, head, len(new) - tail),
            ("equal", len(old) - tail, len(old), len(new) - tail, len(new)),
        ]
    ]
    if max(len(old), len(new)) <= most_compared:
        groups = list(SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT))
    for group in groups:
        runs = []
        for kind, old_from, old_to, new_from, new_to in group:
            before, after = old[old_from:old_to], new[new_from:new_to]
            runs += [(" ", before)] if kind == "equal" else [("-", before), ("+", after)]
        yield f"@@ -{_span(start, group[0][1], group[-1][2])} +{_span(start, group[0][3], group[-1][4])} @@", runs


def _span(skipped: int, start: int, end: int) -> str:
    return f"{skipped + start + (end > start)},{end - start}"
