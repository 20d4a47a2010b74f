"""A script that prints the words of a PDF, with their places, as JSON.

It runs in a process of its own: PDFium is not thread-safe, and a hostile file can exhaust time or memory.
"""

import json
import math
import sys
from collections.abc import Iterator
from contextlib import suppress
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


def main(spans: list[list[int]], most: int) -> dict[str, Any]:
    document = pdfium.PdfDocument(sys.stdin.buffer.read())
    count = len(document)
    if any(last > count for _, last in spans):
        return {"error": f"it has only {count} page{'s' * (count != 1)}. Name pages among those."}
    numbers = sorted({number for first, last in spans or [[1, count]] for number in range(first, last + 1)})
    if len(numbers) > most:
        return {"error": f'{len(numbers):,} pages are over the limit of {most} (max_pages). Name some, as in "41-43".'}
    return {"pages": {number: list(words(document[number - 1])) for number in numbers}}


if __name__ == "__main__":
    with suppress(ImportError, ValueError, OSError):  # not every system has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    try:
        print(json.dumps(main(*json.loads(sys.argv[1]))))
    except (pdfium.PdfiumError, ValueError) as error:
        remedy = "Save a copy without a password." if "password" in str(error) else "Export it again."
        print(json.dumps({"error": f"it cannot be opened as a PDF ({str(error).rstrip('.')}). {remedy}"}))
