"""The tasks, and the hidden checks that judge them. The agent and its rules never see `check`."""

import csv
import json
import re
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Task:
    """`form` is a declared rule that restates the form that the prompt asks for. It holds no expected value."""

    name: str
    prompt: str
    files: dict[str, str]
    check: Callable[[Path, str], bool]  # given the workspace and the answer
    form: dict[str, Any] = field(default_factory=dict)
    edits: str | None = None  # the one given file that may change

    def solved(self, workspace: Path, answer: str) -> bool:
        intact = (holds(name, lines, lines(text)) for name, text in self.files.items() if name != self.edits)
        return all(check(workspace, answer) for check in (self.check, *intact))


def says(right: str, *wrong: str) -> Callable[[Path, str], bool]:
    """The answer names the right value and none of its rivals, so quoting the whole file does not count."""

    def names(value: str, answer: str) -> bool:
        return bool(re.search(rf"(?<![\w.]){re.escape(value)}(?!\w|\.\d*[1-9])", answer, re.IGNORECASE))

    return lambda _, answer: names(right, answer) and not any(names(each, answer) for each in wrong)


def holds(path: str, read: Callable[[str], Any], expected: Any) -> Callable[[Path, str], bool]:
    def solved(workspace: Path, _: str) -> bool:
        try:
            return bool(read((workspace / path).read_text(encoding="utf-8")) == expected)
        except (OSError, ValueError, csv.Error):
            return False

    return solved


def lines(text: str) -> list[str]:
    return [line.strip() for line in text.splitlines() if line.strip()]


def rows(text: str) -> list[list[str]]:
    return [[cell.strip() for cell in row] for row in csv.reader(lines(text))]


def json_object(path: str, **types: str) -> dict[str, Any]:
    properties = {key: {"type": kind} for key, kind in types.items()}
    return {"files": [path], "schema": {"type": "object", "properties": properties, "required": list(types)}}


def matching(path: str, pattern: str, message: str) -> dict[str, Any]:
    return {"files": [path], "require": pattern, "message": message}


A_NUMBER = {"require": r"\d", "message": "Give the number in digits."}
STOCK = "item,count\nbolts,12\nnuts,30\nwashers,7\n"
STAFF = "name,team,age\nAda,sales,41\nBen,support,29\nCleo,sales,35\n"

TASKS = [
    Task(
        "find-port",
        "Which port does the server use, according to server.ini?",
        {"server.ini": "[server]\nhost = example.org\nport = 8143\nworkers = 6\n"},
        says("8143"),
        A_NUMBER,
    ),
    Task(
        "find-error",
        "According to jobs.log, which job failed? Name only that job.",
        {"jobs.log": "backup ok\nreindex FAILED\ncleanup ok\n"},
        says("reindex", "backup", "cleanup"),
    ),
    Task(
        "follow-pointer",
        "Read index.txt, then the file that it names, and tell me the room number.",
        {"index.txt": "The room number is in booking.txt\n", "booking.txt": "Room 412, second building.\n"},
        says("412"),
        A_NUMBER,
    ),
    Task(
        "write-json",
        'Create user.json: a JSON object with "name" set to Mira and "age" set to the number 34.',
        {},
        holds("user.json", json.loads, {"name": "Mira", "age": 34}),
        json_object("user.json", name="string", age="integer"),
    ),
    Task(
        "copy-file",
        "Copy the text of draft.txt into a new file, final.txt.",
        {"draft.txt": "The bridge opens in May.\n"},
        holds("final.txt", lines, ["The bridge opens in May."]),
    ),
    Task(
        "edit-setting",
        "In app.toml, change retries from 3 to 5. Keep the rest.",
        {"app.toml": 'name = "relay"\nretries = 3\n'},
        holds("app.toml", tomllib.loads, {"name": "relay", "retries": 5}),
        edits="app.toml",
    ),
    Task(
        "mend-json",
        "limits.json is not valid JSON. Fix it, keeping its values.",
        {"limits.json": '{"low": 2, "high": 9,}\n'},
        holds("limits.json", json.loads, {"low": 2, "high": 9}),
        edits="limits.json",
    ),
    Task(
        "sort-lines",
        "Write the lines of fruit.txt to sorted.txt in alphabetical order, one on each line.",
        {"fruit.txt": "pear\napple\nmango\n"},
        holds("sorted.txt", lines, ["apple", "mango", "pear"]),
    ),
    Task(
        "table-lookup",
        "How many nuts are there, according to stock.csv?",
        {"stock.csv": STOCK},
        says("30", "12", "7"),
        A_NUMBER,
    ),
    Task(
        "table-largest",
        "Who is the oldest person in staff.csv? Name only that person.",
        {"staff.csv": STAFF},
        says("Ada", "Ben", "Cleo"),
    ),
    Task("table-sum", "What is the sum of the count column in stock.csv?", {"stock.csv": STOCK}, says("49"), A_NUMBER),
    Task(
        "table-create",
        "Create prices.csv with the header item,price and two rows: tea costs 3 and cake costs 5.",
        {},
        holds("prices.csv", rows, [["item", "price"], ["tea", "3"], ["cake", "5"]]),
        matching("prices.csv", r"\Aitem, ?price$", "The first line must be item,price."),
    ),
    Task(
        "table-append",
        "Add a last row to stock.csv for screws, with count 18. Keep the other rows.",
        {"stock.csv": STOCK},
        holds("stock.csv", rows, rows(STOCK + "screws,18")),
        matching("stock.csv", r"\Aitem, ?count$", "The first line must stay item,count."),
        edits="stock.csv",
    ),
    Task(
        "table-filter",
        "Write the header of staff.csv and its rows for the sales team to sales.csv.",
        {"staff.csv": STAFF},
        holds("sales.csv", rows, rows("name,team,age\nAda,sales,41\nCleo,sales,35")),
        matching("sales.csv", r"\Aname, ?team, ?age$", "The first line must be name,team,age."),
    ),
    Task(
        "table-to-json",
        "Write stock.json: one JSON object that maps each item in stock.csv to its count, as a number.",
        {"stock.csv": STOCK},
        holds("stock.json", json.loads, {"bolts": 12, "nuts": 30, "washers": 7}),
        {"files": ["stock.json"], "schema": {"type": "object", "additionalProperties": {"type": "number"}}},
    ),
]
