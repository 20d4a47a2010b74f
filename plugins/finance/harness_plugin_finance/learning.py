"""Learns which rows make up each total from the columns that add up, so that the other columns can be tested."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import inf, log2

from harness_plugin_finance import candidates, labels
from harness_plugin_finance.candidates import Candidate, Effort, Line
from harness_plugin_finance.evidence import Column, slip_worth, weigh

_CONVINCING = 3.0  # bits
_UNLIKELY = -5.9  # the prior of a row whose label does not suggest a total lies below this


@dataclass(frozen=True)
class Structure:
    total: Line
    parts: Candidate
    columns: list[Column]
    score: float
    is_plain: bool = False  # the layout leaves no doubt, whatever the figures say

    def could_fail(self, column: Column) -> bool:
        """Whether this would still be believed with a wrong digit in that column. If not, agreement proves nothing."""
        first, label = self.parts.lines[0], self.total.label
        if len(self.parts.lines) == 1 and first.heading is None and label and not labels.BARE_TOTAL.fullmatch(label):
            return False  # in a summary, total debt may equal long-term debt in one year and not in the next
        return self.is_plain or not column.agrees or self.score - column.worth + slip_worth(column.bits) >= _CONVINCING


def learn(lines: Sequence[Line], search: bool, effort: Effort) -> list[Structure]:
    """Without `search`, only rows that call themselves totals are tried, and only as plain sums."""
    found = list(_walk([replace(each) for each in lines], search, effort))
    is_on_top = len(lines) > 1 and lines[0].names_total and not lines[1].hints & {"less", "plus"}
    if is_on_top and not (found and found[0].total.index == lines[0].index):
        # Totals may stand over their parts, nested.
        headings = [None, *(line.heading for line in reversed(lines))]
        turned = [replace(each, heading=heading) for each, heading in zip(lines[::-1], headings, strict=False)]
        upward = [each for each in _walk(turned, search, effort) if any(column.agrees for column in each.columns)]
        found = max(found, upward, key=lambda structures: sum(each.score for each in structures))
    return found


def _walk(lines: Sequence[Line], search: bool, effort: Effort) -> Iterator[Structure]:
    open_lines: list[Line] = []
    taken: set[Line] = set()
    for at, line in enumerate(lines):
        if line in taken:
            continue
        prior, found = _prior(line, len(lines)), None
        if search:
            offered = candidates.from_above(line, open_lines, lines[:at], thorough=prior > _UNLIKELY)
            found = _best(line, effort.metered(offered), prior)
            is_doubtful = found and (prior < 0 or found.parts.minus or not all(c.agrees for c in found.columns))
            if found and is_doubtful and _is_an_item(found, open_lines, lines[at:], effort):
                found = None
            if not found or not any(column.agrees for column in found.columns):
                below = _over_its_parts(line, lines[at + 1 :], prior, effort)
                found = max(filter(None, (found, below)), key=_merit, default=None)
        elif line.names_total:
            found = _best(line, effort.metered(candidates.plain_runs(open_lines), in_full=True), prior)
        if line.names_total:
            found = _by_layout(line, open_lines, found)
        if found:
            yield found
            _close(found, open_lines, taken)
        open_lines.append(line)


def _prior(line: Line, count: int) -> float:
    if line.names_total:
        return 6
    if line.hints & {"memo", "less", "plus"}:
        return -12
    # The more rows there are, the more of them will equal some sum by chance.
    return (4 if not line.label else -2 if labels.RESULT.search(line.label) else -6) - max(log2(count / 30), 0)


def _best(total: Line, offered: Iterable[Candidate], prior: float) -> Structure | None:
    convincing = []
    for candidate in offered:
        if (len(candidate.lines) < 2 and prior < 3) or any("memo" in line.hints for line in candidate.minus):
            continue
        reach = len(candidate.lines) // 2
        sums = zip(map(sum, zip(*candidate.vectors(), strict=True)), total.values, total.units, strict=True)
        is_near = any(stated and abs(made - stated) <= reach * unit for made, stated, unit in sums)
        is_likely = candidate.cost <= 3 and prior > _UNLIKELY and len(candidate.lines) > 1
        if not (is_near or is_likely) or (scored := _scored(total, candidate, prior)).score < _CONVINCING:
            continue
        # A row that is not called a total is not taken for one against the figures of any column.
        if prior > _UNLIKELY or all(column.agrees or column.is_slip for column in scored.columns):
            convincing.append(scored)
    # A figure may be the total of two breakdowns. One that adds up does not excuse the one right above it.
    for each in convincing:
        if each.parts.cost == 0 and any(column.worth > (8 if column.agrees else 3) for column in each.columns):
            convincing = [other for other in convincing if other.parts.lines[-1].index >= each.parts.lines[0].index]
            break
    return max(convincing, key=_merit, default=None)


def _merit(found: Structure) -> float:
    """A sum that holds everywhere beats one that needs a fault, unless it is far less likely."""
    return found.score - 4 * sum(not column.agrees for column in found.columns)


def _scored(total: Line, candidate: Candidate, prior: float) -> Structure:
    columns = weigh(total, candidate)
    score = prior - candidate.cost + sum(column.worth for column in columns)
    return Structure(total, candidate, columns, score if columns else 0)


def _is_an_item(found: Structure, open_lines: Sequence[Line], onward: Sequence[Line], effort: Effort) -> bool:
    """Whether a total below counts this row beside its supposed parts.

    An item can equal a sum by chance, and a balance sheet's last one always equals the assets less all the others.
    """
    for end, line in enumerate(onward[1:40], 1):
        if (prior := _prior(line, 1)) > _UNLIKELY:
            offered = effort.metered(candidates.from_above(line, [*open_lines, *onward[:end]], (), thorough=False))
            below = _best(line, (each for each in offered if each.cost <= 2), prior)
            if (
                below
                and found.total in below.parts.lines
                and any(x.agrees and line.values[x.at] for x in below.columns)
            ):
                return any(part in below.parts.lines for part in found.parts.lines)
            if prior > 0:
                break
    return False


def _over_its_parts(line: Line, following: Sequence[Line], prior: float, effort: Effort) -> Structure | None:
    found = _best(line, effort.metered(candidates.from_below(following)), prior if line.names_total else -6)
    if not found or line.names_total:
        return found
    # Revenue is also cost plus profit, and "of which" need not list everything.
    is_partial = "memo" in following[0].hints and not any(each.agrees and each.worth > 8 for each in found.columns)
    is_result = labels.RESULT.search(found.parts.lines[-1].label) and len(found.parts.lines) == 2
    return None if is_result or is_partial else found


def _by_layout(total: Line, open_lines: Sequence[Line], found: Structure | None) -> Structure | None:
    """A total under a plain block of rows is their sum, even if no column says so."""
    if found and found.parts.left_out is not None and not any(map(found.could_fail, found.columns)):
        return _by_layout(total, open_lines, None) or found
    blocks = [each for each in candidates.plain_runs(open_lines) if len(each.lines) > 1]
    if found:
        blocks = [each for each in blocks if not found.parts.minus and list(found.parts.lines) == list(each.lines)]
    else:
        blocks = sorted(filter(_is_simple, blocks), key=lambda block: _distance(total, block))
    name = labels.key(labels.TOTAL.sub("", total.label))
    for block in blocks:
        plain = _scored(total, block, _prior(total, 1))
        is_meant = labels.BARE_TOTAL.fullmatch(total.label) or name == labels.key(block.lines[0].heading or "") != ""
        is_all = len(block.lines) == len(open_lines) > 2 and all(line.heading is None for line in block.lines[1:])
        is_close = is_all and _distance(total, block) <= 0.1
        agreeing = sum(column.agrees and column.bits > 1 for column in plain.columns)
        if plain.columns and (is_meant or is_close or 2 * agreeing >= len(plain.columns) > 1):
            return replace(plain, is_plain=True)
    return found


def _is_simple(block: Candidate) -> bool:
    """Whether no row might be subtracted or passed over."""
    doubtful = (line for line in block.lines if not line.is_sum)
    return not any(line.names_total or line.hints & {"memo", "less"} or line.measure == "ratio" for line in doubtful)


def _distance(total: Line, block: Candidate) -> float:
    """The largest difference in any column, as a share of the total."""
    pairs = zip(map(sum, zip(*block.vectors(), strict=True)), total.values, strict=True)
    return max((abs(made - stated) / abs(stated) for made, stated in pairs if stated), default=inf)


def _close(found: Structure, open_lines: list[Line], taken: set[Line]) -> None:
    """From here on the total stands for its parts and for the rows between them, even where it is blank."""
    total, parts = found.total, set(found.parts.lines)
    taken |= parts
    remaining = len(parts)
    for start in range(len(open_lines) - 1, max(len(open_lines) - len(parts) - 40, 0) - 1, -1):
        remaining -= open_lines[start] in parts
        if not remaining:
            total.heading = open_lines[start].heading
            del open_lines[start:]
            break
    total.stand_for(found.parts)
