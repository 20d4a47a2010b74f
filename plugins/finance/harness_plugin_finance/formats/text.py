"""CSV, TSV and Markdown."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice, pairwise

from harness_plugin_finance.figures import tidy
from harness_plugin_finance.layout import Row
from harness_plugin_finance.table import Refused

# What Excel writes: "CSV UTF-8", "Unicode Text", and plain "CSV" on Western and Chinese Windows.
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030", "big5"]
_END = "\uffff"  # a line that is added to a file; it ends up inside a cell if a quotation mark is left open


def decode(content: bytes, encoding: str | None) -> str:
    if encoding:
        try:
            return content.decode(encoding).removeprefix("\ufeff")
        except UnicodeError:
            raise Refused(f"it is not {encoding} text. Correct `encoding`, or leave that setting out.") from None
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    # Bytes are not valid UTF-8 by chance, however odd the text looks.
    match = next((each for each in matches if "utf_8" in each.could_be_from_charset), matches.best())
    if match is None:
        raise Refused("it is not text in an encoding that Excel writes. Save it as CSV UTF-8, or set `encoding`.")
    return str(match)


def separator(text: str) -> str:
    """The one that splits the most lines. A comma may be part of a figure, so it has to win clearly."""
    if declared := re.match(r'"?sep=([^"\r\n])"?[\r\n]', text, re.IGNORECASE):
        return declared[1]

    def lines_split(candidate: str) -> float:
        rows = csv.reader(text[:50_000].splitlines(), delimiter=candidate, skipinitialspace=True)
        return sum(len(row) > 1 for row in islice(rows, 200)) * (0.6 if candidate == "," else 1)

    return max(",\t;|", key=lines_split)


def delimited_rows(text: str, delimiter: str) -> Iterator[Row]:
    """Rows are numbered as a spreadsheet shows them."""
    reader = csv.reader(io.StringIO(f"{text}\n{_END}", newline=None), delimiter=delimiter, skipinitialspace=True)
    number = width = previous = 0
    try:
        for number, cells in enumerate(reader, 1):
            if delimiter == "," and previous > 1 and len(cells) > width and _has_split_figure(cells):
                raise Refused(
                    f'row {number} has more cells than the rows above it. Put figures such as "1,234" in quotes.'
                )
            if cells and cells[-1].endswith(f"\n{_END}"):
                raise Refused(f"a quotation mark in row {number} is never closed. Close it or remove it.")
            width, previous = max(width, len(cells)), len(cells)
            if cells and not cells[0].lower().startswith(("sep=", "```", _END)):
                yield Row(f"row {number}", [tidy(cell) for cell in cells])
    except csv.Error as error:
        raise Refused(f"row {number + 1} is not valid CSV ({error}). Look for an unclosed quotation mark.") from None


def _has_split_figure(cells: list[str]) -> bool:
    return any(re.fullmatch(r"\W*\d{1,3},\d{3}(\.\d+)?\)?", f"{one},{other}") for one, other in pairwise(cells))


def markdown_grids(text: str) -> Iterator[list[Row]]:
    from markdown_it import MarkdownIt

    blocks, inline = MarkdownIt().enable("table").disable("inline"), MarkdownIt()

    def plain(source: str) -> str:
        source = re.sub(r"<sup>.{0,20}?</sup>", "", source)
        if len(source) > 1000 or not re.search(r"[*_`<\[&\\]", source):
            return source
        tokens = inline.parseInline(source)[0].children or []
        return "".join(
            " " if "<br" in each.content else "" if each.type == "html_inline" else each.content for each in tokens
        )

    # Only tables and code fences are parsed, at any depth of list or quote. Blanks keep the lines' numbers.
    lines = (line.lstrip(" \t>") for line in io.StringIO(text, newline=None))
    text = "".join(line if "|" in line or line.startswith(("```", "~~~")) else "\n" for line in lines)
    grid: list[Row] = []
    cells: list[str] = []
    for before, token in pairwise(blocks.parse(text)):
        if token.type == "tr_open" and token.map:
            cells = []
            grid.append(Row(f"line {token.map[0] + 1}", cells))
        elif before.type in ("th_open", "td_open"):
            cells.append(tidy(plain(token.content)))
        elif token.type == "table_close":
            yield grid
            grid = []
