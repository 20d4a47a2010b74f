import asyncio
from itertools import count, cycle, repeat

import pytest

from harness_host import LoopConfig, Message, ModelReply, Usage, tool
from harness_host.testing import call


@tool(effects=["read"])
def look(at: str = "") -> str:
    return "the same"


@tool(effects=["read"])
def broken(n: int = 0) -> str:
    raise KeyError(n)


@pytest.fixture(autouse=True)
def plugin(harness):
    harness.use("termination")


@pytest.mark.parametrize("limit", [2, 3])
def test_a_model_that_calls_no_real_tool_is_told_which_exist_and_then_stopped(harness, limit):
    run = harness.run(repeat(call("lock")), tools=[look], loop_config=LoopConfig(consecutive_failures_limit=limit))
    run.assert_stopped("consecutive_failures").assert_model_saw("The tools are: look")
    assert run.result.total_steps == limit


def test_a_success_ends_a_streak_of_failures(harness):
    script = [call("broken"), call("broken"), call("look"), call("broken"), call("broken"), "Done."]
    harness.run(script, tools=[look, broken]).assert_completed()


@pytest.mark.parametrize(("places", "threshold"), [("a", 5), ("abc", 5), ("ab", 2)])
def test_a_cycle_gets_one_warning_and_then_stops(harness, places, threshold):
    script = (call("look", at=place) for place in cycle(places))
    run = harness.run(script, tools=[look], loop_config=LoopConfig(loop_detection_threshold=threshold))
    assert run.assert_stopped("loop_detected").model.seen().count("Do something else") == 1
    assert run.result.total_steps == len(places) * threshold + 1


def test_a_model_that_heeds_the_warning_completes(harness):
    harness.run([*[call("look")] * 5, call("look", at="b"), "Done."], tools=[look]).assert_completed()


def test_polling_with_changing_results_is_no_loop(harness):
    percent = count()
    status = tool(name="status", effects=["read"])(lambda: next(percent))
    harness.run([*[call("status")] * 10, "Done."], tools=[status]).assert_completed().assert_model_never_saw("else")


def test_a_cycle_that_waits_is_no_loop(harness):
    pause = tool(name="pause", effects=["read"])(lambda: {"waited": True})
    run = harness.run([*[call("pause"), call("look")] * 8, "Done."], tools=[pause, look])
    run.assert_completed().assert_model_never_saw("Do something else")


def test_all_tools_exhausted(harness):
    script = (call("broken", n=n) for n in count())
    harness.run(script, tools=[broken], context_window=8000).assert_stopped("all_tools_exhausted")


def costing(usage):
    return (ModelReply(Message("assistant", calls=(call("look", at=str(n)),)), usage) for n in count())


@pytest.mark.parametrize(
    ("budget", "usage", "steps", "told"),
    [
        ({"max_tokens": 250}, Usage(90, 10), 3, "300 tokens"),
        ({"max_cost": 1}, Usage(1, 1, cost=0.6), 2, "$1.2000"),
        ({"max_cost": 1}, Usage(1, 1), 1, "price is not known"),
    ],
)
def test_budgets(harness, budget, usage, steps, told):
    result = harness.run(costing(usage), tools=[look], plugins={"termination": budget}).assert_stopped("budget").result
    assert result.total_steps == steps and told in result.error


def test_tokens_are_estimated_when_the_service_reports_none(harness):
    harness.run(costing(Usage()), tools=[look], plugins={"termination": {"max_tokens": 500}}).assert_stopped("budget")


def test_the_time_budget(harness):
    async def slowly(request):
        await asyncio.sleep(0.2)
        return call("look")

    harness.run([slowly, "Done."], tools=[look], plugins={"termination": {"max_seconds": 0.1}}).assert_stopped("budget")


def test_a_silent_model_is_reminded(harness):
    silent = [call("look", at=str(n)) for n in range(9)]
    settings = {"termination": {"remind_every": 4}}
    run = harness.run([*silent, "Done."], tools=[look], plugins=settings)
    assert run.model.seen().count("Reminder") == 2
    run.model.assert_prefix_stable()
    talkative = [["Now the next.", each] for each in silent]
    harness.run([*talkative, "Done."], tools=[look], plugins=settings).assert_model_never_saw("Reminder")
