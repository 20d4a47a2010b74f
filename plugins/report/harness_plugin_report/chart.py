"""The geometry of the chart of tokens: a stacked bar for each model call. Sizes are percentages of the plot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from harness_host import Usage
from harness_plugin_report.entries import Entry

SERIES = {"cached": "Read from cache", "written": "Written to cache", "fresh": "Uncached input", "output": "Output"}
_MOST_LABELS = 12


@dataclass
class Bar:
    entry: Entry
    tokens: dict[str, int]  # by series, from the bottom up
    after_compaction: bool
    label: str


class Chart:
    def __init__(self, spending: Sequence[tuple[Entry, Usage]], entries: Sequence[Entry]) -> None:
        compacted, since = set(), False
        for entry in entries:
            if entry.kind == "model" and since:
                compacted.add(entry.anchor)
            since = entry.kind == "compaction" or (since and entry.kind != "model")
        every = _round_up(len(spending) / _MOST_LABELS)
        self.bars = [
            Bar(entry, _series(usage), entry.anchor in compacted, _label(entry, every)) for entry, usage in spending
        ]
        self.highest = max((usage.total_tokens for _, usage in spending), default=0)
        interval = _round_up(self.highest / 4)
        self.ticks = range(0, self.highest + interval, interval)
        self.totals = {name: total for name in SERIES if (total := sum(bar.tokens[name] for bar in self.bars))}

    def height(self, tokens: int) -> str:
        return f"{100 * tokens / self.ticks[-1]:.2f}%"


def _series(usage: Usage) -> dict[str, int]:
    fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    return dict(zip(SERIES, (usage.cached_tokens, usage.cache_write_tokens, fresh, usage.output_tokens), strict=True))


def _label(entry: Entry, every: int) -> str:
    return str(entry.step) if entry.step and not entry.step % every else ""


def _round_up(number: float) -> int:
    """The next of 1, 2, 5, 10, 20, 50 and so on."""
    power = int(10 ** math.floor(math.log10(max(number, 1))))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= number)
