import threading

import pytest

from harness_host import (
    Agent,
    Fail,
    HITLManager,
    LoopConfig,
    MemoryStore,
    ReActAgent,
    SetupError,
    Step,
    ToolResult,
    rule,
    tool,
)
from harness_host.testing import ScriptedModel, call

positive = rule(name="positive")(lambda check: None if check.value > 0 else Fail("It must be positive."))


def test_each_tool_gets_the_keys_that_it_accepts(orchestrate):
    def first(amount: int):
        return amount + 1

    def second(last_result: int, task: str):
        return f"{task} {last_result}"

    def third(**everything):
        return everything

    context = {"amount": 1, "extra": [1]}
    result = orchestrate(Agent("a", [first, second, third])).run("Add", context=context)
    assert result.data == {"amount": 1, "extra": [1], "last_result": "Add 2"}
    assert context == {"amount": 1, "extra": [1]} and result.total_steps == 3


def test_a_step_has_arguments_of_its_own(orchestrate, ledger):
    step = Step(ledger.reader("echo", str.upper), {"text": "to {{user.name}}"})
    assert orchestrate(Agent("a", [step])).run("Go.", {"user": {"name": "x"}}).data == "TO X"
    assert "There is no value for {{user.name}}" in orchestrate(Agent("a", [step])).run("Go.").error


@pytest.mark.parametrize("fault", [KeyError("x"), ToolResult(False, error="No such file")])
def test_a_failure_of_the_first_tool_is_not_completed(orchestrate, ledger, fault):
    result = orchestrate(Agent("a", [ledger.tool("first", fault), ledger.tool("second")])).run("Go.")
    assert (result.status, result.reason, ledger.runs) == ("failed", "tool_failed", ["first"])


@pytest.mark.parametrize("first", [KeyError("x"), -1])
def test_a_fallback_stands_in_for_a_tool_that_fails_or_is_rejected(orchestrate, ledger, first):
    tools = [ledger.tool("main", first), ledger.tool("spare", 1), ledger.tool("last", 2)]
    result = orchestrate(Agent("a", tools, tool_fallbacks={"main": "spare"}), verifier=[positive]).run("Go.")
    assert result.success and ledger.runs == ["main", "spare", "last"]
    assert [each["strategy"] for each in result.trace] == ["direct", "fallback", "direct"]


def test_a_fallback_is_held_to_the_rules(orchestrate, ledger):
    agent = Agent("a", [ledger.tool("main", -1)], tool_fallbacks={"main": ledger.tool("spare", -2)})
    assert orchestrate(agent, verifier=[positive]).run("Go.").reason == "verification_failed"


def test_a_fallback_for_no_tool_is_refused(ledger):
    with pytest.raises(SetupError, match="Did you mean 'main'"):
        Agent("a", [ledger.tool("main")], tool_fallbacks={"mian": "spare"})


@pytest.mark.parametrize(
    ("choice", "status", "runs"),
    [("retry", "completed", "a a b"), ("skip", "completed", "a b"), ("abort", "stopped", "a")],
)
def test_a_human_decides_after_a_final_failure(orchestrate, ledger, choice, status, runs):
    store = MemoryStore()
    runner = orchestrate(Agent("p", [ledger.tool("a", KeyError("x"), "ok"), ledger.tool("b")]), store=store)
    (request,) = runner.run("Go.", session="s").pending
    HITLManager(store, host=runner.host).decide(request.id, choice)
    assert runner.resume("s").status == status and ledger.runs == runs.split()


def test_an_unknown_outcome_waits_and_tries_no_fallback(orchestrate, ledger):
    release = threading.Event()
    pay = tool(name="pay", timeout=0.05)(lambda: release.wait())
    result = orchestrate(Agent("a", [pay], tool_fallbacks={"pay": ledger.tool("pay_otherwise")})).run("Go.")
    release.set()
    assert (result.status, ledger.runs, result.dead_letters[0].outcome) == ("waiting", [], "unknown")


def test_agents_of_mixed_kinds_hand_over(orchestrate, ledger):
    model = ScriptedModel(["Seven it is."])

    def shout(previous_agent_output: str):
        return previous_agent_output.upper()

    agents = Agent("get", [ledger.reader("get", {"n": 7})]), ReActAgent("say", model=model), Agent("shout", [shout])
    result = orchestrate(*agents).run("Go.")
    assert '"previous_agent_output":{"n":7}' in model.seen()
    assert result.outputs == {"get": {"n": 7}, "say": "Seven it is.", "shout": "SEVEN IT IS."}
    assert [each["agent"] for each in result.to_dict()["trace"] if each["type"] == "agent"] == ["get", "say", "shout"]


@pytest.mark.parametrize("caps", [{"max_loops": 3}, {"max_loops": 9, "loop_config": LoopConfig(max_steps=3)}])
def test_agents_share_one_budget_and_the_lowest_cap_wins(orchestrate, ledger, caps):
    second = ReActAgent("second", [ledger.reader("c")], model=ScriptedModel([call("c")] * 9))
    result = orchestrate(Agent("first", [ledger.reader("a"), ledger.reader("b")]), second, **caps).run("Go.")
    assert (result.reason, ledger.runs) == ("max_steps", ["a", "b", "c"])


def test_a_fault_in_the_last_agents_set_up_stops_the_first(orchestrate, ledger):
    with pytest.raises(SetupError, match="No plugin provides the tool 'missing'"):
        orchestrate(Agent("first", [ledger.tool("send")]), Agent("second", ["missing"])).run("Go.")
    assert ledger.runs == []


def test_a_harness_agent_brings_its_rules_into_a_team(harness, orchestrate, ledger):
    never = rule(on="tool_call", name="never")(lambda check: Fail("No."))
    guarded = harness.agent(["Done."], verifier=[never])
    assert not orchestrate(Agent("first", [ledger.tool("send")]), guarded).run("Go.").success
    assert ledger.runs == []


@pytest.mark.parametrize(
    "pay", [ConnectionAbortedError(), ConnectionError("Connection closed by peer"), EOFError(), object()]
)
def test_a_payment_that_may_have_gone_through_gets_no_fallback(orchestrate, ledger, pay):
    agent = Agent("a", [ledger.tool("pay", pay)], tool_fallbacks={"pay": ledger.tool("pay_otherwise")})
    assert (orchestrate(agent).run("Go.").status, ledger.runs) == ("waiting", ["pay"])


def test_a_step_with_other_arguments_than_the_fallback_is_a_step(orchestrate, ledger):
    load = ledger.reader("load", str)
    agent = Agent("a", [ledger.tool("fetch"), Step(load, {"text": "rates"})], "", {"fetch": Step(load, {"text": "x"})})
    assert orchestrate(agent).run("Go.").data == "rates"


def test_every_fallback_gets_its_turn(harness, orchestrate, ledger):
    harness.use("termination")
    first, *spares = [*(ledger.tool(name, KeyError()) for name in "abcd"), ledger.tool("e")]
    assert orchestrate(Agent("p", [first], tool_fallbacks={"a": spares})).run("Go.").success


def test_a_mended_pipeline_resumes_without_repeating_a_step(orchestrate, ledger):
    pay, notify, store = ledger.tool("pay"), ledger.tool("notify", KeyError(), "ok"), MemoryStore()
    runner = orchestrate(Agent("p", [pay, notify]), store=store)
    HITLManager(store, host=runner.host).decide(runner.run("Go.", session="s").pending[0].id, "retry")
    with pytest.raises(SetupError, match="no model left to read a message"):
        runner.resume("s", "Carry on.")
    with pytest.raises(SetupError, match=r"steps: p\.pay"):
        orchestrate(Agent("p", [Step(pay, {"text": "more"}), notify]), store=store).resume("s")
    assert orchestrate(Agent("p", [ledger.tool("look"), pay, notify]), store=store).resume("s").success
    assert ledger.runs == ["pay", "notify", "look", "notify"]


def test_a_harness_agent_keeps_its_cap_store_and_answer_rules_in_a_team(harness, orchestrate, ledger):
    store, other = MemoryStore(), Agent("other", [ledger.reader("a")])
    capped = harness.agent([call("b")] * 9, tools=[ledger.reader("b")], loop_config={"max_steps": 3}, store=store)
    team = orchestrate(other, capped, loop_config=LoopConfig(base_delay=0))
    assert (team.run("Go.").total_steps, team.store) == (3, store)
    judged = harness.agent(["bad", "good"], verifier=[rule(on="answer", name="good")(lambda c: c.value == "good")])
    assert orchestrate(judged, other).run("Go.").outputs == {"harness": "good", "other": "ok"}


def test_a_command_that_fails_fails_a_pipeline(harness, orchestrate):
    harness.use("shell")
    result = orchestrate(Agent("p", [Step("shell", {"command": "exit 3"})]), workspace=harness.workspace).run("Go.")
    assert result.status == "failed" and "exited with 3" in result.error
