"""How far the figures bear out that some rows make up a total, in bits: ten bits is one chance in a thousand."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd, isqrt, log2

from harness_plugin_finance.candidates import Candidate, Line

_SLIP_COST = 3.0  # of supposing that one digit is wrong
_ERROR_COST = 9.0  # of supposing any other fault
_SLIPS = 7.0  # there are about 2**7 ways to get one digit wrong


@dataclass(frozen=True)
class Column:
    """One column's test of a candidate."""

    at: int
    agrees: bool
    is_slip: bool
    bits: float  # what exact agreement here is worth
    worth: float


def tolerance(parts: Sequence[object]) -> int:
    """The most that rounding can explain, in last digits.

    Each part, and the total, is off by under half of one. Past 16 parts the bound is seven standard deviations.
    """
    count = sum(map(bool, parts))
    return max(min(count // 2, isqrt(4 * count)), len(parts) > 1)


def weigh(total: Line, candidate: Candidate) -> list[Column]:
    """A test for each column in which the total has an amount and something is not zero."""
    tests, seen = [], set()
    for at, parts in enumerate(zip(*candidate.vectors(), strict=True)):
        stated = total.values[at]
        if not total.units[at] or not (stated or any(parts)):
            continue
        unit = min(line.units[at] for line in (total, *candidate.lines) if line.values[at])
        off, slack = abs(stated - sum(parts)), tolerance(parts) * unit
        bits = 0.0 if (stated, parts) in seen else _bits(stated, parts, unit)
        seen.add((stated, parts))
        if off <= slack:
            tests.append(Column(at, True, False, bits, max(bits - (off and 1 + log2(2 * off / unit)), 0)))
            continue
        slip = is_slip(stated, parts, unit)
        tests.append(Column(at, False, slip, bits, slip_worth(bits) if slip else -_ERROR_COST))
    return tests


def slip_worth(bits: float) -> float:
    """What a column is worth if it agrees but for one slip."""
    return max(bits - _SLIPS, 0) - _SLIP_COST


def _bits(stated: int, parts: Sequence[int], unit: int) -> float:
    """Round figures agree by chance, and so does a total that one large part all but equals."""
    common = gcd(stated, *parts)
    while common % (unit * 10) == 0:
        unit *= 10
    unit *= 5 if common % (unit * 5) == 0 else 1
    sizes = sorted((abs(part) for part in parts if part), reverse=True)
    if len(sizes) < 2:
        return min(log2(1 + abs(stated) / unit) / 2, 5)
    return (log2(1 + sizes[0] / unit) + log2(1 + sizes[1] / unit)) / 2 + 0.5


def is_slip(stated: int, parts: Sequence[int], unit: int) -> bool:
    """Whether one wrong digit, two swapped digits or a lost sign would explain the difference."""
    if not sum(parts):  # rows that cancel out say nothing about another
        return False
    off, slack = abs(stated - sum(parts)) // unit, min(tolerance(parts), 2)
    digits = {near: int(str(near).rstrip("0")) for near in range(max(off - slack, 1), off + slack + 1)}
    is_swap = off in digits and digits[off] < 82 and digits[off] % 9 == 0
    return is_swap or min(digits.values()) < 10 or any(off * unit == 2 * abs(each) for each in (stated, *parts))
