"""Excel workbooks. Formulas are not run: a cell has the value that Excel last stored for it."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import date
from decimal import Decimal
from typing import Any

from harness_plugin_finance.figures import places, tidy
from harness_plugin_finance.layout import Row
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.table import Refused


def sheet_grids(content: bytes, wanted: str | None, settings: Settings) -> list[list[Row]]:
    from openpyxl import load_workbook

    try:
        parts = zipfile.ZipFile(io.BytesIO(content)).infolist()
        if sum(part.file_size for part in parts if "/media/" not in part.filename) > settings.max_text_bytes:
            raise Refused(
                f"it unpacks to over {settings.max_text_bytes:,} bytes (max_text_bytes). Save the sheet alone."
            )
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # about styles and extensions
            sheets = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False).worksheets
            chosen = [sheet for sheet in sheets if not wanted or sheet.title.casefold() == wanted.strip().casefold()]
            if not chosen:
                raise Refused(f"it has no sheet {wanted!r}. Choose from: {', '.join(each.title for each in sheets)}.")
            grids: list[list[Row]] = [[] for _ in chosen]
            room = settings.max_cells
            for sheet, grid in zip(chosen, grids, strict=True):
                for row in _rows(sheet, f"sheet {sheet.title}, " if len(sheets) > 1 else ""):
                    if (room := room - len(row.cells)) < 0:
                        raise Refused(f"it has over {settings.max_cells:,} cells (max_cells). Name one sheet.")
                    grid.append(row)
            return grids
    except Refused:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise
        raise Refused(f"it is not a sound xlsx workbook ({error}). Open it in Excel and save it again.") from None


def _rows(sheet: Any, prefix: str) -> Iterator[Row]:
    sheet.reset_dimensions()  # the size that a file declares is often wrong
    blanks = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        if (blanks := blanks + len(cells) + 1) > 5_000_000:
            raise Refused("its cells are spread over more than 5,000,000 places. Copy the table to a new sheet.")
        if filled := [at for at, cell in enumerate(cells) if cell.value is not None]:
            yield Row(f"{prefix}row {number}", [_shown(cell) for cell in cells[: filled[-1] + 1]])


def _shown(cell: Any) -> str | Decimal:
    value = cell.value
    if isinstance(value, date):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else tidy(str(value))
    amount = Decimal(f"{Decimal(f'{value:.15g}'):f}")  # Excel's own precision
    pattern = re.sub(r'"[^"]*"|[\\_*].', "", cell.number_format or "").split(";")[0]
    decimals = len(match[1]) if (match := re.search(r"\.(0+)", pattern)) else 0
    if "%" in pattern:
        return f"{amount * 100:.{decimals}f}%"
    return Decimal(f"{amount:.{decimals}f}") if decimals > places(amount) else amount
