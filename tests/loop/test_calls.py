import asyncio
import threading
import time
from contextlib import suppress
from typing import Literal

import pytest
from pydantic import BaseModel

from harness_host import (
    Failure,
    HITLManager,
    MemoryStore,
    Message,
    Middleware,
    ModelReply,
    Observer,
    Session,
    SetupError,
    Tool,
    ToolCall,
    ToolError,
    ToolRegistry,
    ToolResult,
    hookimpl,
    rule,
    tool,
)
from harness_host.testing import call


@tool(effects=["read"])
def weather(city: str, unit: Literal["C", "F"] = "C", days: int | None = None) -> dict:
    """Look up the weather.

    Args:
        city: The city's name.
    """
    return {"city": city, "unit": unit, "days": days}


def test_a_schema_comes_from_hints_and_the_docstring():
    assert weather.spec.description == "Look up the weather."
    assert weather.spec.parameters == {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "The city's name."},
            "unit": {"type": "string", "enum": ["C", "F"], "default": "C"},
            "days": {"type": "integer"},
        },
        "required": ["city"],
    }


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({}, "city: Field required"),
        ({"city": "Oslo", "unit": "K"}, "unit: Input should be 'C' or 'F'"),
        ({"city": "Oslo", "dayz": 1}, "dayz: no such parameter. Did you mean 'days'?"),
    ],
)
def test_a_bad_call_goes_back_with_the_field_and_the_reason(harness, arguments, told):
    run = harness.run([call("weather", **arguments), "Sorry."], tools=[weather]).assert_model_saw(told)
    assert run.result.trace[0]["outcome"] == "invalid"
    assert run.result.dead_letters == []


class Query(BaseModel):
    city: str
    days: int = 1


@pytest.mark.parametrize(
    "schema",
    [
        {"city": "str", "days": "int"},
        {"properties": {"city": {"type": "string"}, "days": {"type": "integer"}}, "required": ["city"]},
        Query,
    ],
)
def test_the_class_form_takes_three_kinds_of_schema(harness, schema):
    class Weather(Tool):
        name, input_schema = "weather", schema

        def execute(self, city, days=1):
            return ToolResult(success=True, data=f"{city} for {days}")

    script = [call("weather", city="Oslo"), call("weather", city="Oslo", days="many"), "Done."]
    first, second = harness.run(script, tools=ToolRegistry([Weather()])).result.trace
    assert (first["data"], second["outcome"]) == ("Oslo for 1", "invalid")


@pytest.mark.parametrize(
    ("declared", "told"),
    [
        ({"effects": ["reed"]}, "Did you mean 'read'"),
        *(({option: "read"}, f"`{option}` takes a list") for option in ("effects", "needs", "advanced", "incidental")),
        ({"name": "a b"}, "name"),
    ],
)
def test_a_misdeclared_tool_is_refused(declared, told):
    with pytest.raises(SetupError, match=told):
        tool(**declared)(lambda: None) if "name" in declared else tool(name="t", **declared)(lambda: None)


def test_a_tool_that_declares_nothing_has_every_effect():
    assert tool(name="t")(lambda: None).declared_effects == {"read", "write", "exec", "network"}


def test_reads_run_together_and_a_write_runs_alone(harness):
    both, order = threading.Barrier(2, timeout=30), []

    @tool(effects=["read"])
    def read(n: int):
        both.wait()
        order.append("read")

    @tool(effects=["write"])
    def write():
        order.append("write")

    step = [call("read", n=1), call("read", n=2), call("write"), call("read", n=3), call("read", n=4)]
    harness.run([step, "Done."], tools=[read, write]).assert_completed()
    assert order == ["read", "read", "write", "read", "read"]


def test_a_timeout_frees_the_run_from_a_tool_that_never_returns(harness):
    release = threading.Event()
    stuck = tool(name="stuck", effects=["read"], timeout=0.05)(lambda: release.wait())
    run = harness.run([call("stuck"), "It hangs."], tools=[stuck]).assert_completed()
    release.set()
    run.assert_model_saw("timed out after 0.05 s")


def test_a_timeout_is_one_in_a_task_that_has_outlived_a_cancellation(harness):
    @tool(effects=["read"], timeout=0.01)
    async def stuck():
        await asyncio.Event().wait()

    async def main():
        asyncio.current_task().cancel()
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        return await harness.agent([call("stuck"), "It hangs."], tools=[stuck]).arun("Clean up.")

    assert "timed out" in asyncio.run(main()).trace[0]["error"]


def test_a_result_that_comes_with_the_timeout_is_kept(harness, tool_clock):
    @tool(effects=["write"], timeout=0.01)
    async def send():
        time.sleep(0.02)  # so that the timer is due in the turn of the event loop in which this returns
        await asyncio.sleep(0)
        tool_clock.seconds += 1
        return "sent"

    assert harness.run([call("send"), "Done."], tools=[send]).result.trace[0]["data"] == "sent"


def test_a_blocked_tool_does_not_stall_another_session(harness):
    release = threading.Event()
    stuck = tool(name="stuck", effects=["read"])(lambda: release.wait(60))

    async def main():
        blocked = [
            asyncio.create_task(harness.agent([call("stuck"), "Late."], tools=[stuck]).arun("Wait.")) for _ in range(50)
        ]
        quick = await harness.agent([call("weather", city="Oslo"), "Quick."], tools=[weather]).arun("Go.")
        assert quick.success and not any(task.done() for task in blocked)
        release.set()
        assert all(result.success for result in await asyncio.gather(*blocked))

    asyncio.run(main())


def test_a_reply_cut_off_inside_a_call_is_neither_run_nor_repaired(harness, ledger):
    calls = (ToolCall("look", {"text": "whole"}), ToolCall.parse("send", '{"text": "ha'))
    cut = ModelReply(Message("assistant", calls=calls), stop="length")
    harness.run([cut, "Done."], tools=[ledger.reader("look"), ledger.tool("send")]).assert_model_saw("cut off")
    assert ledger.runs == ["look"]


@pytest.mark.parametrize("reply", [ModelReply(Message("assistant", "The ans"), stop="length"), " "])
def test_a_cut_or_empty_reply_is_not_an_answer(harness, reply):
    assert harness.run([reply, "The answer."]).result.answer == "The answer."


def test_a_refusal_is_not_an_answer(harness):
    harness.run([ModelReply(Message("assistant", "No."), stop="refusal")]).assert_status("failed", "model_error")


def test_repeated_and_missing_call_ids_are_replaced(harness, ledger):
    same = [ToolCall("look", {}, "1"), ToolCall("look", {}, "1"), ToolCall("look")]
    run = harness.run([same, same, "Done."], tools=[ledger.reader("look")]).assert_completed()
    assert len(run.result.state.all_calls) == len(ledger.runs) == 6


def test_deeply_nested_arguments_are_refused(harness, ledger):
    nested = []
    for _ in range(150):
        nested = [nested]
    harness.run([call("look", text=nested), "Done."], tools=[ledger.reader("look")]).assert_model_saw("reply_depth")
    assert ledger.runs == []


def test_a_long_result_is_cut_for_the_model_and_can_be_paged(harness, ledger):
    text = "a" * 20_000 + "NEEDLE" + "z" * 20_000
    script = [ToolCall("look", {}, "c1"), call("read_result", id="c1", offset=19_990), "Done."]
    run = harness.run(script, tools=[ledger.reader("look", text)])
    assert "NEEDLE" not in run.model.seen(1) and len(run.model.requests[1].messages[-1].text) < 16_200
    assert "NEEDLE" in run.model.seen(2)
    assert run.result.trace[0]["data"] == text


@pytest.mark.parametrize("fault", [SystemExit(3), StopIteration(), ToolError("No such account.")])
def test_whatever_a_tool_raises_is_a_result(harness, ledger, fault):
    run = harness.run([call("send"), "It failed."], tools=[ledger.tool("send", fault)]).assert_completed()
    assert run.model.requests[1].messages[-1].is_error


def test_a_result_that_is_not_json_is_reported(harness, ledger):
    harness.run([call("look"), "Done."], tools=[ledger.reader("look", object())]).assert_model_saw("plain data")


def test_deps_reach_a_tool_and_are_not_stored(harness):
    @tool(effects=[])
    def who(session: Session) -> int:
        return len(session.deps["token"])

    run = harness.run([call("who"), "Done."], tools=[who], deps={"token": "s3cret"})
    assert run.result.trace[0]["data"] == 6
    assert "s3cret" not in repr(asyncio.run(run.agent.store.read(run.result.session)))
    assert who.spec.parameters["properties"] == {}


def test_a_message_sent_by_a_tool_survives_a_failed_model_call(harness):
    @tool(effects=[])
    def remind(session: Session):
        session.send("Mind the gap.", source="remind")

    agent = harness.agent([call("remind"), Failure(status=400), Failure(status=400), "Done."], tools=[remind])
    assert agent.run("Go.", session="s").reason == "model_error"
    assert agent.resume("s").success
    assert agent.model.seen().count("Mind the gap.") == 1


def test_a_message_that_arrives_with_the_answer_is_still_delivered(harness):
    async def answer_while_a_message_comes(request):
        await HITLManager(agent.store, host=agent.host).asend("s", "Also say bye.")
        return "Hello."

    agent = harness.agent([answer_while_a_message_comes, "Hello, and bye."])
    assert agent.run("Greet.", session="s").answer == "Hello, and bye."


def test_middleware_nests_by_priority_around_every_part(harness, ledger):
    seen = []

    class Noting(Middleware):
        def __init__(self, name, priority):
            self.name, self.priority = name, priority

        async def run(self, session, call_next):
            seen.append(f"{self.name} run")
            return await call_next()

        async def tool(self, session, call, call_next):
            result = await call_next(call)
            return ToolResult(data=f"{self.name}({result.data})")

        async def rule(self, session, rule, check, call_next):
            seen.append(f"{self.name} {rule.name}")
            return await call_next(rule, check)

    class Plugin:
        @hookimpl
        def harness_middleware(self):
            return [Noting("inner", 2), Noting("outer", 1)]

    fine = rule(on="answer", name="fine")(lambda check: None)
    run = harness.use(noting=Plugin()).run([call("look"), "Done."], tools=[ledger.reader("look")], rules=[fine])
    assert run.result.trace[0]["data"] == "outer(inner(ok))"
    assert seen == ["outer run", "inner run", "outer fine", "inner fine"]


def test_an_observer_that_fails_is_logged_and_others_are_told(harness, caplog):
    told = []

    class Plugin:
        @hookimpl
        def harness_observers(self):
            return [Observer("broken", lambda event: 1 / 0), Observer("sound", told.append)]

    run = harness.use(watching=Plugin()).run(["Done."]).assert_completed()
    assert told == asyncio.run(run.agent.store.read(run.result.session))
    assert "Observer broken of plugin watching failed" in caplog.text


def test_an_observer_misses_no_later_event_when_a_run_is_cancelled_inside_it(harness):
    told = []

    async def watch(event):
        told.append(event)
        if event.type == "model_replied":  # which is committed together with the answer
            asyncio.current_task().cancel()
            await asyncio.sleep(0)

    class Plugin:
        @hookimpl
        def harness_observers(self):
            return [Observer("watch", watch)]

    store = MemoryStore()
    with pytest.raises(asyncio.CancelledError):
        harness.use(watching=Plugin()).run(["Done."], store=store)
    assert "answer_proposed" in [event.type for event in told]
    assert told == asyncio.run(store.read(told[0].session))


def test_a_reply_with_too_many_calls_is_refused(harness, ledger):
    harness.run([[call("look")] * 257, "Done."], tools=[ledger.reader("look")]).assert_model_saw("limits.reply_calls")
    assert ledger.runs == []
