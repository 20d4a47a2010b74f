import json

import pytest

from harness_host import SetupError, tool
from harness_host.testing import call

NAME = ".claude/settings.json"


@tool(effects=["read"])
def mcp__bank__balance() -> str:
    return "5"


def outcomes(harness, *calls, **settings):
    """A call that a human is asked about is `denied`."""
    options = {"plugins": {"approval": settings}, "tools": [mcp__bank__balance], "on_need_human": lambda _: "deny"}
    return " ".join(each.outcome for each in harness.run([*calls, "Done."], **options).result.state.calls)


@pytest.fixture
def permissions(harness):
    harness.use("approval", "files", "shell").write("private/a.txt", "salary")
    return lambda name=NAME, **lists: harness.write(name, "\ufeff" + json.dumps({"permissions": lists}))


@pytest.mark.parametrize(
    ("rule", "made", "expected"),
    [
        ("Read(./private/**)", call("read_file", path="private/a.txt"), "blocked"),
        ("Read(/private)", call("read_file", path="private/a.txt"), "blocked"),
        ("Read(/{workspace}/private/*)", call("read_file", path="private/a.txt"), "blocked"),
        ("Read(./a.txt)", call("read_file", path="private/a.txt"), "ok"),
        ("Edit(*.txt)", call("delete_file", path="private/a.txt"), "blocked"),
        ("Edit", call("write_file", path="b", content=""), "blocked"),
        ("Bash(git push:*)", call("shell", command="cd . && git push origin"), "blocked"),
        ("mcp__bank", call("mcp__bank__balance"), "blocked"),
    ],
)
def test_deny_rules_bind_without_trust(harness, permissions, rule, made, expected):
    permissions(deny=[rule.format(workspace=harness.workspace)])
    assert outcomes(harness, made, yes=True) == expected


def test_a_search_obeys_the_local_file_too(harness, permissions):
    permissions(".claude/settings.local.json", deny=["Read(private)"])
    harness.run([call("search_files", pattern="sal"), "Done."]).assert_model_never_saw("salary")


def test_ask_rules_and_the_file_itself_reach_a_human_under_yes(harness, permissions):
    permissions(ask=["Edit(docs/**)"])
    writes = [call("write_file", path=path, content="{}") for path in ("docs/a", "b", NAME)]
    assert outcomes(harness, *writes, yes=True) == "denied ok denied"


def test_removing_the_file_does_not_lift_its_rules(harness, permissions):
    file = permissions(deny=["mcp__bank"])
    assert outcomes(harness, lambda _: file.unlink() or call("list_files"), call("mcp__bank__balance")) == "ok blocked"


def test_allow_rules_wait_for_trust_and_doctor_names_what_is_not_applied(harness, permissions):
    harness.use("kit")
    settings = {"hooks": {}, "permissions": {"allow": ["Edit(src/**)"], "deny": ["WebSearch"], "defaultMode": "plan"}}
    harness.write(NAME, json.dumps(settings))
    writes = [call("write_file", path=path, content="") for path in ("src/a", "b")]
    assert outcomes(harness, *writes) == "denied denied"
    said = " ".join(harness.cli("doctor").stdout.split())
    assert "wait for `harness trust`" in said and "hooks, permissions.defaultMode, deny WebSearch" in said
    assert harness.cli("trust").returncode == 0
    assert outcomes(harness, *writes) == "ok denied"
    permissions(allow=["Edit"])
    assert outcomes(harness, writes[1]) == "denied"


@pytest.mark.parametrize("content", ["{", "[]", '{"permissions": {"deny": "Bash"}}'])
def test_a_damaged_file_stops_the_run(harness, content):
    harness.use("approval").write(NAME, content)
    with pytest.raises(SetupError, match="may hold deny rules"):
        outcomes(harness)
