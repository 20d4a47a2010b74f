"""Finds the tables in a grid of cells: their titles, headings and labels, and where one ends and the next begins."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

from harness_plugin_finance import labels
from harness_plugin_finance.figures import Cell, Mark, is_garbled, is_percentage, parse, shown
from harness_plugin_finance.table import LONGEST_NAME, Table

_YEAR = re.compile(r"(19[5-9]\d|20\d\d)(?: ?[(*\[].*)?")
_HEADING_ROWS = 8
_WORD = re.compile(r"[^\W\d_]")


@dataclass
class Row:
    """A line of a file. A workbook's numbers are amounts already; all else is tidy text."""

    place: str
    cells: Sequence[str | Decimal]


@dataclass
class _Parsed:
    place: str
    texts: list[str]
    values: list[Cell]

    def only(self, columns: Sequence[int]) -> "_Parsed":
        return _Parsed(self.place, [self.texts[at] for at in columns], [self.values[at] for at in columns])

    def is_word(self, at: int) -> bool:
        value = self.values[at]
        if not isinstance(value, str) or is_percentage(value) or is_garbled(value):
            return False
        return not labels.NOT_GIVEN.fullmatch(value)


def tables_in(grid: Sequence[Row], mark: Mark) -> Iterator[Table]:
    width = max((len(row.cells) for row in grid), default=0)
    rows = [_parsed(row, width, mark) for row in grid if any(cell != "" for cell in row.cells)]
    for columns in _sides(rows, width):
        side = [each for row in rows if any((each := row.only(columns)).texts)]
        yield from _stacked(side, columns)


def _parsed(row: Row, width: int, mark: Mark) -> _Parsed:
    cells = [*row.cells, *[""] * (width - len(row.cells))]
    texts = [cell if isinstance(cell, str) else f"{cell:f}" for cell in cells]
    values = [parse(cell, mark) if isinstance(cell, str) else cell for cell in cells]
    for at, (value, after) in enumerate(pairwise(values)):
        if isinstance(value, Decimal) and after in ("%", ")%", "%)") and not _YEAR.fullmatch(texts[at]):
            values[at : at + 2] = f"{shown(value)}%", None  # filings give the sign a cell of its own
    return _Parsed(row.place, texts, values)


def _sides(rows: list[_Parsed], width: int) -> list[list[int]]:
    """The columns of each table, labels first. There are two where assets and liabilities stand side by side."""
    used = [at for at in range(width) if any(row.values[at] is not None for row in rows)]
    data = [row for row in rows if any(isinstance(value, Decimal) for value in row.values)]
    if not data:
        return [used] if used else []
    words = {at: [row.texts[at] for row in data if row.is_word(at) and _WORD.search(row.texts[at])] for at in used}
    totals = {at: sum(map(labels.names_total, words[at])) for at in used}
    amounts = {at: sum(isinstance(row.values[at], Decimal) for row in data) for at in used}
    heads = [at for at in used if totals[at] and len(words[at]) > max(amounts[at], 1)]
    sides = [[at for at in used if start <= at < end] for start, end in pairwise([*heads, width])]
    if len(sides) > 1 and all(any(amounts[at] > len(words[at]) for at in side) for side in sides):
        return sides

    def rank(at: int) -> tuple[bool, bool, int]:
        is_text = len(words[at]) > amounts[at]
        return bool(totals[at]) and (is_text or at == used[0]), is_text or at == used[0], len(set(words[at]))

    label = max(used, key=rank)
    if not words[label] and not any(_YEAR.fullmatch(row.texts[label]) for row in data[1:]):
        label = width  # figures alone: an empty column stands in for the labels
        for row in rows:
            row.texts.append("")
            row.values.append(None)
    return [[label, *(at for at in used if at != label)]]


def _stacked(rows: list[_Parsed], columns: list[int]) -> Iterator[Table]:
    """A new table begins wherever headings follow figures."""
    top: list[_Parsed] = []
    body: list[_Parsed] = []
    has_figures = [any(isinstance(v, Decimal) or is_percentage(v) for v in row.values[1:]) for row in rows]
    numeric = [at for at in range(1, len(columns)) if 2 * sum(row.is_word(at) for row in rows) < len(rows)]
    for row, is_data in zip(rows, has_figures, strict=True):
        if not body and not row.texts[0].strip("-–—[]") and is_data and not any(row.values[1:]):
            continue  # a row of units, with a dash for none
        is_years = is_data and _is_years(row, top if not body else None)
        if not body and (is_years or not is_data or _is_units(row)):
            top.append(row)
        elif body and (is_years or (not is_data and sum(map(row.is_word, numeric)) >= min(2, len(numeric) or 2))):
            if len(body) < 3 and any(row.texts[2:]) and not any(any(each.texts[2:]) for each in (*top, *body)):
                top += body  # only details of the export, such as a count of rows
            else:
                yield _table(top, body, columns)
                top = []
            top, body = [*top, row], []
        else:
            body.append(row)
    if body:
        yield _table(top, body, columns)
    elif len(top) == len(rows) > 1 and len(columns) > 1:  # a table of text
        yield _table(top[:1], top[1:], columns)


def _is_units(row: _Parsed) -> bool:
    return all(re.fullmatch(r"\D*(?:000\D*)?", text) and text not in ("-", "—", "–") for text in row.texts[1:])


def _is_years(row: _Parsed, above: list[_Parsed] | None) -> bool:
    """Whether the figures of this row are headings. `Rent, 2000` under `Item, Amount` is not."""
    figures = [text for text, value in zip(row.texts[1:], row.values[1:], strict=True) if isinstance(value, Decimal)]
    years = sorted({int(match[1]) for text in figures if (match := _YEAR.fullmatch(text))})
    if not figures or not all(map(_YEAR.fullmatch, figures)) or labels.names_total(row.texts[0]):
        return False
    in_a_run = len(years) > 1 and all(later - year == 1 for year, later in pairwise(years))
    has_no_item = not row.texts[0] or bool(labels.PERIOD.search(row.texts[0]))
    if above is None:
        return in_a_run and has_no_item
    named = [each for each in above[-_HEADING_ROWS:] if all(each.texts[1:])]
    if in_a_run:
        return has_no_item or not any(_YEAR.search(text) for each in named for text in each.texts[1:])
    return not row.texts[0] or not named


def _table(top: list[_Parsed], body: list[_Parsed], columns: list[int]) -> Table:
    figures = [at for at in range(1, len(columns)) if any(isinstance(row.values[at], Decimal) for row in body)]
    # A section's first row may have a remark in a column of text. That does not make it a heading of columns.
    headed = [index for index, row in enumerate(top) if any(row.texts[at] for at in figures)]
    headed = headed or [index for index, row in enumerate(top) if any(row.texts[1:])]
    if len(headed) > _HEADING_ROWS:  # rows of text, with the first figure far down
        headed = headed[:1]
    end = headed[-1] + 1 if headed else 0
    # A label with one value, above full headings, is a detail of the export such as its date.
    headings = [index for index in headed if index == end - 1 or not _is_detail(top[index])]
    title = [" ".join(filter(None, row.texts)) for index, row in enumerate(top[:end]) if index not in headings]
    names = [" ".join(filter(None, (top[index].texts[at] for index in headings))) for at in range(len(columns))]
    names = [name[:LONGEST_NAME] for name in names]
    body = [*top[end:], *body]
    kept = [0, *(at for at in range(1, len(columns)) if any(row.values[at] is not None for row in body))]
    for at, name in enumerate(names):
        if at not in kept and at + 1 in kept and not names[at + 1]:
            names[at + 1] = name  # the heading stood over a column of currency signs
    counts = {name: [names[at] for at in kept].count(name) for name in {names[at] for at in kept}}
    table = Table([_named(names[at], counts[names[at]], columns[at]) if at else names[0] for at in kept])
    table.title = "\n".join(title)
    for index, row in enumerate(body):
        # A section may repeat the years, as "Liabilities, 2025, 2024" does. One amount may equal a year by chance.
        is_section = len(figures) > 1 or (index > 0 and labels.names_total(body[index - 1].texts[0]))
        if is_section and figures and end and all(row.texts[at] == top[end - 1].texts[at] != "" for at in figures):
            row.values = [None] * len(columns)
        # Spreadsheets indent a label by moving it to another column.
        label = row.texts[0] or next((row.texts[at] for at in kept[1:2] if row.is_word(at)), None)
        table.rows.append([label, *(row.values[at] for at in kept[1:])])
        table.places.append(row.place)
    return table


def _is_detail(row: _Parsed) -> bool:
    if re.search(r": ?[^\W\d]", row.texts[0]):  # as in "Prepared by: Acme"
        return True
    return bool(row.texts[0]) and not any(row.texts[2:]) and not labels.PERIOD.search(row.texts[0])


def _named(name: str, count: int, column: int) -> str:
    letters = ""
    while column >= 0:
        letters, column = chr(65 + column % 26) + letters, column // 26 - 1
    return letters if not name else name if count == 1 else f"{name} ({letters})"
