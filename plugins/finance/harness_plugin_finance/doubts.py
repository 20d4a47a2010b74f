"""Decides whether a sum that does not hold is a fault in the figures, or only a wrong guess at what it is made of."""

from collections.abc import Sequence
from itertools import product

from harness_plugin_finance.candidates import Line
from harness_plugin_finance.evidence import Column
from harness_plugin_finance.learning import Structure

_TELLING = 7  # bits; small figures are one digit apart by chance


def doubt(found: Structure, test: Column, lines: Sequence[Line]) -> str | None:
    """Why the difference in one column of the table's `lines` is no evidence of a fault, or `None` if it is."""
    at, total = test.at, found.total
    parts = {line: sign * line.values[at] for line, sign in found.parts.printed(at)}
    off = total.values[at] - sum(parts.values())
    agreeing = [each for each in found.columns if each.agrees]
    needed = _TELLING + found.parts.cost
    is_one_digit = len(str(abs(off)).rstrip("0")) == 1
    measures = {line.measure for line in (total, *parts) if line.values[at]}
    if (len(measures) > 1 or "ratio" in measures) and sum(each.worth for each in agreeing) < needed:
        return "its figures are ratios, or are not all of one kind"
    is_shown = agreeing or (test.is_slip and (is_one_digit or off % 9 == 0))  # swapped digits are off by nines
    if not found.is_plain and (len(found.columns) - len(agreeing) > max(len(agreeing), 1) or not is_shown):
        return "neither the figures nor the layout show what it is made of"
    untested = [value for line, value in parts.items() if value and not any(line.values[x.at] for x in agreeing)]
    changes = product(*((0, value, 2 * value) for value in untested[:4]))  # each kept, left out or subtracted
    if agreeing and any(off + sum(each) == 0 for each in changes):
        return "it depends on a figure whose place in the sum nothing else shows"
    is_sparse = sum(line.units.count(0) for line in lines) > 1  # then a blank may be a figure that is not given
    is_telling = test.is_slip and (test.bits >= _TELLING or not is_sparse)
    if is_telling and is_one_digit:
        return None
    inside = {line.index for line in (total, *parts)}
    outside = (line.values[at] for line in lines if line.index not in inside)
    beside = (value for line in parts for other, value in enumerate(line.values) if other != at and abs(value) > 99)
    if abs(off) in map(abs, (*outside, *beside)):
        return "the difference is a figure elsewhere in the table, which may belong to it"
    if test.is_slip:
        return (
            None if is_telling or agreeing or found.is_plain else "its figures are too small to show what it is made of"
        )
    if is_sparse and not all(line.units[at] for line in parts):
        return "some of its parts are blank"
    if any("memo" in line.hints for line in parts):
        return 'an "of which" list need not be complete'
    if agreeing and 2 * len(untested) > len(parts):
        return "too little of the table shows what it is made of"
    return None
