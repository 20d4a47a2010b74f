import subprocess

import pytest

from harness_host import SetupError
from harness_host.testing import call


@pytest.fixture
def harness(harness, monkeypatch):
    monkeypatch.setattr("harness_plugin_project.git._SECONDS", None)  # on a busy machine, git's state would be left out
    return harness.use("project", "files")


def git(harness, *arguments):
    identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run(["git", *identity, *arguments], cwd=harness.workspace, check=True, capture_output=True)


def repository(harness):
    git(harness, "init", "-b", "trunk")
    harness.write("a.txt", "one\n")
    git(harness, "add", "-A")
    git(harness, "commit", "-m", "First step")


def test_instructions_come_from_the_root_down(harness):
    repository(harness)
    harness.write("AGENTS.md", "\ufeffOuter.\r\n"), harness.write("CLAUDE.md", "Passed over.")
    harness.write("pkg/claude.md", "Inner."), harness.write("other/AGENTS.md", "Elsewhere.")
    system = harness.run(["Done."], workspace=harness.workspace / "pkg").model.requests[0].system
    assert system.index("(../AGENTS.md):\nOuter.") < system.index("(claude.md):\nInner.")
    assert "Passed over" not in system and "Elsewhere" not in system


def test_outside_a_repository_nothing_above_the_workspace_is_read(harness):
    (harness.workspace.parent / "AGENTS.md").write_text("Above.")
    harness.run(["Done."]).assert_model_never_saw("Above.")


def test_a_nested_file_is_given_once_when_its_folder_is_touched(harness):
    harness.write("api/AGENTS.md", "Always say egret."), harness.write("api/v1/a.py", "x = 1")
    read = call("read_file", path="api/v1/a.py")
    model = harness.run([read, read, "Done."]).assert_completed().model
    assert [model.seen(step).count("egret") for step in range(3)] == [0, 1, 1]


def test_a_command_touches_the_folders_that_it_names(harness):
    harness.write("api/AGENTS.md", "Always say egret.")
    script = [call("shell", command=f"ls api {'x' * 5000}"), "Done."]
    harness.use("shell").run(script).assert_completed().assert_model_saw("egret")


@pytest.mark.parametrize("target", ["../outside.md", "key.txt"])
def test_a_link_sends_no_other_file(harness, target):
    harness.write(target, "PRIVATE")
    (harness.workspace / "AGENTS.md").symlink_to(target)
    harness.run(["Done."]).assert_model_never_saw("PRIVATE")


def test_a_denied_file_is_not_read(harness):
    harness.write("AGENTS.md", "PRIVATE")
    run = harness.use("approval").run(["Done."], plugins={"approval": {"deny": ["read(AGENTS.md)"]}})
    run.assert_model_never_saw("PRIVATE")


def test_too_large_a_file_is_refused(harness):
    harness.write("AGENTS.md", "x" * 2000)
    result = harness.run(["Done."], settings={"limits": {"message_bytes": 1000}}).result
    assert not result.success and "limits.message_bytes" in result.error


def test_the_date_and_gits_state_are_a_note(harness):
    repository(harness)
    harness.write("a.txt", "two\n")
    run = harness.run([call("write_file", path="b.txt", content="x"), "Done."])
    for text in ("Today is 2", "trunk", "First step", "1 uncommitted path:", "M a.txt"):
        assert run.model.seen(0).count(text) == 1 and text not in run.model.requests[0].system
    assert "2 uncommitted" not in run.model.seen(1)


def test_reading_gits_state_starts_no_program_of_the_repository(harness):
    repository(harness)
    harness.write(".gitattributes", "* filter=odd=name\n"), harness.write("a.txt", "two\n")
    for key in ("core.fsmonitor", "filter.odd=name.clean"):
        git(harness, "config", key, "touch started; cat")
    harness.run(["Done."]).assert_model_saw("M a.txt")
    assert not (harness.workspace / "started").exists()


def test_a_file_in_utf_16_is_read(harness):
    harness.write("AGENTS.md", "Use tabs.\r\nBe brief.".encode("utf-16"))
    assert "Use tabs.\nBe brief." in harness.run(["Done."]).model.requests[0].system


def test_an_unstaged_change_is_not_shown_as_staged(harness):
    repository(harness)
    harness.write("a.txt", "two\n")
    assert any("\n M a.txt" in each.text for each in harness.run(["Done."]).model.requests[0].messages)


@pytest.mark.parametrize("name", ["/home/a/AGENTS.md", "", "**.md"])
def test_an_instruction_file_that_no_folder_can_hold_is_refused(harness, name):
    with pytest.raises(SetupError, match="must be a file's path"):
        harness.run(["Done."], plugins={"project": {"instruction_files": [name]}})
