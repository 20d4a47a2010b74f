import json
import shlex
import signal
import stat

import pytest

from harness_host import Failure
from harness_host.cli import print_table
from harness_host.testing import call

TOOLS = """
import time
from pathlib import Path
from harness_host import Fail, rule, tool

@tool(effects=["read"])
def double(n: int):
    return n * 2

@tool(effects=["read"])
def shout():
    return "\\x1b]0;title\\x07\\x1b[31mred"

@tool(effects=["write"])
def deliver():
    Path("address").read_text()
    return "delivered"

@tool(effects=["read"])
def wait():
    Path("waiting").touch()
    while not Path("go").exists():
        time.sleep(0.01)

@rule(on="tool_result")
def small(check):
    return None if check.value < 10 else Fail("Too big.")
"""


@pytest.fixture
def flow(harness):
    harness.use("models", "retry", "termination").write("own.py", TOOLS)

    def write(*tools, more=""):
        listed = json.dumps([f"own:{name}" for name in tools])
        harness.write("flow.toml", f'[context]\nn = 1\n[[agents]]\nname = "a"\ntools = {listed}\n{more}')
        return "run", "--flow", "flow.toml", "--session", "s"

    return write


def test_the_answer_goes_to_stdout_and_progress_to_stderr(harness, flow):
    done = harness.cli(*flow("double"), "--set", "n=21")
    assert (done.returncode, done.stdout) == (0, "42\n")
    assert 'double(n="21")' in done.stderr and "completed" in done.stderr
    assert stat.S_IMODE((harness.home / "journal.db").stat().st_mode) == 0o600
    (row,) = json.loads(harness.cli("sessions", "--json").stdout)
    assert (row["session"], row["status"]) == ("s", "completed")
    assert json.loads(harness.cli("show", "s", "--json").stdout)["data"] == 42
    assert "double ok" in harness.cli("show", "s").stdout


def test_a_table_lines_up_wide_characters(capsys):
    print_table(["name", "state"], [["合计表", "a"], ["total", "b"]])
    assert capsys.readouterr().out.splitlines() == ["NAME    STATE", "合计表  a", "total   b"]


def test_a_failed_rule_exits_with_1_and_prints_no_answer(harness, flow):
    done = harness.cli(*flow("double", more='rules = ["own:small"]'), "--set", "n=21")
    assert (done.returncode, done.stdout) == (1, "") and "Too big." in done.stderr


def test_a_stopped_run_exits_with_4_and_resumes_with_its_options(harness, flow, tmp_path):
    stopped = harness.cli(*flow("double", "double"), "--max-steps", 1, "--json")
    assert (stopped.returncode, json.loads(stopped.stdout)["reason"]) == (4, "max_steps")
    assert harness.cli("resume", "s", cwd=tmp_path).returncode == 4
    assert harness.cli("resume", "s", "--max-steps", 2, cwd=tmp_path).stdout == "2\n"


def test_escape_codes_never_reach_the_terminal(harness, flow):
    done, shown = harness.cli(*flow("shout")), harness.cli("show", "s")
    assert "red" in done.stdout and "\x1b" not in done.stdout + done.stderr + shown.stdout


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_exits_with_130_and_the_session_resumes(harness, flow, wait_for, how):
    # A shell starts its background jobs with SIGINT ignored, and the tests may be one.
    process = harness.start(*flow("wait", "double"), preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    wait_for((harness.workspace / "waiting").exists)
    rival = harness.cli("resume", "s")
    assert rival.returncode == 2 and f"in use by process {process.pid}" in rival.stderr
    process.send_signal(how)
    assert "Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 130
    harness.write("go", "")
    assert harness.cli("resume", "s").stdout == "2\n"


def test_a_dead_letter_is_listed_and_really_retried(harness, flow):
    assert harness.cli(*flow("deliver", "double")).returncode == 3
    (request,) = json.loads(harness.cli("pending", "--json").stdout)
    (letter,) = json.loads(harness.cli("dead-letters", "--json").stdout)
    assert request["choices"] == ["retry", "skip", "abort"]
    assert (letter["tool"], letter["category"], letter["attempts"]) == ("deliver", "permanent", 1)
    harness.write("address", "")
    assert harness.cli("dead-letters", "retry", letter["id"]).stdout == "delivered\n"
    assert harness.cli("dead-letters", "--json").stdout == harness.cli("pending", "--json").stdout == "[]\n"
    assert harness.cli("resume", "s").stdout == "2\n"


def test_a_dead_letter_is_closed_once(harness, flow):
    (letter,) = json.loads(harness.cli(*flow("deliver"), "--json").stdout)["dead_letters"]
    assert [harness.cli("dead-letters", "close", letter["id"]).returncode for _ in range(2)] == [0, 2]


def test_a_task_on_stdin_a_sent_message_and_a_second_turn(harness, flow):
    server = harness.serve([Failure(status=400, message="Bad request"), "One.", "Two."])
    assert harness.cli("run", *server.flags, "--session", "s", stdin="\ufeffCount.").returncode == 1
    assert harness.cli("send", "s", "In words.").returncode == 0
    assert harness.cli("resume", "s").stdout == "One.\n"
    assert harness.cli("resume", "s", "Go on.").stdout == "Two.\n"
    texts = [message["content"] for message in server.requests[-1]["messages"][1:]]
    assert "|".join(texts).replace("\n\n", "|") == "Count.|In words.|One.|Go on."


def test_a_model_driven_agent_in_a_flow_always_has_approval(harness, flow):
    server = harness.use("approval", "mode").serve([call("deliver")])
    waiting = harness.cli(*flow("deliver", more='kind = "react"'), *server.flags, "--json")
    assert (waiting.returncode, json.loads(waiting.stdout)["pending"][0]["tool"]) == (3, "deliver")


def test_a_session_built_in_code_resumes_from_code(harness):
    harness.use("retry").run([], session="s", store=harness.home / "journal.db")
    assert "resumes from code" in harness.cli("resume", "s").stderr


def test_inspect_shows_each_part_with_its_plugin_and_size(harness):
    rows = json.loads(harness.cli("inspect", "--json").stdout)
    kinds = {"middleware", "provider", "tool", "rule", "condition", "classifier", "instructions"}
    assert kinds <= {row["kind"] for row in rows}
    (row,) = (row for row in rows if row["name"] == "write_file")
    assert row["plugin"] == "files" and "write" in row["detail"] and row["bytes"] > 0


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["rnu"], "Did you mean 'run'"),
        (["run", "--flow", "absent.toml"], "Cannot read"),
        (["run", "--flow", "own.py"], "not valid TOML"),
        (["run", "Go", "--set", "x"], "KEY=VALUE"),
        (["run", "Go", "--model", "gpt-5"], "PROVIDER:NAME"),
        (["run", "Go", "--disable", "retyr"], "Did you mean 'retry'"),
        (["run", "Go", "--max-steps", "0"], "max_steps"),
        (["run", "Go", "--store", "mysql://u:secret@h/db"], "No plugin serves stores at mysql://"),
        (["resume", "absent"], "no session"),
        (["decide", "absent", "approve"], "no request"),
    ],
)
def test_bad_usage_exits_with_2_and_names_the_cause(harness, flow, arguments, told):
    refused = harness.cli(*arguments)
    assert refused.returncode == 2 and told in refused.stderr
    assert "Traceback" not in refused.stderr and "secret" not in refused.stderr


def test_a_model_cannot_change_the_module_of_the_rule_that_judges_it(harness, flow):
    server = harness.use("approval", "files").serve([call("edit_file", path="own.py", old="< 10", new="< 99")])
    waiting = harness.cli(*flow("double", more='kind = "harness"'), *server.flags, "--yes")
    assert waiting.returncode == 3 and (harness.workspace / "own.py").read_text() == TOOLS


def test_a_module_that_exits_is_no_success(harness, flow):
    harness.write("own.py", "raise SystemExit(0)")
    assert harness.cli(*flow("double")).returncode == 2


def test_the_suggested_command_works_with_a_chosen_store(harness, flow):
    hint = harness.cli(*flow("deliver"), "--store", "sqlite:///my journal.db").stderr.splitlines()[-1]
    assert harness.cli(*shlex.split(hint.partition("harness ")[2])).returncode == 3
