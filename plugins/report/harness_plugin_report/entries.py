"""The page's units: an entry is one line that opens to show its blocks."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from harness_host import Image, head_and_tail, shorten, to_json

Tone = Literal["plain", "good", "warn", "bad"]

_LONGEST = 20_000  # characters of one block


@dataclass
class Block:
    label: str
    text: str = ""
    form: Literal["code", "prose", "markdown", "diff"] = "code"
    image: Image | None = None

    def __post_init__(self) -> None:
        self.text = head_and_tail(self.text, _LONGEST, "; `harness show --events` has them")


@dataclass
class Entry:
    kind: str  # model, tool, retry, wait, rule, message, agent, compaction or note; a heading is `turn`
    title: str
    summary: str = ""
    badge: str = ""
    tone: Tone = "plain"
    blocks: list[Block] = field(default_factory=list)
    start: float = 0.0  # on the session's clock, which stands still while no process runs it
    seconds: float | None = None
    anchor: str = ""
    step: int | None = None
    child: str | None = None


def pretty(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def brief(arguments: dict[str, Any]) -> str:
    """A call's arguments on one line. A sole one needs no name."""
    shown = {
        key: shorten(value if isinstance(value, str) else to_json(value), 140 if len(arguments) == 1 else 50)
        for key, value in arguments.items()
    }
    return next(iter(shown.values())) if len(shown) == 1 else shorten(", ".join(map(": ".join, shown.items())), 160)


def argument_blocks(arguments: dict[str, Any]) -> list[Block]:
    """Text of several lines gets a block of its own, where it reads as it was written."""
    long = {key: value for key, value in arguments.items() if isinstance(value, str) and "\n" in value}
    rest = {key: value for key, value in arguments.items() if key not in long}
    blocks = [Block(key, value) for key, value in long.items()]
    return [Block("Arguments", pretty(rest)), *blocks] if rest else blocks


def hunks(diff: str) -> str:
    """The diff without the two lines that name its file."""
    return re.sub(r"\A--- .*\n\+\+\+ .*\n?", "", diff)


def diff_lines(diff: str) -> Iterator[tuple[str, str]]:
    """Each line with its class."""
    for line in diff.removesuffix("\n").split("\n"):
        yield {"+": "added", "-": "removed", "@": "hunk", "\\": "hunk"}.get(line[:1], "same"), line.removesuffix("\r")


def duration(seconds: float) -> str:
    if seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms" if seconds >= 0.001 else "<1 ms"
    if seconds < 59.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
