import json
import re
import subprocess
import sys

import pytest
from harness_plugin_mcp.config import configured
from harness_plugin_mcp.placeholders import Unfilled, filled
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
        ('{"mcpServers": {\n"a": {}\n"b": {}\n}}', "near line 3"),
        (b'{"\xe9": 1}', "Save it as UTF-8"),
        pytest.param("[" * 5000, "is not JSON", id="deep"),
        ("[]", "should have the form"),
        ('{"mcpServers": {"a": "npx"}}', "should have the form"),
        ('{"mcpServers": {"a": {"comand": "x"}}}', "server a: give either a command or a url"),
        ('{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "server a, args: Input should be a valid list"),
        ('{"mcpServers": {"a": {"command": "x", "type": "http"}}}', "the type http needs a url"),
        pytest.param(" " * 1_000_001, "limits.config_bytes", id="large"),
    ],
)
def test_a_bad_file_names_its_fault(harness, content, saying):
    with pytest.raises(SetupError, match=saying):
        servers_in(harness, content)


ENTRY = '{"command": "x", "args": ["http://a//b", "/* kept */"]}'


@pytest.mark.parametrize(
    "content",
    [
        f'// mine\n{{"mcpServers": {{ /* one */ "a": {ENTRY},}},}} // end',
        f'// "mine"\n/* too */ "mcpServers": {{"a": {ENTRY}}},',
        f'{{"a": {ENTRY}}}',
        f'{{"editor.tabSize": 2, "mcp": {{"inputs": [], "servers": {{"a": {ENTRY}}}}}}}',
        '{"mcp": {"a": {"type": "local", "command": ["x", "http://a//b", "/* kept */"], "enabled": true}}}',
        '{"context_servers": {"a": {"command": {"path": "x", "args": ["http://a//b", "/* kept */"]}}}}',
        f'{{"mcpServers": {{"a": {ENTRY}, "b": {{"command": "b", "enabled": false}}}}}}',
    ],
)
def test_the_shapes_that_people_paste(harness, content):
    found = {name: [each.command, *each.args] for name, each in servers_in(harness, content).items()}

    assert found == {"a": ["x", "http://a//b", "/* kept */"]}


@pytest.mark.parametrize(("written", "seconds"), [(60, 60), (3600, 3600), (30000, 30), ("5000", 5), (10**9, 3600)])
def test_a_large_timeout_is_in_milliseconds(harness, written, seconds):
    assert servers_in(harness, json.dumps({"a": {"command": "x", "timeout": written}}))["a"].timeout == seconds


def test_variables(harness, monkeypatch):
    monkeypatch.setenv("ONE", "1")
    monkeypatch.setenv("MCP_INPUT_MY_PIN", "${ONE}")
    args = ["${ONE}", "${env:ONE}", "{env:ONE}", "${UNSET:-2}", "${workspaceFolder}", "$ONE", "${x%y}"]
    env = {"a": "Bearer $ONE", "b": "%ONE%", "c": "pa$ONE", "d": "${input:my-pin}"}

    server, secrets = filled(Server(command="x", args=args, env=env), harness.workspace)

    assert server.args == ["1", "1", "1", "2", str(harness.workspace), "$ONE", "${x%y}"]
    assert server.env == {"a": "Bearer 1", "b": "1", "c": "pa$ONE", "d": "${ONE}"}
    assert secrets == {"${ONE}"}


@pytest.mark.parametrize("place", ["headers", "env"])
@pytest.mark.parametrize(
    "placeholder",
    [
        *("${UNSET}", "$UNSET", "{env:UNSET}", "${input:token}", "${command:pick}", "${user_config.key}"),
        *("${{ secrets.KEY }}", "{{token}}", "{file:key.txt}", "<YOUR_TOKEN>", "<api-key>", "YOUR_API_KEY_HERE"),
    ],
)
def test_an_entry_with_a_placeholder_left_is_not_used(place, placeholder):
    with pytest.raises(Unfilled, match=re.escape(placeholder)):
        filled(Server(url="http://127.0.0.1", **{place: {"Authorization": f"Bearer {placeholder}"}}), None)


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
