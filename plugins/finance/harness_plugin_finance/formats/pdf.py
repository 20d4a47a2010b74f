"""The pages of a text PDF. Statements seldom have ruled cells, so columns are found from where the figures stand."""

import json
import re
import subprocess
import sys
import threading
from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from itertools import takewhile
from math import inf
from pathlib import Path
from typing import Any

from harness_plugin_finance import labels
from harness_plugin_finance.figures import CURRENCY, is_percentage, parse, tidy
from harness_plugin_finance.layout import Row
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.table import Refused

_LEADER = re.compile(r"(?: ?[.…·]){3,}|[_=]{4,}")
_YEAR = re.compile(r"(19|20)\d\d")
_UNFINISHED = re.compile(r"(?i)(?:\([^)]*|[,&]|\b(?:and|or|of|in|to|for|from|by|on|before))$")
_CONTINUED = re.compile(r"[a-z]|\(或")


@dataclass(slots=True)
class Phrase:
    text: str
    left: float
    right: float
    base: float
    height: float

    @property
    def is_figure(self) -> bool:
        return _is_figure(self.text)


Line = list[Phrase]
Block = list[tuple[str, Line]]  # each line with its place
Track = Callable[[list[int]], Iterable[int]]  # goes through the numbers of the pages, and shows how far it is


@lru_cache(maxsize=4096)
def _is_figure(text: str) -> bool:
    return is_percentage(text) or any(isinstance(parse(text, mark), Decimal) for mark in (".", ","))


def page_grids(
    content: bytes, pages: str | None, settings: Settings, track: Track
) -> tuple[list[list[Row]], list[int]]:
    """The grids, and the pages that have no text."""
    # A scanner may stamp a page number or its own name on the image.
    read = {page: _lines(words) if len(words) > 5 else [] for page, words in _words(content, pages, settings, track)}
    if not any(read.values()):
        raise Refused("its pages have no text, so it is probably a scan. Run OCR on it, or get the original.")
    seen = Counter(_pattern(line) for lines in read.values() for line in (*lines[:2], *lines[2:][-2:]))
    running = {each for each, count in seen.items() if each and count >= max(len(read) / 3, 2 if len(each) < 3 else 5)}
    blocks: list[Block] = []
    for page, lines in read.items():
        body = [(f"page {page}, line {at}", line) for at, line in enumerate(lines, 1) if _pattern(line) not in running]
        if len(body) > 1 and _is_page_number(body[-1][1], body[-2][1]):
            body.pop()
        first, *others = _blocks(body)
        if blocks and page - 1 in read and _runs_on(blocks[-1], first):
            first = blocks.pop() + first
        blocks += [first, *others]
    grids = [_grid(block) for block in blocks if any(_amounts(line) for _, line in block)]
    return grids, [number for number, lines in read.items() if not lines]


def _pattern(line: Line) -> tuple[object, ...]:
    """What a running head or foot has in common on every page. It is empty for what may be a row of a table."""
    figures = " ".join(each.text for each in line if each.is_figure)
    if not re.fullmatch(r"\d{0,4}", figures) or labels.names_total(line[0].text):
        return ()
    return round(line[0].base), *(re.sub(r"\d+", "0", each.text) for each in line)


def _is_page_number(line: Line, above: Line) -> bool:
    return len(line) == 1 and line[0].text.isdigit() and above[0].base - line[0].base > 2 * line[0].height


def _spans(pages: str | None) -> list[list[int]]:
    spans = []
    for part in pages.split(",") if pages else ():
        match = re.fullmatch(r"\s*(\d{1,6})\s*(?:[-–]\s*(\d{1,6})\s*)?", part)
        if not match or not 0 < int(match[1]) <= int(match[2] or match[1]):
            raise Refused(f'{pages!r} does not name pages. Write them as in "3" or "41-43,50", counting from 1.')
        spans.append([int(match[1]), int(match[2] or match[1])])
    return spans


def _words(content: bytes, pages: str | None, settings: Settings, track: Track) -> Iterator[tuple[int, Line]]:
    script, asked = str(Path(__file__).with_name("pdf_words.py")), json.dumps([_spans(pages), settings.max_pages])
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-P", script, asked], stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
    ) as child:
        assert child.stdin and child.stdout
        replies = child.stdout

        def reply() -> Any:
            (timer := threading.Timer(settings.pdf_seconds, child.kill)).start()
            line = replies.readline()
            timer.cancel()
            if not line.endswith(b"\n"):
                limits = f"1 GB of memory or {settings.pdf_seconds:g} s (pdf_seconds)"
                raise Refused(f"it is damaged, or a page needs over {limits}. Export it again.")
            if isinstance(said := json.loads(line), dict):
                raise Refused(said["error"])
            return said

        try:
            with suppress(BrokenPipeError), child.stdin:
                child.stdin.write(content)
            for number in track(reply()):
                yield number, [Phrase(tidy(text), *box) for text, *box in reply()]
        finally:
            child.kill()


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
        is_next_figure = last and last.is_figure and word.is_figure and not _is_figure(f"{last.text} {word.text}")
        if last and ((gap < 0.6 and not is_next_figure) or word.text in (")", "%", ")%")):
            last.text, last.right = f"{last.text} {word.text}", word.right
        else:
            phrases.append(word)
    return phrases


def _figures(line: Line) -> Line:
    return [phrase for phrase in line[1:] if phrase.is_figure]


def _amounts(line: Line) -> Line:
    """The figures, without the years: those are headings, which are wide or centred and would bridge columns."""
    return [phrase for phrase in _figures(line) if not _YEAR.fullmatch(phrase.text)]


def _is_across(line: Line, edge: float) -> bool:
    """Whether this is prose or headings that reach into the columns, which begin at `edge`."""
    is_words = not _amounts(line) and not (len(line) == 1 and line[0].is_figure)
    return is_words and line[-1].right > edge and (len(line) > 1 or len(line[0].text) > 90 or line[0].left > edge - 50)


def _blocks(lines: Block) -> Iterator[Block]:
    """Runs of lines that share columns. Prose that runs across the columns ends one, as do new headings."""
    block: Block = []
    edge = inf
    for place, line in lines:
        if _is_across(line, edge):
            yield block
            block, edge = [], inf
        block.append((place, line))
        edge = min([edge, *(each.left for each in _amounts(line)[:1])])
    yield block


def _columns(block: Block) -> list[list[float]]:
    """The left and right edge of each column of figures."""
    columns: list[list[float]] = []
    for cell in sorted((each for _, line in block for each in _amounts(line)), key=lambda each: each.left):
        if columns and cell.left <= columns[-1][1] + (0.6 * cell.height if len(cell.text) < 3 else 0):
            columns[-1][1] = max(columns[-1][1], cell.right)
        else:
            columns.append([cell.left, cell.right])
    return columns


def _runs_on(before: Block, after: Block) -> bool:
    """Whether a page begins, without headings, in the columns in which the page before it ended."""
    before = before[-80:]
    old, new, both = _columns(before), _columns(after), _columns(before + after)
    # A column may be empty on one of the pages, but none may straddle two of the other page's.
    homes = [{bisect(both, [left, inf]) for left, _ in side} for side in (old, new)]
    is_straddled = len(homes[0]) < len(old) or len(homes[1]) < len(new)
    if is_straddled or 2 * len(homes[0] & homes[1]) <= min(len(old), len(new)):
        return False
    return not any(_is_across(line, both[0][0]) for _, line in takewhile(lambda each: not _amounts(each[1]), after))


def _grid(block: Block) -> list[Row]:
    columns = _columns(block)
    # Labels between two columns of figures begin the other side of a balance sheet.
    for cell in [each for _, line in block if _figures(line) for each in line[1:] if not each.is_figure]:
        is_between = columns[0][1] < cell.left and cell.right < columns[-1][0]
        if is_between and not any(left < cell.right and cell.left < right for left, right in columns):
            columns = sorted([*columns, [cell.left, cell.right]])
    filled = [at for at, (_, line) in enumerate(block) if _figures(line) or line[0].is_figure]
    first = next(at for at, (_, line) in enumerate(block) if _figures(line))
    rows: list[Row] = []
    above: Line = []
    for place, line in block[max(first - 8, 0) : filled[-1] + 2]:
        texts = [""] * (len(columns) + 1)
        for phrase in line:
            overlaps = [min(phrase.right, right) - max(phrase.left, left) for left, right in columns]
            is_label = phrase is line[0] and phrase.left < columns[0][0] - 4 * phrase.height
            is_label = is_label or phrase.right < columns[0][0] - 3 * phrase.height
            at = 0 if is_label else 1 + overlaps.index(max(overlaps))
            texts[at] = f"{texts[at]} {phrase.text}".strip()
        if rows and _is_wrapped(rows[-1], texts, abs(above[-1].base - line[-1].base) / max(line[-1].height, 1)):
            last = rows.pop()
            place, cells = (place, texts) if any(texts[1:]) else (last.place, list(map(str, last.cells)))
            space = "" if texts[0] >= "\u2e80" else " "  # Chinese has none between words
            texts = [f"{last.cells[0]}{space}{texts[0]}".strip(), *cells[1:]]
        rows.append(Row(place, texts))
        above = line
    return rows if any(rows[-1].cells[1:]) else rows[:-1]  # the line after the figures may only end a label


def _is_wrapped(above: Row, texts: list[str], lines_apart: float) -> bool:
    """Whether two lines are one row. Its figures may stand on any line of its label, or half way between two."""
    label, filled = str(above.cells[0]), any(above.cells[1:]) + any(texts[1:])
    if filled > 1 or label.endswith(":"):
        return False
    is_half_way = filled == 1 and lines_apart < 0.8
    return is_half_way or bool(label and texts[0] and (_UNFINISHED.search(label) or _CONTINUED.match(texts[0])))
