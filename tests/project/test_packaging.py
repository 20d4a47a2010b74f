"""Installs the project as users do, outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness_host.testing import ModelServer, call

ROOT = Path(__file__).parents[2]
UV = Path(sys.executable).with_name("uv")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository with the checkout's files as they are now, committed or not."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "-coz", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.invalid commit -qm copy"):
        run("git", *command.split(), cwd=copy)
    return copy


class Installation:
    def __init__(self, folder):
        self.folder, self.python = folder, folder / "venv/bin/python"
        run(UV, "venv", "--seed", "--python", sys.executable, folder / "venv")

    def pip(self, *arguments):
        run(self.python, "-m", "pip", *arguments, cwd=self.folder)

    def uv_install(self, what):
        run(UV, "pip", "install", "--python", self.python, what, cwd=self.folder)

    def harness(self, *arguments):
        environment = {**os.environ, "HARNESS_HOME": str(self.folder / "home")}
        return run(self.python.with_name("harness"), *arguments, cwd=self.folder, env=environment)

    def plugins(self):
        return {row["name"]: row for row in json.loads(self.harness("plugins", "--json"))}

    def assert_works(self):
        assert [row["status"] for row in self.plugins().values()] == ["loaded"] * 27
        assert json.loads(self.harness("skills", "--json"))
        (self.folder / "notes.txt").write_text("The code is 4711.")
        with ModelServer([call("read_file", path="notes.txt"), lambda body: body["messages"][-1]["content"]]) as server:
            assert "4711" in self.harness("run", "Read notes.txt", *server.flags)


def test_from_a_wheel_built_from_the_sdist_with_plugins_added_and_removed(source, tmp_path):
    run(UV, "build", "--out-dir", tmp_path / "dist", cwd=source)
    installed = Installation(tmp_path)
    installed.uv_install(*tmp_path.glob("dist/*.whl"))
    installed.assert_works()

    installed.pip("install", source / "plugins/finance")
    provided = installed.plugins()["finance"]["provides"]
    assert "read_table" in installed.harness("inspect") and provided["verifier_rules"]
    installed.pip("uninstall", "--yes", "harness-plugin-finance")
    assert "read_table" not in installed.harness("inspect")

    where = (installed.python, "-c", "import harness_plugin_checks as plugin; print(plugin.__file__)")
    assert "_bundled" in run(*where, cwd=tmp_path)
    installed.uv_install(source / "plugins/checks")
    assert "_bundled" not in run(*where, cwd=tmp_path)
    installed.assert_works()
    [metadata] = tmp_path.glob("**/harness_plugin_checks-*.dist-info/METADATA")
    text = metadata.read_text()
    metadata.unlink()  # it may be a link into uv's cache
    metadata.write_text(re.sub(r"(?m)^Version: .*", "Version: 0.0.1", text))
    assert "Run `pip uninstall harness-plugin-checks`" in installed.plugins()["checks"]["error"]
    installed.pip("uninstall", "--yes", "harness-plugin-checks")
    installed.assert_works()


def test_from_a_git_url(source, tmp_path):
    installed = Installation(tmp_path)
    installed.uv_install(f"git+file://{source}")
    installed.assert_works()
