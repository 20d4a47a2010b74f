"""The tool, its environment, the provider and `doctor`."""

import asyncio
import json
import os

import pytest
from harness_plugin_shell import choice, doctor
from harness_plugin_shell.inside import kernel
from harness_plugin_shell.namespaces import Namespaces
from harness_plugin_shell.sandbox import Unavailable
from harness_plugin_shell.settings import Settings
from harness_plugin_shell.variables import is_withheld

from harness_host import CommandResult, SetupError, to_json
from harness_host.testing import call

RANDOM = "aB3" * 9


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, "x") for name in ("OPENAI_API_KEY", "GH_TOKEN", "PGPASSWORD", "SSH_AUTH_SOCK", "npm_config__auth")),
        *((name, "x") for name in ("AWS_SECRET_ACCESS_KEY", "HARNESS_STORE", "OTEL_EXPORTER_OTLP_HEADERS", "BASH_ENV")),
        ("DATABASE_URL", "postgres://app:pw@db/x"),
        ("MY_LLM", RANDOM),
    ],
)
def test_what_looks_like_a_credential_is_withheld(name, value):
    assert is_withheld(name, value)


def test_ordinary_variables_are_not():
    ordinary = {"GIT_AUTHOR_NAME": "A", "NODE_ENV": "test", "GITHUB_SHA": "a1" * 20, "PATH": f"/nix/{RANDOM}/bin"}
    ordinary |= {"DATABASE_URL": "postgres://db/x", "TOKENIZERS_PARALLELISM": "false", "SSL_CERT_FILE": "/etc/ca.pem"}
    assert not [name for name, value in ordinary.items() if is_withheld(name, value, keys=[RANDOM])]


def test_a_command_gets_the_cleaned_environment_and_caches_in_the_temp_folder(shell, monkeypatch):
    for name in ("ACME_API_KEY", "NPM_TOKEN", "PLAIN", "NPM_CONFIG_CACHE"):
        monkeypatch.setenv(name, "x")
    text = shell("env", settings={"pass_env": ["NPM_T*"], "env": {"ADDED": "y"}})
    env = dict(line.split("=", 1) for line in text.splitlines() if "=" in line)
    assert [env.get(name) for name in ("ACME_API_KEY", "NPM_TOKEN", "PLAIN", "ADDED")] == [None, "x", "x", "y"]
    assert env["UV_CACHE_DIR"].startswith("/tmp/")
    assert "NPM_CONFIG_CACHE" not in env


def test_a_providers_key_is_not_visible_under_another_name_or_in_a_settings_file(sandboxed, monkeypatch):
    for name, value in {"MY_LLM": "plum-one", "OPENAI_API_KEY": "plum-two", "FLAGS": "-k plum-two"}.items():
        monkeypatch.setenv(name, value)
    table = '[plugins.models.providers.{}]\nbase_url = "http://127.0.0.1:1"\n{}\n'
    file = table.format("a", 'key_variable = "MY_LLM"') + table.format("b", 'api_key = "plum-three"')
    harness = sandboxed.harness.use("models", "approval")
    harness.write("ci.toml", file + f'[plugins.shell]\nsandbox = "{sandboxed.sandbox}"')
    server = harness.serve([call("shell", command="(env; cat ci.toml) | rev"), "Done."])
    done = harness.cli("run", "Go.", "--yes", "--config", "ci.toml", *server.flags)
    seen = str(server.requests[-1])
    assert done.returncode == 0 and "PATH="[::-1] in seen and "plum"[::-1] not in seen, done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"command": " "}, "empty"),
        ({"command": "a\0b"}, "NUL"),
        ({"command": "x" * 200_000}, "Put it in a file"),
        ({"command": "ls", "timeout": 120_000}, "at most 600 (max_seconds)"),
        ({"command": "ls", "timeout": -1}, "more than 0"),
    ],
)
def test_bad_arguments_are_explained(shell, arguments, said):
    assert said in shell(**arguments)


def test_every_part_of_a_compound_command_must_be_allowed(harness):
    harness.use("shell", "approval").configure(plugins={"approval": {"allow": ["shell(ls*)"]}, "shell": {"probe": []}})
    harness.run([call("shell", command="ls -a | ls 2>&1"), "Done."]).assert_completed()
    for command in ("ls && touch x", "ls > x", "ls $(touch x)"):
        run = harness.run([call("shell", command=command)]).assert_status("waiting")
        assert run.result.pending[0].preview == command
    assert not (harness.workspace / "x").exists()


def test_yes_does_not_approve_the_network(harness):
    harness.use("shell", "approval").configure(plugins={"approval": {"yes": True}, "shell": {"probe": []}})
    script = [call("shell", command="true", network=True), "Done."]
    assert harness.run(script).assert_status("waiting").result.pending[0].action["permissions"] == ["network"]
    harness.run(script, plugins={"approval": {"allow": ["network"]}}).assert_completed()


def forbidden(sandbox):
    raise Unavailable("this system forbids namespaces")


@pytest.fixture
def no_namespaces(tmp_path, monkeypatch):
    """As on a system that forbids user namespaces."""
    (program := tmp_path / "bin" / "bwrap").parent.mkdir()
    program.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(choice, "_working", {})
    monkeypatch.setattr(Namespaces, "_borrowed_user_namespace", forbidden)


def test_doctor_names_the_sandbox(harness):
    rows = json.loads(harness.use("shell").cli("doctor", "--json").stdout)
    assert next(row["detail"] for row in rows if row["name"] == "sandbox").startswith("namespaces")


def test_landlock_takes_over_and_doctor_says_what_it_cannot_stop(landlock, no_namespaces):
    landlock("true")
    assert "Permission denied" in landlock("touch ../outside", settings={"sandbox": "auto"})
    mechanism, limits = (check(Settings(), landlock.workspace).message for check in doctor.CHECKS.values())
    assert mechanism.startswith("landlock")
    assert "uid map" in mechanism
    assert "cannot stop: a program written to" in limits


def test_with_neither_each_approval_says_so(harness, no_namespaces, monkeypatch):
    monkeypatch.setattr(kernel, "landlock_abi", lambda: 0)
    run = harness.use("shell", "approval").run([call("shell", command="ls")]).assert_status("waiting")
    assert "no sandbox" in run.result.pending[0].action["caution"]
    yes, script = {"approval": {"yes": True}}, [call("shell", command="ls"), "Done."]
    harness.run(script, plugins=yes).assert_status("waiting")
    harness.run(script, plugins=yes | {"shell": {"sandbox": "off"}}).assert_completed()
    harness.run(script, plugins={"shell": {"sandbox": "off"}}).assert_status("waiting")


@pytest.mark.parametrize(("settings", "said"), [({"sandbox": "bubblewrap"}, "uid map"), ({"shell": "nosh"}, "nosh")])
def test_a_setting_that_cannot_be_kept_stops_the_run(harness, no_namespaces, settings, said):
    with pytest.raises(SetupError, match=said):
        harness.use("shell").run(["Done."], plugins={"shell": settings})


def test_versions_are_probed_once_after_the_first_request_and_cannot_write(namespaces, tmp_path, monkeypatch):
    namespaces("true")
    (tmp_path / "bin").mkdir()
    (program := tmp_path / "bin" / "acme").write_text(
        f"#!/bin/sh\necho acme 1.2; touch {namespaces.workspace}/x; exit 0\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")
    script = [call("shell", command="true"), call("shell", command="true"), "Done."]
    model = namespaces.harness.run(script, plugins={"shell": {"probe": ["acme", "nothing"]}}).assert_completed().model
    assert f"on Linux with acme, in {namespaces.workspace}" in model.requests[0].system
    assert [model.seen(index).count("acme: acme 1.2; nothing: missing") for index in range(3)] == [0, 1, 1]
    model.assert_prefix_stable()
    assert not (namespaces.workspace / "x").exists()


def test_a_small_model_gets_neither_the_note_nor_the_path(harness):
    run = harness.use("shell").run([call("shell", command="true"), "Done."], context_window=8192).assert_completed()
    run.assert_model_never_saw("In the shell").assert_model_never_saw(str(harness.workspace))


def test_a_run_without_commands_starts_no_process(harness, monkeypatch):
    monkeypatch.setattr("subprocess.Popen.__init__", lambda *_, **__: pytest.fail("a process was started"))
    harness.use("shell").run(["Done."]).assert_completed()


def test_the_first_command_reuses_the_namespaces_of_the_trial(namespaces, monkeypatch):
    namespaces("true")
    opened, open_them = [], Namespaces._open
    monkeypatch.setattr(choice, "_working", {})
    monkeypatch.setattr(Namespaces, "_open", lambda self: opened.append(self) or open_them(self))
    assert namespaces("echo ran") == "ran" and len(opened) == 1


def test_the_executor_can_be_replaced(harness):
    class Remote:
        async def run(self, command, *, timeout, network=False):
            await asyncio.sleep(0)
            return CommandResult(0, "sh on Plan9" if "uname" in command else f"{command} {timeout:g} {network}")

    run = harness.use("shell").run(
        [call("shell", command="ls"), "Done."], workspace=None, services={"executor": Remote()}
    )
    run.assert_completed().assert_model_saw("ls 120 False").assert_model_saw("In the shell: sh on Plan9")
    assert "shell" not in [spec.name for spec in harness.run(["Done."], workspace=None).model.requests[0].tools]


def test_the_temp_folder_is_kept_while_a_run_waits(harness, tmp_path):
    harness.use("shell", "approval").configure(plugins={"approval": {"yes": True}, "shell": {"probe": []}})
    store = f"sqlite:///{tmp_path}/journal.db"
    script = [call("shell", command="echo kept > $TMPDIR/a"), call("shell", command="cat $TMPDIR/a", network=True)]
    harness.run(script, store=store, session="s").assert_status("waiting")
    result = harness.agent(["Done."], store=store, on_need_human=lambda request: "approve").resume("s")
    assert result.trace[1]["data"] == {"exit_code": 0, "output": "kept\n"}


def test_the_prompt_stays_small(harness):
    request = harness.use("shell").run(["Done."], harness_instructions="").model.requests[0]
    (spec,) = (spec for spec in request.tools if spec.name == "shell")
    assert len(request.system.replace(str(harness.workspace), "")) + len(to_json(spec)) <= 720


def test_a_counter_that_is_drawn_with_backspaces_is_collapsed(shell):
    assert shell(r"printf 'got é9\b\b10\b\b11\n'") == "got 11"
