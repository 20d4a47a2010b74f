"""Tests the totals of a table, down its columns and across its rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from math import ceil
from random import Random

from harness_plugin_finance import labels
from harness_plugin_finance.candidates import SEARCHED_ROWS, Candidate, Effort, Exhausted, Line
from harness_plugin_finance.doubts import doubt
from harness_plugin_finance.evidence import Column, is_slip, tolerance, weigh
from harness_plugin_finance.figures import Cell, decimals_compared, is_garbled, is_percentage, is_unreadable, places
from harness_plugin_finance.learning import Structure, learn
from harness_plugin_finance.table import Table

Position = tuple[int, int]  # row and column

_DATED = "<year>"
_STEPS = 20_000_000  # for each 100 tables: a few seconds. A full balance sheet takes under 1% of them


@dataclass
class Sum:
    """One printed total, and the cells that should make it."""

    table: Table = field(repr=False)
    at: Position
    parts: list[tuple[Position, int]]  # each with its sign
    relation: str = ""  # for a sum that is not one of adjacent cells, what its parts are
    left_out: int | None = None  # a row among the parts that is not one of them, for no reason that shows
    confirmed_by: "Sum | None" = None  # a larger total that adds up only with this one's parts

    def amount(self, position: Position) -> Decimal:
        cell = self.table.rows[position[0]][position[1]]
        return cell if isinstance(cell, Decimal) else Decimal(0)

    @property
    def stated(self) -> Decimal:
        return self.amount(self.at)

    @property
    def computed(self) -> Decimal:
        return sum((sign * self.amount(position) for position, sign in self.parts), Decimal(0))

    @property
    def unit(self) -> Decimal:
        amounts = filter(None, map(self.amount, (self.at, *(position for position, _ in self.parts))))
        return Decimal(1).scaleb(-decimals_compared(list(amounts)))

    @property
    def slack(self) -> Decimal:
        return self.unit * tolerance([self.amount(position) for position, _ in self.parts])

    @property
    def holds(self) -> bool:
        return abs(self.stated - self.computed) <= self.slack and not any(map(is_garbled, self.cells.values()))

    @property
    def is_slip(self) -> bool:
        parts = [round(sign * self.amount(position) / self.unit) for position, sign in self.parts]
        return is_slip(round(self.stated / self.unit), parts, 1)

    @property
    def cells(self) -> dict[Position, Cell]:
        return {(row, column): self.table.rows[row][column] for row, column in (self.at, *dict(self.parts))}

    @property
    def unreadable(self) -> list[Position]:
        return [position for position, cell in self.cells.items() if is_unreadable(cell)]

    @property
    def is_across(self) -> bool:
        return self.parts[0][0][1] != self.at[1]


Tried = tuple[Sum, str | None]  # with the reason, if it does not count as checked


@dataclass
class Gap:
    """A total that could not be checked."""

    place: str
    message: str


def check_sums(tables: Sequence[Table]) -> tuple[list[Sum], list[Gap]]:
    sums: list[Sum] = []
    gaps: list[Gap] = []
    effort = Effort(steps := _STEPS * (1 + len(tables) // 100))
    for table in tables:
        try:
            found, missed = _check_table(table, effort)
        except Exhausted:
            message = f"Nothing from here on was checked: the search for totals is limited to {steps:,} steps."
            return sums, [Gap(table.places[0], message), *gaps]
        sums += found
        gaps += missed
    return sums, gaps


def _check_table(table: Table, effort: Effort) -> tuple[list[Sum], list[Gap]]:
    columns = summable_columns(table)
    lines = _lines(table, columns)
    structures = learn(lines, len(lines) <= SEARCHED_ROWS, effort)
    proven = {test.at for each in structures for test in each.columns if test.agrees and test.worth > 4}
    tried = [each for found in structures for each in _down(table, columns, lines, found, proven)]
    down = [total for total, reason in tried if not reason]
    tried += (each for sample in _samples(lines) for each in _across(table, columns, sample, effort))
    across = [total for total, reason in tried if not reason and total.is_across]
    across.sort(key=lambda total: (total.at[1], total.at[0]))
    return [*_without_echoes(down), *across], list(_gaps(table, columns, lines, tried))


def _samples(lines: list[Line]) -> Iterator[list[Line]]:
    """Each row is weighed against the others, so a ledger is split. It is shuffled, so that no part is all faults."""
    count, shuffled = ceil(len(lines) / SEARCHED_ROWS), Random(0).sample(lines, len(lines))
    return (sorted(shuffled[start::count], key=lambda line: line.index) for start in range(count))


def summable_columns(table: Table) -> list[int]:
    filled = {column for _, column, _ in table.amounts()}
    return [column for column in sorted(filled) if labels.is_summable(table.columns[column])]


def _lines(table: Table, columns: list[int]) -> list[Line]:
    scale = max(decimals_compared([amount for _, _, amount in table.amounts()]), 0)
    lines, heading, is_share = [], None, False
    for index, row in enumerate(table.rows):
        label, cells = table.label(index), [cell if isinstance(cell := row[at], Decimal) else None for at in columns]
        if not any(cells) and any(is_percentage(row[at]) for at in columns):
            is_share = True
        elif any(cell is not None for cell in cells) or any(_stands_for_a_figure(row[at]) for at in columns):
            values = tuple(0 if cell is None else round(cell.scaleb(scale)) for cell in cells)
            units = tuple(0 if cell is None else 10 ** max(scale - places(cell), 0) for cell in cells)
            # Often only the first of a run of percentages has the sign.
            is_share = is_share and all(abs(cell) <= 100 for cell in cells if cell)
            lines.append(Line(index, label, values, units, heading, "ratio" if is_share else labels.measure(label)))
            heading = None
        elif not any(map(is_percentage, row[1:])):
            heading = label
    return lines


def _stands_for_a_figure(cell: Cell) -> bool:
    return is_garbled(cell) or bool(is_unreadable(cell) and labels.NOT_GIVEN.fullmatch(str(cell)))


def _down(table: Table, columns: list[int], lines: list[Line], found: Structure, proven: set[int]) -> Iterator[Tried]:
    tests = {test.at: test for test in found.columns}
    agreeing = {_kind(table.columns[columns[test.at]]) for test in found.columns if test.agrees}
    for at, column in enumerate(columns):
        if table.rows[found.total.index][column] is None:
            continue
        parts = sorted(((line.index, column), sign) for line, sign in found.parts.printed(at))
        total, test = Sum(table, (found.total.index, column), parts, left_out=found.parts.left_out), tests.get(at)
        kind, (stated, *cells) = _kind(table.columns[column]), total.cells.values()
        if not total.holds and agreeing and kind not in agreeing:
            # Variances may be signed by whether each is good news. They are then added where amounts are subtracted.
            signs = [1] + [1 if found.parts.minus else -1] * (len(parts) - 1)
            other = replace(total, parts=[(cell, sign) for (cell, _), sign in zip(total.parts, signs, strict=True)])
            total = other if other.holds else total
        is_summed = at in proven or len(columns) == 1 or kind in (agreeing or {_DATED})
        if total.unreadable and not total.holds:
            is_known = is_summed or any(map(is_garbled, (stated, *cells)))
            is_fault = is_known and (agreeing or (found.is_plain and test))
            yield total, None if is_fault else "some of its cells are not figures"
        elif not test or not found.could_fail(test):
            yield total, "no rows were found that make it up"
        elif test.agrees or total.holds:
            yield total, None
        else:
            near = lines if len(lines) <= SEARCHED_ROWS else found.parts.lines
            yield total, _unlike(total, test, is_summed) or _cut(total, found) or doubt(found, test, near)


def _unlike(total: Sum, test: Column, is_summed: bool) -> str | None:
    """Why this column may not be summed as the others are. A price or a rate has a "total" among its parts."""
    amounts = [amount for position, _ in total.parts if (amount := total.amount(position))]
    if not amounts or any(isinstance(cell, str) for cell in total.cells.values()):
        return "its parts are not all amounts"
    if f"{total.stated - total.computed}" == total.table.columns[total.at[1]]:
        return "the heading of its column may be one of its parts"
    if not is_summed and not test.is_slip and 2 * abs(total.stated - total.computed) > abs(total.stated):
        return "its rows may be an extract"
    is_among = min(amounts) <= total.stated <= max(amounts) and not is_summed
    is_end = total.is_across and total.stated in (amounts[0], amounts[-1])
    is_mean = abs(total.computed / len(amounts) - total.stated) <= total.unit
    return "it may be an average" if is_among and (not test.is_slip or test.bits < 4 or is_end or is_mean) else None


def _cut(total: Sum, found: Structure) -> str | None:
    """The layout of a PDF is inferred, so it is unmistakable only in a whole table of headings, items and a total."""
    table = total.table
    if not table.places[0].startswith("page") or any(each.agrees or each.is_slip for each in found.columns):
        return None
    is_whole = len(total.parts) == len(table.rows) - 1 and len(table.columns[total.at[1]]) > 1
    return None if is_whole else "the page may have more of its parts than were read"


def _kind(heading: str) -> str:
    """What is left of a heading without its date: columns of one kind are all sums, or none is."""
    is_dated = re.search(r"(?:19|20)\d\d\W*$", heading) and not labels.CHANGE.search(heading)
    return _DATED if is_dated else labels.key(labels.PERIOD.sub("", heading))


def _without_echoes(sums: list[Sum]) -> list[Sum]:
    """A wrong subtotal also upsets the total that holds it. That is one fault, and it shows which cell is wrong."""
    faults = {each.at: each for each in sums if not each.holds}
    echoes = set()
    for outer in faults.values():
        for inner, sign in ((faults[position], sign) for position, sign in outer.parts if position in faults):
            mended = outer.computed + sign * (inner.computed - inner.stated)
            if abs(outer.stated - mended) <= outer.slack and not outer.unreadable and outer.at not in echoes:
                inner.confirmed_by = outer
                echoes.add(outer.at)
    return [each for each in sums if each.at not in echoes]


def _across(table: Table, columns: list[int], lines: list[Line], effort: Effort) -> Iterator[Tried]:
    """A column headed as a total is the sum of its neighbours, if most rows say so."""
    lines = [line for line in lines if not labels.is_ratio(line.label)]
    cells = (zip(*((line.values[at], line.units[at]) for line in lines), strict=True) for at in range(len(columns)))
    turned = [
        Line(column, table.columns[column], values, units, measure=labels.measure(table.columns[column]))
        for column, (values, units) in zip(columns if lines else (), cells, strict=False)
    ]
    for head in [line for line in turned if line.names_total][:12]:
        alike = [line for line in turned if line.measure == head.measure]
        at = alike.index(head)
        runs = [alike[start:at] for start in {0, *range(max(at - 13, 0), at - 1)}]
        runs += [alike[at + 1 : end] for end in {len(alike), *range(at + 3, min(at + 14, len(alike)))}]
        runs += [[line for line in alike[:at] if line.names_total == wanted] for wanted in (True, False)]
        offered = effort.metered((Candidate(0, run) for run in runs if len(run) > 1), in_full=True)
        tried = (Structure(head, each, weigh(head, each), 0) for each in offered)
        nothing = Structure(head, Candidate(0, ()), [], 0)
        found = max(tried, key=lambda each: sum(max(test.worth, -3) for test in each.columns), default=nothing)
        agreeing = [test for test in found.columns if test.agrees]
        for test in found.columns if 2 * len(agreeing) >= len(found.columns) else ():
            row = lines[test.at].index
            total = Sum(table, (row, head.index), [((row, line.index), 1) for line in found.parts.lines])
            if sum(each.worth for each in agreeing if each is not test) < 6:
                continue
            if total.holds or any(map(_stands_for_a_figure, total.cells.values())):
                yield total, None
            else:
                # Under rows that give only their total, the totals of the columns cannot add up across.
                is_short = any(not any(line.values[x.at] for line in found.parts.lines) for x in found.columns)
                reason = "some rows give only their total" if is_short and not test.is_slip else None
                yield total, _unlike(total, test, False) or reason or doubt(found, test, turned)


def _gaps(table: Table, columns: list[int], lines: list[Line], tried: list[Tried]) -> Iterator[Gap]:
    """One for each total that was not checked, in all its columns or in some."""
    checked = {total.at for total, reason in tried if not reason and not total.is_across}
    reasons = {total.at: reason for total, reason in reversed(tried) if reason}
    rows, with_amounts = {row for row, _ in checked}, {line.index for line in lines}
    doubted = {total.at[0] for total, reason in tried if reason and total.is_across and total.computed}
    for row in range(len(table.rows)):
        label = table.label(row)
        left = [at for at in columns if table.rows[row][at] and (row, at) in reasons and (row, at) not in checked]
        if row in rows or row in doubted:
            for at in left[:1]:
                yield Gap(table.place(row, at), f"{label or 'The total'} could not be checked: {reasons[row, at]}.")
        elif labels.names_total(label):
            reason = "no rows were found that make it up" if row in with_amounts else "it has no amount to check"
            yield Gap(table.places[row], f"{label} could not be checked: {reasons[row, left[0]] if left else reason}.")
    crossed = {total.at[1] for total, _ in tried if total.is_across}
    for column in columns:
        if labels.BARE_TOTAL.fullmatch(table.columns[column]) and column not in crossed and len(columns) > 2:
            yield Gap(table.place(0, column), "No columns were found that make up this total.")
