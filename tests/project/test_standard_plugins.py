import json
import tomllib
from pathlib import Path

import pytest

from harness_host.testing import call

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
STANDARD = [Path(folder).name for folder in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["dev-mode-dirs"][1:]]
CALLS = {
    "files": call("write_file", path="a.txt", content="a"),
    "shell": call("shell", command="echo hi"),
    "todo": call("write_todos", todos=[{"title": "a", "status": "done"}]),
    "memory": call("memory", action="write", name="a.md", text="a"),
    "skills": call("load_skill", query="failing test"),
}


@pytest.mark.parametrize("disabled", STANDARD)
def test_each_can_be_disabled_alone_and_the_rest_work(harness, disabled):
    calls = [each for plugin, each in CALLS.items() if plugin != disabled]
    harness.use(*STANDARD).configure(disable=[disabled], plugins={"approval": {"yes": True}})
    run = harness.run([*calls, "Done."]).assert_completed()
    assert [each["outcome"] for each in run.result.trace] == ["ok"] * len(calls)
    offered = {spec.name for spec in run.model.requests[0].tools}
    assert [plugin for plugin, each in CALLS.items() if each.name not in offered] == [disabled] * (disabled in CALLS)


def test_the_first_request_is_at_most_7000_bytes(harness):
    server = harness.use(*STANDARD).serve(["Done."])
    assert harness.cli("run", "Say hello.", *server.flags).returncode == 0
    assert len(server.requests[0]["tools"]) >= 12
    assert len(json.dumps(server.requests[0], separators=(",", ":"), ensure_ascii=False).encode()) <= 7000


def test_without_a_workspace_nothing_of_the_machine_is_offered_or_touched(harness):
    (skill := harness.home / "skills/private").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: private\ndescription: Private matters.\n---\nText")
    before = set(harness.home.rglob("*"))
    run = harness.use(*STANDARD).run(["Done."], workspace=None).assert_completed().assert_model_never_saw("Private")
    assert not {spec.name for spec in run.model.requests[0].tools} & {"read_file", "write_file", "shell"}
    assert set(harness.home.rglob("*")) == before
