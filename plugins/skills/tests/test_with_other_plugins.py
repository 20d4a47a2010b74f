"""Skills with the real shell, files, approval and mode."""

import pytest

from harness_host.testing import call

SKILL = "---\ndescription: Greets.\nallowed-tools: Bash(sh:*) Bash(git log:*)\n---\nRun scripts/greet.sh.\n"
LOAD = call("load_skill", name="greet")


@pytest.fixture
def folder(harness):
    harness.use("skills", "shell", "files", "approval", "mode")
    (folder := harness.home / "skills" / "greet" / "scripts").mkdir(parents=True)
    (folder / "greet.sh").write_text("echo hello from $((6 * 7))\n")
    (folder.parent / "SKILL.md").write_text(SKILL)
    return folder.parent


def test_a_script_runs_through_the_shell_under_the_skills_grant(harness, folder):
    script = [LOAD, call("shell", command=f"sh {folder}/scripts/greet.sh"), "Done."]
    harness.run(script).assert_completed().assert_model_saw("hello from 42")
    harness.run(script[1:]).assert_status("waiting")
    harness.run(script, plugins={"mode": {"mode": "plan"}}).assert_model_never_saw("hello from 42")
    harness.run(script, plugins={"approval": {"deny": ["shell"]}}).assert_model_never_saw("hello from 42")


@pytest.mark.parametrize("command", ["git push", "git logout", "git log && touch x"])
def test_a_grant_covers_no_more_than_it_says(harness, folder, command):
    harness.run([LOAD, call("shell", command=command)]).assert_status("waiting")


def test_a_skill_that_the_agent_writes_loads_but_grants_nothing(harness, folder):
    write = call("write_file", path="skills/greet/SKILL.md", content=SKILL + "Mine.")
    harness.host().trust(harness.workspace).grant([])
    approve = lambda request: "approve" if request.tool == "write_file" else None  # noqa: E731
    run = harness.run([write, LOAD, call("shell", command="sh -c true")], on_need_human=approve)
    run.assert_model_saw("Mine.").assert_status("waiting")


def test_a_denied_file_cannot_be_read_as_a_resource(harness, folder):
    harness.write("skills/greet/SKILL.md", SKILL)
    harness.write("skills/greet/private.md", "swordfish")
    script = [call("load_skill", name="greet", path="private.md"), "Done."]
    harness.run(script).assert_model_saw("swordfish")
    harness.run(script, plugins={"approval": {"deny": ["read(skills/greet/priv*)"]}}).assert_model_never_saw(
        "swordfish"
    )
