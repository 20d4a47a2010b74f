"""Traces the figures of an answer to the tables that were read."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import combinations, permutations

from harness_host import Session, as_text, events
from harness_plugin_finance import labels, sources
from harness_plugin_finance.figures import is_percentage, parse, places, tidy
from harness_plugin_finance.table import Table

_NAMES = {
    3: "k thousand 千",
    4: "万",
    6: "m mn mm million 百万",
    7: "千万",
    8: "亿",
    9: "b bn billion",
    12: "t tn trillion 万亿",
}
_SCALES = {name: power for power, names in _NAMES.items() for name in names.split()}
_TABLE_SCALES = (0, 3, 4, 6, 8, 9)
_MONTH = rf"(?:{labels.MONTH})\.?"
# Numbers that are not amounts: dates, references to places, list items, and parts of names.
_NO_FIGURE = re.compile(
    rf"\b{_MONTH} \d{{1,2}}\b(?![.,]\d)|(?<![\d.,])\d{{1,2}} {_MONTH}(?![a-z])|\d{{1,4}} ?[年月日行页]"
    r"|\b\d{1,4}([-/.])\d{1,2}\1\d{1,4}\b|\b(?:19|20)\d\d[-/–]\d\d\b|^[ *#>]*\d+[.)] "
    r"|\b(?:(?:row|line|page|note|column|table|item|step|section)s?|ifrs|ias|asc|form)"
    r" \d+\b(?![.,]\d)(?:(?:, | ?[-–] ?| to | and )\d+\b(?![.,]\d))*"
    r"|(?<![\d.,])\d+ (?:rows|lines|pages|columns|tables|sums|totals|checks|checked)\b"
    r"|(?<![\w./-])[\w./-]+\.(?:csv|tsv|txt|md|xlsx|pdf)\b",
    re.IGNORECASE | re.MULTILINE,
)
_FIGURE = re.compile(
    r"(?P<sign>[$€£¥]|\b(?:USD|EUR|GBP|RMB|CNY))? ?(?<!\d)(?<!\d\.)(?(sign)|(?<![a-z_]))"
    r"(?P<digits>\d{1,3}(?:[ '’]\d{3}(?!\d))+(?:[.,]\d+)?|\d+(?:[.,]\d+)*)\)? ?"
    r"(?:(?P<percent>%|per ?cent|pp\b)"
    rf"|(?P<scale>{'|'.join(sorted(_SCALES, key=len, reverse=True))})s?(?![a-z]))?",
    re.IGNORECASE,
)
_MOST_NAMED_ROWS, _MOST_FIGURES = 80, 2000


@dataclass(frozen=True)
class Figure:
    text: str
    readings: tuple[Decimal, ...]  # `1,234` has two
    scale: int
    is_percentage: bool

    def ranges(self, exact: bool = False) -> Iterator[tuple[float, float]]:
        """The values that it may be a rounded form of. A table may be in thousands or millions."""
        for value in self.readings[:1] if not exact else self.readings:
            half = 0.5 * 10.0 ** -places(value) * (1 + 1e-9)
            digits = str(value)
            if digits.endswith("00") and len(digits.rstrip("0")) > 1 and not places(value):  # as in "about 4,100"
                half = 0.5 * 10 ** (len(digits) - len(digits.rstrip("0")))
            shifts = {self.scale - each for each in _TABLE_SCALES} if self.scale else {0} if half < 1 else {0, -3, -6}
            for shift in shifts:
                yield (float(value) - half) * 10.0**shift, (float(value) + half) * 10.0**shift


def figures_in(text: str, small: bool = False) -> Iterator[Figure]:
    """Years are left out and so, unless `small`, are bare whole numbers up to 12, which are nearly always counts."""
    for match in _FIGURE.finditer(_NO_FIGURE.sub(" ; ", "\n".join(map(tidy, text.splitlines())))):
        digits, is_bare = match["digits"], not (match["sign"] or match["percent"] or match["scale"])
        readings = tuple(each for mark in ".," if isinstance(each := parse(digits, mark), Decimal))  # type: ignore[arg-type]
        is_count = digits.isdigit() and len(digits) < 5 and (1950 <= int(digits) <= 2100 or int(digits) <= 12)
        if readings and not (is_bare and is_count and not small):
            scale = _SCALES.get((match["scale"] or "").lower(), 0)
            yield Figure(match[0].strip(" )"), readings, scale, bool(match["percent"]))


class _Values:
    def __init__(self, values: Iterable[float]) -> None:
        self._sorted = sorted(set(map(abs, values)))

    def matching(self, figure: Figure, exact: bool = False) -> list[float]:
        found = []
        for low, high in figure.ranges(exact):
            at = bisect_left(self._sorted, low)
            found += [value for value in self._sorted[at : at + 3] if value <= high]
        return found


def untraced(answer: str, tables: Sequence[Table], quoted: str) -> tuple[list[Figure], int]:
    """The figures that cannot be traced, and how many there are in all. `quoted` is other text that it may draw on."""
    figures = list(dict.fromkeys(figures_in(answer)))[:_MOST_FIGURES]
    words = [text for table in tables for text in (table.title, *table.columns)]
    words += (cell for table in tables for row in table.rows for cell in row if isinstance(cell, str))
    printed = list(figures_in("\n".join([quoted, *words]), small=True))
    stated = [float(amount) for table in tables for _, _, amount in table.amounts()]
    stated += (float(value) * 10.0**shift for each in printed for value in each.readings for shift in {0, each.scale})
    amounts = _Values([*stated, *_column_totals(tables)])
    shares = _Values([100, *(float(v) for each in printed for v in each.readings), *_bare_percentages(tables)])
    operands: list[float] = []
    left = []
    for figure in figures:
        if found := (shares if figure.is_percentage else amounts).matching(figure, exact=True):
            operands += [] if figure.is_percentage else found[:2]
        else:
            left.append(figure)
    # Any number is some sum or ratio of a large table's cells, so only what the answer points to may be used.
    named = _named_rows(answer, tables)
    groups = [operands[at : at + 12] for at in range(0, len(operands), 6)] + named
    groups += [[row[at] for row in named[:12] if at < len(row)] for at in range(max(map(len, named), default=0))]
    worked, ratios = _Values(_worked_out(groups)), _Values(_percentages(groups))
    left = [each for each in left if not (ratios if each.is_percentage else worked).matching(each)]
    return left, len(figures)


def _column_totals(tables: Sequence[Table]) -> Iterator[float]:
    for table in tables:
        yield len(table.rows)
        for column in list(zip(*table.rows, strict=True))[1:]:
            if amounts := [float(cell) for cell in column if isinstance(cell, Decimal)]:
                yield from (sum(amounts), sum(amounts) / len(amounts))


def _bare_percentages(tables: Sequence[Table]) -> Iterator[float]:
    """Those whose sign stands in the heading, in the label or only at the top of the column."""
    for table in tables:
        marked = [
            labels.is_ratio(name) or any(is_percentage(row[at]) for row in table.rows)
            for at, name in enumerate(table.columns)
        ]
        for row, column, amount in table.amounts():
            if marked[column] or labels.is_ratio(table.label(row)):
                yield from (float(amount), float(amount) * 100)


def _named_rows(answer: str, tables: Sequence[Table]) -> list[list[float]]:
    said, rows = labels.key(answer), []
    words = set(said.split())
    for table in tables:
        for row in table.rows:
            name = labels.key(str(row[0] or "").partition(",")[0])
            wanted = set(name.split()) - {"total", "and", "of", "the", "from", "with"} or set(name.split())
            if name and (wanted <= words or (not name.isascii() and labels.TOTAL.sub("", name) in said)):
                rows.append([float(cell) for cell in row if isinstance(cell, Decimal)][:12])
    return [row for row in rows if row][:_MOST_NAMED_ROWS]


def _worked_out(groups: list[list[float]]) -> Iterator[float]:
    for group in groups:
        for one, other in permutations(group, 2):
            yield from (one + other, one - other, (one + other) / 2, one / other if other else 0)
        yield from map(sum, combinations(group, 3))
        for count in range(3, len(group) + 1):
            yield from (sum(group[:count]), sum(group[:count]) / count, sum(group[-count:]))


def _percentages(groups: list[list[float]]) -> Iterator[float]:
    for one, other in (pair for group in groups for pair in permutations(group, 2) if pair[1]):
        yield from (100 * one / other, 100 * (one - other) / other)


def given(session: Session) -> Iterator[str]:
    """What the user and other tools have said. A tool that echoes the model's own figures is no source of them."""
    for event in session.events(events.TURN_STARTED):
        yield f"{event.data['task']}\n{as_text(event.data['context'])}"
    yield from (event.data["text"] for event in session.events(events.MESSAGE_QUEUED))
    yield from (record["message"] for record in sources.known(session))
    own = {event.data["call"] for event in session.events(sources.READ)}
    for call in session.state.all_calls.values():
        if call.id in own:
            yield from (finding.message for finding in call.findings)
        elif "write" not in call.effects or "exec" in call.effects:
            echoed = {each.readings for each in figures_in(as_text(call.arguments), small=True)}
            yield from (each.text for each in figures_in(call.text, small=True) if each.readings not in echoed)
