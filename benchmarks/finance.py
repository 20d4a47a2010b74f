"""Measures the finance pack on published figures: false alarms, coverage, and seeded one-digit errors.

    python benchmarks/finance.py TABLES.jsonl
    python benchmarks/finance.py "REPORT.pdf=page (5[6-9]|60)," "REPORT.xlsx=sheet Consolidated" ...

Each line of a .jsonl file is an object with `rows`, a list of lists of cells as printed. Any other file is a whole
report. After `=` stands a pattern for the place at which its primary statements begin; errors are seeded in those.
"""

import argparse
import asyncio
import csv
import io
import json
import random
import re
import time
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

from harness_plugin_finance.balance import check_balance
from harness_plugin_finance.figures import parse, tidy
from harness_plugin_finance.reading import read
from harness_plugin_finance.settings import Settings
from harness_plugin_finance.sums import Sum, check_sums
from harness_plugin_finance.table import Table

from harness_host import Check, Host, RuleEngine

Rows = list[list[str]]


def as_csv(rows: Rows) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue().encode()


async def verdicts(engine: RuleEngine, rows: Rows) -> set[str]:
    findings = await engine.check(Check.of_file("table.csv", as_csv(rows)))
    if errors := [finding for finding in findings if finding.status == "error"]:
        raise RuntimeError(errors[0])
    return {finding.status for finding in findings}


def mistyped(rows: Rows, total: Sum, chance: random.Random, count: int) -> Iterator[Rows]:
    """Copies with one digit changed in the total or in a part, by more than half a unit for each figure in the sum."""
    rounding, changes = total.unit * (len(total.parts) + 1) / 2, []
    for row, column in (total.at, *(position for position, _ in total.parts)):
        line, amount = int(total.table.places[row].split()[-1]) - 1, total.table.rows[row][column]
        if not isinstance(amount, Decimal):
            continue
        twins = total.table.rows[row][1:column].count(amount)
        cells = [at for at, text in enumerate(rows[line]) if at and amount and parse(tidy(text)) == amount]
        for at in cells[twins : twins + 1]:
            text = rows[line][at]
            for digit in re.finditer(r"\d", text):
                for new in (text[: digit.start()] + other + text[digit.end() :] for other in "0123456789"):
                    if isinstance(wrong := parse(tidy(new)), Decimal) and abs(wrong - amount) > rounding:
                        changes.append((line, at, new))
    for line, at, new in chance.sample(changes, min(count, len(changes))):
        copy = [list(each) for each in rows]
        copy[line][at] = new
        yield copy


async def measure(engine: RuleEngine, rows: Rows, chance: random.Random, seeds: int) -> Counter[str]:
    started = time.process_time()
    said = await verdicts(engine, rows)
    counts = Counter(tables=1, alarms="fail" in said, checked="pass" in said)
    counts["ms"] = round(1000 * (time.process_time() - started))
    if "fail" not in said:  # an alarm that was there already would count as a catch
        for total in check_sums(read("table.csv", as_csv(rows), Settings()).tables)[0]:
            for copy in mistyped(rows, total, chance, seeds):
                counts.update(seeded=1, caught="fail" in await verdicts(engine, copy))
    return counts


def share(counts: Counter[str], part: str, whole: str) -> str:
    return f"{counts[part]:,} of {counts[whole]:,} ({counts[part] / max(counts[whole], 1):.1%})"


def line(name: str, counts: Counter[str]) -> str:
    shares = (share(counts, *pair) for pair in (("alarms", "tables"), ("checked", "tables"), ("caught", "seeded")))
    return f"| {name} | {' | '.join(shares)} |"


def sums_of(tables: list[Table]) -> list[Sum]:
    return check_sums(tables)[0] + check_balance(tables)[0]


def seeded_in(table: Table, chance: random.Random, most: int) -> Counter[str]:
    """Changes one digit of a figure that is in a checked sum, by more than rounding explains, `most` times."""
    slack: dict[tuple[int, int], Decimal] = {}
    for total in sums_of([table]):
        slack |= {cell: min(total.slack, slack.get(cell, total.slack)) for cell in total.cells}
    figures = [each for each in table.amounts() if each[2]]
    covered = [each for each in figures if each[:2] in slack]
    counts = Counter(figures=len(figures), covered=len(covered))
    for row, column, amount in chance.sample(covered, min(most, len(covered))):
        text = f"{amount:f}"
        changed = [
            text[: at.start()] + new + text[at.end() :] for at in re.finditer(r"\d", text) for new in "0123456789"
        ]
        wrong = [each for each in map(Decimal, changed) if abs(each - amount) > slack[row, column]]
        if wrong:
            table.rows[row][column] = chance.choice(wrong)
            counts.update(seeded=1, caught=not all(each.holds for each in sums_of([table])))
            table.rows[row][column] = amount
    return counts


def measure_report(argument: str, chance: random.Random, most: int) -> str:
    name, _, primary = argument.partition("=")
    started = time.perf_counter()
    tables = read(name, Path(name).read_bytes(), Settings()).tables
    sums, balances = check_sums(tables)[0], check_balance(tables)[0]
    seconds = time.perf_counter() - started
    chosen = [table for table in tables if primary and re.match(primary, table.places[0])]
    counts = sum((seeded_in(table, chance, most) for table in chosen), Counter[str]())
    alarms, balanced = sum(not each.holds for each in sums + balances), any(each.holds for each in balances)
    cells = (Path(name).name, len(sums + balances), alarms, "yes" if balanced else "no")
    shares = share(counts, "covered", "figures"), share(counts, "caught", "seeded")
    return f"| {' | '.join(map(str, (*cells, *shares)))} | {seconds:.1f} |"


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--errors", type=int, default=3, help="seeded for each checked sum (default: 3)")
    parser.add_argument("--figures", type=int, default=12, help="mistyped in each primary statement (default: 12)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not options.files[0].endswith(".jsonl"):
        print(
            "| Report | Sums | Alarms | Balanced | Figures in a sum | Seeded errors caught | Seconds |",
            "|---" * 7 + "|",
            sep="\n",
        )
        for argument in options.files:
            print(measure_report(argument, random.Random(options.seed), options.figures), flush=True)
        return
    try:
        texts = [text for name in options.files for text in Path(name).read_text("utf-8-sig").splitlines()]
        tables = [json.loads(text)["rows"] for text in texts if text.strip()]
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"the file must have an object with `rows` on each line ({error!r})")
    rules = Host(only=["finance"]).rules.values()
    engine, chance = RuleEngine(rule for rule in rules if not rule.live), random.Random(options.seed)
    results = [await measure(engine, rows, chance, options.errors) for rows in tables]
    middle = len(results) // 2
    print("| Tables | Alarms as published | With a checked total | Seeded errors caught |\n|---|---|---|---|")
    for name, part in (("First half", results[:middle]), ("Second half", results[middle:]), ("All", results)):
        print(line(name, sum(part, Counter())))
    print(f"\nCPU time for a table: {sum(each['ms'] for each in results) / max(len(results), 1):.1f} ms")
    if alarmed := [str(number) for number, each in enumerate(results, 1) if each["alarms"]]:
        print(f"Alarms on lines {', '.join(alarmed)}")


if __name__ == "__main__":
    asyncio.run(main())
