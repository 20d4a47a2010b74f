"""Conversions between values and the text that is stored, shown or sent."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any

import pydantic_core

_decode = json.JSONDecoder(parse_constant=lambda _: None).decode  # JSON has no NaN or infinity
_CONTROL = "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"


def to_json(value: Any) -> str:
    """Compact JSON. Dataclasses, pydantic models, dates and paths become plain values."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null").decode()
    except ValueError:  # the quick encoder refuses lone surrogates, which cannot be stored, and deep nesting
        text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=pydantic_core.to_jsonable_python)
        return text.encode(errors="replace").decode()


def from_json(text: str) -> Any:
    """Parse JSON text. NaN and infinity become `None`."""
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):  # the quick parser refuses those, lone surrogates and deep nesting
        return _decode(text)


def plain(value: Any) -> Any:
    """A copy of `value` as it will read back from the journal."""
    return from_json(to_json(value))


def as_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else to_json(value)


def json_values(text: str) -> Iterator[Any]:
    """The outermost JSON objects and arrays in prose or code fences, in order."""
    decoder, opening = json.JSONDecoder(strict=False), re.compile(r'\{\s*["}]|\[\s*[\[{"\d\]-]')
    position = 0
    for _ in range(1000):  # each failure costs a pass over the text
        if not (match := opening.search(text, position)):
            return
        try:
            value, position = decoder.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            position = max(error.pos, match.start() + 1)  # a piece of a broken value is not a value
        except (RecursionError, ValueError):
            return
        else:
            yield value


def digest(*parts: object) -> str:
    """A short id that depends only on `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that it cannot drive or deceive a terminal."""
    return re.sub(_CONTROL, lambda match: ascii(match[0])[1:-1], str(text).replace("\r\n", "\n"))


def shorten(text: str, width: int = 100) -> str:
    """The start of `text`, on one line."""
    line = " ".join(text[: width * 4].split())
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 1] + "…"


def counted(number: int, noun: str) -> str:
    """Such as "1 file" or "2,000 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def head_and_tail(text: str, length: int, hint: str = "") -> str:
    """`text` or, if it has more than `length` characters, its two ends with a note between them."""
    if len(text) <= length:
        return text
    half = length // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} of {len(text):,} characters left out{hint}]\n{text[-half:]}"


def page_of(text: str, offset: int, room: int) -> str:
    """The text from `offset` on, within `room` characters. If more follows, the last line gives the next offset."""
    start = max(offset, 0)
    end = start + room - 100
    return text[start:end] + (f"\n[{len(text) - end:,} more from offset={end}]" if end < len(text) else "")
