"""Finds credentials in text: with Kingfisher's rules for known services, and a few for what it leaves out."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from harness_plugin_secrets.settings import Settings

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

PLACEHOLDER = re.compile(r"\[REDACTED-([a-z0-9-]{1,60})-([0-9a-f]{6})\]")
SECRET_NAME = r"(?:(?:api|access|secret|private|auth|signing|encryption|master)[_-]?key|secret|passw(?:or)?d|token)"

_IN_EVERY_NAME = ("key", "secret", "passw", "token")  # one of these is; they are many times quicker to look for
_WORD = re.compile(r"[A-Za-z0-9_+/-]{16,}")
_JUMP = re.compile(r"[a-z][A-Z]|[A-Za-z][0-9]|[0-9][A-Za-z]")
_LONG_RUN = re.compile(r"[A-Za-z0-9]{20}")
_BARE_DIGEST = re.compile(r"[0-9a-f-]+")  # with nothing around it, it cannot be told from a credential
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:[^/\s@]+@")
_ASSIGNED = re.compile(
    rf"{SECRET_NAME}\\?[\"']?[ \t]{{0,20}}(?::=|=>|[:=])[ \t]{{0,20}}"
    r"""(?:\\?["'](?P<quoted>[^\s"'\\{\[]{8,})|(?P<bare>[^\s"'`\\,;&()<>\[\]{}]{8,})(?P<next>[(\[]?))""",
    re.IGNORECASE,
)
_NAME_IN_CODE = re.compile(
    r"\.[a-z_][a-z0-9_]{2,18}$|(Key|Token|Password|Secret|Type|_key|_token|_password|_secret)s?$"
)
_NOT_A_CREDENTIAL = re.compile(r"(page|next|continuation|cursor|sync|resume|[beu]os|pad|unk|request)[_-]?$", re.I)
KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----")
_KEY_CHARACTERS = 16_000
_BASE64 = re.compile(r"\\[nr]|([A-Za-z0-9/][A-Za-z0-9+/]{15,}=*|\+[A-Za-z0-9+/]{15,}=*)")
_SHAPES = {
    "aws-access-token": re.compile(r"(?:AKIA|ASIA)(?<![A-Za-z0-9]....)[A-Z0-9]{16}\b"),
    "api-key": re.compile(r"sk-(?<![\w-]...)[\w-]{20,}", re.ASCII),
    "bearer-token": re.compile(r"(?:Bearer|uthorization: Basic) ([\w.~+/-]{16,}=*)", re.ASCII),
}
_STAND_IN = re.compile(
    r"example|changeme|placeholder|dummy|xxxx|\*\*\*|^your|^[$%<{]"
    r"|^(my|db|test)?[_-]?(pass|pwd|passwd|password|secret|postgres|root|admin|guest|user|test|token)\d{0,4}$",
    re.IGNORECASE,
)
_loading = threading.Lock()


class Secret(NamedTuple):
    """Where a credential is in a text."""

    start: int
    end: int
    kind: str


@cache
def _scanner() -> Scanner:
    from kingfisher_sdk import Scanner

    return Scanner()  # it only scans; checking a credential with its service is another class, which is never used


class Detector:
    """Finds credentials, with the user's own patterns and exceptions."""

    def __init__(self, settings: Settings) -> None:
        self._patterns, self._ignore = settings.patterns, settings.ignore

    def find(self, text: str) -> list[Secret]:
        """The credentials, in no order and perhaps overlapping. None spans a line, so lines keep their numbers."""
        found = [*_assigned(text)] if len(text) >= 14 else []
        # Loading the scanner takes a quarter of a second, which most runs need never spend.
        if not _BARE_DIGEST.fullmatch(text) and (
            _URL_PASSWORD.search(text) or any(map(_may_be_random, _WORD.findall(text)))
        ):
            found += (*_scanned(text), *_shaped(text))
        found = [each for each in found if not _STAND_IN.search(text[each.start : each.end])]
        found += _private_keys(text)
        found += (Secret(*m.span(min(p.groups, 1)), "custom") for p in self._patterns for m in p.finditer(text))
        return [each for each in found if each.end > each.start and not self.ignores(text[each.start : each.end])]

    def ignores(self, value: str) -> bool:
        """Whether the user has said that the value is no secret."""
        return any(pattern.search(value) for pattern in self._ignore)


def _may_be_random(word: str) -> bool:
    """Part by part, so that a digit in each of two folders does not make a path random."""
    return any(len(_JUMP.findall(part)) >= 2 for part in word.split("/")) or bool(_LONG_RUN.search(word))


def looks_random(value: str) -> bool:
    """Whether the value looks generated, unlike a name such as `settings.SECRET_KEY` or `base64EncodedToken`."""
    in_words = sum(map(len, re.findall(r"[A-Z]?[a-z]{4,}|(?<![A-Za-z0-9])[A-Z]{3,}(?![A-Za-z0-9])", value)))
    has_runs = len(_JUMP.findall(value)) >= 2 and in_words < len(value) * 0.6
    return has_runs or (len(value) >= 20 and any(map(str.isdigit, value)) and bool(_LONG_RUN.search(value)))


def _scanned(text: str) -> Iterator[Secret]:
    with _loading:
        scanner = _scanner()
    # One byte for each character, so that the offsets agree; with NULs, the scanner would take it for UTF-16.
    for finding in scanner.scan(text.encode("ascii", "replace").replace(b"\0", b" ")):
        kind = re.sub(r"[^a-z0-9]+", "-", re.split("[./]", finding.rule_id, maxsplit=1)[-1].lower())[:60]
        start, end = finding.location["start_offset"], finding.location["end_offset"]
        if not (finding.visible or re.search(r"secret-access-key|api-secret|passphrase|security-token", kind)):
            continue  # the public half of a pair, such as a client's id
        if re.search(r"\s", text[start:end]):
            yield from _lines_of_key(text, start, end, kind)
        elif kind == "generic-credential-uri":
            if not text.endswith(f"/{text[start:end]}:", 0, start):  # as in redis:redis, for development
                yield Secret(start, end, "password")
        else:
            yield Secret(start, end, kind)


def _private_keys(text: str) -> Iterator[Secret]:
    """Also one that is cut off at either end, as in a page of a file or a reply that is still arriving."""
    edges = list(KEY_EDGE.finditer(text))
    for index, edge in enumerate(edges):
        if edge[1] == "BEGIN":
            end = edges[index + 1].start() if index + 1 < len(edges) else len(text)
            yield from _lines_of_key(text, edge.end(), min(end, edge.end() + _KEY_CHARACTERS), "private-key")
        elif index == 0:
            yield from _lines_of_key(text, max(edge.start() - _KEY_CHARACTERS, 0), edge.start(), "private-key")


def _lines_of_key(text: str, start: int, end: int, kind: str) -> Iterator[Secret]:
    for match in _BASE64.finditer(text, start, end):
        if match[1] and looks_random(match[1]):
            yield Secret(*match.span(), kind)


def _shaped(text: str) -> Iterator[Secret]:
    for kind, pattern in _SHAPES.items():
        for match in pattern.finditer(text):
            if kind == "aws-access-token" or looks_random(match[pattern.groups]):
                yield Secret(*match.span(pattern.groups), kind)


def _assigned(text: str) -> Iterator[Secret]:
    folded = text.casefold()
    for match in _ASSIGNED.finditer(text) if any(word in folded for word in _IN_EVERY_NAME) else ():
        value, start = match["quoted"] or match["bare"].rstrip("."), max(match.start("quoted"), match.start("bare"))
        is_code = match["next"] or (match["bare"] and _NAME_IN_CODE.search(value[-100:]))
        is_place = re.match(r"[./~]*/|\w+://", value) and not looks_random(value.rpartition("/")[2])
        if is_code or is_place or _NOT_A_CREDENTIAL.search(text, max(match.start() - 14, 0), match.start()):
            continue
        # People choose passwords, so a digit among letters is all the randomness that one may have.
        is_password = match[0][:4].lower() == "pass"
        if looks_random(value) or (is_password and re.search(r"[A-Za-z].*\d|\d.*[A-Za-z]", value[:100])):
            yield Secret(start, start + len(value), "password" if is_password else "secret")
