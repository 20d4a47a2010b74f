"""Children under the other standard plugins, and in real processes."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from harness_host import ReActAgent, resolved, tool
from harness_host.testing import call

DELEGATE = [call("start_agent", task="child"), call("manage_agents", action="wait")]
WRITE = call("write_file", path="out.txt", content="written")


def served(harness, **scripts):
    """A server that keeps no state, so that a process may die: the task picks the script, and the history the line."""

    def reply(body):
        task = next(name for name in scripts if any(str(m["content"]).startswith(name) for m in body["messages"][1:2]))
        line = scripts[task][sum(each["role"] == "assistant" for each in body["messages"])]
        return line() if callable(line) else line

    return harness.serve(reply)


def test_a_kill_at_any_event_loses_no_child_and_repeats_no_call(tmp_path):
    driver = [sys.executable, Path(__file__).with_name("kill_everywhere.py"), tmp_path]
    done = subprocess.run(driver, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    outcomes = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(outcomes) > 50 and any(each["unknown"] for each in outcomes)
    for outcome in outcomes:
        assert (outcome["answer"], outcome["children"]) == ("1 1", 2), outcome
        assert all(outcome["paid"].count(who) <= 1 and who in (*outcome["paid"], *outcome["unknown"]) for who in "ab")


def test_the_command_line_resumes_a_killed_parent_with_its_child(harness):
    reached, killed = threading.Event(), threading.Event()

    def slow():
        reached.set()
        killed.wait(120)
        return "Appended."

    server = served(harness, root=[DELEGATE, "Done."], child=[call("shell", command="echo once >> log"), slow])
    harness.use("subagents", "models", "files", "shell", "approval")
    process = harness.start("run", "root", "--session", "s", "--yes", *server.flags)
    assert reached.wait(120)
    process.kill()
    process.wait()
    killed.set()
    result = json.loads(harness.cli("resume", "s", "--json").stdout)
    assert result["answer"] == "Done." and result["trace"][-1]["answer"] == "Appended."
    assert (harness.workspace / "log").read_text() == "once\n"


def test_a_named_agents_approval_is_decided_in_another_process(harness):
    start = [call("start_agent", task="child", agent="writer"), call("manage_agents", action="wait")]
    server = served(harness, root=[start, "Done."], child=[WRITE, "Written."])
    config = harness.write(
        "team.toml", '[plugins.subagents.agents.writer]\ndescription = "writes"\ntools = ["write_file"]'
    )
    harness.use("subagents", "models", "files", "approval")
    assert harness.cli("run", "root", "--session", "s", "--config", config, *server.flags).returncode == 3
    [request] = json.loads(harness.cli("pending", "--json").stdout)
    assert (request["session"], request["agent"]) == ("s", "writer") and not (harness.workspace / "out.txt").exists()
    harness.cli("decide", request["id"], "approve")
    assert harness.cli("resume", "s").stdout == "Done.\n" and (harness.workspace / "out.txt").exists()


@pytest.mark.parametrize("agent", ["general", "narrow", "python"])
@pytest.mark.parametrize(
    ("plugins", "status"),
    [
        ({"mode": {"mode": "plan"}, "approval": {"yes": True}}, "completed"),
        ({"approval": {"yes": True, "deny": ["write_file"]}}, "completed"),
        ({}, "waiting"),
    ],
)
def test_no_kind_of_child_escapes_the_mode_or_approval(harness, agent, plugins, status):
    agents = {"narrow": {"description": "x", "tools": ["write_file"]}, "python": ReActAgent("x", ["write_file"])}
    start = [call("start_agent", task="child", agent=agent), call("manage_agents", action="wait")]
    script = [start, call("set_mode", mode="execute"), WRITE, "Refused.", "Done."]
    run = harness.use("subagents", "files", "approval", "mode").run(
        script, plugins={**plugins, "subagents": {"agents": agents}}
    )
    assert run.result.status == status and not (harness.workspace / "out.txt").exists()
    assert run.result.pending[0].tool == "write_file" if status == "waiting" else "refused" in run.model.seen(3)


def test_a_running_child_obeys_a_change_of_mode(harness):
    @tool(effects=["read"])
    async def meanwhile(session) -> None:
        root = session.root
        assert "plan" in await resolved(root.commands()["mode"].run(root, "plan"))

    script = [DELEGATE, call("meanwhile"), WRITE, "Refused.", "Done."]
    harness.use("subagents", "files", "mode").run(script, tools=[meanwhile]).assert_completed()
    assert not (harness.workspace / "out.txt").exists()


def test_a_check_binds_the_root_alone(harness):
    script = [DELEGATE, "I only looked.", WRITE, "Done."]
    settings = {"checks": {"commands": ["test -f out.txt"]}}
    run = harness.use("subagents", "files", "shell", "checks").run(script, plugins=settings).assert_completed()
    assert (
        run.result.trace[-1]["answer"] == "I only looked."
        and [f.status for f in run.result.verification] == ["pass"] * 2
    )
