"""The fallback of recover.toml."""

from dataclasses import replace
from pathlib import Path

from harness_plugin_finance import read_table

from harness_host import Session, ToolError, ToolResult, tool

HERE = Path(__file__).resolve().parent
# A fallback may stand in only for a known copy. With a fixed path it would pass any faulty file.
ORIGINALS = {HERE / "mistyped.csv": HERE / "bank_balance_sheet.csv"}


@tool(effects=["read"])
def read_original(file: str, session: Session) -> ToolResult:
    """Read the statement that a file was copied from."""
    original = ORIGINALS.get(Path(session.workspace or ".", file).resolve())
    if not original:
        raise ToolError(f"No original of {file} is known.")
    result = read_table.execute(str(original), session=session)
    note = f"This original was read because its copy, {file}, failed. The copy has not been changed."
    return replace(result, data=result.data | {"notes": [note]})
