import json
import threading

import pytest

from harness_host import LoopConfig, PlanAgent, tool
from harness_host.testing import ScriptedModel, call


def plan(*steps):
    return call("submit_plan", steps=[{"step": number, **step} for number, step in enumerate(steps, 1)])


def test_independent_steps_run_together_and_pass_on_their_outputs(orchestrate):
    both = threading.Barrier(2, timeout=30)

    @tool(effects=["read"])
    def price(item: str):
        both.wait()
        return {"cents": len(item)}

    @tool(effects=[])
    def add(a: int, b: int):
        return a + b

    prices = [{"tool_name": "price", "params": {"item": item}} for item in ("tea", "bread")]
    model = ScriptedModel(
        [plan(*prices, {"tool_name": "add", "params": {"a": "{{1.cents}}", "b": "{{2.cents}}"}}), "8"]
    )
    result = orchestrate(PlanAgent("p", [price, add], model=model)).run("Total?")
    assert result.success and "Step 3 (add) done: 8" in model.seen()
    assert [(step.depends_on, step.status) for step in PlanAgent.steps_of(result)][1:] == [
        ([], "done"),
        ([1, 2], "done"),
    ]


@pytest.mark.parametrize(
    ("steps", "told"),
    [
        ([{"tool_name": "sned"}], "Did you mean 'send'"),
        ([{"tool_name": "send"}, {"tool_name": "send", "params": {"text": 1}}], "Step 2: Invalid arguments"),
        ([{"tool_name": "send", "depends_on": [7]}], "not in the plan"),
        ([{"tool_name": "send", "depends_on": [2]}, {"tool_name": "send", "depends_on": [1]}], "in a circle"),
    ],
)
def test_no_step_of_a_bad_plan_runs(orchestrate, ledger, steps, told):
    model = ScriptedModel([plan(*steps), plan(), "Nothing to do."])
    assert orchestrate(PlanAgent("p", [ledger.tool("send")], model=model)).run("Go.").success
    assert told in model.seen() and ledger.runs == []


def test_a_failed_plan_must_be_replanned(orchestrate, ledger):
    tools = [ledger.tool("a", KeyError("x")), ledger.tool("b"), ledger.tool("c")]
    first = plan({"tool_name": "a"}, {"tool_name": "b", "depends_on": [1]})
    model = ScriptedModel([first, "Done.", plan({"tool_name": "c"}), "Really done."])
    assert orchestrate(PlanAgent("p", tools, model=model)).run("Go.").answer == "Really done."
    assert ledger.runs == ["a", "c"] and "Step 2 (b) skipped" in model.seen()


def test_a_bare_plan_from_llm_call_is_understood(orchestrate, ledger):
    replies = iter([f"```json\n{json.dumps([{'id': 1, 'tool': 'a'}])}\n```", "Final Answer: Done."])
    assert orchestrate(PlanAgent("p", [ledger.tool("a")], llm_call=lambda prompt: next(replies))).run("Go.").success
    assert ledger.runs == ["a"]


def test_enable_plan_agent(harness, ledger):
    script = [call("a"), plan({"tool_name": "a"}), "Done."]
    run = harness.run(script, tools=[ledger.tool("a")], loop_config=LoopConfig(enable_plan_agent=True))
    run.assert_completed().assert_model_saw("Call submit_plan first.")
    assert ledger.runs == ["a"]
