"""Agents that `agents/*.md` files define."""

import pytest

from harness_host.testing import call

PILOT = """---
name: pilot
description: Steers. Examples: <example>
user: "Take us in"
</example>
color: blue
{}
---
Mind the rocks in ${{CLAUDE_PROJECT_DIR}}.
"""


@pytest.fixture
def harness(harness):
    return harness.use("subagents", "skills", "shell", "files").configure(plugins={"skills": {"shipped": False}})


def delegate(harness, *child_lines, first=(), **options):
    """Run a parent that starts the pilot, and return the run with the pilot's requests."""
    parent = iter([*first, call("start_agent", task="Steer.", agent="pilot"), call("manage_agents", action="wait")])
    child, requests = iter(child_lines), []

    def reply(request):
        if "Mind the rocks" not in request.system:
            return next(parent, "Done.")
        requests.append(request)
        return next(child, "Moored.")

    return harness.run([reply] * 20, **options).assert_completed().assert_model_saw("Moored."), requests


@pytest.mark.parametrize(
    ("key", "tools"),
    [
        ("tools: Read, Grep, WebSearch", {"read_file", "search_files"}),
        ('tools: ["Glob", "Write(docs/**)"]', {"list_files"}),
        ("tools: []", set()),
        ("tools: Read Write\ndisallowedTools: Write", {"read_file"}),
    ],
)
def test_it_has_its_instructions_and_only_its_tools(harness, key, tools):
    harness.write(".claude/agents/pilot.md", PILOT.format(key))
    run, requests = delegate(harness, call("write_file", path="made", content="x"), context_window=8000)
    run.assert_model_saw("- pilot: Steers.")
    assert f"Mind the rocks in {harness.workspace}." in requests[0].system
    assert {spec.name for spec in requests[0].tools} - {"read_result"} == tools
    assert not (harness.workspace / "made").exists()


def test_a_pattern_holds_its_shell_to_those_commands(harness):
    harness.write(".claude/agents/pilot.md", PILOT.format("tools: Bash(mkdir:*)"))
    commands = ["mkdir a && touch made", "mkdir b", "mkdir $(touch made)", "mkdir c", "mkdir d > made"]
    delegate(harness, *(call("shell", command=each) for each in commands), call("shell", command="mkdir e"))
    assert {each.name for each in harness.workspace.iterdir()} >= {"b", "c", "e"}
    assert not (harness.workspace / "made").exists()


def test_one_that_is_written_during_the_run_is_offered_and_its_model_needs_trust(harness):
    write = call("write_file", path=".agents/agents/pilot.md", content=PILOT.format("model: nowhere:large"))
    run, _ = delegate(harness, first=[write])
    assert "pilot" not in run.model.seen(0) and "- pilot: Steers." in run.model.seen(1)
    assert harness.cli("trust").returncode == 0
    script = [call("start_agent", task="Steer.", agent="pilot"), call("manage_agents", action="wait"), "Done.", "Done."]
    harness.run(script).assert_model_saw("nowhere")


def test_it_can_read_the_files_of_its_plugin(harness):
    root = harness.home / "skills/sea"
    for name, text in {
        ".claude-plugin/plugin.json": "{}",
        "agents/pilot.md": PILOT.format(""),
        "ports": "Oban",
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    _, requests = delegate(harness, call("read_file", path=str(root / "ports")))
    assert any("Oban" in message.text for message in requests[-1].messages)
