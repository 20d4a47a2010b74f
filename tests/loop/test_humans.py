import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_host import (
    Ask,
    Decision,
    Fail,
    Failure,
    HITLManager,
    LoopConfig,
    Session,
    SessionWaiting,
    SetupError,
    rule,
    tool,
)
from harness_host.testing import call

sign_off = rule(on="tool_call", tools=["send"], name="sign_off")(lambda check: Ask("Send it?"))


@pytest.fixture
def waiting(harness, ledger, tmp_path):
    """An agent whose session `s` waits on `send`, a client on another connection, and the request."""

    def start(*later, **options):
        url = f"sqlite:///{tmp_path}/journal.db"
        script = [call("send", text="hi"), *later]
        agent = harness.agent(script, tools=[ledger.tool("send")], rules=[sign_off], store=url, **options)
        result = agent.run("Send.", session="s")
        assert (result.status, result.reason, result.exit_code) == ("waiting", "awaiting_human_decision", 3)
        return agent, HITLManager(url, host=agent.host), result.pending[0]

    return start


def test_one_of_two_calls_is_denied(harness, ledger):
    run = harness.run(
        [[call("send"), call("note")], "Done."],
        tools=[ledger.tool("send"), ledger.tool("note")],
        rules=[sign_off],
        on_need_human=lambda request: Decision("deny", "Not today."),
    )
    run.assert_completed().assert_model_saw("Not today.")
    assert [message.role for message in run.model.requests[1].messages] == ["user", "assistant", "tool", "tool"]
    assert ledger.runs == ["note"]


def test_a_decision_holds_through_a_failed_model_call(waiting, ledger):
    agent, client, request = waiting(Failure(status=400), Failure(status=400), "Sent.")
    assert client.pending() == client.pending(session="s") == [request]
    assert (request.tool, request.arguments) == ("send", {"text": "hi"})
    assert agent.resume("s").pending == [request] and ledger.runs == []

    client.decide(request.id, "approve", note="Be brief.")
    assert agent.resume("s").reason == "model_error"
    assert agent.resume("s").success
    assert ledger.runs == ["send"] and "Be brief." in agent.model.seen()


def test_a_decision_covers_only_its_own_call(waiting, ledger):
    agent, client, request = waiting(call("send", text="hi"))
    client.decide(request.id, "approve")
    (second,) = agent.resume("s").pending
    assert second.id != request.id and ledger.runs == ["send"]


def test_of_racing_decisions_one_is_taken(waiting):
    _, client, request = waiting()

    def decide(choice):
        try:
            return client.decide(request.id, choice)
        except SetupError as error:
            assert "already decided" in str(error)

    with ThreadPoolExecutor(6) as pool:
        assert sum(map(bool, pool.map(decide, ["approve", "deny"] * 3))) == 1


def test_a_bad_decision_is_refused_and_the_request_stays(waiting):
    _, client, request = waiting()
    with pytest.raises(SetupError, match="takes approve, deny, abort"):
        client.decide(request.id, "skip")
    with pytest.raises(SetupError, match="no request"):
        client.decide("nope", "approve")
    assert client.pending() == [request]


def test_a_waiting_session_takes_no_new_task(waiting):
    with pytest.raises(SessionWaiting):
        waiting()[0].run("Something else.", session="s")


def test_abort_stops_the_run_and_the_session_goes_on(waiting, ledger):
    agent, client, request = waiting("Hello.")
    client.decide(request.id, "abort")
    result = agent.resume("s")
    assert (result.status, result.reason, ledger.runs) == ("stopped", "explicit_abort", [])
    assert agent.run("Say hello.", session="s").success


def test_hitl_timeout_seconds_in_another_process(waiting, ledger, monkeypatch):
    agent, client, request = waiting(loop_config=LoopConfig(hitl_timeout_seconds=3600))
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 3601)
    with pytest.raises(SetupError, match="timed out"):
        client.decide(request.id, "approve")
    assert agent.resume("s").reason == "explicit_abort" and ledger.runs == []


def test_hitl_timeout_seconds_with_a_callback(harness, ledger):
    async def away(request):
        await asyncio.sleep(60)

    options = {"on_need_human": away, "loop_config": LoopConfig(hitl_timeout_seconds=0.05)}
    harness.run([call("send")], tools=[ledger.tool("send")], rules=[sign_off], **options).assert_stopped(
        "explicit_abort"
    )


def test_enable_hitl(harness, ledger):
    options = {"on_need_human": lambda request: True, "loop_config": LoopConfig(enable_hitl=False)}
    run = harness.run([call("send"), "I could not."], tools=[ledger.tool("send")], rules=[sign_off], **options)
    run.assert_model_saw("enable_hitl is off")
    assert ledger.runs == []


@pytest.mark.parametrize("order", [1, -1])
def test_a_fail_beats_an_ask_in_any_order(harness, ledger, order):
    asked = []
    rules = [sign_off, rule(on="tool_call", name="never")(lambda check: Fail("Never."))][::order]
    harness.run([call("send"), "Done."], tools=[ledger.tool("send")], rules=rules, on_need_human=asked.append)
    assert asked == ledger.runs == []


@pytest.mark.parametrize("on", ["task", "tool_result", "answer"])
@pytest.mark.parametrize("choice", ["approve", "deny"])
def test_any_rule_can_ask(harness, ledger, on, choice):
    unsure = rule(on=on, name="unsure")(lambda check: Ask("Is this fine?"))
    agent = harness.agent([call("send"), *["Done."] * 9], tools=[ledger.tool("send")], rules=[unsure])
    result = agent.run("Go.", session="s")
    assert result.status == "waiting"
    while result.pending:
        HITLManager(agent.store, host=agent.host).decide(result.pending[0].id, choice)
        result = agent.resume("s")
    assert result.status == ("completed" if choice == "approve" else "failed")
    assert len(ledger.runs) <= 1


def test_waiting_for_a_human_is_off_the_tools_clock(harness, tool_clock):
    @tool(effects=[], timeout=0.01)
    async def colour(session: Session):
        return (await session.ask("Which colour?")).note

    async def slowly(request):
        tool_clock.seconds += 60
        await asyncio.sleep(0.05)  # the timeout is looked at meanwhile
        return "Teal"

    assert (
        harness.run([call("colour"), "Done."], tools=[colour], on_need_human=slowly).result.trace[0]["data"] == "Teal"
    )
