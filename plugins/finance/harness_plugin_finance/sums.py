"""Tests the totals of a table, down its columns and across its rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from operator import mul

from harness_plugin_finance import labels
from harness_plugin_finance.candidates import Candidate, Effort, Exhausted, Line
from harness_plugin_finance.evidence import Column, tolerance, weigh
from harness_plugin_finance.figures import Cell, is_garbled, is_percentage, places
from harness_plugin_finance.learning import Structure, learn
from harness_plugin_finance.table import Table

Position = tuple[int, int]  # row and column

_DATED = "<year>"
_FINEST = 6  # decimals; what lies beyond is the noise of floating point
_SEARCHED_ROWS = 300  # a longer table is a ledger, not a statement
_STEPS = 20_000_000  # a few seconds; a full balance sheet takes under 1% of them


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
        return Decimal(1).scaleb(-min(max(map(places, amounts), default=0), _FINEST))

    @property
    def slack(self) -> Decimal:
        return self.unit * tolerance([self.amount(position) for position, _ in self.parts])

    @property
    def holds(self) -> bool:
        return abs(self.stated - self.computed) <= self.slack and not self.garbled

    @property
    def garbled(self) -> list[Position]:
        cells = (self.at, *(position for position, _ in self.parts))
        return [(row, column) for row, column in cells if is_garbled(self.table.rows[row][column])]

    @property
    def is_across(self) -> bool:
        return self.parts[0][0][1] != self.at[1]


@dataclass
class Gap:
    """A total that could not be checked."""

    place: str
    message: str


def check_sums(tables: Sequence[Table]) -> tuple[list[Sum], list[Gap]]:
    sums: list[Sum] = []
    gaps: list[Gap] = []
    effort = Effort(_STEPS)
    for table in tables:
        try:
            found, missed = _check_table(table, effort)
        except Exhausted:
            message = f"Nothing from here on was checked: the search for totals is limited to {_STEPS:,} steps a file."
            return sums, [Gap(table.places[0], message), *gaps]
        sums += found
        gaps += missed
    return sums, gaps


def _check_table(table: Table, effort: Effort) -> tuple[list[Sum], list[Gap]]:
    columns = summable_columns(table)
    lines = _lines(table, columns)
    structures = learn(lines, len(lines) <= _SEARCHED_ROWS, effort)
    proven = {test.at for each in structures for test in each.columns if test.agrees and test.worth > 4}
    down = [found for each in structures for found in _down(table, columns, each, proven)]
    found = [*_without_echoes(down), *_across(table, columns, lines, effort)]
    return found, list(_gaps(table, columns, lines, down, found))


def summable_columns(table: Table) -> list[int]:
    filled = {column for _, column, _ in table.amounts()}
    return [column for column in sorted(filled) if labels.is_summable(table.columns[column])]


def _lines(table: Table, columns: list[int]) -> list[Line]:
    scale = min(max((places(amount) for _, _, amount in table.amounts()), default=0), _FINEST)
    scale, lines, heading = max(scale, 0), [], None
    for index, row in enumerate(table.rows):
        cells = [cell if isinstance(cell := row[column], Decimal) else None for column in columns]
        if any(cell is not None for cell in cells) or any(is_garbled(row[column]) for column in columns):
            values = tuple(0 if cell is None else round(cell.scaleb(scale)) for cell in cells)
            units = tuple(0 if cell is None else 10 ** max(scale - places(cell), 0) for cell in cells)
            lines.append(Line(index, table.label(index), values, units, heading))
            heading = None
        elif not any(map(is_percentage, row[1:])):
            heading = table.label(index)
    return lines


def _down(table: Table, columns: list[int], found: Structure, proven: set[int]) -> Iterator[Sum]:
    tests = {test.at: test for test in found.columns}
    agreeing = {_kind(table.columns[columns[test.at]]) for test in found.columns if test.agrees}
    for at, column in enumerate(columns):
        parts = [((line.index, column), -1 if line in found.parts.minus else 1) for line in found.parts.lines]
        total = Sum(table, (found.total.index, column), sorted(parts), left_out=found.parts.left_out)
        if not total.holds and agreeing and _kind(table.columns[column]) not in agreeing:
            # Variances may be signed by whether each is good news. They are then added where amounts are subtracted.
            signs = [1] + [1 if found.parts.minus else -1] * (len(parts) - 1)
            other = replace(total, parts=[(cell, sign) for (cell, _), sign in zip(total.parts, signs, strict=True)])
            total = other if other.holds else total
        cells = [table.rows[row][column] for row, _ in (total.at, *dict(parts))]
        if total.garbled and agreeing:
            yield total
        elif (test := tests.get(at)) and found.could_fail(test) and not any(map(is_percentage, cells)):
            is_known = at in proven or len(columns) == 1 or _kind(table.columns[column]) in (agreeing or {_DATED})
            is_complete = not any(isinstance(cell, str) for cell in cells) and any(
                cell is not None for cell in cells[1:]
            )
            if test.agrees or (is_complete and (is_known or not _may_be_average(total, test))):
                yield total


def _kind(heading: str) -> str:
    """What is left of a heading without its date: columns of one kind are all sums, or none is."""
    return _DATED if re.search(r"(?:19|20)\d\d\W*$", heading) else labels.key(labels.PERIOD.sub("", heading))


def _may_be_average(total: Sum, test: Column) -> bool:
    """A price, a rate of growth or a headcount has a "total" that lies among its parts."""
    amounts = [total.amount(position) for position, _ in total.parts]
    if not any(amounts) or not min(filter(None, amounts)) <= total.stated <= max(filter(None, amounts)):
        return False
    if not test.is_slip or (total.is_across and total.stated in (amounts[0], amounts[-1])):
        return True
    others = () if total.is_across else range(1, len(total.table.columns))
    weightings = [[total.amount((row, other)) for (row, _), _ in total.parts] for other in others]
    weightings.append([Decimal(1)] * len(amounts))
    means = (sum(map(mul, amounts, each), Decimal(0)) / sum(each) for each in weightings if sum(each))
    return test.bits < 4 or any(abs(mean - total.stated) <= total.unit for mean in means)


def _without_echoes(sums: list[Sum]) -> list[Sum]:
    """A wrong subtotal also upsets the total that holds it. That is one fault, and it shows which cell is wrong."""
    faults = {each.at: each for each in sums if not each.holds}
    echoes = set()
    for outer in faults.values():
        for inner, sign in ((faults[position], sign) for position, sign in outer.parts if position in faults):
            mended = outer.computed + sign * (inner.computed - inner.stated)
            if abs(outer.stated - mended) <= outer.slack and not outer.garbled and outer.at not in echoes:
                inner.confirmed_by = outer
                echoes.add(outer.at)
    return [each for each in sums if each.at not in echoes]


def _across(table: Table, columns: list[int], lines: list[Line], effort: Effort) -> Iterator[Sum]:
    """A column headed as a total is the sum of its neighbours, if most rows say so."""
    lines = [line for line in lines if not labels.is_ratio(line.label)]
    turned = [
        Line(
            column,
            table.columns[column],
            tuple(line.values[at] for line in lines),
            tuple(line.units[at] for line in lines),
        )
        for at, column in enumerate(columns)
    ]
    heads = [at for at, line in enumerate(turned) if line.names_total][:12]
    for at in heads:
        runs = [turned[start:at] for start in {0, *range(max(at - 13, 0), at - 1)}]
        runs += [turned[at + 1 : end] for end in {len(turned), *range(at + 3, min(at + 14, len(turned)))}]
        runs += [[line for line in turned[:at] if line.names_total == wanted] for wanted in (True, False)]
        offered = effort.metered((Candidate(0, run) for run in runs if len(run) > 1), in_full=True)
        tried = ((each.lines, weigh(turned[at], each)) for each in offered)
        run, tests = max(tried, key=lambda each: sum(max(test.worth, -3) for test in each[1]), default=((), []))
        support = sum(test.worth for test in tests if test.agrees)
        if support < 6 or 2 * sum(t.agrees for t in tests) < len(tests):
            continue
        for test in tests:
            row = lines[test.at].index
            total = Sum(table, (row, turned[at].index), [((row, line.index), 1) for line in run])
            cells = [table.rows[row][line.index] for line in run]
            others = support - test.worth * test.agrees
            is_complete = any(cells) and not any(isinstance(cell, str) for cell in cells)
            if others >= 6 and is_complete and (test.agrees or not _may_be_average(total, test)):
                yield total


def _is_stated(cell: Cell) -> bool:
    return bool(cell) and not is_percentage(cell)


def _gaps(table: Table, columns: list[int], lines: list[Line], down: list[Sum], found: list[Sum]) -> Iterator[Gap]:
    checked = {each.at for each in down}
    rows = {row for row, _ in checked}
    with_amounts = {line.index: line for line in lines}
    for row in range(len(table.rows)):
        line, label = with_amounts.get(row), table.label(row)
        if row in rows and line:
            for column in (c for c in columns if _is_stated(table.rows[row][c]) and (row, c) not in checked):
                yield Gap(table.place(row, column), f"{label or 'The total'} could not be checked in this column.")
        elif labels.names_total(label):
            reason = "no rows were found that make it up" if line else "it has no amount that could be a sum"
            yield Gap(table.places[row], f"{label} could not be checked: {reason}.")
    crossed = {each.at[1] for each in found if each.is_across}
    for column in columns:
        if labels.BARE_TOTAL.fullmatch(table.columns[column]) and column not in crossed and len(columns) > 2:
            yield Gap(f'column "{table.columns[column]}"', "No columns were found that make up this total.")
