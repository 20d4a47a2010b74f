"""Puts the results of the arithmetic into words."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from harness_host import Fail, Pass, Unchecked, Verdict, Warn, counted, shorten
from harness_plugin_finance.figures import shown
from harness_plugin_finance.sums import Gap, Sum

_LISTED = 50  # of each kind, for one file


def name_of(total: Sum) -> str:
    return shorten(total.table.label(total.at[0]), 60) or "The total"


def parts_of(total: Sum) -> str:
    table, (first, _), (last, _) = total.table, total.parts[0], total.parts[-1]
    if total.relation:
        return total.relation
    if total.is_across:
        return f'columns "{table.columns[first[1]]}" to "{table.columns[last[1]]}"'
    named = [table.places[row] for (row, _), _ in total.parts]
    prefix = named[0].rpartition(" ")[0]
    if len(named) == 1:
        return f"the figures of {named[0]}"
    if not named[-1].startswith(prefix):  # over a page break
        return f"{named[0]} to {named[-1]}"
    numbers = [place.removeprefix(f"{prefix} ") for place in named]
    if len(numbers) > 3:
        return f"{prefix}s {numbers[0]} to {numbers[-1]}"
    return f"{prefix}s {', '.join(numbers[:-1])} and {numbers[-1]}"


def discrepancy(total: Sum) -> str:
    if total.unreadable and not total.holds:
        row, column = total.unreadable[0]
        return f"{total.table.rows[row][column]!r} is not a figure, so {name_of(total)} cannot add up."
    off = difference(total)
    text = f"{name_of(total)} is {shown(total.stated)}, but {parts_of(total)} make {shown(total.stated - off)}"
    text += f": it is {shown(abs(off))} too {'high' if off > 0 else 'low'}."
    if outer := total.confirmed_by:
        text += f" {name_of(outer)} agrees with {shown(total.stated - off)}, so this is the cell that is wrong."
    return text


def place_of(total: Sum) -> str:
    return total.table.place(*(total.unreadable[0] if total.unreadable and not total.holds else total.at))


def difference(total: Sum) -> Decimal:
    """By how much the total is too high, without the noise of floating point."""
    off = total.stated - total.computed
    return Decimal(f"{off:.{-total.unit.adjusted()}f}")


def by_total(sums: Sequence[Sum]) -> list[list[Sum]]:
    """The sums of one total row, or of one total column, together."""
    groups: dict[object, list[Sum]] = {}
    for each in sums:
        groups.setdefault((id(each.table), each.is_across, each.at[each.is_across], each.relation), []).append(each)
    return list(groups.values())


def failures(sums: Sequence[Sum]) -> list[Verdict]:
    return _listed([Fail(discrepancy(each), place_of(each)) for each in sums if not each.holds])


def remarks(sums: Sequence[Sum], gaps: Sequence[Gap], in_brief: bool = False) -> list[Verdict]:
    """What adds up, what only just does, and what could not be checked."""
    sound = [each for each in sums if each.holds]
    doubts: list[Verdict] = [
        Warn(f"{discrepancy(each)} Rounding could explain that.", place_of(each))
        for each in sound
        if abs(difference(each)) > each.unit
    ]
    for first, *_ in by_total(sound):
        if (row := first.left_out) is not None:
            message = f'{name_of(first)} adds up only without "{first.table.label(row)}" ({first.table.places[row]}).'
            doubts.append(Warn(message, first.table.places[first.at[0]]))
    unchecked: list[Verdict] = [Unchecked(gap.message, gap.place) for gap in gaps]
    passes = list(_passes(sound))
    passes = [Pass(f"{len(sound):,} sums add up.")] if in_brief and len(passes) > 1 else passes
    return [*_listed(passes), *_listed(doubts), *_listed(unchecked)]


def _passes(sums: Sequence[Sum]) -> Iterator[Verdict]:
    for group in by_total(sums):
        first, count = group[0], len(group)
        rounded = ", within rounding" if any(map(difference, group)) else ""
        if first.is_across:
            place = f'column "{first.table.columns[first.at[1]]}"'
            yield Pass(f"It is the sum of {parts_of(first)} in {counted(count, 'row')}{rounded}.", place)
        else:
            where = f"{count} columns" if count > 1 else f'column "{first.table.columns[first.at[1]]}"'
            message = f"{name_of(first)} agrees with {parts_of(first)} in {where}{rounded}."
            yield Pass(message, first.table.places[first.at[0]])


def _listed(verdicts: list[Verdict]) -> list[Verdict]:
    if len(verdicts) <= _LISTED:
        return verdicts
    return [*verdicts[:_LISTED], type(verdicts[0])(f"There are {len(verdicts) - _LISTED:,} more of this kind.")]
