"""Commands that only read: nobody is asked, and the kernel holds them to it."""

import socket
import tempfile
from pathlib import Path

import pytest
from harness_plugin_shell import subjects

from harness_host.testing import call


@pytest.fixture
def all_taken_for_reading(monkeypatch):
    """As if the parser were wrong about every line."""
    monkeypatch.setattr(subjects, "parse", lambda line: subjects.Parsed([line], False, True))


@pytest.fixture
def elsewhere():
    with tempfile.NamedTemporaryFile("w", dir="/var/tmp") as file:
        print("outside", file=file, flush=True)
        yield Path(file.name)


def test_reading_needs_no_approval(every_sandbox):
    every_sandbox.harness.use("approval").write("a", "text\n")
    assert every_sandbox("cat a | wc -l; ls") == "1\na"


def test_a_reader_can_write_nothing_and_sees_only_the_workspace(every_sandbox, all_taken_for_reading, elsewhere):
    shell = every_sandbox
    file = shell.harness.write("a", "text")
    shell.harness.write(".env", "hidden")
    mode = file.stat().st_mode
    with socket.create_server(("127.0.0.1", 0)) as server:
        texts = shell.each(
            "echo x > a; touch b; rm a; chmod 777 a",
            "touch /tmp/new-file",
            "cat .env",
            f"cat $(echo {str(elsewhere)[::-1]} | rev)",
            f"echo > /dev/tcp/127.0.0.1/{server.getsockname()[1]}",
        )
    assert all("[Exit code 1]" in text for text in texts), texts
    assert (file.read_text(), file.stat().st_mode, len(list(shell.workspace.iterdir()))) == ("text", mode, 2)


def test_git_can_be_read(sandboxed, all_taken_for_reading):
    sandboxed.git("init"), sandboxed.git("commit --allow-empty -m first")
    assert sandboxed("git status -s && git log --format=%s && git config user.name") == "first\nA"


def test_a_reader_sees_what_earlier_commands_left_in_the_temp_folder(namespaces):
    assert namespaces.each("echo kept > /tmp/log", "cat /tmp/log")[1] == "kept"


def test_reading_a_file_elsewhere_is_asked_about_and_then_works(shell, elsewhere):
    assert shell(f"cat {elsewhere}") == "outside"
    shell.harness.use("approval").run([call("shell", command=f"cat {elsewhere}")]).assert_status("waiting")


@pytest.mark.parametrize("argument", ["network", "background"])
def test_the_network_or_a_job_is_more_than_reading(shell, argument):
    shell.harness.use("approval").run([call("shell", command="ls", **{argument: True})]).assert_status("waiting")


def test_a_reader_that_names_a_toolchain_in_the_home_folder_is_not_told_that_it_is_missing(shell):
    (Path.home() / ".cargo").mkdir()
    (Path.home() / ".cargo/config.toml").write_text("here")
    assert shell.each("cat ~/.cargo/config.toml", 'cat "$HOME"/.cargo/config.toml') == ["here"] * 2


def test_an_allowed_command_needs_no_rule_for_the_filters_around_it(shell, elsewhere):
    shell.harness.use("approval").write("sub/a", "")
    allowed = ["cd sub && touch b 2>&1 | tail -5", "touch b; echo done"]
    others = ["touch b | sed -n 1p", "touch b | ./tail", "echo x > /tmp/a; touch b", "touch b; cat b > c", "cat b &"]
    others += [f"touch b; cat {elsewhere}", "touch b; echo $(rm b)"]
    asked = []
    options = {"on_need_human": lambda request: asked.append(request.arguments["command"]) or "approve"}
    shell.harness.configure(plugins={"approval": {"allow": ["shell(touch *)"]}})
    shell.each(*allowed, *others, **options)
    assert asked == others
