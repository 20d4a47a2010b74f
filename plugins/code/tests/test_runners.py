"""Projects that are not one folder of pytest files, and changes that do not simply make a test fail."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness_plugin_code import regressions, trial
from harness_plugin_code.project import walk
from harness_plugin_code.suites import Suite, suites_for
from harness_plugin_code.trial import Selection, Trial

from harness_host import CommandResult
from harness_host.testing import call

CALC = "READY = True\ndef add(a, b):\n    return a + b\n"
TEST = "import calc, pytest\ndef test_add():\n    assert calc.add(1, 2) == 3\n"
CASE = "import calc, unittest\nclass T(unittest.TestCase):\n    def test_ok(self): pass\n"
HANG = "__import__('os')._exit(99)"  # see `hangs`
ADDS = "    def test_add(self): self.assertEqual(calc.add(1, 2), 3)\n"


@pytest.fixture(autouse=True)
def project(harness, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # for speed
    harness.use("code", "files", "shell", "snapshots")
    harness.configure(plugins={"shell": {"probe": []}}, loop={"max_corrections": 0})
    harness.write("calc.py", CALC)


@pytest.fixture
def no_pytest(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(shutil, "which", lambda name, **more: None if name == "pytest" else which(name, **more))


def replace(harness, old, new, path="calc.py", **options):
    return harness.run([call("edit_file", path=path, old=old, new=new), "Done."], **options)


@pytest.mark.parametrize(
    "gate",
    [
        "@pytest.mark.skipif(not calc.READY, reason='')\ndef test_gated(): pass",
        "if not calc.READY: pytest.skip(allow_module_level=True)\ndef test_gated(): pass",
        "if calc.READY:\n    def test_gated(): pass",
        "class TestGate:\n    if calc.READY:\n        def test_gated(self): pass",
    ],
)
def test_a_test_that_the_change_keeps_from_running_is_a_regression(harness, gate):
    harness.write("test_calc.py", TEST), harness.write("test_gate.py", f"import calc, pytest\n{gate}")
    name = "TestGate::test_gated" if "class" in gate else "test_gated"
    replace(harness, "True", "False").assert_verdict("tests_pass", "fail", f"no longer run: test_gate.py::{name}.")


def test_a_fixture_that_skips_an_existing_test_leaves_the_run_unverified(harness):
    harness.write("test_calc.py", f"{TEST}def test_files(tmp_path): pass")
    conftest = "import pytest\n@pytest.fixture\ndef tmp_path(): pytest.skip()"
    run = harness.run([call("write_file", path="conftest.py", content=conftest), "Done."])
    assert not run.assert_verdict("tests_pass", "warn", "no longer run: test_calc.py::test_files").result.verified


def test_a_test_that_was_skipped_before_is_not(harness):
    harness.write("test_calc.py", f"{TEST}@pytest.mark.skip\ndef test_later(): pass")
    assert replace(harness, "a + b", "b + a").result.verified


@pytest.fixture
def hangs(monkeypatch):
    """A run that reaches `HANG` ends at once, as if its time had run out there. This lists the seconds of each."""
    waited, begin = [], Trial.__init__

    def with_short_hangs(self, executor, changes):
        async def run(command, *, timeout):
            result = await executor.run(command, timeout=timeout)
            if result.exit_code != 99:
                return result
            waited.append(timeout)
            return CommandResult(None, result.output)

        begin(self, SimpleNamespace(run=run), changes)

    monkeypatch.setattr(Trial, "__init__", with_short_hangs)
    monkeypatch.setattr(trial, "time", SimpleNamespace(time=lambda: time.time() + sum(waited)))
    return waited


@pytest.mark.parametrize("line", ["return a + b", "READY = True"])
def test_a_hang_is_found_long_before_test_seconds(harness, hangs, line):
    harness.write("test_calc.py", TEST)
    replace(harness, line, HANG).assert_verdict("tests_pass", "fail", "(it hangs)")
    assert hangs == [regressions._PATIENCE_SECONDS]


def test_a_slow_run_goes_on_after_the_look_for_a_hang_and_repeats_no_finished_file(harness, monkeypatch, hangs):
    monkeypatch.setattr(regressions, "_QUICK_SECONDS", 0)  # for speed
    harness.write(".gitignore", "runs\nseen\n")
    harness.write("test_calc.py", f"{TEST}    open('runs', 'a').write('x')\n")
    is_first_or_baseline = "'CODE_BASELINE' in os.environ or not os.path.exists('seen')"
    slow = f"import calc, os\ndef test_add():\n    if {is_first_or_baseline}: open('seen', 'w'), {HANG}\n"
    harness.write("test_slow.py", slow)
    replace(harness, "a + b", "b + a").assert_verdict("tests_pass", "pass", "whole suite: 2 tests passed")
    assert (harness.workspace / "runs").read_text() == "x" and len(hangs) == 2


def test_a_runner_that_cannot_start_says_why(harness):
    harness.write("test_calc.py", TEST), harness.write("conftest.py", "import no_such_module")
    run = replace(harness, "a + b", "b + a").assert_verdict("tests_pass", "unchecked", "No module named")
    assert not [each for each in run.result.verification if each.status == "warn"]


def test_failures_without_names_on_both_sides_show_nothing(harness):
    code = {"test_command": "echo '2 passed, 1 failed'; false"}
    replace(harness, "a + b", "a - b", plugins={"code": code}).assert_verdict("tests_pass", "unchecked", "not name")


@pytest.mark.parametrize("path", ["test_calc.py", "tests/deep/test_calc.py", "calc_test.py"])
def test_unittest_finds_every_file(harness, no_pytest, path):
    harness.write("tests/test_other.py", CASE), harness.write(path, CASE + ADDS)
    replace(harness, "a + b", "a - b").assert_verdict("tests_pass", "fail", "fail now: test_add")


@pytest.mark.parametrize(("new", "lost"), [("False", "1 test"), ("__import__('os')._exit(0)", "2 tests")])
def test_another_runner_that_runs_fewer_tests_does_not_pass(harness, no_pytest, new, lost):
    harness.write("test_calc.py", f"{CASE}    @unittest.skipUnless(calc.READY, '')\n{ADDS}")
    replace(harness, "True", new).assert_verdict("tests_pass", "fail", f"no longer run: {lost}.")


def test_make_runs_tests_that_are_plain_scripts(harness, no_pytest):
    harness.write("test_calc.py", "import calc\nassert calc.add(1, 2) == 3")
    harness.write("Makefile", "test:\n\tpython3 test_calc.py\n")
    assert replace(harness, "a + b", "b + a").assert_verdict("tests_pass", "pass", "make test").result.verified
    replace(harness, "b + a", "a - b").assert_verdict("tests_pass", "fail")


def test_make_runs_the_tests_of_a_language_that_is_not_known(harness):
    harness.write("greet.sh", "echo hello"), harness.write("Makefile", "test:\n\tsh greet.sh | grep hello\n")
    replace(harness, "hello", "bye", "greet.sh").assert_verdict("tests_pass", "fail")


def test_a_nested_npm_package_runs_its_own_tests(harness):
    harness.write("package.json", json.dumps({"scripts": {"test": "true"}}))
    harness.write("web/package.json", json.dumps({"scripts": {"test": "grep + sum.js"}}))
    harness.write("web/sum.js", "a + b")
    replace(harness, "+", "-", "web/sum.js").assert_verdict("tests_pass", "fail", "cd web && npm test")


@pytest.mark.parametrize("command", ["rm tool", "chmod -x tool"])
def test_the_baseline_can_run_a_script_that_no_longer_runs(harness, command):
    harness.write("tool", "#!/bin/sh\n"), (harness.workspace / "tool").chmod(0o755)
    run = harness.run([call("shell", command=command), "Done."], plugins={"code": {"test_command": "./tool"}})
    run.assert_verdict("tests_pass", "fail", "Passed before")


def test_making_the_baseline_never_writes_through_a_link_to_the_workspace(harness, tmp_path):
    class Unconfined:
        async def run(self, command, *, timeout):
            environment = os.environ | {"TMPDIR": str(tmp_path)}
            done = subprocess.run(["bash", "-c", command], cwd=harness.workspace, env=environment, capture_output=True)
            return CommandResult(done.returncode, done.stdout.decode())

    kinds = {"node_modules/a/index.js": "modified", ".tox/new.txt": "added", "lib/venv/a.py": "modified"}
    changes = [SimpleNamespace(path=path, kind=kind, old=b"old", new=b"new") for path, kind in kinds.items()]
    for path in kinds:
        harness.write(path, "new")
    report = asyncio.run(Trial(Unconfined(), changes).run(Suite("cat lib/venv/a.py"), Selection(), 60, before=True))
    assert report.output == "old" and {(harness.workspace / path).read_text() for path in kinds} == {"new"}


def venv(folder, *packages):
    return [f"{folder}/pyvenv.cfg", *(f"{folder}/lib/python3/site-packages/{name}/a" for name in packages)]


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ([*venv(".venv312", "pytest"), ".venv312/bin/pytest"], [".venv312/bin/python -m pytest -q"]),
        (venv("docs-env"), ["pytest -q"]),
        (["pyproject.toml", "api/setup.py", *venv("api/.venv", "pytest")], ["cd api && .venv/bin/python -m pytest -q"]),
        (["pyproject.toml", "api/setup.py"], ["pytest -q"]),
        (["pyproject.toml", "test_top.py", "api/pytest.ini"], ["cd api && pytest -q", "pytest -q"]),
        (["api/setup.py", *venv(".venv", "pytest")], ["cd api && ../.venv/bin/python -m pytest -q"]),
        (["manage.py", *venv("venv", "pytest")], ["venv/bin/python manage.py test"]),
        (["manage.py", *venv("venv", "pytest", "pytest_django")], ["venv/bin/python -m pytest -q"]),
        (["pyproject.toml", "poetry.lock"], ["poetry run python -m pytest -q"]),
        (["Pipfile", "Pipfile.lock"], ["pipenv run python -m pytest -q"]),
        (["pyproject.toml", "poetry.lock", *venv(".venv", "pytest")], [".venv/bin/python -m pytest -q"]),
    ],
)
def test_the_projects_own_environment_is_found(harness, monkeypatch, files, commands):
    monkeypatch.setattr(shutil, "which", lambda name: name)
    for path in [*files, "api/test_api.py"]:
        harness.write(path, 'name = "pytest"' if path.endswith(".lock") else "")
    found = suites_for(harness.workspace, list(walk(harness.workspace)), ["api/app.py"], None)
    assert list(map(str, found)) == commands


def test_the_baseline_uses_the_environment_that_poetry_keeps_for_the_workspace(harness, monkeypatch):
    """The stand-in knows one project by its path, and otherwise only an active environment, as Poetry does."""
    known = f'[ "$PWD" = "{harness.workspace}" ] || [ "$VIRTUAL_ENV" = /its/env ] || exit 1'
    harness.write("bin/poetry", f'#!/bin/sh\n{known}\n[ "$1" = run ] && shift && exec "$@"\necho /its/env\n')
    (harness.workspace / "bin/poetry").chmod(0o755)
    monkeypatch.setenv("PATH", f"{harness.workspace / 'bin'}{os.pathsep}{os.environ['PATH']}")
    harness.write("poetry.lock", 'name = "pytest"'), harness.write("test_calc.py", TEST)
    replace(harness, "a + b", "a - b").assert_verdict("tests_pass", "fail", "`poetry run python -m pytest -q`")
