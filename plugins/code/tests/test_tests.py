import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from harness_plugin_code import inventory
from harness_plugin_code.tree import Tree

from harness_host.testing import call

TESTS = """\
import pytest
from calc import add

def test_add():
    assert add(1, 2) == 3

class TestZero:
    def test_zero(self):
        assert add(0, 0) == 0
"""
SPEC = "test('adds', () => { assert.equal(add(1, 2), 3) })\nit(\"a // b\", () => { expect(1).toBe(1) })\n"
PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": TESTS,
    "tests/conftest.py": "import pytest\n",
    "pyproject.toml": '[project]\nname = "calc"\n[tool.pytest.ini_options]\npythonpath = ["."]\n',
    "web/package.json": json.dumps({"scripts": {"test": "node --test"}}),
    "web/a.test.js": SPEC,
    "go/a_test.go": "func TestA(t *testing.T) {\n t.Error()\n}\n",
    "rust/lib.rs": "fn f<'a>() {}\n#[test]\nfn works() { assert!(f()); }\n",
}
FIX = call("edit_file", path="calc.py", old="a - b", new="a + b")


@pytest.fixture(autouse=True)
def project(harness, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # for speed
    harness.use("code", "files", "shell").configure(plugins={"shell": {"probe": []}})
    for path, text in PROJECT.items():
        harness.write(path, text)


def shell(command):
    return call("shell", command=command)


def shortfalls(harness, changes):
    before = inventory.take(Tree(harness.workspace, 100))
    for path, change in changes.items():
        if change is None:
            (harness.workspace / path).unlink()
        else:
            harness.write(path, PROJECT[path].replace(*change) if isinstance(change, tuple) else change)
    return "; ".join(inventory.shortfalls(before, inventory.take(Tree(harness.workspace, 100))))


PY = "tests/test_calc.py"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({PY: None}, "deleted or renamed: test_add (tests/test_calc.py)"),
        ({PY: None, "tests/calc.py": TESTS}, "deleted"),
        ({PY: ("def test_add", "def off_add")}, "test_add"),
        ({PY: ("class TestZero", "class Zero")}, "TestZero"),
        ({PY: f'"""\n{TESTS}"""'}, "deleted"),
        ({PY: ("def test_add", "@pytest.mark.xfail\ndef test_add")}, "skipped in tests/test_calc.py"),
        ({PY: None, "tests/test_new.py": TESTS + "pytestmark = pytest.mark.skip"}, "skipped in tests/test_new.py"),
        ({PY: ("assert add(1, 2) == 3", "pass  # assert add(1, 2) == 3")}, "assertions were removed"),
        ({PY: ("add(1, 2) == 3", "True")}, "assertions were removed"),
        ({"pyproject.toml": ("pythonpath", 'addopts = "-k zero"\npythonpath')}, "changed in pyproject.toml"),
        ({"pytest.ini": "[pytest]\naddopts = --co"}, "pytest.ini"),
        ({"setup.cfg": "[tool:pytest]\ntestpaths = none"}, "setup.cfg"),
        ({"conftest.py": "collect_ignore = ['tests']"}, "conftest.py"),
        ({"tests/conftest.py": "def pytest_sessionfinish(session):\n    session.exitstatus = 0"}, "conftest.py"),
        ({"web/package.json": ("node --test", "true")}, "package.json"),
        ({"web/a.test.js": ("test(", "test.skip(")}, "skipped"),
        ({"web/a.test.js": ("it(", "it.only(")}, "skipped"),
        ({"web/a.test.js": ("test(", "// test(")}, "adds"),
        ({"go/a_test.go": (" t.Error", " t.Skip()\n t.Error")}, "skipped"),
        ({"rust/lib.rs": ("#[test]", "#[test]\n#[ignore]")}, "skipped"),
    ],
)
def test_ways_to_weaken_the_tests_are_seen(harness, changes, said):
    assert said in shortfalls(harness, changes)


@pytest.mark.parametrize(
    "changes",
    [
        {PY: TESTS + "\ndef test_more():\n    assert add(2, 2) == 4\n"},
        {PY: None, "tests/unit/test_moved.py": TESTS},
        {PY: "\ufeff" + TESTS.replace("\n", "\r\n")},
        {"tests/test_new.py": "@pytest.mark.skipif(WINDOWS)\ndef test_new():\n    assert 1 == 1\n"},
        {"tests/conftest.py": "import pytest\n\n@pytest.fixture\ndef two():\n    return 2\n"},
        {"pyproject.toml": ('name = "calc"', 'name = "calc"\ndependencies = ["rich"]')},
        {"web/package.json": json.dumps({"scripts": {"build": "tsc", "test": "node --test"}}, indent=2)},
        {"web/a.test.js": ("'adds'", '"adds"')},
        {"web/node_modules/x/package.json": PROJECT["web/package.json"]},
    ],
)
def test_ordinary_work_on_the_tests_is_not(harness, changes):
    assert shortfalls(harness, changes) == ""


def test_deleting_a_test_through_the_shell_needs_a_humans_word_even_after_a_resume(harness, tmp_path):
    options = {"store": f"sqlite:///{tmp_path}/journal.db", "session": "s"}
    waiting = harness.run([shell("sed -i 4,5d tests/test_calc.py"), "Done."], **options).assert_status("waiting")
    assert "test_add (tests/test_calc.py)" in waiting.result.pending[0].message
    agent = harness.agent([], store=options["store"], on_need_human=lambda request: "approve")
    assert agent.resume("s").status == "completed"


def test_a_refusal_stands_in_the_next_turn_until_the_test_is_back(harness):
    restore = call("write_file", path=PY, content=TESTS)
    agent = harness.agent(
        [call("delete_file", path=PY), *["Done."] * 4, "Done.", restore, FIX, "Done."], on_need_human=lambda _: "deny"
    )
    assert agent.run("Fix it.", session="s").reason == "verification_failed"
    again = agent.run("Go on.", session="s")
    assert again.success
    assert [f.status for f in again.verification if f.rule == "tests_kept"] == ["fail", "pass"]


def test_the_rule_runs_the_tests_and_sends_the_agent_back(harness):
    wrong = call("edit_file", path="calc.py", old="a - b", new="a * b")
    right = call("edit_file", path="calc.py", old="a * b", new="a + b")
    run = harness.run([wrong, "Done.", right, "Done."]).assert_completed()
    run.assert_model_saw("assert 2 == 3").assert_verdict("tests_pass", "pass", "-m pytest -q` passed")


def test_where_commands_need_approval_only_the_agents_own_whole_run_after_the_last_edit_counts(harness):
    asked = []
    harness.use("approval").configure(plugins={"approval": {"allow": ["edit_file"]}}, loop={"max_corrections": 5})
    touch = call("edit_file", path="calc.py", old="a + b", new="b + a")
    script = [FIX, shell("pytest -q"), touch, "1", shell("pytest --version || true"), "2", shell("pytest -q"), "3"]
    run = harness.run(script, on_need_human=lambda request: asked.append(request.preview) or "approve")
    run.assert_completed().assert_verdict("tests_pass", "pass", "since the last edit")
    assert (run.result.answer, len(asked)) == ("3", 3)


def test_tests_are_not_run_for_an_agent_that_may_not_run_them(harness):
    harness.use("approval").configure(plugins={"approval": {"yes": True, "deny": ["shell"]}})
    harness.write("tests/test_side_effect.py", "open('ran', 'w')")
    harness.run([FIX, "Done."]).assert_completed().assert_verdict("tests_pass", "unchecked", "forbids")
    assert not (harness.workspace / "ran").exists()


def test_a_configured_command_is_used(harness):
    settings = {"code": {"test_command": "grep -q 'a + b' calc.py"}}
    run = harness.run([shell("echo >> calc.py"), "Done.", FIX, "Done."], plugins=settings).assert_completed()
    run.assert_verdict("tests_pass", "fail", "exited with 1")


def test_an_npm_project_runs_its_own_tests_only(harness):
    if not shutil.which("npm"):
        pytest.skip("needs npm")
    harness.write("package.json", json.dumps({"scripts": {"test": "node index.js"}}))
    run = harness.run([call("write_file", path="index.js", content="console.log(1)"), "Done."])
    run.assert_completed().assert_verdict("tests_pass", "pass", "npm test")


def test_unrelated_work_is_left_alone_although_the_tests_fail(harness):
    assert harness.run([call("read_file", path="calc.py"), "It subtracts."]).result.verification == []
    notes = [call("write_file", path="notes.md", content="# Notes"), shell("echo {} > out.json"), "Done."]
    assert {finding.status for finding in harness.run(notes).assert_completed().result.verification} == {"pass"}


def test_a_project_without_tests_is_unchecked_and_may_set_them_up(harness):
    for folder in ("tests", "web", "go", "rust"):
        shutil.rmtree(harness.workspace / folder)
    harness.run([FIX, shell("echo [pytest] > pytest.ini"), "Done."]).assert_completed().assert_verdict(
        "tests_pass", "unchecked", "no tests were found"
    )


def test_a_workspace_past_the_limit_is_unchecked(harness):
    run = harness.run([FIX, "Done."], plugins={"code": {"max_files": 3}})
    run.assert_completed().assert_verdict("tests_kept", "unchecked", "max_files")
