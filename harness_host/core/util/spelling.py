"""Finds the name that was meant. `harness --help` imports this, so it stays light."""

from collections.abc import Iterable


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence with the valid name nearest to `name`, or with all of them if none is near."""
    from difflib import get_close_matches

    names = sorted(valid)
    if nearest := get_close_matches(name.lower(), names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."


def near_miss(name: str, valid: Iterable[str]) -> str | None:
    """The valid name of which `name` is most likely a misspelling: another letter case, or two characters off."""
    from difflib import SequenceMatcher

    def distance(other: str) -> int:
        a, b = (text.lower().replace("-", "_") for text in (name, other))
        return len(a) + len(b) - 2 * sum(block.size for block in SequenceMatcher(None, a, b).get_matching_blocks())

    nearest = min(sorted(valid), key=distance, default=None)
    return nearest if nearest is not None and distance(nearest) <= min(2, len(name) // 2) else None
