"""A script that prints lines of JSON: the numbers of the pages of a PDF, then the words of each, or else an error.

It runs in a process of its own: PDFium is not thread-safe, and a hostile file can exhaust time or memory.
"""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import pypdfium2 as pdfium  # type: ignore[import-untyped]

_MEMORY_BYTES = 2**30
_PAGE_CHARACTERS = 50_000


def words(page: Any) -> Iterator[list[Any]]:
    """Each as text, left, right, baseline and height, turned so that it reads from left to right."""
    text = page.get_textpage()
    word: list[Any] | None = None
    if text.count_chars() > _PAGE_CHARACTERS:
        raise ValueError(f"a page has over {_PAGE_CHARACTERS:,} characters")
    for index in range(text.count_chars()):
        character = chr(pdfium.raw.FPDFText_GetUnicode(text, index)).replace("\x02", "-")
        if character.isspace():
            if word:
                yield word
            word = None
            continue
        left, bottom, right, top = text.get_charbox(index, loose=True)
        for _ in range(round(pdfium.raw.FPDFText_GetCharAngle(text, index) / (math.pi / 2)) % 4):
            left, bottom, right, top = -top, left, -bottom, right
        height = top - bottom
        if word and abs(left - word[2]) < 0.25 * word[4] and abs(bottom - word[3]) < 0.8 * word[4]:
            is_raised = height < 0.9 * word[4] and bottom > word[3] + 0.15 * word[4]
            word[0] += "" if is_raised else character  # a footnote mark would pass for one more digit
            word[2] = right
        else:
            if word:
                yield word
            word = [character, left, right, bottom, height]
    if word:
        yield word


def main(spans: list[list[int]], most: int) -> Iterator[Any]:
    document = pdfium.PdfDocument(sys.stdin.buffer.read())
    count = len(document)
    numbers = sorted({at for first, last in spans or [[1, count]] for at in range(first, min(last, count + 1) + 1)})
    if any(last > count for _, last in spans):
        yield {"error": f"it has only {count} {'page' if count == 1 else 'pages'}. Name pages among those."}
    elif len(numbers) > most:
        yield {"error": f"{len(numbers):,} pages are over the limit of {most:,}. Raise plugins.finance.max_pages."}
    else:
        yield numbers
        for number in numbers:
            with closing(document[number - 1]) as page:
                yield list(words(page))


if __name__ == "__main__":
    with suppress(ImportError, ValueError, OSError):  # not every system has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        for reply in main(*json.loads(sys.argv[1])):
            print(json.dumps(reply), flush=True)
    except (pdfium.PdfiumError, ValueError) as error:
        remedy = "Save a copy without a password." if "password" in str(error) else "Export it again."
        print(json.dumps({"error": f"it cannot be opened as a PDF ({str(error).rstrip('.')}). {remedy}"}))
