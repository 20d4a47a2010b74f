"""History only grows: on the wire, with every standard plugin, each request extends the one before it."""

import json
import tomllib
from itertools import pairwise
from pathlib import Path

from harness_host import Host
from harness_host.testing import call

PROJECT = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())
BUNDLED = PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
STANDARD = {path.split("/")[1] for path in BUNDLED if path.startswith("plugins/")}


def todos(**statuses):
    return call("write_todos", todos=[{"title": title, "status": status} for title, status in statuses.items()])


TURNS = [
    [todos(read="in_progress"), [call("read_file", path="a.txt"), todos(read="done")], "It says one."],
    [call("memory", action="write", name="facts.md", text="It says one."), "Noted."],
    [call("set_mode", mode="plan"), call("delete_file", path="a.txt"), todos(edit="pending"), "I would edit it."],
    [
        call("set_mode", mode="execute", plan="Edit it."),  # waits for a human
        "Done, I hope.",
        [call("edit_file", path="a.txt", old="one", new="two"), todos(edit="done")],
        "Edited.",
    ],
    [[call("memory", action="edit", name="facts.md", old="one", text="two"), todos()], "Updated."],
    [call("memory", action="delete", name="facts.md"), "Forgotten."],
]
NOTES = [
    "[~] read",
    "- facts.md: It says one.",
    "Mode: plan.",
    "[ ] edit",
    "Mode: execute.",
    "[x] edit",
    "- facts.md: It says two.",
    "Your memory is empty.",
]


def test_six_turns_with_todo_mode_and_memory_changes_keep_every_prefix(harness, tmp_path):
    harness.use(*STANDARD & Host().plugins.keys()).write("a.txt", "one")
    server = harness.serve([line for turn in TURNS for line in turn])

    for number in range(len(TURNS)):
        # Each turn is a new process. What the prompt was made from changes meanwhile, and so do the date and folder.
        harness.write("AGENTS.md", f"Rule {number}.")
        harness.write(f".agents/skills/s{number}/SKILL.md", f"---\nname: s{number}\ndescription: A skill.\n---\nText.")
        elsewhere = {"cwd": tmp_path, "env": {"TZ": ["WEST12", "EAST-14"][number % 2]}}
        options = ["--session", "s", "--workspace", harness.workspace, "--yes", "--json", *server.flags]
        done = harness.cli("run", f"Turn {number}.", *options, **elsewhere)
        if number == 3:
            harness.cli("decide", json.loads(done.stdout)["pending"][0]["id"], "approve")
            done = harness.cli("resume", "s")
        assert done.returncode == 0, done.stderr

    assert len(server.requests) == sum(map(len, TURNS))
    for before, after in pairwise(server.requests):
        kept = {**after, "messages": after["messages"][: len(before["messages"])]}
        assert json.dumps(kept) == json.dumps(before)  # as text, since the order of keys counts for a cache

    remaining = "".join(json.dumps(message) for message in server.requests[-1]["messages"] if message["role"] == "user")
    for note in NOTES:
        _, found, remaining = remaining.partition(note)
        assert found, f"the model was not told {note!r} in its place"
    assert (harness.workspace / "a.txt").read_text() == "two"
