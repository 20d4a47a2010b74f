"""Rules on tables that are read, and on files that are written or given to `harness check`."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import harness_plugin_finance as pack
from harness_host import Check, Fail, Pass, Rule, Session, Unchecked, Verdict, Warn
from harness_plugin_finance import sources
from harness_plugin_finance.formats import MARKDOWN_RULE
from harness_plugin_finance.settings import Settings

FILES = ("*.csv", "*.tsv", "*.md", "*.markdown", "*.xlsx", "*.xlsm", "*.pdf")
_FIGURE_CELL = r"[|,;\t][^\w|,;\t]*\d"
_REPORT_IT = "The discrepancy is in the source: report it, and change no figure."


def table_data(data: Any) -> list[Mapping[str, Any]]:
    """The tables in a tool's result: a dict with `rows`, or several under `tables`."""
    listed = data["tables"] if isinstance(data, dict) and isinstance(data.get("tables"), list) else [data]
    return [each for each in listed if isinstance(each, dict) and _has_rows(each)]


def tables_of(data: Any) -> list[pack.table.Table]:
    return [pack.table.Table.of(each) for each in table_data(data)]


def _has_rows(data: Mapping[str, Any]) -> bool:
    rows = data.get("rows")
    if not (isinstance(rows, list) and rows and isinstance(data.get("columns") or [], list)):
        return False
    return all(row and isinstance(row, list | dict) for row in rows)


def has_model(session: Session | None) -> bool:
    return bool(session and session.has_model)


def _as_result(text: str) -> Check:
    tables = [table.to_data() for table in pack.reading.read("example.csv", text.encode(), Settings()).tables]
    return Check("tool_result", {"path": "example.csv", "sha256": "", "tables": tables}, "read_table")


def _as_file(text: str) -> Check:
    return Check.of_file("example.csv", text.encode())


_SALES = "Sales,2025,2024\nProducts,1452.4,1146.2\nServices,44.1,56.7\nTotal sales,{},1202.9"
_SHEET = "Item,2025,2024\nTotal assets,{},3025\nTotal liabilities,909,1305\nTotal equity,1755,1720"
_SOUND, _UNSOUND = _SALES.format(1496.5), _SALES.format(1796.5)
_BALANCED, _UNBALANCED = _SHEET.format(2664), _SHEET.format(2964)


class _OnResult(Rule):
    """By default it applies to what `read_table` returns, from whichever tool. With `tools`, to any table."""

    nothing: str  # what it says of tables in which it finds no sum
    result_keys = ("rows", "tables")  # so that `harness hook` need not load the rule for other results

    def examine(self, tables: list[pack.table.Table]) -> tuple[list[pack.sums.Sum], list[pack.sums.Gap]]:
        return pack.sums.check_sums(tables)

    def fits(self, check: Check) -> bool:
        return bool(table_data(check.value)) and (self.tools is not None or {"path", "sha256"} <= check.value.keys())

    def check(self, check: Check) -> list[Verdict]:
        sums, gaps = self.examine(tables_of(check.value))
        session, path, faults = check.session, check.value.get("path"), pack.verdicts.failures(sums)
        # A model could clear a failure only by changing the source. It is held to reporting it instead.
        if faults and session and has_model(session):
            is_own = sources.is_own_work(session, str(path))
            if not is_own:
                sources.remember(session, str(path or check.tool), sums, check.value.get("sha256", sources.NO_FILE))
            faults = [Warn(each.message if is_own else f"{each.message} {_REPORT_IT}", each.place) for each in faults]
        said = [*pack.verdicts.remarks(sums, gaps, in_brief=True), *faults] or [Unchecked(self.nothing)]
        return [replace(each, subject=path) for each in said]


class TotalsAddUp(_OnResult):
    """In a table that was read, totals and nested subtotals add up within rounding."""

    name, nothing = "totals_add_up", "No total was found."
    passes, fails = property(lambda _: [_as_result(_SOUND)]), property(lambda _: [_as_result(_UNSOUND)])


class SheetBalances(_OnResult):
    """In a balance sheet that was read, assets equal liabilities plus equity."""

    name, nothing = "sheet_balances", "No balance sheet was found."
    passes, fails = property(lambda _: [_as_result(_BALANCED)]), property(lambda _: [_as_result(_UNBALANCED)])

    def examine(self, tables: list[pack.table.Table]) -> tuple[list[pack.sums.Sum], list[pack.sums.Gap]]:
        return pack.balance.check_balance(tables)

    def fits(self, check: Check) -> bool:
        if not super().fits(check):
            return False
        rows = (row for table in table_data(check.value) for row in table["rows"])
        return any(pack.balance.ASSETS.search(str(row[0] if isinstance(row, list) else row)) for row in rows)


class SomethingChecked(_OnResult):
    """An audit that could check no sum has not passed. A flow names this rule to switch it on."""

    name, enabled = "something_checked", False
    passes, fails = property(lambda _: [_as_result(_SOUND)]), property(lambda _: [_as_result("Name,Age\nAda,36")])

    def check(self, check: Check) -> list[Verdict]:
        if pack.balance.check_all(tables_of(check.value))[0]:
            return [Pass()]
        name = check.value.get("path", "the result")
        return [Fail(f"No sum in {name} could be checked, so the audit has not passed.")]


def _with_bar(pages: list[int]) -> Iterator[int]:
    from click import progressbar

    is_hidden = len(pages) < 20 or not (sys.stderr and sys.stderr.isatty())
    with progressbar(pages, label="Reading pages", show_pos=True, file=sys.stderr, hidden=is_hidden) as bar:
        yield from bar


@lru_cache(maxsize=1)  # several rules are shown each file in turn
def document_of(path: str, content: bytes, settings: Settings, is_quiet: bool) -> pack.reading.Document:
    """The file's tables, or else a note of why it was not read."""
    try:
        return pack.reading.read(path, content, settings, track=iter if is_quiet else _with_bar)
    except pack.table.Refused as refusal:
        return pack.reading.Document(notes=[f"It was not read: {refusal}"])


class OnFile(Rule):
    on, files, timeout = "file", FILES, 1200  # enough for `max_pages`; each page has a limit of its own

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def fits(self, check: Check) -> bool:
        return not _is_markdown(check) or bool(re.search(MARKDOWN_RULE, check.value))

    def document(self, check: Check) -> pack.reading.Document:
        return document_of(check.path or "", check.content, self.settings, has_model(check.session))

    def verdicts(self, check: Check, sums: list[pack.sums.Sum], gaps: list[pack.sums.Gap]) -> list[Verdict]:
        faults = [(each, sources.is_inherited(check.session, each)) for each in sums if not each.holds]
        inherited = [each for each, is_inherited in faults if is_inherited]
        old = [Warn(f"{each.message} {_REPORT_IT}", each.place) for each in pack.verdicts.failures(inherited)]
        new = pack.verdicts.failures([each for each, is_inherited in faults if not is_inherited])
        if check.session:
            hint = "If you copied these figures, keep them: check their source with read_table, and report it."
            new[-1:] = [replace(each, message=f"{each.message} {hint}") for each in new[-1:]]
        return [*pack.verdicts.remarks(sums, gaps), *old, *new]


class FileTotalsAddUp(OnFile):
    """In the tables of a file, totals and nested subtotals add up within rounding."""

    name = "file_totals_add_up"
    passes, fails = [_as_file(_SOUND)], [_as_file(_UNSOUND)]

    def fits(self, check: Check) -> bool:
        if not super().fits(check):
            return False
        # In a run, an `unchecked` for every table in a README would keep the run from being verified.
        if not check.session or _is_binary(check):
            return True
        ends = (check.value[:100_000] + check.value[-10_000:]).splitlines()
        rows = [line for line in ends if "|" in line] if _is_markdown(check) else ends
        labels = (row[: figure.start()] for row in rows if (figure := re.search(_FIGURE_CELL, row)))
        return any(map(pack.labels.TOTAL.search, rows)) or any(map(pack.labels.RESULT.search, labels))

    def check(self, check: Check) -> list[Verdict]:
        document = self.document(check)
        said = [*self.verdicts(check, *pack.sums.check_sums(document.tables)), *map(Unchecked, document.notes)]
        return said or [Unchecked("No total was found.")]


class FileSheetBalances(OnFile):
    """In a balance sheet in a file, assets equal liabilities plus equity."""

    name = "file_sheet_balances"
    passes, fails = [_as_file(_BALANCED)], [_as_file(_UNBALANCED)]

    def fits(self, check: Check) -> bool:
        return super().fits(check) and (_is_binary(check) or bool(pack.balance.ASSETS.search(check.value[:1_000_000])))

    def check(self, check: Check) -> list[Verdict]:
        said = self.verdicts(check, *pack.balance.check_balance(self.document(check).tables))
        return said or [Unchecked("No balance sheet was found.")]


def _is_markdown(check: Check) -> bool:
    return str(check.path).lower().endswith((".md", ".markdown"))


def _is_binary(check: Check) -> bool:
    """Whether `check.value`, which is the file as UTF-8, may fail to show its words."""
    return check.content.startswith((b"PK", b"%PDF")) or "\ufffd" in check.value
