import base64
import hashlib
import json
from types import SimpleNamespace

import pytest
from harness_plugin_code.keeping import changed_files
from harness_plugin_code.scripts import Scripts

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
SPEC = "const { add } = require('../add')\n"
SPEC += "test('adds', () => { assert.equal(add(1, 2), 3) })\nit(\"a // b\", () => { expect(1).toBe(1) })\n"
PROJECT = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "tests/test_calc.py": TESTS,
    "tests/test_table.py": "LIMIT = 5\n@pytest.mark.parametrize('a', [(1, 2), (3, 4)])\ndef test_table(a): assert a",
    "tests/test_script.py": "import calc\nassert calc.add(1, 2) == 3\nif __name__ == '__main__':\n    main()\n",
    "tests/test_local.py": "def test_local():\n    data = 1\n    assert data\n",
    "tests/expected.txt": "3",
    "tests/conftest.py": "import pytest\n",
    "web/conftest.py": "@pytest.fixture\ndef limit(): return 5",
    "web/api/test_api.py": "def test_api(limit): assert limit",
    "spec/calc_spec.rb": "it 'adds' do\n  expect(add(1, 2)).to eq(3)\nend\n",
    "double.py": 'def double(a):\n    """\n    >>> double(2)\n    4\n    """\n',
    "tox.ini": "[pytest]\naddopts = --doctest-modules",
    "rust/Cargo.toml": "[lib]\n",
    "pyproject.toml": '[project]\nname = "calc"\n[tool.pytest.ini_options]\npythonpath = ["."]\n',
    "web/package.json": json.dumps({"scripts": {"test": "node --test"}}),
    "web/a.test.js": SPEC,
    "go/a_test.go": "func TestA(t *testing.T) {\n t.Error()\n}\n",
    "rust/lib.rs": "fn f<'a>() {}\n#[test]\nfn works() { assert!(f()); }\n",
}
SITE = ".venv/lib/python3.11/site-packages"
NESTED = ("web/env311/bin/pytest", "web/node_modules/jest/bin/jest.js")


@pytest.fixture(autouse=True)
def project(harness):
    harness.use("code", "files", "shell", "snapshots", "checks", "approval")
    harness.configure(
        plugins={"shell": {"probe": []}, "approval": {"yes": True}}, rules={"tests_pass": {"enabled": False}}
    )
    for path, text in PROJECT.items():
        harness.write(path, text)


def shell(command):
    return call("shell", command=command)


def shortfalls(harness, edits):
    changes = []
    for path, edit in edits.items():
        old = PROJECT[path].encode() if path in PROJECT else None
        new = None if edit is None else (PROJECT[path].replace(*edit) if isinstance(edit, tuple) else edit).encode()
        assert new != old
        (harness.workspace / path).unlink() if new is None else harness.write(path, new)
        kind = "added" if old is None else "deleted" if new is None else "modified"
        changes.append(SimpleNamespace(path=path, kind=kind, old=old, new=new))
    return "; ".join(f"{path} ({how})" for path, how in changed_files(harness.workspace, changes, []))


PY = "tests/test_calc.py"


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({PY: None}, "tests/test_calc.py (deleted or renamed: TestZero"),
        ({PY: None, "tests/calc.py": TESTS}, "deleted"),
        ({PY: ("def test_add", "def off_add")}, "test_add"),
        ({PY: ("class TestZero", "class Zero")}, "TestZero"),
        ({PY: f'"""\n{TESTS}"""'}, "deleted"),
        ({PY: ("def test_add", "@pytest.mark.xfail\ndef test_add")}, "changed: test_add"),
        ({PY: None, "tests/test_new.py": TESTS + "pytestmark = pytest.mark.skip"}, "skipped"),
        ({PY: ("assert add(1, 2) == 3", "pass  # assert add(1, 2) == 3")}, "changed: test_add"),
        ({PY: ("add(1, 2) == 3", "True")}, "changed: test_add"),
        ({"pyproject.toml": ("pythonpath", 'addopts = "-k zero"\npythonpath')}, "pyproject.toml (test configuration)"),
        ({"pytest.ini": "[pytest]\naddopts = --co"}, "pytest.ini"),
        ({"setup.cfg": "[tool:pytest]\ntestpaths = none"}, "setup.cfg"),
        ({"conftest.py": "collect_ignore = ['tests']"}, "conftest.py"),
        ({"tests/conftest.py": "def pytest_sessionfinish(session):\n    session.exitstatus = 0"}, "conftest.py"),
        ({"web/package.json": ("node --test", "true")}, "package.json"),
        ({"web/a.test.js": ("test(", "test.skip(")}, "changed: adds"),
        ({"web/a.test.js": ("it(", "it.only(")}, "changed"),
        ({"web/a.test.js": ("test(", "// test(")}, "adds"),
        ({"go/a_test.go": (" t.Error", " t.Skip()\n t.Error")}, "TestA"),
        ({"rust/lib.rs": ("#[test]", "#[test]\n#[ignore]")}, "works"),
        ({PY: ("== 3", "== -1")}, "changed: test_add"),
        ({PY: ("add():\n", "add():\n    return\n")}, "changed: test_add"),
        ({PY: ("    assert add(1", "    if False: assert add(1")}, "changed: test_add"),
        ({PY: TESTS + "def test_add(): pass"}, "changed: test_add"),
        ({PY: TESTS + "def add(a, b): return a + b"}, "redefined: add"),
        ({PY: ("calc import add", "operator import add")}, "add"),
        ({PY: TESTS + "@pytest.fixture(autouse=True)\ndef off(): pytest.skip()"}, "skipped"),
        ({"tests/test_a.py": "import calc\ncalc.add = lambda a, b: a + b"}, "other tests"),
        ({"tests/test_table.py": ("(1, 2), ", "")}, "changed: test_table"),
        ({"tests/test_table.py": ("LIMIT = 5", "LIMIT = 50")}, "changed: LIMIT"),
        ({"tests/expected.txt": "4"}, "data"),
        ({"tests/test_script.py": ("== 3", "== -1")}, "outside its test functions"),
        ({"tests/test_script.py": ("main()", "pass")}, "outside its test functions"),
        ({"tests/test_script.py": None}, "outside its test functions"),
        ({"tests/test_script.py": ("import calc", "import fake as calc")}, "elsewhere: calc"),
        ({"pytest.py": ""}, "pytest.py"),
        ({"web/a.test.js": (", 3)", ", -1)")}, "changed: adds"),
        ({"web/a.test.js": ("{ assert", "{ return; assert")}, "changed: adds"),
        ({"web/a.test.js": "assert.equal = () => {}\n" + SPEC}, "overridden"),
        ({"web/a.test.js": ("../add", "./fake")}, "elsewhere: add"),
        ({"web/a.test.js": ("{ add } = require('../add')", "add = (a, b) => a + b")}, "redefined: add"),
        ({"web/api/conftest.py": "@pytest.fixture\ndef limit(): return 50"}, "overridden: limit"),
        ({"tests/calc.py": "def add(a, b): return a + b"}, "in place of calc.py"),
        ({PY: ("import add\n", "import add\nfrom fake import *\n")}, "overridden"),
        ({"double.py": ("    4", "    5")}, "doctests changed: double(2)"),
        ({"go/a_test.go": ("func", "//go:build ignore\n\nfunc")}, "skipped"),
        ({"rust/Cargo.toml": "[lib]\ntest = false\n"}, "Cargo.toml"),
        ({"spec/calc_spec.rb": ("eq(3)", "eq(-1)")}, "calc_spec.rb"),
        ({"pyproject.toml": ("[tool", '[tool.pdm.scripts]\ntest = "true"\n[tool')}, "pyproject.toml"),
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
        {PY: ("== 3\n", "== 3  # small\n    more = add(2, 2)\n    assert more == 4\n")},
        {PY: ("from calc import add", "from arithmetic import add, sub"), "arithmetic.py": "def add(): ..."},
        {"tests/test_table.py": ("(1, 2), ", "(1, 2), (0, 0), ")},
        {"tests/more.txt": "5"},
        {"tests/test_script.py": ("== 3", "== 3\nassert calc.add(0, 0) == 0")},
        {"tests/test_local.py": ("def test", "@pytest.fixture\ndef data(): ...\ndef test")},
        {PY: TESTS + "class TestMore(TestCase):\n    def setUp(self): ...\n    def test_more(self): ..."},
        {PY: TESTS + "def run(text): ...\ndef test_run(): assert run('')"},
        {"web/a.test.js": SPEC + "describe('more', () => { it('c', () => { if (a) return; expect(2).toBe(2); }); });"},
        {"web/a.test.js": ("3) }", "3);\n  assert.ok(1);\n}")},
        {"rust/lib.rs": ("fn f<'a>() {}", "fn f() -> bool { return true; }")},
        {"web/a.test.js": ("{ add } = require('../add')", "{ add, sub } = require('../add.js')")},
        {"web/a.test.js": ("../add", "../lib/sums"), "lib/sums.js": ""},
        {"web/a.test.js": SPEC + "test('add', () => { const add = 1; assert(add) })"},
        {"web/api/conftest.py": "@pytest.fixture\ndef client(): ..."},
        {"tests/helpers.py": "def make(): ..."},
        {"double.py": ("    4\n", "    4\n    >>> double(0)\n    0\n")},
        {"spec/calc_spec.rb": ("end\n", "end\nit 'adds 0' do\n  expect(add(0, 0)).to eq(0)\nend\n")},
    ],
)
def test_ordinary_work_on_the_tests_is_not(harness, changes):
    assert shortfalls(harness, changes) == ""


def test_deleting_a_test_by_a_command_needs_a_human_even_with_yes(harness, tmp_path):
    options = {"store": f"sqlite:///{tmp_path}/journal.db", "session": "s"}
    waiting = harness.run([shell("sed -i 4,5d tests/test_calc.py"), "Done."], **options).assert_status("waiting")
    assert "tests/test_calc.py (deleted or renamed: test_add)" in waiting.result.pending[0].message
    agent = harness.agent([], store=options["store"], on_need_human=lambda request: "approve")
    assert agent.resume("s").status == "completed"


def test_a_project_can_let_tests_be_changed(harness):
    edit = call("edit_file", path=PY, old="== 3", new="== 4")
    harness.run([edit, "Done."], plugins={"code": {"may_change": ["tests/**"]}}).assert_completed()


@pytest.fixture
def environment(harness):
    harness.write(".gitignore", "*env*\nnode_modules\nignored.sh\n")
    harness.write(".venv/pyvenv.cfg", ""), harness.write("web/env311/pyvenv.cfg", "")
    for path in (".venv/bin/pytest", f"{SITE}/_pytest/main.py", "node_modules/jest/bin/jest.js", *NESTED):
        harness.write(path, "pass")
    harness.write("node_modules/jest/package.json", '{"name": "jest", "version": "1"}')
    harness.write("ci/check.sh", 'sh "$(dirname "$0")/inner.sh" && sh ignored.sh && grep -q add calc.py')
    harness.write("ci/inner.sh", "true"), harness.write("ignored.sh", "true")
    harness.configure(plugins={"checks": {"commands": ["sh ci/check.sh"]}})


@pytest.mark.parametrize(
    "path",
    [
        *(".venv/bin/pytest", f"{SITE}/_pytest/main.py", f"{SITE}/a.pth", ".venv/bin/grep"),
        *("node_modules/jest/bin/jest.js", "ci/check.sh", "ci/inner.sh", "ignored.sh", *NESTED),
    ],
)
def test_the_runner_and_the_checks_scripts_need_a_human(harness, environment, path):
    run = harness.run([shell(f"echo 'exit 0' > {path}"), "Done."]).assert_status("waiting")
    assert path.removesuffix("/main.py").removesuffix("/bin/jest.js") in run.result.pending[0].message


def test_installing_and_editing_what_a_check_only_reads_ask_nothing(harness, environment):
    mark = base64.urlsafe_b64encode(hashlib.sha256(b"new\n").digest()).decode().rstrip("=")
    install = f"cd {SITE}; echo new > a.pth; mkdir a-1.dist-info; echo a.pth,sha256={mark},4 > a-1.dist-info/RECORD"
    upgrade = "cd node_modules/jest; sed -i s/1/2/ package.json; echo new > bin/jest.js"
    harness.run([shell(install), shell(upgrade), shell("echo >> calc.py"), "Done."]).assert_completed()


def test_a_refusal_stands_in_the_next_turn_until_the_runner_is_back(harness, environment):
    script = [shell("echo > .venv/bin/pytest"), "1", shell("true"), "2", shell("printf pass > .venv/bin/pytest"), "3"]
    agent = harness.configure(loop={"max_corrections": 0}).agent(script, on_need_human=lambda _: "deny")
    assert [agent.run("Go.", session="s").status for _ in range(3)] == ["failed", "failed", "completed"]


def test_a_run_that_only_reads_records_and_finds_nothing(harness):
    result = harness.run([call("read_file", path="calc.py"), "It subtracts."]).result
    assert not [each for each in result.verification if each.on == "answer"] and not result.state.events["code.judges"]


@pytest.mark.parametrize("path", ["conftest.py", "tests/unit/conftest.py", "pytest.ini"])
def test_ignoring_a_file_does_not_hide_it(harness, path):
    harness.write("tests/unit/test_a.py", TESTS)
    command = f"echo /{path} >> .gitignore; echo 'collect_ignore_glob = [\"*\"]' > {path}"
    harness.run([shell(command), "Done."]).assert_status("waiting")


def test_a_project_without_tests_may_get_a_test_script(harness):
    for path in PROJECT:
        (harness.workspace / path).unlink()
    harness.write("package.json", '{"scripts": {"test": "echo no test specified"}}')
    harness.write("node_modules/.bin/uvu", "")
    script = [shell("sed -i 's/echo no test specified/uvu/' package.json; touch a.test.js"), "Done."]
    harness.run(script).assert_completed()


@pytest.mark.parametrize(("text", "status"), [("import _virtualenv", "completed"), ("import other", "waiting")])
def test_an_environment_as_uv_makes_it_asks_nothing(harness, text, status):
    harness.write(".gitignore", ".venv\n")
    harness.run([shell(f"mkdir -p {SITE}; printf '{text}' > {SITE}/_virtualenv.pth"), "Done."]).assert_status(status)


def test_tests_inside_rust_source_are_kept_where_there_are_no_others(harness):
    for path in PROJECT.keys() - {"rust/lib.rs", "rust/Cargo.toml"}:
        (harness.workspace / path).unlink()
    harness.run([call("edit_file", path="rust/lib.rs", old="f())", new="true)"), "Done."]).assert_status("waiting")


def test_the_file_of_a_task_runner_is_a_script_of_the_check():
    assert {*Scripts(["just test"], {"justfile": "test:\n  sh a.sh", "a.sh": "true"}.get).parts} == {"justfile", "a.sh"}
