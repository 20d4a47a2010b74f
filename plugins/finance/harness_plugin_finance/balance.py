"""Assets equal liabilities plus equity."""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import combinations

from harness_plugin_finance import labels
from harness_plugin_finance.sums import Gap, Sum, check_sums, summable_columns
from harness_plugin_finance.table import Table

_OWNERS = r"(?:(?:share|stock) ?(?:holder|owner)s?|owners?|members?|partners?)"
_EQUITY = rf"(?:{_OWNERS} )?(?:equity|deficit|funds|capital)(?: deficit)?"
_EQUITY_ZH = r"(?:所有者|股[东東])?[权權]益"
_TOTAL_ZH = r"(?:[总總合] ?[计計]|[总總][额額])"
_ROLES = {
    "both": (
        rf"(?:total )?liabilities\b.*\b(?:and|plus) (?:total )?(?:{_EQUITY}|net assets)(?: total)?|summe passiva"
        rf"|total {_EQUITY} and liabilities|[负負][债債][和及与與]{_EQUITY_ZH}{_TOTAL_ZH}"
    ),
    "assets": rf"total assets|assets total|[资資][产產]{_TOTAL_ZH}|[总總][资資][产產]|summe aktiva",
    "liabilities": rf"total liabilities|liabilities total|[负負][债債]{_TOTAL_ZH}|[总總][负負][债債]",
    "equity": (
        rf"(?:total )?(?:{_OWNERS} )?equity(?: deficit| total)?|total {_OWNERS} (?:deficit|funds|capital)"
        rf"|{_EQUITY_ZH}{_TOTAL_ZH}"
    ),
    "net": r"(?:total )?net assets",
    # What may stand between liabilities and equity.
    "between": (
        r".*(?:non ?controlling|minority|redeemable|redemption|mezzanine|temporary equity|preferred"
        r"|少[数數]股[东東]).*"
    ),
}
ASSETS = re.compile(
    r"total\W+assets|assets\W+total|summe aktiva|[资資] ?[产產] ?[总總合]|[总總][资資][产產]", re.IGNORECASE
)
_PATTERNS = {role: re.compile(pattern) for role, pattern in _ROLES.items()}


def check_all(tables: Sequence[Table]) -> tuple[list[Sum], list[Gap]]:
    """The totals, and then the balance."""
    (sums, gaps), (balances, unbalanced) = check_sums(tables), check_balance(tables)
    return sums + balances, gaps + unbalanced


def check_balance(tables: Sequence[Table]) -> tuple[list[Sum], list[Gap]]:
    """Other tables, such as those of segments, have total assets too. They count only if no sheet balances."""
    sheets = [(table, rows, list(_equations(table, rows))) for table, rows in _balance_sheets(tables)]
    one_balances = any(each.holds for _, _, found in sheets for each in found)
    sums, gaps = [], []
    for table, rows, found in sheets:
        is_evident = "both" in rows or any(each.holds or each.is_slip for each in found)
        if found and (is_evident or not one_balances):
            sums += found
        elif found or ("assets" in rows and not one_balances):
            lacking = " or ".join(f"total {role}" for role in ("liabilities", "equity") if role not in rows)
            reason = f"there is no row for {lacking}" if lacking else "the table may leave out other owners' interests"
            reason = "they differ, but this may be only part of a balance sheet" if found else reason
            message = f"Assets could not be set against liabilities plus equity: {reason}."
            gaps.append(Gap(table.places[rows["assets"][0]], message))
    return sums, gaps


def _balance_sheets(tables: Sequence[Table]) -> Iterator[tuple[Table, dict[str, list[int]]]]:
    """Each balance sheet, with its rows by role. Its two sides may be two tables."""
    roles = [_roles(table) for table in tables]
    for at, (table, rows) in enumerate(zip(tables, roles, strict=True)):
        after = tables[at + 1] if at + 1 < len(tables) else None
        if after and "assets" in rows and not rows.keys() & {"liabilities", "both"} and "assets" not in roles[at + 1]:
            table = _joined(table, after)
            rows = _roles(table)
        starts = rows.get("assets", [0])
        for start, end in zip([0, *starts[1:]], [*starts[1:], len(table.rows)], strict=True):
            within = {role: kept for role, each in rows.items() if (kept := [r for r in each if start <= r < end])}
            yield table, within
            if len(starts) > 50:  # a list of companies, not a statement
                break


def _joined(one: Table, other: Table) -> Table:
    left, right = ([0, *summable_columns(table)] for table in (one, other))
    names = [[table.columns[at] for at in kept[1:]] for table, kept in ((one, left), (other, right))]
    is_unnamed = all(re.fullmatch("[A-Z]{1,2}", name) for name in names[1])
    if names[0] != names[1] and not (is_unnamed and len(left) == len(right)):
        return one
    rows = [[row[at] for at in kept] for table, kept in ((one, left), (other, right)) for row in table.rows]
    return Table([one.columns[at] for at in left], rows, one.places + other.places)


def _roles(table: Table) -> dict[str, list[int]]:
    rows: dict[str, list[int]] = {}
    for row in dict.fromkeys(row for row, _, _ in table.amounts()):
        key = labels.key(table.label(row)[:200])
        key = key if key.isascii() else key.replace(" ", "")
        role = next((role for role, pattern in _PATTERNS.items() if pattern.fullmatch(key)), None)
        # The key drops the "%" of "Equity %". Preferred stock may name its par value.
        if role and (role == "between" or not labels.is_ratio(table.label(row))):
            rows.setdefault(role, []).append(row)
    return rows


def _equations(table: Table, rows: dict[str, list[int]]) -> Iterator[Sum]:
    def equation(total: int, parts: list[tuple[int, int]], relation: str) -> list[Sum]:
        cited = (total, *(row for row, _ in parts[:2]))
        filled = [c for c in columns if all(isinstance(table.rows[r][c], Decimal) for r in cited)]
        return [Sum(table, (total, c), [((row, c), sign) for row, sign in parts], relation) for c in filled]

    def sign_of(row: int) -> int:
        """Some statements print liabilities, or all credits, in brackets."""
        return -1 if all(cell <= 0 for cell in table.rows[row] if isinstance(cell, Decimal)) else 1

    if "assets" not in rows:
        return
    assets = rows["assets"][0]
    # A change may be a percentage without its sign.
    columns = [at for at in summable_columns(table) if not labels.CHANGE.search(table.columns[at])]
    if "both" in rows:
        both = equation(assets, [(rows["both"][-1], sign_of(rows["both"][-1]))], "liabilities and equity")
        yield from both
        if not all(each.holds for each in both):
            return
    if "liabilities" not in rows or not (equities := rows.get("equity", []) or rows.get("net", [])):
        return
    debts = rows["liabilities"][-1]
    if "net" in rows and equities[-1] < assets < debts:  # a fund's "Equity" is one of its assets
        equities = rows["net"]
    between = [row for row in rows.get("between", []) if row > min(debts, equities[0])][:4]
    extras = [extra for count in range(len(between) + 1) for extra in combinations(between, count)]
    options = [
        equation(
            assets, [(debts, sign_of(debts)), *((row, sign) for row in (equity, *extra))], "liabilities plus equity"
        )
        for sign in {1, sign_of(debts)}
        for equity in reversed(equities[-3:])
        for extra in extras
    ]
    best = max(
        options, key=lambda sums: (sum(each.holds for each in sums), -sum(abs(e.stated - e.computed) for e in sums))
    )
    # A summary that gives only the shareholders' part may leave out minority interests, in every column.
    may_be_partial = re.search(_OWNERS, labels.key(table.label(equities[-1]))) and all(
        e.stated > e.computed for e in best
    )
    if "both" in rows:  # the sheet balances, and any other row may stand between liabilities and equity
        yield from (each for each in best if not each.holds and each.is_slip and any(x.holds for x in best))
    elif not (len(best) > 1 and may_be_partial and not any(each.holds for each in best)):
        yield from best
