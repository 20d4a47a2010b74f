"""Takes private keys, and any part of one, out of other text."""

import re
from base64 import b64encode
from collections.abc import Collection, Iterator

from harness_host import private_key_spans

WITHHELD = "[private key withheld]"

_PIECE = 10  # characters, enough not to occur by chance
_BASE64_RUN = r"\\+[nr]|([A-Za-z0-9+/]{2,}={0,2})"


def is_key(text: str) -> bool:
    """Whether a file with this text is a private key, as against a file that has one somewhere in it."""
    starts = r"\s*(?:-{4,5} ?BEGIN [A-Z0-9 ]*PRIVATE KEY|PuTTY-User-Key-File|(?:#.*\n)*AGE-SECRET-KEY-1)"
    return bool(re.match(starts, text))


def key_pieces(text: str) -> set[str]:
    """Short pieces of the keys in a whole file, by which any part of those keys can be recognised."""
    lines = [line for start, end in private_key_spans(text) for line in text[start:end].split()]
    if lines and is_key(text):
        lines.append(b64encode(text.encode()).decode())  # as `base64 FILE` prints it
    return {piece for line in lines for piece in _pieces(line) if len(set(piece)) > 3 or len(piece) < _PIECE}


def _pieces(run: str) -> Iterator[str]:
    return (run[at : at + _PIECE] for at in range(max(len(run) - _PIECE, 0) + 1))


def _has_piece(run: str, known: Collection[str]) -> bool:
    return run.lstrip("+") in known or any(piece in known for piece in _pieces(run))


def withhold(text: str, known: Collection[str] = (), *, by_shape: bool = False) -> str:
    """The text with a marker for each line of a key, so that lines keep their numbers.

    `known` has pieces of keys that the text may show without their headers. `by_shape` is as for `private_key_spans`.
    """
    spans = private_key_spans(text, by_shape=by_shape)
    if known:
        spans += (run.span() for run in re.finditer(_BASE64_RUN, text) if run[1] and _has_piece(run[1], known))
    pieces, position = list[str](), 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > position:
            start = max(start, position)
            pieces += (text[position:start], re.sub(r"[^\r\n]+", WITHHELD, text[start:end]))
            position = end
    return "".join([*pieces, text[position:]])
