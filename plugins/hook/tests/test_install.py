import json
import subprocess

import pytest
from click.testing import CliRunner
from harness_plugin_hook.command import hook
from harness_plugin_hook.installing import settings_file

from harness_host import SetupError

THEIRS = {"theme": "é", "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "say done"}]}], "Other": []}}


@pytest.fixture(autouse=True)
def _own_home(harness, monkeypatch):
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.delenv(name, raising=False)


def run(*arguments):
    return CliRunner().invoke(hook, arguments, catch_exceptions=False).output


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_install_and_uninstall_keep_the_rest(tmp_path, name):
    file, real = settings_file(name, project=False), tmp_path / "dotfiles.json"
    real.write_bytes(b"\xef\xbb\xbf" + json.dumps(THEIRS, indent=4).replace("\n", "\r\n").encode())
    real.chmod(0o640)
    file.parent.mkdir()
    file.symlink_to(real)
    assert "Added" in run("install", name) and "already" in run("install", name)
    hooks = json.loads(real.read_bytes())["hooks"]
    command = hooks["BeforeTool" if name == "gemini" else "PreToolUse"][0]["hooks"][0]["command"]
    assert subprocess.run(["sh", "-c", command.replace("python", "gone")], check=False).returncode == 2
    assert "Removed" in run("uninstall", name) and "none" in run("uninstall", name)
    assert json.loads(real.read_bytes()) == THEIRS and b'\r\n    "theme"' in real.read_bytes()
    assert file.is_symlink() and real.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("name", "variable", "file"),
    [
        ("claude", "CLAUDE_CONFIG_DIR", "settings.json"),
        ("codex", "CODEX_HOME", "hooks.json"),
        ("gemini", "GEMINI_CLI_HOME", ".gemini/settings.json"),
    ],
)
def test_the_hooks_go_where_the_client_was_told_to_look(tmp_path, monkeypatch, name, variable, file):
    monkeypatch.setenv(variable, str(tmp_path / "moved"))
    run("install", name)
    assert f"hook {name}" in (tmp_path / "moved" / file).read_text()


@pytest.mark.parametrize("text", ["{ // a comment\n}", "[]", '{"hooks": {"Stop": 1}}'])
def test_a_file_that_cannot_be_kept_whole_is_left_alone(text):
    file = settings_file("gemini", project=False)
    file.parent.mkdir()
    file.write_text(text)
    with pytest.raises(SetupError, match="left as it is"):
        run("install", "gemini")
    assert file.read_text() == text
