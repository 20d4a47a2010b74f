"""Finds the text of a private key, whole or in part, in other text."""

import re
from base64 import b64decode
from collections.abc import Callable, Iterator
from functools import cache

Span = tuple[int, int]

_LONGEST_KEY = 16_000  # characters
_LONG = 100_000
_EDGE = r"-{4,5} ?(BEGIN|END) ([A-Z0-9 ]{1,50}?) ?-{4,5}"
_LINE_BREAK = r"(?:\\+r)?\\+n|\r?\n"  # also as JSON and source code write it
# A line of a key, after any line number, file name or diff marker, and within any quotes.
_BODY_LINE = r"""(?:.*[\s:|>"'-])?\+?([A-Za-z0-9+/=]+)[\s"'+,\\$]*"""
_NO_BODY = r"[\W\d]*+(?:\S+[:-]\d+[:-])?[\W\d]*+(?:(?:Proc-Type|DEK-Info|Comment|Version): .*)?"
_RUN = r"\\+[nr]|([A-Za-z0-9+/]{16,}={0,2})"
# PEM wraps its text at 64 characters, and OpenSSH at 70.
_WRAPPED_LINE = r"(?m)(?:^-?|[\s:]|\b\d+-)\+?((?:[A-Za-z0-9+/]{70}|[A-Za-z0-9+/]{64}))\r?$"
_WRAPPED_END = r"\r?\n(?:.{0,300}[\s:-])?\+?([A-Za-z0-9+/]{2,68}={1,2})\r?(?:\n|$)"
# Each has a word that is quick to look for, and a regex whose first group is the key.
_OTHER_FORMS = (
    ("AGE-SECRET-KEY-1", r"(AGE-SECRET-KEY-1[0-9A-Z]{58})"),
    ("Private-Lines:", r"(?s)Private-Lines: \d+\s+(.{1,16000}?)(?:\s+Private-MAC|$)"),
    ('"kty"', r'"(?:d|p|q|dp|dq|qi)"\s*:\s*"([\w-]{40,})"'),
    # How OpenSSH's, Ed25519, RSA, PKCS #8 and elliptic-curve keys start in Base64.
    ("b3BlbnNzaC1rZXktdjE", r"(b3BlbnNzaC1rZXktdjE[A-Za-z0-9+/]{20,}=*)"),
    ("MC4CAQAwBQYDK2V", r"(MC4CAQAwBQYDK2V[A-Za-z0-9+/]{40,})"),
    ("IBA", r"(MII[A-Za-z0-9+/]{2}[AQgw]IBA(?:AK[BC]|DANBgkq)[A-Za-z0-9+/]{20,}=*)"),
    ("MHcCAQEE", r"(MHcCAQEE[A-Za-z0-9+/]{40,}=*)"),
    ("AgEAMBMGByqG", r"(MIG[A-Za-z0-9+/]AgEAMBMGByqG[A-Za-z0-9+/]{20,}=*)"),
)
_ENCODED_PEM = "LS0tLS1CRUdJTi"  # "-----BEGIN " in Base64, as Kubernetes stores it


def private_key_spans(text: str, *, by_shape: bool = False) -> list[Span]:
    """Where the text holds private keys: the start and end of each part, in order and without overlaps.

    With `by_shape`, a line that is wrapped as a key's lines are counts too, unless a header shows that it is public.
    """
    spans: list[Span] = []
    for start, end in sorted([*_marked(text), *(_wrapped(text) if by_shape else ())]):
        if spans and start < spans[-1][1]:
            spans[-1] = spans[-1][0], max(spans[-1][1], end)
        else:
            spans.append((start, end))
    return spans


def _marked(text: str) -> Iterator[Span]:
    """Keys that a header or their own first characters give away."""
    if len(text) > _LONG and not _has_any_word()(text.encode("ascii", "replace")):
        return
    if "PRIVATE KEY" in text:
        for start, end, label, is_whole in _blocks(text):
            if "PRIVATE KEY" in label:
                yield from (is_whole and _body(text, start, end)) or _random_runs(text, start, end)
    for word, regex in _OTHER_FORMS:
        if word in text:
            yield from (match.span(1) for match in re.finditer(regex, text))
    for match in re.finditer(_ENCODED_PEM + "[A-Za-z0-9+/]{50,}=*", text) if _ENCODED_PEM in text else ():
        if b"PRIVATE KEY" in b64decode(match[0][:64]):
            yield match.span()


@cache
def _has_any_word() -> Callable[[bytes], object]:
    """One pass over a long text, in place of one for each word."""
    import re2  # type: ignore[import-untyped]

    words = ("PRIVATE KEY", _ENCODED_PEM, *(word for word, _ in _OTHER_FORMS))
    search: Callable[[bytes], object] = re2.compile("|".join(map(re2.escape, words)).encode()).search
    return search


def _blocks(text: str) -> Iterator[tuple[int, int, str, bool]]:
    """The inside of each PEM block, with its label and whether it has both its edges."""
    edges = list(re.finditer(_EDGE, text))
    for before, edge, after in zip([None, *edges], edges, [*edges[1:], None], strict=False):
        if edge[1] == "BEGIN":
            end = min(after.start() if after else len(text), edge.end() + _LONGEST_KEY)
            yield edge.end(), end, edge[2], bool(after and after[1] == "END" and after.start() == end)
        elif not (before and before[1] == "BEGIN"):
            yield max(before.end() if before else 0, edge.start() - _LONGEST_KEY), edge.start(), edge[2], False


def _body(text: str, start: int, end: int) -> list[Span]:
    """Every line between two edges, or none if that is not Base64, as in code that only mentions the edges."""
    breaks = [match.span() for match in re.compile(_LINE_BREAK).finditer(text, start, end)]
    spans = []
    for (_, first), (last, _) in zip([(0, start), *breaks], [*breaks, (end, 0)], strict=True):
        if last - first > 500:
            return []
        if first == start or (last == end and not text[first:last].endswith("=")):
            spans += _random_runs(text, first, last)  # these lines hold the edges
        elif not re.compile(_NO_BODY).fullmatch(text, first, last):
            if not (line := re.compile(_BODY_LINE).fullmatch(text, first, last)):
                return []
            spans.append(line.span(1))
    return spans


def _random_runs(text: str, start: int, end: int) -> list[Span]:
    runs = (match for match in re.compile(_RUN).finditer(text, start, end) if match[1])
    return [run.span() for run in runs if (len(run[0]) >= 40 or run[0].endswith("=")) and _is_random(run[0])]


def _wrapped(text: str) -> Iterator[Span]:
    lines = [match for match in re.finditer(_WRAPPED_LINE, text) if _is_random(match[1])]
    public = [(start, end) for start, end, label, _ in _blocks(text) if "PRIVATE" not in label] if lines else []
    for line in lines:
        while public and public[0][1] <= line.start(1):
            del public[0]
        if not (public and public[0][0] <= line.start(1)):
            yield line.span(1)
            if last := re.compile(_WRAPPED_END).match(text, line.end(1)):
                yield last.span(1)


def _is_random(run: str) -> bool:
    """As against a path, a long name or a hexadecimal digest."""
    capitals = sum(map(str.isupper, run))
    return capitals > len(run) / 5 and any(map(str.islower, run))
