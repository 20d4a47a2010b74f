import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from harness_plugin_code import regressions
from harness_plugin_code.reports import from_output

from harness_host import CommandResult
from harness_host.testing import call

CALC = "def add(a, b):\n    return a + b\n"
TEST = "from calc import add\n\ndef test_add():\n    assert add(1, 2) == 3\n"


def edit(new, path="calc.py", old="a + b"):
    return call("edit_file", path=path, old=old, new=new)


BREAK, TIDY = edit("a - b"), edit("b + a")


@pytest.fixture(autouse=True)
def project(harness, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # for speed
    harness.use("code", "files", "shell", "snapshots")
    harness.configure(plugins={"shell": {"probe": []}}, loop={"max_corrections": 0})
    harness.write("calc.py", CALC), harness.write("test_calc.py", TEST)


def test_a_regression_is_sent_back_and_an_earlier_failure_is_only_reported(harness):
    harness.write("test_old.py", "def test_long_broken():\n    assert 0\n")
    run = harness.configure(loop={"max_corrections": 1}).run([BREAK, "Done.", edit("b + a", old="a - b"), "Done."])
    run.assert_completed().assert_verdict("tests_pass", "fail", "now: test_calc.py::test_add (assert -1 == 3")
    run.assert_model_saw("assert -1 == 3").assert_verdict("tests_pass", "pass", "whole suite: 1 test passed")
    run.assert_verdict("tests_pass", "warn", "before this change too: test_old.py::test_long_broken (assert 0).")
    assert run.result.verified and [change["path"] for change in run.result.changes] == ["calc.py"]


@pytest.mark.parametrize("command", ["rm calc.py", "echo 'import os; os._exit(0)' >> calc.py"])
def test_tests_that_no_longer_load_are_a_regression(harness, command):
    harness.run([call("shell", command=command), "Done."]).assert_verdict("tests_pass", "fail", "Passed before")


def test_a_data_file_counts_and_prose_does_not(harness):
    harness.write("conf.json", "4")
    harness.write("test_calc.py", "def test_n():\n    assert open('conf.json').read() == '4'\n")
    assert not harness.run([call("write_file", path="a.md", content="A"), "Done."]).assert_completed().result.verified
    harness.run([edit("5", "conf.json", "4"), "Done."]).assert_verdict("tests_pass", "fail", "test_n")


def test_a_flaky_test_is_told_apart(harness):
    marker = "Path(os.environ['TMPDIR'], 'seen')"
    body = f"seen = {marker}.exists(); {marker}.unlink() if seen else {marker}.touch(); assert seen"
    harness.write("test_calc.py", f"import os\nfrom pathlib import Path\n{TEST}def test_flaky():\n    {body}\n")
    harness.run([TIDY, "Done."]).assert_completed().assert_verdict("tests_pass", "warn", "Flaky")


@pytest.mark.parametrize("style", ["path", "import hook"])
def test_the_baseline_does_not_import_the_change_through_an_editable_install(harness, style):
    root = harness.workspace
    (root / "calc.py").unlink(), harness.write("lib/calc.py", CALC), harness.write(".gitignore", ".venv\n")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    (site,) = root.glob(".venv/lib/*/site-packages")
    (site / "pytest").symlink_to(Path(pytest.__file__).parent)
    (site / "hook.py").write_text(
        "import sys, importlib.util as u\nclass F:\n  @staticmethod\n  def find_spec(name, *a):\n"
        f"    return u.spec_from_file_location(name, '{root}/lib/calc.py') if name == 'calc' else None\n"
        "sys.meta_path.append(F)"
    )
    (site / "a.pth").write_text(
        f"{sysconfig.get_path('purelib')}\n{root / 'lib' if style == 'path' else 'import hook'}"
    )
    run = harness.run([edit("a - b", "lib/calc.py"), "Done."])
    run.assert_verdict("tests_pass", "fail", "fail now: test_calc.py::test_add")
    run.assert_verdict("tests_pass", "fail", "`.venv/bin/python -m pytest")


def test_past_the_budget_only_related_tests_run_and_the_verdict_says_so(harness):
    harness.write("test_far.py", "open('ran', 'w')")
    run = harness.run([TIDY, "Done."], plugins={"code": {"suite_seconds": 0}})
    run.assert_verdict("tests_pass", "pass", "1 test passed. The whole suite was not run")
    assert not (harness.workspace / "ran").exists()


def test_a_failing_new_test_is_a_fault_only_beside_a_change_to_the_code(harness):
    def failing(name):
        return call("write_file", path=f"test_{name}.py", content="def test_it():\n    assert 0\n")

    harness.run([failing("a"), "Done."]).assert_completed().assert_verdict("tests_pass", "warn", "New tests")
    harness.run([failing("b"), TIDY, "Done."]).assert_verdict("tests_pass", "fail", "New tests that fail: test_b.py")


def test_nothing_passes_where_no_test_does(harness):
    harness.write("test_calc.py", "import no_such_module")
    assert not harness.run([TIDY, "Done."]).assert_verdict("tests_pass", "unchecked", "No test passed").result.verified


@pytest.mark.parametrize(
    ("approval", "said"), [({"yes": True, "deny": ["shell"]}, "forbids"), ({"allow": ["edit_file"]}, "needs approval")]
)
def test_tests_are_not_run_for_an_agent_that_may_not_run_them(harness, approval, said):
    harness.use("approval").configure(plugins={"approval": approval}).write("test_calc.py", "open('ran', 'w')")
    harness.run([TIDY, "Done."]).assert_completed().assert_verdict("tests_pass", "unchecked", said)
    assert not (harness.workspace / "ran").exists()


def test_whoever_approved_the_edit_from_elsewhere_is_asked_about_the_tests(harness):
    agent = harness.use("approval").agent([TIDY, "Done."], store=harness.home / "journal.db")
    result = agent.run("Tidy.", session="s")
    for subject in ("edit_file", "Run the project's tests"):
        [request] = result.pending
        assert subject in request.message
        agent.sessions.decide(request.id, "approve")
        result = agent.resume("s")
    assert result.verified


def test_a_configured_command_is_used(harness):
    run = harness.run([BREAK, "Done."], plugins={"code": {"test_command": "grep -q 'a + b' calc.py"}})
    run.assert_verdict("tests_pass", "fail", "the suite as a whole")


def test_a_project_without_tests_is_unchecked_and_may_set_them_up(harness):
    (harness.workspace / "test_calc.py").unlink()
    run = harness.run([TIDY, call("write_file", path="pytest.ini", content="[pytest]"), "Done."])
    run.assert_completed().assert_verdict("tests_pass", "unchecked", "no tests were found")


def test_an_npm_project_in_a_folder_tells_its_failures_apart(harness):
    if not shutil.which("npm"):
        pytest.skip("needs npm")
    harness.write("web/package.json", json.dumps({"scripts": {"test": "node --test"}}))
    harness.write("web/sum.js", "module.exports = (a, b) => a + b")
    tests = "test('adds', () => assert(require('./sum')(1, 2) == 3)); test('old', () => assert(false))"
    harness.write("web/sum.test.js", f"const test = require('node:test'), assert = require('assert'); {tests}")
    run = harness.run([edit("a - b", "web/sum.js"), "Done."])
    run.assert_verdict("tests_pass", "fail", "fail now: adds (").assert_verdict("tests_pass", "warn", "too: old (")


@pytest.mark.parametrize(
    ("output", "name", "error"),
    [
        ("  ● sum › adds\n\n    expect(a).toBe(b)\n    Got: 1\n    > 2 | x", "sum › adds", "expect(a).toBe(b) Got: 1"),
        (" FAIL  a.test.ts > adds\nAssertionError: not 3\n\n- Expected\n", "a.test.ts > adds", "AssertionError: not 3"),
        ("  1) sum\n       adds:\n     Error: x\n      at f (a.js:1)", "sum adds", "Error: x"),
        ("not ok 1 adds\n  ---\n    expected: 3\n    actual:   1\n    at: f", "adds", "expected: 3 actual: 1"),
        ("--- FAIL: TestAdd (0.00s)\n    a_test.go:8: got 1\nFAIL\n", "TestAdd", "a_test.go:8: got 1"),
        ("test m::a ... FAILED\n---- m::a stdout ----\nthread 'x' panicked at a.rs:1:\nodd\nfailures:", "m::a", "odd"),
        ("FAIL: a (T.a)\n---\n  raise KeyError\nAssertionError: 1 != 5\n---\n", "a (T.a)", "AssertionError: 1 != 5"),
        ("✖ adds (1ms)\n✖ failing tests:\n✖ adds (1ms)\n  TypeError: x\n", "adds", "TypeError: x"),
        ("FAILED a.py::test_add - KeyError: 1\n1 failed", "a.py::test_add", "KeyError: 1"),
    ],
)
def test_other_runners_name_their_failures_and_errors(output, name, error):
    assert from_output(CommandResult(1, output)).errors == {name: error}


def test_the_tests_do_not_run_again_for_an_answer_that_changed_nothing(harness):
    harness.use("claims").configure(loop={"max_corrections": 1}).write(".gitignore", "runs")
    harness.write("test_calc.py", f"{TEST}open('runs', 'a').write('x')\n")
    harness.run([TIDY, "I created a.md.", "All tests pass."]).assert_completed()
    assert (harness.workspace / "runs").read_text() == "x"


def test_a_runner_that_writes_in_the_home_folder_gets_one(harness):
    command = 'case $HOME in */home) touch ~/state ;; *) echo "Read-only file system"; exit 1 ;; esac'
    harness.run([TIDY, "Done."], plugins={"code": {"test_command": command}}).assert_verdict("tests_pass", "pass")


def test_a_failed_step_after_npms_tests_is_not_a_failed_test():
    report = from_output(CommandResult(1, "# pass 3\n\n> calc@1.0.0 posttest\n> npm audit\nno network"))
    assert report.has_passes and not report.failed


def test_a_failing_new_test_is_shown_with_its_error(harness):
    test = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): self.assertEqual(1, 5)\n"
    run = harness.run([call("write_file", path="test_a.py", content=test), "Done."])
    run.assert_verdict("tests_pass", "warn", "New tests that fail: test_a.py::T::test_it (AssertionError: 1 != 5).")


def test_unrelated_tests_do_not_verify_a_change_whose_own_tests_cannot_load(harness):
    harness.write("test_calc.py", "import no_such_module"), harness.write("test_far.py", "def test_far(): pass")
    run = harness.run([TIDY, "Done."]).assert_verdict("tests_pass", "unchecked", "add that to `readable`")
    run.assert_verdict("tests_pass", "warn", "test_calc.py (ModuleNotFoundError: No module named 'no_such_module')")


@pytest.mark.parametrize("check", ["assert seen == [3]", "assert -1 not in seen"])
def test_a_regression_that_shows_only_after_another_test_is_found_in_a_slow_suite(harness, monkeypatch, check):
    monkeypatch.setattr(regressions, "_QUICK_SECONDS", 0)
    monkeypatch.setattr(regressions, "_RERUNS_BEFORE", (False,))  # for speed
    first = "import calc\nseen = []\ndef test_first():\n    seen.append(calc.add(1, 2))\n"
    harness.write("test_calc.py", f"{first}def test_second():\n    {check}\n")
    harness.run([BREAK, "Done."]).assert_verdict("tests_pass", "fail", "fail now: test_calc.py::test_second")


def test_a_baseline_that_cannot_run_does_not_excuse_a_failure(harness):
    harness.write("conftest.py", f"import os\nassert os.getcwd() == {str(harness.workspace)!r}")
    harness.write("test_calc.py", f"{TEST}def test_other(): pass")
    harness.run([BREAK, "Done."]).assert_verdict("tests_pass", "unchecked", "on a copy of the files as they were")


@pytest.mark.parametrize(
    ("command", "said"),
    [("rm -r .venv/lib/python3/site-packages/six-1.dist-info", "six-1"), ("echo new > dist/app.js", "dist/app.js")],
)
def test_a_failure_is_not_called_old_when_a_package_or_a_build_was_replaced(harness, command, said):
    harness.write(".gitignore", ".venv\ndist\n"), harness.write("dist/app.js", "old")
    harness.write(".venv/lib/python3/site-packages/six-1.dist-info/RECORD", "")
    harness.write("test_calc.py", f"{TEST}def test_other(): assert 0")
    run = harness.run([TIDY, call("shell", command=command), "Done."])
    run.assert_verdict("tests_pass", "unchecked", f"before these were replaced: {said}.")


def test_a_pytest_plugin_from_a_hidden_folder_does_not_stop_the_tests(harness, monkeypatch, tmp_path):
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.setenv("PYTHONPATH", str(harness.workspace / "site"))
    harness.write("site/far-1.dist-info/METADATA", "Name: far\nVersion: 1\n")
    harness.write("site/far-1.dist-info/entry_points.txt", "[pytest11]\nfar = far.plugin\n")
    harness.write("site/far-1.dist-info/direct_url.json", json.dumps({"url": (tmp_path / "far").as_uri()}))
    assert harness.run([TIDY, "Done."]).result.verified
