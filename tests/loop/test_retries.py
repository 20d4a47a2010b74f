import asyncio
import threading

import pytest

from harness_host import (
    Ask,
    ErrorCategory,
    Failure,
    HITLManager,
    LoopConfig,
    ReActAgent,
    Session,
    SmartRetry,
    ToolResult,
    TransientError,
    hookimpl,
    retry_classifier,
    rule,
    tool,
)
from harness_host.testing import ScriptedModel, call

BUSY = Failure(status=503, message="Overloaded")


@pytest.fixture(autouse=True)
def classifier(harness):
    harness.use("retry")


def test_a_result_is_kept_when_the_model_then_answers_503(harness, ledger):
    agent = harness.agent([call("send"), *[BUSY] * 4, BUSY, "Sent."], tools=[ledger.tool("send", "receipt 7")])
    assert agent.run("Send it.", session="s").reason == "model_error"
    assert agent.resume("s").answer == "Sent."
    assert ledger.runs == ["send"] and "receipt 7" in agent.model.seen()


@pytest.mark.parametrize(
    ("fault", "runs", "category"),
    [(ConnectionRefusedError(), 4, "transient"), (RuntimeError("Hm"), 2, "unknown"), (KeyError("x"), 1, "permanent")],
)
def test_retries_follow_the_class_and_end_in_a_dead_letter(harness, ledger, fault, runs, category):
    result = harness.run([call("look", text="x"), "It failed."], tools=[ledger.reader("look", fault)]).result
    (letter,) = result.dead_letters
    assert len(ledger.runs) == letter.attempts == runs
    assert (letter.category, letter.outcome, letter.arguments) == (category, "failed", {"text": "x"})


@pytest.mark.parametrize(
    ("fault", "runs"),
    [
        (TransientError("Busy."), 2),
        (ToolResult(False, error="429 Too Many Requests"), 2),
        (ToolResult(False, error="The request timed out"), 1),
        (ConnectionResetError(), 1),
        (RuntimeError("Hm"), 1),
    ],
)
def test_an_unsafe_tool_is_retried_only_if_it_says_that_it_did_nothing(harness, ledger, fault, runs):
    harness.run([call("pay"), "Done."], tools=[ledger.tool("pay", fault, "paid")])
    assert len(ledger.runs) == runs


def test_an_exception_with_a_tables_headers_is_an_ordinary_failure(harness, ledger):
    fault = ValueError("There is no column Total.")
    fault.headers = ["Date", "Amount"]
    run = harness.run([call("look"), "It failed."], tools=[ledger.reader("look", fault)])
    run.assert_completed().assert_model_saw("no column Total")


def test_a_payment_that_times_out_is_repeated_only_by_a_human_and_with_its_key(harness, tool_clock):
    keys, release = [], threading.Event()

    @tool(effects=["network"], timeout=0.01)
    def pay(cents: int, session: Session):
        keys.append(session.call.key)
        if len(keys) == 1:
            tool_clock.seconds += 1
            release.wait()
        return "paid"

    harness.use("approval").configure(plugins={"approval": {"yes": True}})
    agent = harness.agent([call("pay", cents=5), call("pay", cents=5), "Paid."], tools=[pay])
    result = agent.run("Pay.", session="s")
    release.set()
    assert (result.status, len(keys)) == ("waiting", 1)
    assert "Outcome unknown" in agent.model.seen()
    assert [letter.outcome for letter in result.dead_letters] == ["unknown"]

    HITLManager(agent.store, host=agent.host).decide(result.pending[0].id, "approve")
    result = agent.resume("s")
    assert result.success and result.dead_letters == []
    assert keys == [keys[0]] * 2


def test_a_dead_letter_is_really_retried(harness, ledger):
    agent = harness.agent([call("send"), "It failed."], tools=[ledger.tool("send", KeyError("x"), "sent")])
    (letter,) = agent.run("Send.", session="s").dead_letters

    async def retry():
        async with agent.open("s") as opened:
            return await opened.retry(letter.id)

    assert asyncio.run(retry()).data == "sent"
    assert HITLManager(agent.store).dead_letters() == []


def test_a_third_party_classifier_goes_before_the_standard_one(harness):
    @retry_classifier
    def never_mind(failure):
        return ErrorCategory.PERMANENT if failure.status == 503 else None

    class Plugin:
        @hookimpl
        def harness_retry_classifiers(self):
            return [never_mind]

    assert len(harness.use(zeta=Plugin()).run([BUSY, "Done."]).model.requests) == 1


def delays(harness, failure=BUSY, **config):
    run = harness.run([failure] * 9, loop_config=LoopConfig(**config))
    return [event.data["delay"] for event in run.result.state.events["model_failed"]]


def test_base_delay_max_delay_and_max_retries(harness):
    config = {"base_delay": 0.001, "max_delay": 0.005, "jitter_factor": 0, "max_retries": 5}
    assert delays(harness, **config) == [0.001, 0.002, 0.004, 0.005, 0.005, None]


def test_enable_smart_retry(harness):
    assert delays(harness, enable_smart_retry=False) == [None]


def test_retry_after_is_waited_for_within_its_limit(harness):
    assert delays(harness, Failure(status=429, retry_after=0.02), base_delay=0, max_retries=1) == [0.02, None]
    assert delays(harness, Failure(status=429, retry_after=86_400)) == [None]


def test_a_model_is_retried_past_max_retries_for_as_long_as_its_budget_lasts(harness):
    harness.configure(loop={"base_delay": 0.001, "max_delay": 0.001})
    events = []

    assert harness.agent([*[BUSY] * 9, "Done."]).run("Go.", listener=events.append).success
    assert "Retrying the model in 1 s" in [event.data["text"] for event in events if event.type == "progress"]
    assert len(harness.run([BUSY] * 9, settings={"limits": {"model_retry_seconds": 0}}).model.requests) == 4


def test_so_is_the_model_of_an_orchestrators_agent(harness, orchestrate):
    harness.configure(loop={"base_delay": 0.001, "max_delay": 0.001})
    assert orchestrate(ReActAgent("a", model=ScriptedModel([*[BUSY] * 9, "Done."]))).run("Go.").success


@pytest.mark.parametrize(("how", "status"), [("pause", "interrupted"), ("abort", "stopped")])
def test_a_wait_for_the_model_ends_when_the_turn_is_paused_or_aborted(harness, how, status):
    @tool(effects=[])
    def begin(session: Session):
        sessions.append(session)

    def throttle(request):
        sessions[0].pause() if how == "pause" else sessions[0].abort("Enough.")
        return Failure(status=429, retry_after=100)

    sessions = []
    run = harness.run([call("begin"), throttle, "Done."], tools=[begin]).assert_status(status)
    assert len(run.model.requests) == 2


def test_a_service_that_cannot_be_reached_is_waited_for_only_once_it_has_answered(harness):
    harness.configure(loop={"base_delay": 0.001, "max_delay": 0.001})
    outage = [*[ConnectionRefusedError()] * 9, "Done."]

    assert len(harness.run(outage).assert_status("failed").model.requests) == 4
    harness.run(["", *outage]).assert_completed()


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Rate limit reached. Please try again in 11.054s. Visit us.", 11.054),
        ("Try again in 20ms.", 0.02),
        ("Please try again in 1m30s", 90),
        ("Please retry after 6 seconds.", 6),
        ("Retry in 2 minutes", 120),
        ("请5秒后重试", 5),
        ("Try again later. 5 seconds have passed.", None),
    ],
)
def test_a_wait_named_in_the_message(message, seconds):
    assert Failure(message=message).wait == seconds
    assert Failure(message=message, retry_after=3).wait == 3


def test_a_models_named_wait_is_kept(harness):
    assert delays(harness, Failure(status=429, message="Try again in 20ms"), base_delay=0, max_retries=1)[0] == 0.02
    assert SmartRetry([]).model_delay(ErrorCategory.TRANSIENT, 1, 200, seconds_left=300) == 200


def test_jitter_factor():
    waits = [SmartRetry([], LoopConfig(jitter_factor=0.5)).delay(ErrorCategory.TRANSIENT, 1) for _ in range(200)]
    assert 0.5 <= min(waits) < 0.9 < 1.1 < max(waits) <= 1.5


def test_attempts_record_their_strategy_and_shape_the_correction(harness, ledger):
    tools = [ledger.reader("a", RuntimeError("Hm")), ledger.reader("b", KeyError("x")), ledger.reader("c")]
    script = [call("a"), call("b"), call("b", text="other"), call("c"), "Done."]
    run = harness.run(script, tools=tools, tool_fallbacks={"a": "b"}).assert_model_saw("Try b instead.")
    state = run.result.state
    strategies = ["direct", "retry_same", "fallback", "retry_adjusted", "alternative"]
    assert [attempt.strategy for attempt in state.attempts] == strategies
    assert state.tried() == ["a", "b", "c"] and len(state.failed()) == 4
    assert all(attempt.latency_ms > 0 for attempt in state.attempts)
    run.assert_model_saw('b has now failed with {}, {"text":"other"}')


def test_enable_loop_state(harness, ledger):
    tools, config = [ledger.reader("a", KeyError("x")), ledger.reader("b")], LoopConfig(enable_loop_state=False)
    run = harness.run([call("a"), "Done."], tools=tools, tool_fallbacks={"a": "b"}, loop_config=config)
    assert run.assert_model_never_saw("Try b").result.state.attempts == []


def test_a_repeat_is_known_however_its_arguments_are_spelt(harness):
    @tool(effects=["network"])
    def pay(cents: int, currency: str = "EUR"):
        raise TimeoutError

    harness.run([call("pay", cents=5), call("pay", cents="5", currency="EUR")], tools=[pay]).assert_status("waiting")


@pytest.mark.parametrize("way_out", ["retry", "close"])
def test_a_childs_unknown_outcome_is_its_parents_in_later_turns_too(harness, ledger, way_out):
    pay = ledger.tool("pay", TimeoutError(), "paid")

    @tool(effects=[])
    async def delegate(session: Session):
        child = ReActAgent("child", [pay], model=ScriptedModel([call("pay"), "Unsure."]))
        return (await (await session.spawn(child, "Pay.")).wait())["answer"]

    agent = harness.agent([call("delegate"), "Done.", call("pay"), "I left it."], tools=[delegate, pay])
    (letter,) = agent.run("Go.", session="s").dead_letters
    client = HITLManager(agent.store, host=agent.host)
    client.decide(agent.run("Again.", session="s").pending[0].id, "deny")
    assert agent.resume("s").dead_letters == client.dead_letters() == [letter]

    async def retry():
        async with agent.open("s") as opened:
            await opened.retry(letter.id)

    asyncio.run(retry()) if way_out == "retry" else client.close_dead_letter(letter.id)
    assert client.result("s").dead_letters == client.dead_letters() == []
    assert len(ledger.runs) == 1 + (way_out == "retry")


def test_asking_for_a_retry_does_not_approve_its_result(harness, ledger):
    unsure = rule(name="unsure")(lambda check: Ask("Accept it?"))
    agent = harness.agent([call("send"), "It failed."], tools=[ledger.tool("send", KeyError(), "sent")], rules=[unsure])
    (letter,) = agent.run("Send.", session="s").dead_letters

    async def retry():
        async with agent.open("s") as opened:
            return await opened.retry(letter.id)

    assert asyncio.run(retry()).outcome == "rejected"


def test_a_run_that_was_stopped_by_failures_gets_another_try(harness, ledger):
    agent = harness.use("termination").agent([*[call("nothing")] * 3, "Done."])
    assert agent.run("Go.", session="s").reason == "consecutive_failures"
    assert agent.resume("s").success
