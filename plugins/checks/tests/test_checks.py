import pytest
from harness_plugin_checks import ColumnConsistencyRule, NotNullRule, TableCountRule

from harness_host import Agent, CommandResult, Orchestrator, SetupError, tool
from harness_host.testing import call

TABLE = {"columns": ["a", "b"], "rows": [[1, 2], [3, 4]]}


def returning(value, name="get"):
    return tool(name=name, effects=["read"])(lambda: value)


@pytest.mark.parametrize(
    ("rule", "value", "statuses"),
    [
        (NotNullRule(), 0, ["pass"]),
        (NotNullRule(), None, ["fail"]),
        (NotNullRule(fields=["a", "b"]), {"a": 0, "b": ""}, ["fail"]),
        (ColumnConsistencyRule(), TABLE, ["pass"]),
        (ColumnConsistencyRule(), {"columns": 3, "rows": [[1, 2]]}, ["fail"]),
        (ColumnConsistencyRule(), {"rows": [[1, 2], "3,4"]}, ["fail"]),
        (ColumnConsistencyRule(), {"columns": ["a", "b"], "rows": [{"a": 1, "c": 2}]}, ["fail"]),
        (ColumnConsistencyRule(), {"columns": ["a"], "rows": [[]] * 500}, ["fail"] * 11),
        (ColumnConsistencyRule(), "no table", []),
        (ColumnConsistencyRule(tools=["get"]), "no table", ["fail"]),
        (TableCountRule(), TABLE, ["pass"]),
        (TableCountRule(), {"tables": []}, ["fail"]),
        (TableCountRule(), {"rows": []}, ["fail"]),
        (TableCountRule(2, 2), [TABLE] * 3, ["fail"]),
        (TableCountRule(), {"answer": 1}, []),
    ],
)
def test_verdicts(harness, rule, value, statuses):
    assert [finding.status for finding in harness.check(rule, value, tool="get")] == statuses


def test_the_odd_row_is_named(harness):
    (finding,) = harness.check(ColumnConsistencyRule(), {"tables": [TABLE, {"rows": [[1], [1, 2], [3, 4]]}]})
    assert (finding.place, finding.message) == ("table 2, row 1", "It has 1 cells, and the table has 2 columns.")


@pytest.mark.parametrize(
    ("table", "success"),
    [({}, True), ({"enabled": True}, False), ({"enabled": True, "tools": ["other"]}, True)],
)
def test_the_user_switches_a_rule_on_for_all_tools_or_named_ones(harness, table, success):
    host = harness.use("checks").host(rules={"not_null": table})
    assert Orchestrator([Agent("a", [returning(None)])], host=host).run("Go.").success == success


def test_the_task_size(harness):
    harness.use("checks").configure(plugins={"checks": {"max_task_characters": 5}})
    assert harness.run(["Done."], "Short").result.success
    assert harness.run(["Done."], "Too long").assert_verdict("task_size", "fail").model.requests == []


class Executor:
    def __init__(self, *results):
        self.results = list(results)

    async def run(self, command, *, timeout, network=False):
        return self.results.pop(0)


@pytest.mark.parametrize(
    ("first", "told"),
    [
        (CommandResult(1, "first" + "." * 99_999 + "last"), "exited with 1.\nfirst"),
        (CommandResult(None, ""), "timed out"),
    ],
)
def test_a_commands_output_is_the_feedback(harness, first, told):
    options = {
        "plugins": {"checks": {"commands": ["true"]}},
        "services": {"executor": Executor(first, CommandResult(0, ""))},
    }
    run = harness.use("checks").run(["Done.", "Fixed."], **options).assert_model_saw(told)
    assert run.result.answer == "Fixed." and run.model.seen().count("last") == first.output.count("last")


def test_a_check_that_cannot_run_stops_the_run_before_it_starts(harness):
    with pytest.raises(SetupError, match="needs the service 'executor'"):
        harness.use("checks").run(["Done."], plugins={"checks": {"commands": ["true"]}})


def test_the_command_must_pass_after_the_last_write(harness):
    def write(content):
        return call("write_file", path="state.txt", content=content)

    server = harness.serve([write("good"), write("bad"), "Done.", write("good"), "Fixed."])
    done = harness.use("checks", "models", "files", "shell").cli(
        "run", "Fix it.", *server.flags, "--check", "grep -c good state.txt"
    )
    assert (done.returncode, done.stdout) == (0, "Fixed.\n")
    assert "It exited with 1" in server.requests[3]["messages"][-1]["content"]


@pytest.fixture
def checking(harness):
    harness.use("checks", "shell").configure(plugins={"shell": {"probe": []}}, loop={"max_corrections": 0})
    return lambda command: harness.run(["Done."], plugins={"checks": {"commands": [command]}})


def test_any_part_of_a_pipe_fails_the_check(checking):
    checking("false | tail -5").assert_status("failed", "verification_failed")
    checking("true | tail -5").assert_completed()


def test_the_model_is_told_up_front_and_the_projects_programs_are_found(harness, checking):
    harness.write(".venv/bin/only-here", "#!/bin/sh\n").chmod(0o755)
    run = checking("only-here --strict").assert_completed()
    assert "only-here --strict" in run.model.seen(0) and run.result.verified


@pytest.mark.parametrize("command", ["pytset -q", "A=1 pytset", "true && pytset | tail", "./pytset"])
def test_a_missing_program_stops_the_run_before_it_starts(checking, command):
    with pytest.raises(SetupError, match=r"no program '(./)?pytset'"):
        checking(command)


@pytest.mark.parametrize("command", ["exit 0", "pytset || true", "cp /bin/true made && ./made", "! false"])
def test_what_only_the_shell_can_resolve_is_left_to_it(checking, command):
    checking(command).assert_completed()


def test_a_resume_can_replace_the_check(harness):
    server = harness.use("checks", "models", "shell").serve(["Done."] * 9)
    assert harness.cli("run", "Go.", *server.flags, "--session", "s", "--check", "false").returncode == 1
    done = harness.cli("resume", "s", "Again.", "--check", "true", "--allow-changes")
    assert done.returncode == 0, done.stderr
