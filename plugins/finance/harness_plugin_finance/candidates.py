"""The ways in which a total might be made of other rows. Each has a cost, in bits: the rarer, the dearer."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, islice, product

from harness_plugin_finance import labels

SEARCHED_ROWS = 300  # a longer table is a ledger, not a statement
_REACH = 40  # rows; a longer sum has to start where a section does


@dataclass(eq=False)
class Line:
    """A row's amounts as whole numbers of the table's smallest unit, with zero for a cell that has none."""

    index: int
    label: str
    values: tuple[int, ...]
    units: tuple[int, ...]  # the value of each amount's last printed digit; zero where there is no amount
    heading: str | None = None  # of the section that this row opens
    measure: str = "amount"  # see `labels.measure`
    made_of: "Candidate | None" = None  # set once it is found to be a total
    implied: Collection[int] = ()  # the columns in which this total is blank

    @property
    def is_sum(self) -> bool:
        return self.made_of is not None

    def stand_for(self, parts: "Candidate") -> None:
        """Become their total. A subtotal may be printed in one column only: its other cells are implied."""
        self.made_of, self.implied = parts, {at for at, unit in enumerate(self.units) if not unit}
        made = [sum(column) for column in zip(*parts.vectors(), strict=True)]
        self.values = tuple(made[at] if at in self.implied else value for at, value in enumerate(self.values))
        self.units = tuple(unit or max(line.units[at] for line in parts.lines) for at, unit in enumerate(self.units))
        vars(self).pop("negated", None)

    @cached_property
    def negated(self) -> tuple[int, ...]:
        return tuple(-value for value in self.values)

    @cached_property
    def names_total(self) -> bool:
        return labels.names_total(self.label)

    @cached_property
    def hints(self) -> frozenset[str]:
        patterns = {"less": labels.LESS, "plus": labels.PLUS, "memo": labels.OF_WHICH, "cost": labels.COST}
        # Of the rows without figures, only a bare "Less:" or "Of which:" speaks for the next row.
        heading = self.heading if self.heading and len(self.heading) < 12 and self.heading.endswith(":") else ""
        return frozenset(name for name, each in patterns.items() if each.search(self.label) or each.match(heading))


@dataclass(frozen=True)
class Candidate:
    cost: float
    lines: Sequence[Line]
    minus: Sequence[Line] = ()  # those of the lines that are subtracted
    left_out: int | None = None  # the index of a row that is passed over though nothing marks it

    def vectors(self) -> list[tuple[int, ...]]:
        return [line.negated if line in self.minus else line.values for line in self.lines]

    def printed(self, at: int) -> Iterator[tuple[Line, int]]:
        """The lines whose cells make the sum in one column, each with its sign."""
        pending = [(self, 1)]
        for parts, sign in pending:
            for line in parts.lines:
                own = -sign if line in parts.minus else sign
                if line.made_of and at in line.implied:
                    pending.append((line.made_of, own))
                else:
                    yield line, own


class Exhausted(Exception):
    """The search has used up its steps."""


class Effort:
    """Bounds the search in one file. It counts steps, not seconds, so that a verdict never depends on the machine."""

    def __init__(self, steps: int) -> None:
        self._left = steps

    def metered(self, offered: Iterable[Candidate], in_full: bool = False) -> Iterator[Candidate]:
        """Most candidates are only added up. Weighing each `in_full` takes about eight times as long."""
        for candidate in offered:
            width = len(candidate.lines[0].values)
            self._left -= (len(candidate.lines) + 10) * (width + 2) * (8 if in_full else 1)
            if self._left < 0:
                raise Exhausted
            yield candidate


def plain_runs(open_lines: Sequence[Line]) -> Iterator[Candidate]:
    """The rows back to a heading, to another total or to the top, added up: what a reader would try."""
    for start in _boundaries(open_lines):
        yield Candidate(0, open_lines[start:])


def from_above(total: Line, open_lines: Sequence[Line], earlier: Sequence[Line], thorough: bool) -> Iterator[Candidate]:
    """`open_lines` are the rows above that are not yet part of a total; `earlier` are all of them."""
    count, boundaries = len(open_lines), set(_boundaries(open_lines))
    for start in sorted(boundaries | set(range(max(count - _REACH, 0), count)), reverse=True):
        run, cost = open_lines[start:], 0 if start in boundaries else 2
        if len(run) > _REACH:
            yield Candidate(cost, run)
            continue
        for extra, lines in _selections(run, total.measure):
            yield from (Candidate(cost + extra + more, lines, minus) for more, minus in _signs(lines, thorough))
        if thorough and 2 < len(run) <= 15:
            for odd in run[1:]:
                others = [line for line in run if line is not odd]
                is_remarkable = (
                    total.names_total and not odd.names_total and all(odd.values != x.values for x in others)
                )
                yield Candidate(cost + 8, others, (), odd.index if is_remarkable else None)
    if thorough:
        totals = [line for line in earlier[-_REACH:] if line.is_sum or line.names_total][-6:]
        for pair in combinations(sorted({*totals, *open_lines[-3:]}, key=lambda line: line.index), 2):
            yield from (Candidate(8, pair), Candidate(9, pair, pair[1:]))
        yield from (Candidate(10, three) for three in combinations(totals, 3))


def from_below(following: Sequence[Line]) -> Iterator[Candidate]:
    """For a total that stands over its parts."""
    for end, line in enumerate(following[:_REACH], 1):
        is_new_section = end > 1 and line.heading is not None and "memo" not in following[0].hints
        if line.names_total or not line.label or is_new_section or following[0].hints & {"less", "plus"}:
            return
        if end > 1:
            yield Candidate(4, following[:end])


def _boundaries(lines: Sequence[Line]) -> list[int]:
    """Nearest first. The search ends at the eighth, so that a long ledger costs linear time."""
    found: list[int] = []
    for at in range(len(lines) - 1, -1, -1):
        is_total = lines[at].is_sum or lines[at].names_total
        if is_total and at + 1 < len(lines) and at + 1 not in found:
            found.append(at + 1)
        if is_total or at == 0 or lines[at].heading is not None:
            found.append(at)
        if len(found) >= 8:
            return [*found, 0] if 0 not in found and len(lines) <= SEARCHED_ROWS else found
    return found


def _selections(run: Sequence[Line], measure: str) -> Iterator[tuple[float, Sequence[Line]]]:
    """The run, and the run without rows that may be no part of a sum."""
    memos = [at for at, line in enumerate(run) if "memo" in line.hints]
    yield 2 if memos else 0, run
    # Only the first row of a breakdown is marked "of which"; a few more may belong to it.
    for lengths in islice(sorted(product((1, 2, 3, 4), repeat=min(len(memos), 4)), key=sum), 60) if memos else ():
        skipped = {*memos, *(at + step for at, length in zip(memos, lengths, strict=False) for step in range(length))}
        if 0 not in skipped:
            yield 1.5 * (sum(lengths) - len(lengths)), [line for at, line in enumerate(run) if at not in skipped]
    alike = [line for line in run if line.measure == measure]
    without_totals = [line for line in run if line.is_sum or not line.names_total]
    only_totals = [line for line in run if line.is_sum or line.names_total]
    for cost, lines in ((1, alike), (4, without_totals), (4, only_totals)):
        if 1 < len(lines) < len(run) and lines[0] is run[0]:
            yield cost, lines


def _signs(lines: Sequence[Line], thorough: bool) -> Iterator[tuple[float, Sequence[Line]]]:
    """Which rows to subtract: statements often print what is taken away as a positive figure."""
    yield 0, ()
    rest = lines[1:]
    if marked := [line for line in rest if "less" in line.hints]:
        yield 0, [line for line in marked if sum(line.values) > 0]
        yield 1, marked
        onward, subtracting = [], False
        for line in rest:
            subtracting = "less" in line.hints or (subtracting and "plus" not in line.hints)
            onward += [line] if subtracting else []
        yield 1, onward
    if costs := [line for line in rest if line.hints & {"cost", "less"}]:
        yield 2, costs
    if rest:
        yield 3, rest
    if thorough and 1 < len(lines) <= 5:
        for size in range(1, len(lines)):
            yield from ((3 + len(lines), minus) for minus in combinations(lines, size))
    elif thorough and len(lines) <= 15:
        yield from ((8, lines[at:]) for at in range(2, len(lines)))
        yield from ((8, lines[1:at]) for at in range(2, len(lines)))
