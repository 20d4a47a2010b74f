"""The three real clients against a scripted model. It runs only if HOOK_CLIENTS names their node_modules folder."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness_host import Profile

RULES = """[plugins.kit.rules]
no_touch = { tools = ["shell"], field = "command", forbid = "forbidden", message = "NOT-THAT" }
second = { forbid = "Answer 1", message = "SENT-BACK" }"""


@pytest.mark.parametrize("name", ["claude", "codex", "gemini"])
def test_one_rule_refuses_a_call_and_another_sends_back_an_answer(harness, settings, tmp_path, name):
    settings(RULES)
    clean = {key: os.environ[key] for key in ("PATH", "HOME", "HARNESS_HOME", "XDG_CONFIG_DIRS")}
    isolated = [
        "bwrap",
        "--dev-bind",
        "/",
        "/",
        "--unshare-net",
        "--unshare-pid",
        "--proc",
        "/proc",
        "--die-with-parent",
    ]
    driver = [sys.executable, Path(__file__).with_name("drive_client.py"), name, os.environ["HOOK_CLIENTS"]]
    output = subprocess.check_output([*isolated, *driver], cwd=harness.workspace, env=clean, timeout=300)
    last_request = json.loads(output)[-1]
    assert "NOT-THAT" in last_request and "SENT-BACK" in last_request
    assert [file.name for file in harness.workspace.glob("*.txt")] == ["made.txt"]
    (session,) = Profile().sessions.sessions()
    result = Profile().sessions.result(session.session)
    assert (result.status, result.task, result.answer) == ("completed", "Go.", "Answer 2.")
    assert [each["outcome"] for each in result.trace] == ["blocked", "ok"]
    assert result.trace[1]["data"]["exit_code"] == 3
