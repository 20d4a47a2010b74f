"""A table once it has been read, and its form as the data of a tool's result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from math import isfinite
from typing import Any, Self

from harness_plugin_finance.figures import Cell, parse, places, shown, tidy

LONGEST_NAME = 300  # characters of a label or a heading that are looked at


class Refused(Exception):
    """The file cannot be read as tables. The message names the cause and the remedy."""


@dataclass
class Table:
    """The first column holds the labels."""

    columns: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    places: list[str] = field(default_factory=list)  # of each row in its file, such as "row 12"
    title: str = ""

    def label(self, row: int) -> str:
        return str(self.rows[row][0] or "")[:LONGEST_NAME]

    def place(self, row: int, column: int) -> str:
        return f'{self.places[row]}, column "{self.columns[column]}"'

    def amounts(self) -> Iterator[tuple[int, int, Decimal]]:
        for row, cells in enumerate(self.rows):
            yield from ((row, column, cell) for column, cell in enumerate(cells) if isinstance(cell, Decimal))

    def to_text(self) -> str:
        rows = [[shown(cell) if isinstance(cell, Decimal) else cell or "" for cell in row] for row in self.rows]
        lines = [" | ".join(cells).rstrip(" |") for cells in (self.columns, *rows)]
        return "\n".join([self.title, *lines]).strip("\n")

    def to_data(self) -> dict[str, Any]:
        """JSON numbers forget trailing zeros, so each cell's printed precision goes beside them."""
        return {
            "title": self.title,
            "columns": self.columns,
            "rows": [[_number(cell) if isinstance(cell, Decimal) else cell for cell in row] for row in self.rows],
            "decimals": [[places(cell) if isinstance(cell, Decimal) else 0 for cell in row] for row in self.rows],
            "places": self.places,
        }

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        """From any tool's table, whose rows may be lists or dicts."""
        first = next((row for row in data["rows"] if isinstance(row, dict)), {})
        columns = [str(name) for name in data.get("columns") or first]
        rows = [[row.get(name) for name in columns] if isinstance(row, dict) else row for row in data["rows"]]
        columns += (str(number + 1) for number in range(len(columns), max(map(len, rows))))
        # Another tool may have added or dropped rows since these were written.
        known = {key: data[key] for key in ("decimals", "places") if _is_list(data.get(key), len(rows))}
        table = cls(columns, places=known.get("places") or [f"row {number + 1}" for number in range(len(rows))])
        for index, row in enumerate(rows):
            decimals = known["decimals"][index] if "decimals" in known else None
            decimals = decimals if _is_list(decimals, len(row)) else [0] * len(row)
            cells = [_cell(value, digits) for value, digits in zip(row[1:], decimals[1:], strict=True)]  # type: ignore[index]
            label = tidy(str(row[0])) if row and row[0] is not None else None
            table.rows.append([label, *cells, *[None] * (len(columns) - 1 - len(cells))])
        return table


def _is_list(value: Any, length: int) -> bool:
    return isinstance(value, list) and len(value) == length


def _number(amount: Decimal) -> int | float | str:
    """An amount with more digits than a float holds stays text."""
    if places(amount) <= 0:
        return int(amount)
    return float(amount) if Decimal(repr(float(amount))) == amount else f"{amount:f}"


def _cell(value: Any, decimals: int) -> Cell:
    if value is None or isinstance(value, bool) or not isinstance(value, int | float) or not isfinite(value):
        return None if value is None else parse(tidy(str(value)))
    # Without a printed precision, what lies beyond 15 digits is the noise of floating point.
    amount = Decimal(repr(value) if decimals or isinstance(value, int) else f"{value:.15g}")
    return Decimal(f"{amount:.{decimals}f}") if decimals > places(amount) else amount
