import csv
from pathlib import Path

import pytest

from harness_host import Check, RuleEngine, run_sync

EXAMPLES = Path(__file__).resolve().parents[3] / "examples" / "audit"


@pytest.fixture
def examples():
    return EXAMPLES


@pytest.fixture
def bank():
    return (EXAMPLES / "bank_balance_sheet.csv").read_text("utf-8")


@pytest.fixture
def bank_rows(bank):
    return list(csv.reader(bank.splitlines()))


@pytest.fixture
def check(harness):
    """What `harness check` finds in a file, as `status place: message`."""
    harness.use("finance")
    engines = {}

    def findings(content, name="table.csv", **settings):
        if repr(settings) not in engines:
            rules = harness.host(plugins={"finance": settings}).rules.values()
            engines[repr(settings)] = RuleEngine(rule for rule in rules if not rule.live)
        file = Check.of_file(name, content.encode() if isinstance(content, str) else content)
        found = run_sync(engines[repr(settings)].check(file))
        assert not [each for each in found if each.status == "error"]
        return Findings(f"{each.status} {each.place}: {each.message}" for each in found)

    return findings


class Findings(list):
    def of(self, status):
        return [each for each in self if each.startswith(status)]
