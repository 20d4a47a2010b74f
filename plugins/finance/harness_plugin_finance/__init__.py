"""Reads financial tables and checks that they add up."""

import csv
import re
from pathlib import Path
from typing import Any

from harness_host import Check, Fail, Pass, Rule, Session, Tool, Unchecked, Verdict, hookimpl, rule, tool


@tool(effects=["read"])
def read_table(path: str, session: Session) -> dict[str, Any]:
    """Read the table in a CSV file."""
    content = session.files.read(path) if session.files else Path(path).read_bytes()
    columns, *rows = csv.reader(content.decode("utf-8-sig").splitlines())
    return {"columns": columns, "rows": rows}


def _amount(cell: str) -> int:
    return int(re.sub(r"\D", "", cell) or 0) * (-1 if "(" in cell else 1)


@rule(tools=["read_table"], live=True)
def totals_add_up(check: Check) -> list[Verdict]:
    """Learn each total's rows from a column that adds up, and test the others."""
    names, rows = check.value["columns"][1:], check.value["rows"]
    stack: list[list[int]] = []
    verdicts: list[Verdict] = []
    for number, (label, *cells) in enumerate(rows, 2):
        stated = [_amount(cell) for cell in cells]
        for start in range(len(stack) - 2, -1, -1) if any(stated) else ():
            sums = [sum(column) for column in zip(*stack[start:], strict=True)]
            if any(one == other for one, other in zip(sums, stated, strict=True)):
                del stack[start:]
                for name, total, figure in zip(names, sums, stated, strict=True):
                    said = Pass if total == figure else Fail
                    verdicts.append(said(f"{label} is {figure:,}; its rows make {total:,}.", f"row {number}, {name}"))
                break
        stack += [stated] if any(stated) else []
    return verdicts or [Unchecked("No total was found.")]


@hookimpl
def harness_tools() -> list[Tool]:
    return [read_table]


@hookimpl
def harness_verifier_rules() -> list[Rule]:
    return [totals_add_up]
