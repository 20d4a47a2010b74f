"""`read_table`, and the report that ends an audit."""

from collections.abc import Collection, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Any

import harness_plugin_finance as pack
from harness_host import Action, Session, Tool, ToolError, ToolResult, in_thread, tool
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.sources import READ
from harness_plugin_finance.table_rules import tables_of


class ReadTable(Tool):
    """Without the service "files" it reads the disk, so the installed tool is one that `needs` that service."""

    name = "read_table"
    description = "Read the tables of a financial statement (PDF, xlsx, CSV, TSV, Markdown) and check their totals."
    effects, timeout = ["read"], 1200

    def __init__(self, settings: Settings | None = None, needs: Collection[str] = ()) -> None:
        self.settings, self.needs = settings, needs

    async def describe(self, arguments: dict[str, Any], session: Session) -> Action:
        name = await in_thread(_resolved, arguments["path"], session)
        return Action(["read"], paths=[name], subjects=[name])

    def execute(
        self, path: str, pages: str | int | None = None, sheet: str | None = None, session: Session | None = None
    ) -> ToolResult:
        """
        Args:
            pages: Of a PDF, as in "41-43".
        """
        settings, name = self.settings or _settings(session), _resolved(path, session)

        def track(numbers: list[int]) -> Iterator[int]:
            for done, number in enumerate(numbers):
                if session and done % 10 == 9:
                    session.progress(f"Read {done} of {len(numbers)} pages")
                yield number

        try:
            content = _content(name, session, max(settings.max_bytes, settings.max_text_bytes))
            document = pack.reading.read(name, content, settings, None if pages is None else str(pages), sheet, track)
        except OSError as error:
            raise ToolError(f"Cannot read {path}: {error.strerror or error}.") from None
        except pack.table.Refused as refusal:
            raise ToolError(f"Cannot read {path}: {refusal}") from None
        if not document.tables:
            raise ToolError(f"{path} has no table: no rows of figures were found. {' '.join(document.notes)}".strip())
        tables = [table.to_data() for table in document.tables]
        data = {"path": name, "sha256": sha256(content).hexdigest(), "tables": tables, "notes": document.notes}
        if session:
            session.append(READ, {"call": session.call.id, "turn": session.state.turn})
        return ToolResult(data=data, text="\n\n".join([*(each.to_text() for each in document.tables), *document.notes]))


def _settings(session: Session | None) -> Settings:
    settings = session.host.settings_of("finance") if session else None
    return settings if isinstance(settings, Settings) else Settings()


def _resolved(path: str, session: Session | None) -> str:
    try:
        return session.files.resolve(path) if session and session.files else path
    except (OSError, ValueError) as error:
        raise ToolError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}") from None


def _content(name: str, session: Session | None, limit: int) -> bytes:
    if session and session.files:
        return session.files.read(name)
    with Path((session and session.workspace) or ".", name).open("rb") as file:
        return file.read(limit + 1)


@tool(effects=[])
def report_audit(last_result: dict[str, Any]) -> ToolResult:
    """Say what was checked in the tables that the step before has read, and what could not be."""
    sums, gaps = pack.balance.check_all(tables_of(last_result))
    said = [*pack.verdicts.failures(sums), *pack.verdicts.remarks(sums, gaps)]
    faults, path = sum(not each.holds for each in sums), last_result.get("path", "The tables")
    summary = f"{path}: {len(sums) - faults:,} of {len(sums):,} checked sums add up."
    lines = [f"  {each.status:<9}  {f'{each.place}: ' if each.place else ''}{each.message}" for each in said]
    lines += (f"  {'note':<9}  {note}" for note in last_result.get("notes", ()))
    findings = [{"status": each.status, "place": each.place, "message": each.message} for each in said]
    data = {"path": path, "checked": len(sums), "discrepancies": faults, "unchecked": len(gaps), "findings": findings}
    if faults or not sums:
        return ToolResult(False, data, summary if sums else f"Nothing in {path} could be checked.", "\n".join(lines))
    return ToolResult(data=data, text="\n".join([summary, *lines]))


read_table = ReadTable()
