import json

import pytest


def test_a_new_skill_is_valid_and_found(harness):
    assert harness.use("kit", "skills").cli("new", "skill", "Release Notes").returncode == 0
    assert harness.cli("skills", "validate", "skills/release-notes").returncode == 0
    rows = {row["name"]: row for row in json.loads(harness.cli("skills", "--json").stdout)}
    assert (rows["release-notes"]["status"], rows["release-notes"]["problems"]) == ("loaded", [])


@pytest.mark.parametrize(
    ("name", "problem"), [("../up", "cannot be a name"), ("files", "installed already"), ("taken", "exists")]
)
def test_nothing_is_overwritten_or_shadowed(harness, name, problem):
    mine = harness.write("harness-plugin-taken/README.md", "Mine.")
    ended = harness.use("kit").cli("new", "plugin", name)
    assert ended.returncode == 2 and problem in ended.stderr
    assert [file for file in harness.workspace.rglob("*") if file.is_file()] == [mine]
    assert mine.read_text() == "Mine."
