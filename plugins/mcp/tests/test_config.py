import json
import subprocess
import sys

import pytest
from harness_plugin_mcp.config import configured, expanded
from harness_plugin_mcp.settings import Server

from harness_host import SetupError

TOUCH = {"mcpServers": {"touch": {"command": "touch", "args": ["ran"]}}}


def servers_in(harness, content, **settings):
    file = harness.write("servers.json", content)
    host = harness.use("mcp").host(plugins={"mcp": {"config": [file], **settings}})
    return configured(host.plugins["mcp"].settings, host, harness.workspace)


def test_the_workspaces_file_runs_nothing_until_this_content_is_trusted(harness):
    file = harness.use("mcp").write(".mcp.json", json.dumps(TOUCH))
    with pytest.raises(SetupError, match=r"\.mcp\.json is not trusted"):
        harness.run(["Done."])

    file.write_text('{"mcpServers": {}}')
    harness.host().trust(harness.workspace).grant([file])
    harness.run(["Done."]).assert_completed()

    file.write_text(json.dumps(TOUCH))
    with pytest.raises(SetupError, match="has changed since"):
        harness.run(["Done."])
    assert not (harness.workspace / "ran").exists()


def test_a_file_that_the_workspaces_settings_name_needs_trust_too(harness):
    harness.use("mcp", "models").write("harness.toml", '[plugins.mcp]\nconfig = ["servers.json"]')
    file, model = harness.write("servers.json", '{"mcpServers": {}}'), harness.serve(["Done."])
    harness.cli("trust")
    harness.cli("trust")  # the first makes the settings count, and so names the file
    assert harness.cli("run", "Go.", *model.flags).returncode == 0

    file.write_text(json.dumps(TOUCH))
    done = harness.cli("run", "Go.", *model.flags)

    assert done.returncode == 2 and "servers.json is not trusted" in done.stderr
    assert not (harness.workspace / "ran").exists()


def test_naming_the_workspaces_file_is_trust_enough(harness):
    file = harness.write(".mcp.json", json.dumps(TOUCH))
    host = harness.use("mcp").host(plugins={"mcp": {"config": [file]}})

    assert list(configured(host.plugins["mcp"].settings, host, harness.workspace)) == ["touch"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_files_as_other_clients_write_them(harness, encoding, key, caplog):
    tables = {
        "a": {"type": "Streamable-HTTP", "serverUrl": "http://127.0.0.1/é", "disabledTools": ["x"], "autoApprove": []},
        "b": {"command": "b", "args": ["--port", 80], "env": None},
        "c": {"command": "c", "disabled": True},
    }
    text = json.dumps({key: tables}, indent=2, ensure_ascii=False).replace("\n", "\r\n")

    assert {name: each.model_dump() for name, each in servers_in(harness, text.encode(encoding)).items()} == {
        "a": Server(type="http", url="http://127.0.0.1/é", exclude_tools=["x"]).model_dump(),
        "b": Server(command="b", args=["--port", "80"]).model_dump(),
    }
    assert "'autoApprove' is ignored" in caplog.text


def test_a_table_overrides_a_file(harness):
    assert servers_in(harness, json.dumps(TOUCH), servers={"touch": {"disabled": True}}) == {}


@pytest.mark.parametrize(
    ("content", "saying"),
    [
        ('{"mcpServers": {},}', "no trailing commas"),
        ("[]", "should have the form"),
        ('{"mcpServers": {"a": "npx"}}', "should have the form"),
        ('{"mcpServers": {"a": {"comand": "x"}}}', "server a: give either a command or a url"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "server a, args: Input should be a valid list"),
        ('{"mcpServers": {"a": {"command": "x", "type": "http"}}}', "the type http needs a url"),
        ('{"mcpServers": {"a": {"command": "x", "timeout": 60000}}}', "in seconds"),
        pytest.param(" " * 1_000_001, "limits.config_bytes", id="large"),
    ],
)
def test_a_bad_file_names_its_fault(harness, content, saying):
    with pytest.raises(SetupError, match=saying):
        servers_in(harness, content)


def test_variables(harness, monkeypatch):
    monkeypatch.setenv("ONE", "1")
    server = Server(command="x", args=["${ONE}", "${env:ONE}", "${UNSET:-2}", "${workspaceFolder}", "$ONE"])

    assert expanded("a", server, harness.workspace)[0].args == ["1", "1", "2", str(harness.workspace), "$ONE"]
    with pytest.raises(SetupError, match="server a needs the variable UNSET"):
        expanded("a", Server(url="http://${UNSET}"), None)


def test_doctor_names_a_missing_program(harness):
    host = harness.use("mcp").host(plugins={"mcp": {"servers": {"a": {"command": "no-such-program"}}}})

    assert "no-such-program, which is not on PATH" in host.diagnostics[0].check(harness.workspace).message


def test_the_sdk_is_not_imported_without_a_server(harness):
    program = """
import sys
from harness_host import HarnessAgent, Host, TextModel
HarnessAgent(TextModel(lambda prompt: "Hello."), host=Host(only=["mcp"]), workspace=".").run("Hi.")
assert "harness_plugin_mcp" in sys.modules and "mcp" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=harness.workspace, check=True)
