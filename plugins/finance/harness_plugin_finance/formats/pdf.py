"""The pages of a text PDF. Statements seldom have ruled cells, so columns are found from where the figures stand."""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from harness_plugin_finance.figures import CURRENCY, is_percentage, parse, tidy
from harness_plugin_finance.layout import Row
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.table import Refused

_LEADER = re.compile(r"(?: ?[.…·]){3,}|[_=]{4,}")


@dataclass
class Phrase:
    text: str
    left: float
    right: float
    base: float
    height: float

    @property
    def is_figure(self) -> bool:
        return is_percentage(self.text) or any(isinstance(parse(self.text, mark), Decimal) for mark in (".", ","))


Line = list[Phrase]


def page_grids(content: bytes, pages: str | None, settings: Settings) -> tuple[list[list[Row]], list[int]]:
    """The grids, and the pages that have no text."""
    words = _words(content, _spans(pages), settings)
    # A scanner may stamp a page number or its own name on the image.
    blank = [number for number, each in words.items() if len(each) < 6]
    if len(blank) == len(words):
        raise Refused("its pages have no text, so it is probably a scan. Run OCR on it, or get the original.")
    return [_grid(number, block) for number, each in words.items() for block in _blocks(_lines(each))], blank


def _spans(pages: str | None) -> list[list[int]]:
    spans = []
    for part in pages.split(",") if pages else ():
        match = re.fullmatch(r"\s*(\d{1,6})\s*(?:[-–]\s*(\d{1,6})\s*)?", part)
        if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
            raise Refused(f'{pages!r} does not name pages. Write them as in "3" or "41-43,50", counting from 1.')
        spans.append([int(match[1]), int(match[2] or match[1])])
    return spans


def _words(content: bytes, spans: list[list[int]], settings: Settings) -> dict[int, list[Phrase]]:
    command = [
        sys.executable,
        "-P",
        str(Path(__file__).with_name("pdf_words.py")),
        json.dumps([spans, settings.max_pages]),
    ]
    try:
        ended = subprocess.run(command, input=content, capture_output=True, timeout=settings.pdf_seconds, check=True)
    except subprocess.TimeoutExpired:
        raise Refused(f"reading it took over {settings.pdf_seconds:g} s (pdf_seconds). Name fewer pages.") from None
    except subprocess.CalledProcessError:
        raise Refused("it is damaged, or needs over 1 GB of memory. Export the pages again.") from None
    if "error" in (reply := json.loads(ended.stdout)):
        raise Refused(reply["error"])
    return {int(number): [Phrase(tidy(text), *box) for text, *box in each] for number, each in reply["pages"].items()}


def _lines(words: list[Phrase]) -> list[Line]:
    lines: list[Line] = []
    for word in sorted(words, key=lambda word: -word.base):
        if lines and lines[-1][0].base - word.base < 0.6 * max(word.height, lines[-1][0].height):
            lines[-1].append(word)
        else:
            lines.append([word])
    return [phrases for line in lines if (phrases := _phrases(sorted(line, key=lambda word: word.left)))]


def _phrases(words: Line) -> Line:
    phrases: Line = []
    for word in words:
        last = phrases[-1] if phrases else None
        gap = (word.left - last.right) / max(last.height, 1) if last else 0
        word.text = _LEADER.sub("", word.text)
        is_raised = last and gap < 1 and word.height < 0.9 * last.height and word.base > last.base + 0.15 * last.height
        is_sign = CURRENCY.fullmatch(word.text) and (not last or gap > 0.6 or last.is_figure)
        if is_raised or is_sign or word.text in ("", ".") or (last and re.fullmatch(r"\([a-z]\)", word.text)):
            continue
        # Two figures in tight columns are two cells, but "1 234" is one.
        is_next_figure = (
            last and last.is_figure and word.is_figure and not Phrase(f"{last.text} {word.text}", 0, 0, 0, 0).is_figure
        )
        if last and ((gap < 0.6 and not is_next_figure) or word.text in (")", "%", ")%")):
            last.text, last.right = f"{last.text} {word.text}", word.right
        else:
            phrases.append(word)
    return phrases


def _figures(line: Line) -> Line:
    return [phrase for phrase in line[1:] if phrase.is_figure]


def _blocks(lines: list[Line]) -> Iterator[list[tuple[int, Line]]]:
    """Runs of numbered lines that share columns. Prose that runs across the columns ends one, as do new headings."""
    block: list[tuple[int, Line]] = []
    edge = None  # where the figures of the block begin
    for number, line in enumerate(lines, 1):
        figures = _figures(line)
        is_years = bool(figures) and all(re.fullmatch(r"(19|20)\d\d", each.text) for each in figures)
        is_words = (is_years or not figures) and not (len(line) == 1 and line[0].is_figure)
        if (
            edge is not None
            and is_words
            and line[-1].right > edge
            and (len(line) > 1 or len(line[0].text) > 90 or line[0].left > edge - 50)
        ):
            yield block
            block, edge = [], None
        block.append((number, line))
        if figures and not is_years:
            edge = min(figures[0].left, edge or figures[0].left)
    if edge is not None:
        yield block


def _grid(page: int, block: list[tuple[int, Line]]) -> list[Row]:
    data = [line for _, line in block if _figures(line)]
    columns: list[list[float]] = []
    # Headings are wide or centred and would bridge columns, so the years among them are left out.
    cells = [
        each for line in data for each in line[1:] if each.is_figure and not re.fullmatch(r"(19|20)\d\d", each.text)
    ]
    for cell in sorted(cells or [each for line in data for each in _figures(line)], key=lambda each: each.left):
        if columns and cell.left <= columns[-1][1] + (0.6 * cell.height if len(cell.text) < 3 else 0):
            columns[-1][1] = max(columns[-1][1], cell.right)
        else:
            columns.append([cell.left, cell.right])
    # Labels between two columns of figures begin the other side of a balance sheet.
    for cell in [each for line in data for each in line[1:] if not each.is_figure and each.right < columns[-1][0]]:
        if cell.left > columns[0][1] and not any(left < cell.right and cell.left < right for left, right in columns):
            columns = sorted([*columns, [cell.left, cell.right]])
    rows: list[Row] = []
    first = next(number for number, line in block if _figures(line))
    last = max(number for number, line in block if _figures(line) or line[0].is_figure)
    for number, line in block:
        texts = [""] * (len(columns) + 1)
        for phrase in line:
            overlaps = [min(phrase.right, right) - max(phrase.left, left) for left, right in columns]
            is_label = phrase is line[0] and phrase.left < columns[0][0] - 4 * phrase.height
            at = (
                0 if is_label or phrase.right < columns[0][0] - 3 * phrase.height else 1 + overlaps.index(max(overlaps))
            )
            texts[at] = f"{texts[at]} {phrase.text}".strip()
        if rows and texts[0][:1].islower() and not any(rows[-1].cells[1:]) and not str(rows[-1].cells[0]).endswith(":"):
            texts[0] = f"{rows.pop().cells[0]} {texts[0]}"  # a label that wrapped
        is_page_number = (
            number == block[-1][0] and len(line) == 1 and re.fullmatch(r"\d{1,3}", line[0].text) and len(columns) > 1
        )
        if first - 8 <= number <= last and not is_page_number:
            rows.append(Row(f"page {page}, line {number}", texts))
    return rows
