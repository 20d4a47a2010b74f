import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def audit(harness, examples):
    shutil.copytree(examples, harness.workspace / "examples" / "audit")
    harness.use("finance", "files")
    return lambda flow, *more: harness.cli("run", "--flow", f"examples/audit/{flow}.toml", *more)


def test_the_first_example_prints_what_its_readme_shows(audit, examples):
    ended = audit("audit")
    assert ended.returncode == 0 and "unchecked" not in ended.stdout, ended.stderr
    assert ended.stdout in (examples / "README.md").read_text("utf-8")


def test_a_sheet_without_equity_is_not_said_to_balance(audit):
    ended = audit("audit", "--set", "file=examples/audit/bank_balance_sheet.csv")
    assert ended.returncode == 0, ended.stderr
    assert "8 of 8 checked sums add up" in ended.stdout and "no row for total equity" in ended.stdout


def test_the_planted_digit_is_caught_and_the_fallback_recovers(audit, harness, examples):
    ended = audit("recover")
    assert ended.returncode == 0, ended.stderr
    stages = ['FAIL totals_add_up (row 13, column "Mar. 31, 2024")', "fallback: read_original", "completed"]
    assert sorted(stages, key=ended.stderr.index) == stages
    assert "mistyped.csv, failed" in ended.stdout
    assert (harness.workspace / "examples/audit/mistyped.csv").read_bytes() == (examples / "mistyped.csv").read_bytes()


@pytest.mark.parametrize("flow", ["audit", "recover"])
def test_a_users_own_faulty_file_fails(flow, audit, examples, tmp_path):
    result = json.loads(
        audit(flow, "--json", "--set", f"file={shutil.copy(examples / 'mistyped.csv', tmp_path)}").stdout
    )
    assert result["status"] == "failed" and "row 13" in result["error"]


@pytest.mark.parametrize("flow", ["audit", "recover"])
def test_an_audit_that_checked_nothing_fails(flow, audit, harness):
    harness.write("mine.csv", "Item,2025\nCash,5318\nTotal assets,24613\n")
    ended = audit(flow, "--set", "file=mine.csv")
    assert ended.returncode == 1 and "the audit has not passed" in ended.stderr


def test_pages_reach_the_tool(audit):
    pdf = Path(__file__).with_name("files") / "bank_chromium.pdf"
    assert "2 of 2 checked sums" in audit("audit", "--set", f"file={pdf}", "--set", "pages=2").stdout


def test_harness_check(harness, examples):
    files = [examples / "bank_balance_sheet.csv", examples / "mistyped.csv", harness.write("a.csv", "a,b\n1,2\n")]
    assert [harness.use("finance", "kit").cli("check", file).returncode for file in files] == [0, 1, 5]


def test_the_skill_is_found(harness):
    listed = json.loads(harness.use("finance", "skills").cli("skills", "--json").stdout)
    assert [(row["status"], row["problems"]) for row in listed if row["name"] == "audit-statement"] == [("loaded", [])]


def test_importing_the_plugin_loads_no_reader():
    code = "import sys, harness_plugin_finance; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"openpyxl", "pypdfium2", "markdown_it", "charset_normalizer"} & set(loaded)
    assert not {f"harness_plugin_finance.{name}" for name in ("labels", "figures", "reading", "sums")} & set(loaded)


def test_the_benchmark(examples, bank_rows, tmp_path):
    (file := tmp_path / "tables.jsonl").write_text(json.dumps({"rows": bank_rows}))
    printed = subprocess.check_output([sys.executable, examples.parents[1] / "benchmarks/finance.py", file], text=True)
    assert "| All | 0 of 1 (0.0%) | 1 of 1 (100.0%) | 24 of 24 (100.0%) |" in printed


def test_the_benchmark_on_a_report(examples):
    command = [sys.executable, examples.parents[1] / "benchmarks/finance.py", f"{examples / 'balance_sheet.csv'}=row"]
    assert "| 18 | 0 | yes | 54 of 54 (100.0%) | 12 of 12 (100.0%) |" in subprocess.check_output(command, text=True)
