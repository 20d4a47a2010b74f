"""Rules on tables that are read, and on files that are written or given to `harness check`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache

from harness_host import Check, Fail, Pass, Rule, Session, Unchecked, Verdict, Warn
from harness_plugin_finance import labels, sources
from harness_plugin_finance.balance import ASSETS, check_balance
from harness_plugin_finance.formats.text import MARKDOWN_RULE
from harness_plugin_finance.reading import Document, read
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.sums import Gap, Sum, check_sums
from harness_plugin_finance.table import Refused, Table, table_data
from harness_plugin_finance.verdicts import failures, remarks

Examine = Callable[[Sequence[Table]], tuple[list[Sum], list[Gap]]]

FILES = ("*.csv", "*.tsv", "*.md", "*.markdown", "*.xlsx", "*.xlsm", "*.pdf")
_REPORT_IT = "The discrepancy is in the source: report it, and change no figure."


def has_model(session: Session | None) -> bool:
    return bool(session and session.has_model)


def _as_result(text: str) -> Check:
    tables = [table.to_data() for table in read("example.csv", text.encode(), Settings()).tables]
    return Check("tool_result", {"path": "example.csv", "sha256": "", "tables": tables}, "read_table")


def _as_file(text: str) -> Check:
    return Check.of_file("example.csv", text.encode())


_SALES = "Sales,2025,2024\nProducts,1452.4,1146.2\nServices,44.1,56.7\nTotal sales,{},1202.9"
_SHEET = "Item,2025,2024\nTotal assets,{},3025\nTotal liabilities,909,1305\nTotal equity,1755,1720"
_SOUND, _UNSOUND = _SALES.format(1496.5), _SALES.format(1796.5)
_BALANCED, _UNBALANCED = _SHEET.format(2664), _SHEET.format(2964)


class _OnResult(Rule):
    """By default it applies to what `read_table` returns, from whichever tool. With `tools`, to any table."""

    examine: Examine
    nothing: str

    def fits(self, check: Check) -> bool:
        return bool(table_data(check.value)) and (self.tools is not None or {"path", "sha256"} <= check.value.keys())

    def check(self, check: Check) -> list[Verdict]:
        sums, gaps = self.examine([Table.of(each) for each in table_data(check.value)])
        session, path, faults = check.session, check.value.get("path"), failures(sums)
        # A model could clear a failure only by changing the source. It is held to reporting it instead.
        if faults and session and has_model(session):
            is_own = sources.is_own_work(session, str(path))
            if not is_own:
                sources.remember(session, str(path or check.tool), sums, check.value.get("sha256", "none"))
            faults = [Warn(each.message if is_own else f"{each.message} {_REPORT_IT}", each.place) for each in faults]
        return [replace(each, subject=path) for each in [*remarks(sums, gaps), *faults] or [Unchecked(self.nothing)]]


class TotalsAddUp(_OnResult):
    """In a table that was read, totals and nested subtotals add up within rounding."""

    name, nothing = "totals_add_up", "No total was found."
    examine = staticmethod(check_sums)
    passes, fails = property(lambda _: [_as_result(_SOUND)]), property(lambda _: [_as_result(_UNSOUND)])


class SheetBalances(_OnResult):
    """In a balance sheet that was read, assets equal liabilities plus equity."""

    name, nothing = "sheet_balances", "No balance sheet was found."
    examine = staticmethod(check_balance)
    passes, fails = property(lambda _: [_as_result(_BALANCED)]), property(lambda _: [_as_result(_UNBALANCED)])

    def fits(self, check: Check) -> bool:
        if not super().fits(check):
            return False
        rows = (row for table in table_data(check.value) for row in table["rows"])
        return any(ASSETS.search(str(row[0] if isinstance(row, list) else row)) for row in rows)


class SomethingChecked(_OnResult):
    """An audit that could check no sum has not passed. A flow names this rule to switch it on."""

    name, enabled = "something_checked", False
    passes, fails = property(lambda _: [_as_result(_SOUND)]), property(lambda _: [_as_result("Name,Age\nAda,36")])

    def check(self, check: Check) -> list[Verdict]:
        tables = [Table.of(each) for each in table_data(check.value)]
        if check_sums(tables)[0] or check_balance(tables)[0]:
            return [Pass()]
        return [
            Fail(f"No sum in {check.value.get('path', 'the result')} could be checked, so the audit has not passed.")
        ]


@lru_cache(maxsize=1)  # several rules are shown each file in turn
def document_of(path: str, content: bytes, settings: Settings) -> Document:
    try:
        return read(path, content, settings)
    except Refused as refusal:
        return Document(notes=[f"It was not read: {refusal}"])


class OnFile(Rule):
    on, files = "file", FILES

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def fits(self, check: Check) -> bool:
        return not str(check.path).lower().endswith((".md", ".markdown")) or bool(MARKDOWN_RULE.search(check.value))

    def document(self, check: Check) -> Document:
        return document_of(check.path or "", check.content, self.settings)

    def verdicts(self, check: Check, sums: list[Sum], gaps: list[Gap]) -> list[Verdict]:
        inherited = [each for each in sums if not each.holds and sources.is_inherited(check.session, each)]
        old = [Warn(f"{each.message} {_REPORT_IT}", each.place) for each in failures(inherited)]
        new = failures([each for each in sums if not any(each is other for other in inherited)])
        if check.session:
            hint = "If you copied these figures, keep them: check their source with read_table, and report it."
            new[-1:] = [replace(each, message=f"{each.message} {hint}") for each in new[-1:]]
        return [*remarks(sums, gaps), *old, *new]


class FileTotalsAddUp(OnFile):
    """In the tables of a file, totals and nested subtotals add up within rounding."""

    name = "file_totals_add_up"
    passes, fails = [_as_file(_SOUND)], [_as_file(_UNSOUND)]

    def fits(self, check: Check) -> bool:
        if not super().fits(check):
            return False
        # In a run, a file that has none of a statement's words is none of this pack's business.
        start = check.value[:100_000] + check.value[-10_000:]
        return not check.session or _is_binary(check) or bool(labels.TOTAL.search(start) or labels.RESULT.search(start))

    def check(self, check: Check) -> list[Verdict]:
        document = self.document(check)
        said = [*self.verdicts(check, *check_sums(document.tables)), *map(Unchecked, document.notes)]
        return said or [Unchecked("No total was found.")]


class FileSheetBalances(OnFile):
    """In a balance sheet in a file, assets equal liabilities plus equity."""

    name = "file_sheet_balances"
    passes, fails = [_as_file(_BALANCED)], [_as_file(_UNBALANCED)]

    def fits(self, check: Check) -> bool:
        return super().fits(check) and (_is_binary(check) or bool(ASSETS.search(check.value[:1_000_000])))

    def check(self, check: Check) -> list[Verdict]:
        said = self.verdicts(check, *check_balance(self.document(check).tables))
        return said or [Unchecked("No balance sheet was found.")]


def _is_binary(check: Check) -> bool:
    """Whether `check.value`, which is the file as UTF-8, may fail to show its words."""
    return check.content.startswith((b"PK", b"%PDF")) or "\ufffd" in check.value
