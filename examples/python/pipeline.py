"""A pipeline needs no model: each tool runs once, in order, and a fallback stands in for one that fails."""

import csv
import json

from harness_host import Agent, Orchestrator


def parse_json(text: str) -> list[dict]:
    return json.loads(text)


def parse_csv(text: str) -> list[dict]:
    return list(csv.DictReader(text.splitlines()))


def total(last_result: list[dict], column: str) -> int:
    return sum(int(row[column]) for row in last_result)


adder = Agent("adder", [parse_json, total], tool_fallbacks={"parse_json": parse_csv})
result = Orchestrator([adder]).run("Add up the prices", {"text": "item,cents\ntea,300\nbread,250", "column": "cents"})

for call in result.trace:
    print(call["tool"], call["strategy"], call["outcome"])
assert result.success and result.data == 550
