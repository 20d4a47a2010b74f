"""Real projects, from the command line, with nobody at hand."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from harness_host.testing import call

PYTEST = {
    "calc.py": "def add(a, b):\n    return a - b\n",
    "test_calc.py": "from calc import add\n\ndef test_add(tmp_path):\n    assert add(1, 2) == 3\n",
}
NPM = {
    "calc.js": "exports.add = (a, b) => a - b\n",
    "calc.test.js": "require('node:test')('adds', () => require('node:assert').equal(require('./calc').add(1, 2), 3))",
    "package.json": json.dumps({"name": "calc", "version": "1.0.0", "scripts": {"test": "node --test"}}),
}


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # for speed


def need(program):
    if not shutil.which(program):
        pytest.skip(f"needs {program}")


@pytest.mark.parametrize(("files", "check"), [(PYTEST, "pytest -q"), (NPM, "npm test")], ids=["pytest", "npm"])
def test_a_failing_test_is_fixed_unattended(sandboxed, files, check):
    need(check.split()[0]), sandboxed("true")
    harness = sandboxed.harness.use("models", "files", "approval", "checks")
    source, *_ = (harness.write(name, text) for name, text in files.items())
    harness.write(".env", "KEY=hidden")
    fix = call("edit_file", path=source.name, old="a - b", new="a + b")
    server = harness.serve([call("shell", command="touch ../escaped"), "It is fine.", fix, "Fixed."])
    flags = ["--yes", "--check", check, "--sandbox", sandboxed.sandbox, "--json", *server.flags]
    done = harness.cli("run", "Fix the test.", *flags, env={"HARNESS_PLUGINS__SHELL__PROBE": "[]"})
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert [each["status"] for each in result["verification"] if check in each["rule"]] == ["fail", "pass"]
    assert result["answer"] == "Fixed."
    assert "a + b" in source.read_text()
    assert not (harness.workspace.parent / "escaped").exists()


def test_npm_can_install_although_home_is_read_only_and_its_npmrc_hidden(sandboxed):
    need("npm")
    (Path.home() / ".npmrc").write_text("//registry.invalid/:_authToken=hidden\n")
    sandboxed.harness.write("package.json", "{}")
    sandboxed.harness.write("package/package.json", json.dumps({"name": "dep", "version": "1.0.0"}))
    assert "added 1 package" in sandboxed("tar czf dep.tgz package && npm install --offline ./dep.tgz")


def test_uv_can_install(sandboxed):
    need("uv")
    with zipfile.ZipFile(sandboxed.workspace / "dep-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("dep.py", "print('imported')\ndef main(): pass")
        wheel.writestr("dep-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: dep\nVersion: 1\n")
        wheel.writestr("dep-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("dep-1.dist-info/entry_points.txt", "[console_scripts]\ndep = dep:main\n")
        wheel.writestr("dep-1.dist-info/RECORD", "")
    install = f"uv venv -qp {sandboxed.python} && uv pip install -qp .venv --offline ./*.whl"
    assert sandboxed(f"{install} && .venv/bin/python -c 'import dep'") == "imported"
    assert sandboxed("uv tool run -q --offline --from ./*.whl dep") == "imported"


def test_java_can_make_a_temporary_file(sandboxed):
    need("java")
    body = 'java.io.File.createTempFile("abc", ""); System.out.print("made" + 1);'
    sandboxed.harness.write(
        "T.java", f"class T {{ public static void main(String[] a) throws Exception {{ {body} }} }}"
    )
    assert sandboxed("java T.java").endswith("made1")


def test_cargo_has_a_home_to_write_in_with_what_the_user_has_fetched(sandboxed, monkeypatch):
    monkeypatch.delenv("CARGO_HOME", raising=False)
    (cache := Path.home() / ".cargo/registry/cache/index").mkdir(parents=True)
    (cache / "dep-1.crate").write_text("fetched")
    sandboxed.harness.write("Cargo.toml", "")
    assert sandboxed("cd $CARGO_HOME/registry/cache/index && touch new.crate && cat dep-1.crate") == "fetched"
    assert not (cache / "new.crate").exists()


@pytest.mark.parametrize("style", ["path", "finder"])
def test_an_editable_install_is_readable_unless_a_command_could_have_made_it(sandboxed, monkeypatch, style):
    for name, venv in {"outer": Path.home() / "env", "inner": sandboxed.workspace / ".venv"}.items():
        (package := Path.home() / name / "lib").mkdir(parents=True)
        (package / "__init__.py").write_text(f"{name} source\n")
        (package.parent / "notes.txt").write_text("private notes\n")
        (site := venv / "lib/python3/site-packages").mkdir(parents=True)
        if style == "path":
            (site / "lib.pth").write_text(f"{package.parent}\n")
        else:
            (site / "__editable___lib_finder.py").write_text(f"MAPPING = { ({'lib': str(package)}) }\n")
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{venv / 'bin'}")
    shown = sandboxed("touch a; cat ~/outer/lib/__init__.py ~/inner/lib/__init__.py ~/outer/notes.txt")
    assert "outer source" in shown and "inner source" not in shown and "private notes" not in shown
