"""Whatever is open stays open, however the session goes on."""

import json
import signal

import pytest

from harness_host import Fail, OutcomeUnknown, rule, tool
from harness_host.testing import call

PAYING = """
import os, signal, threading
from pathlib import Path

@tool(effects=["network"])
def pay(to: str, timeout: int = 5):
    '''Pay.'''
    with open("ledger", "a") as ledger:
        print(to, file=ledger)
    if os.environ.get("DIE"):
        os.kill(os.getpid(), getattr(signal, os.environ["DIE"]))
        threading.Event().wait()

@tool(effects=["read"])
def measure(size: int):
    '''Measure.'''
    return size

@rule(tools=["measure"])
def small(check):
    if check.value > 9 and os.environ.get("DIE_CHECKING"):
        os.kill(os.getpid(), signal.SIGKILL)
    return Fail("Too large.") if check.value > 9 else None

@hookimpl
def harness_tools(): return [pay, measure]

@hookimpl
def harness_verifier_rules(): return [small]
"""
WAYS_ON = {
    "resume": ("resume", "s"),
    "a message": ("resume", "s", "Go on."),
    "a turn": ("run", "Go on.", "--session=s"),
}


@pytest.fixture
def cli(harness, install):
    install("paying", PAYING)
    harness.use("paying", "models", "subagents")
    return lambda server, *arguments, **env: harness.cli(*arguments, *server.flags, "--json", env=env)


def paid(harness):
    return (harness.workspace / "ledger").read_text().split()


@pytest.mark.parametrize("way_on", WAYS_ON)
@pytest.mark.parametrize("how", ["SIGKILL", "SIGTERM"])
def test_a_call_that_was_cut_short_is_not_repeated_unasked(harness, cli, how, way_on):
    server = harness.serve([call("pay", to="ann"), call("pay", to="ann", timeout=99), "Done."])
    assert cli(server, "run", "Pay.", "--session=s", DIE=how).returncode in (-signal.SIGKILL, 130)
    assert cli(server, *WAYS_ON[way_on]).returncode == 3 and paid(harness) == ["ann"]


@pytest.mark.parametrize("way_on", WAYS_ON)
def test_a_childs_call_in_flight_is_not_repeated_by_anyone(harness, cli, way_on):
    def reply(body):
        said = json.dumps(body["messages"])
        if "Delegate." not in said or was_killed:
            return call("pay", to="ann")
        return "Done." if "Started agent" in said else call("start_agent", task="Pay.")

    server, was_killed = harness.serve(reply), False
    assert cli(server, "run", "Delegate.", "--session=s", DIE="SIGKILL").returncode == -signal.SIGKILL
    was_killed = True
    assert cli(server, *WAYS_ON[way_on]).returncode == 3 and paid(harness) == ["ann"]


@pytest.mark.parametrize("way_on", WAYS_ON)
@pytest.mark.parametrize("kill", [{"DIE": "SIGKILL"}, {"DIE_CHECKING": "1"}], ids=["later", "before its check"])
def test_a_failed_result_stands_after_a_kill(harness, cli, kill, way_on):
    server = harness.serve([call("measure", size=10), *[call("pay", to="ann")] * ("DIE" in kill), *["Done."] * 9])
    assert cli(server, "run", "Measure.", "--session=s", **kill).returncode == -signal.SIGKILL
    assert json.loads(cli(server, *WAYS_ON[way_on]).stdout)["reason"] == "verification_failed"


def test_a_failure_stands_over_later_turns_until_it_is_put_right(harness, ledger):
    small = rule(tools=["measure"], name="small")(lambda check: Fail("Too large.") if check.value == "10" else None)
    script = [call("measure", text="10"), "Done.", "Done.", call("measure", text="1"), "Done."]
    options = {"tools": [ledger.reader("measure", str)], "rules": [small], "loop_config": {"max_corrections": 1}}
    agent = harness.agent([*script[:3], *["Done."] * 2, *script[3:]], **options)
    assert [agent.run("Go.", session="s").status for _ in range(3)] == ["failed", "failed", "completed"]


@pytest.mark.parametrize("again", [{"to": "ann", "note": ""}, {"to": " ann"}, {"to": "ann", "read_timeout": 9}])
def test_another_spelling_is_the_same_call(harness, again):
    paid = []

    @tool(effects=["network"])
    def pay(to: str, note: str = "", read_timeout: int = 1):
        paid.append(to)
        raise OutcomeUnknown("No reply.")

    agent = harness.agent(
        [call("pay", to="ann"), "Done.", call("pay", **again), call("pay", to="bo"), "Done."],
        tools=[pay],
        on_need_human=lambda request: "deny",
    )
    agent.run("Pay.", session="s"), agent.run("Again.", session="s")
    assert paid == ["ann", "bo"]
