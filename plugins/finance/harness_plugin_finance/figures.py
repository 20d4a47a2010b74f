"""Figures as accountants print them. A `Decimal` keeps the printed precision, which bounds the rounding."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Literal

Mark = Literal[".", ","]
Cell = Decimal | str | None  # an amount; text, which includes percentages; or a blank

_CODES = "USD|EUR|GBP|JPY|CNY|RMB|CHF|CAD|AUD|HKD|SGD|INR|SEK|NOK|DKK|PLN|BRL|KRW|ZAR|NZD"
CURRENCY = re.compile(rf"(?:\b[A-Z]{{1,3}})?[$€£¥₹₩₽₺₪₫฿]|(?<![A-Za-z])(?:{_CODES}|Rs\.?|kr\.?|zł)(?![A-Za-z])|元$")
_SUPERSCRIPTS = re.compile("[⁰¹²³⁴-⁹⁽⁾ᵃᵇᶜᵈᵉᶠ①-⑳]+")
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\u200b\u200e\u200f\ufeff]")
_FOOTNOTE = re.compile(r"(?<=[\d)%-]) ?(?:\(\w{1,2}\)|\[\^?\w{1,3}\]|\(?注\d*\)?|[*†‡§#]{1,3}|,(?=\())+$")
_SIGNS = str.maketrans("−–—―‒‐‑─△▲’", "----------'")
_SIGNED = re.compile(r"(?P<before>[(+-]{0,2}) ?(?P<digits>[.,]?\d[\d.,' ]*?) ?(?P<after>\)|-|CR|)")
_PATTERNS = {
    mark: re.compile(rf"(?:\d{{1,3}}(?:(?:[{group}]\d\d)*(?:[{group}' ]\d{{3}})+)|\d{{0,24}})(?:[{mark}]\d{{1,24}})?")
    for mark, group in (".,", ",.")
}
_EXPONENT = re.compile(r"-?\d(?:[.,]\d{1,17})?[eE][+-]\d\d")
_NIL = re.compile(r"-{1,3}|_{1,3}|- -|\(-\)|-0-|nil", re.I)
_PERCENTAGE = re.compile(r"[\d.,()+\-−–— ]*(?:%|‰|bps?|pp|pts?|ppts?|x)[ )]*(?:\(\w\)|\*)?", re.I)
_LONGEST = 48


def tidy(text: str) -> str:
    """One line, in ordinary characters. Raised footnote marks go first: folded, they would become digits."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFKC", _SUPERSCRIPTS.sub("", _INVISIBLE.sub("", text)))
    return " ".join(text.split())


def parse(text: str, mark: Mark = ".") -> Cell:
    """What a tidy cell holds. A dash is zero."""
    if len(text) > _LONGEST:
        return text
    if text.isascii() and text.isdigit() and len(text) <= 24:
        return Decimal(text)
    bare = _FOOTNOTE.sub("", CURRENCY.sub("", text).translate(_SIGNS).strip(" '")).strip()
    if bare in ("", ")"):
        return None
    if _NIL.fullmatch(bare):
        return Decimal(0)
    if _EXPONENT.fullmatch(bare):
        return Decimal(bare.replace(",", "."))
    if not (signed := _SIGNED.fullmatch(bare)) or not _PATTERNS[mark].fullmatch(signed["digits"]):
        return text
    whole, _, fraction = signed["digits"].partition(mark)
    amount = Decimal(re.sub(r"\D", "", whole) + "." + fraction)
    return -amount if signed["before"].strip("+") or signed["after"] else amount


def is_percentage(cell: Cell) -> bool:
    return isinstance(cell, str) and len(cell) <= _LONGEST and bool(_PERCENTAGE.fullmatch(cell))


def is_garbled(cell: Cell) -> bool:
    """Whether this was meant to be an amount, as `1,2O4` and `#REF!` were."""
    if not isinstance(cell, str) or is_percentage(cell):
        return False
    if re.fullmatch(r"\W*\d{1,3}(?:[.,]\d{3}){2,}\)?", cell):  # as in 1.234,567: only the punctuation is in doubt
        return False
    return bool(re.fullmatch(r"#[A-Z/0]+[!?]|#{3,}|[$€£¥( -]*(?=.*\d)[\dOolIS?][\d.,OolIS? ]+\)?", cell[:_LONGEST]))


def is_unreadable(cell: Cell) -> bool:
    """Whether this is garbled, or is a word such as `n/a` or `NaN` where a sum needs an amount."""
    # "Not meaningful" marks a ratio, which is no part of a sum.
    return is_garbled(cell) or (isinstance(cell, str) and bool(re.fullmatch(r"(?i)(?!n\W?m\b)#?[^\W\d]\D+", cell)))


def decimal_mark(cells: Iterable[str]) -> Mark | None:
    """The mark under which more cells are figures. `1,234` is one under both, and so decides nothing."""
    lead = 0
    for text in cells:
        if len(text) <= _LONGEST and ("," in text or "." in text):
            number = text.rstrip("% ")
            lead += isinstance(parse(number, "."), Decimal) - isinstance(parse(number, ","), Decimal)
    return None if lead == 0 else "." if lead > 0 else ","


def places(amount: Decimal) -> int:
    return -int(amount.as_tuple().exponent)


def decimals_compared(amounts: Collection[Decimal]) -> int:
    """Past cents, a seventh decimal or a fifteenth digit is the noise of floating point."""
    room = 13 - max((amount.adjusted() for amount in amounts), default=0)
    return min(max(map(places, amounts), default=0), max(room, 2), 6)


def shown(amount: Decimal) -> str:
    return f"{amount:,f}"
