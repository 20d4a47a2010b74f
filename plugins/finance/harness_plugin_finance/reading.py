"""From the bytes of a file to its tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from harness_plugin_finance.figures import Mark, decimal_mark
from harness_plugin_finance.formats import MARKDOWN_RULE, pdf, text, workbook
from harness_plugin_finance.layout import Row, tables_in
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.table import Refused, Table


@dataclass
class Document:
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what was assumed or left unread


def read(
    path: str,
    content: bytes,
    settings: Settings,
    pages: str | None = None,
    sheet: str | None = None,
    track: pdf.Track = iter,
) -> Document:
    """Raises `Refused`. The content says what kind of file it is, since exports are often misnamed."""
    document, guess = Document(), None
    is_pdf, is_workbook = b"%PDF-" in content[:1024], content.startswith(b"PK\x03\x04")
    limit = "max_bytes" if is_pdf or is_workbook else "max_text_bytes"
    if len(content) > getattr(settings, limit):
        raise Refused(f"it has over {getattr(settings, limit):,} bytes ({limit}). Save the statement by itself.")
    if (pages and not is_pdf) or (sheet and not is_workbook):
        raise Refused("`pages` is for a PDF and `sheet` for a workbook. Leave it out.")
    if is_pdf:
        grids, blank = pdf.page_grids(content, pages, settings, track)
        if blank:
            document.notes.append(f"Not read, for lack of text (a scan?): page {', '.join(map(str, blank))}.")
    elif is_workbook:
        grids = workbook.sheet_grids(content, sheet, settings)
    else:
        grids, guess = _text_grids(path, content, settings)
    widths = [max((len(row.cells) for row in grid), default=0) for grid in grids]
    if not is_pdf and sum(len(grid) * width for grid, width in zip(grids, widths, strict=True)) > settings.max_cells:
        raise _too_many_cells(settings)
    if any(any(row.cells[settings.max_columns :]) for grid in grids for row in grid):
        raise Refused(f"it has over {settings.max_columns} columns (max_columns). Save the statement by itself.")
    texts = [cell for grid in grids for row in grid for cell in row.cells if isinstance(cell, str)]
    mark = settings.decimal_mark or decimal_mark(texts) or _assumed_mark(texts, guess, document.notes)
    for table in (table for grid in grids for table in tables_in(grid, mark)):
        last = document.tables[-1] if document.tables else None
        if is_pdf and last and _continues(last, table):
            last.rows += table.rows
            last.places += table.places
        else:
            document.tables.append(table)
    return document


def _text_grids(path: str, content: bytes, settings: Settings) -> tuple[list[list[Row]], str | None]:
    suffix = PurePath(path).suffix.lower()
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise Refused("it is an old .xls workbook, or one with a password. Save it as plain xlsx or CSV.")
    if content.startswith((b"\x89PNG", b"\xff\xd8\xff", b"II*\x00", b"MM\x00*")):
        raise Refused("it is an image, such as a scan. Run OCR on it, or get the original.")
    if not content.strip():
        raise Refused("it is empty. Export it again.")
    if suffix in (".pdf", ".xlsx", ".xlsm"):
        raise Refused(f"its content is not that of a {suffix} file. Export it again, or give it the right extension.")
    decoded = text.decode(content, settings.encoding)
    if suffix in (".md", ".markdown") or (suffix not in (".csv", ".tsv") and re.search(MARKDOWN_RULE, decoded)):
        if decoded.count("|") + decoded.count("\n") > 2 * settings.max_cells:
            raise _too_many_cells(settings)
        return list(text.markdown_grids(decoded)), None
    delimiter, grid, room = text.separator(decoded), [], settings.max_cells
    for row in text.delimited_rows(decoded, delimiter):
        if (room := room - max(len(row.cells), 1)) < 0:
            raise _too_many_cells(settings)
        grid.append(row)
    return [grid], delimiter


def _too_many_cells(settings: Settings) -> Refused:
    return Refused(f"it has over {settings.max_cells:,} cells (max_cells). Save the statement by itself.")


def _assumed_mark(texts: Sequence[str], delimiter: str | None, notes: list[str]) -> Mark:
    """No figure settles it. Excel separates with semicolons where a point groups thousands."""
    if delimiter == ",":
        return "."
    if fraction := next((match for each in texts if (match := re.fullmatch(r"\W*0([.,])\d{3}\W*", each))), None):
        return "," if fraction[1] == "," else "."  # 0,125 groups no thousands
    dotted = next((each for each in texts if re.fullmatch(r"[^\w.]*[1-9]\d{0,2}\.\d{3}[^\w.]*", each)), None)
    if not dotted:
        return "."
    meaning = "groups thousands" if delimiter == ";" else "is a decimal mark"
    notes.append(
        f"The point in figures such as {dotted} was taken to be one that {meaning}. If not, set `decimal_mark`."
    )
    return "," if delimiter == ";" else "."


def _continues(table: Table, later: Table) -> bool:
    """Whether a statement runs on over a page break, under the same headings or under none."""
    pages = [int(re.findall(r"\d+", place)[0]) for place in (table.places[-1], later.places[0])]
    is_unnamed = all(re.fullmatch("[A-Z]", name) for name in later.columns[1:])
    fits = len(table.columns) == len(later.columns) and (is_unnamed or table.columns[1:] == later.columns[1:])
    return fits and pages[1] == pages[0] + 1 and table.label(0) != later.label(0)
