"""Rules on the shape of a value. A table is a dict with `rows`; several are a list, alone or under `tables`."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from harness_host import Check, Fail, Rule

_LISTED = 10


def _tables(value: Any) -> list[dict[str, Any]] | None:
    """The tables in a result, or `None` if it is not about tables."""
    if isinstance(value, dict) and isinstance(value.get("tables"), list):
        return [table for table in value["tables"] if _is_table(table)]
    candidates = value if isinstance(value, list) else [value]
    return candidates if candidates and all(map(_is_table, candidates)) else None


def _is_table(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("rows"), list)


class NotNullRule(Rule):
    """A result has data: it is not null, and not an empty text, list or dict. Zero and false are data."""

    name = "not_null"
    passes, fails = [0, False, {"rows": []}], [None, " ", [], {}]

    def __init__(self, tools: Collection[str] | None = None, fields: Sequence[str] = ()) -> None:
        """With `fields`, the result must also be a dict in which each of them has data."""
        self.tools, self._fields = tools, fields

    async def check(self, check: Check) -> list[Fail]:
        if _is_empty(check.value):
            return [Fail(f"{check.tool or 'The tool'} returned nothing.")]
        record = check.value if isinstance(check.value, dict) else {}
        return [Fail(f"The result has no {field}.") for field in self._fields if _is_empty(record.get(field))]


def _is_empty(value: Any) -> bool:
    return (value.strip() if isinstance(value, str) else value) in (None, "", [], {})


class _TableRule(Rule):
    def fits(self, check: Check) -> bool:
        return self.tools is not None or _tables(check.value) is not None


class ColumnConsistencyRule(_TableRule):
    """Every row of a table has the table's columns: those that it declares, or else those of most rows."""

    name = "column_consistency"
    passes = [{"columns": ["a", "b"], "rows": [[1, 2], [3, None]]}, {"rows": [{"a": 1, "b": 2}, {"b": 3, "a": 4}]}]
    fails = [{"columns": ["a", "b"], "rows": [[1, 2, 3]]}, {"rows": [{"a": 1}, {"a": 2}, {"b": 3}]}]

    def __init__(self, tools: Collection[str] | None = None) -> None:
        self.tools = tools

    def check(self, check: Check) -> list[Fail]:
        if (tables := _tables(check.value)) is None:
            return [Fail("The result is not a table: it has no list of `rows`.")]
        faults = [
            Fail(problem, place=f"table {index}, row {row}" if len(tables) > 1 else f"row {row}")
            for index, table in enumerate(tables, 1)
            for row, problem in _odd_rows(table)
        ]
        more = [Fail(f"{len(faults) - _LISTED:,} more rows do not fit.")] if len(faults) > _LISTED else []
        return faults[:_LISTED] + more


def _odd_rows(table: dict[str, Any]) -> Iterator[tuple[int, str]]:
    rows = table["rows"]
    declared = next((table[key] for key in ("columns", "headers", "header") if key in table), None)
    widths = Counter(len(row) for row in rows if isinstance(row, list | dict))
    keys = Counter(frozenset(row) for row in rows if isinstance(row, dict))
    width, names = max(widths, key=widths.__getitem__, default=0), max(keys, key=keys.__getitem__, default=frozenset())
    if isinstance(declared, list):
        width, names = len(declared), frozenset(map(str, declared))
    elif isinstance(declared, int):
        width = declared
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list | dict):
            yield number, "It is not a list or a dict of cells."
        elif isinstance(row, dict) and (odd := names.symmetric_difference(row)):
            yield number, f"It differs from the table in the columns {', '.join(sorted(odd))}."
        elif len(row) != width:
            yield number, f"It has {len(row)} cells, and the table has {width} columns."


class TableCountRule(_TableRule):
    """A result holds at least `min_tables` tables that have rows, and at most `max_tables`."""

    name = "table_count"

    def __init__(
        self, min_tables: int = 1, max_tables: int | None = None, tools: Collection[str] | None = None
    ) -> None:
        self._least, self._most, self.tools = min_tables, max_tables, tools
        self.passes = [{"tables": [{"rows": [[1]]}] * min_tables}]
        wrong_counts = [min_tables - 1, -1 if max_tables is None else max_tables + 1]
        self.fails = [{"tables": [{"rows": [[1]]}] * count} for count in wrong_counts if count >= 0]

    async def check(self, check: Check) -> Fail | None:
        count = sum(bool(table["rows"]) for table in _tables(check.value) or ())
        if count < self._least:
            return Fail(f"Tables with rows: {count}, where there must be at least {self._least}.")
        if self._most is not None and count > self._most:
            return Fail(f"Tables with rows: {count}, where there may be at most {self._most}.")
        return None


class TaskSizeRule(Rule):
    """A task is no longer than `max_characters`."""

    name, on = "task_size", "task"

    def __init__(self, max_characters: int) -> None:
        self._most = max_characters
        self.passes, self.fails = ["x"], ["x" * (max_characters + 1)]

    async def check(self, check: Check) -> Fail | None:
        if len(check.value) > self._most:
            return Fail(f"The task has {len(check.value):,} characters, over {self._most:,} (max_task_characters).")
        return None
