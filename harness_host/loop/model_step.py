"""One step of a model-driven agent: bring the history up to date, call the model, and record its reply."""

from __future__ import annotations

import asyncio
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from harness_host.journal.calls import Outcome, Strategy
from harness_host.loop.halt import Halt
from harness_host.loop.outcomes import unknown_twin
from harness_host.loop.verify import verify_task
from harness_host.records.calling import resolved
from harness_host.records.conditions import TermReason
from harness_host.records.errors import StoreError
from harness_host.records.failures import Failure, ModelError
from harness_host.records.messages import Message, ModelReply, ModelRequest, ToolCall, Usage
from harness_host.records.text import digest, shorten

if TYPE_CHECKING:
    from harness_host.loop.session import Session

_CUT_OFF = "Your reply was cut off at the output limit"
_LONGEST_ID = 40


async def ask_model(session: Session) -> None:
    for each in session.lineage:  # so that agents which run at once cannot all take the last step
        each.state.steps_under_way += 1
    try:
        reply, latency_ms = await _next_reply(session)
    finally:
        for each in session.lineage:
            each.state.steps_under_way -= 1
    _record(session, reply, latency_ms)
    await _share(session, reply.usage, steps=1)
    if reply.stop == "refusal":
        raise Halt("failed", TermReason.MODEL_ERROR, f"The model declined. {shorten(reply.message.text, 500)}".strip())


async def _next_reply(session: Session) -> tuple[ModelReply, float]:
    if not session.state.history or session.state.history[-1].role != "assistant":  # a paused reply is resumed as is
        await add_notes(session)
        await deliver(session)
    await session.journal.commit()
    session.emit("model_called", {})
    started = time.perf_counter()
    try:
        reply = await call_model(session, session.request())
    except ModelError as error:
        raise Halt("failed", TermReason.MODEL_ERROR, str(error)) from error
    return reply, (time.perf_counter() - started) * 1000


async def add_notes(session: Session) -> None:
    for provider in session.equipment.providers:
        if note := await resolved(provider.note(session)):
            for topic, text in ({"": note} if isinstance(note, str) else note).items():
                topic = f"{provider.name}:{topic}"
                if text and session.state.conversation.notes.get(topic) != (mark := _mark(session, topic, text)):
                    session.journal.add("message", {"source": "note", "text": text, "topic": topic, "digest": mark})


def _mark(session: Session, topic: str, text: str) -> str:
    """A digest of the text, kept so that an unchanged note costs a step no hashing."""
    known = session.local.get(topic)
    if not known or known[0] != text:
        known = session.local[topic] = text, digest(text)
    return str(known[1])


async def deliver(session: Session) -> None:
    for queued in list(session.state.inbox.values()):
        if queued["from"] == "user":
            await verify_task(session, queued["text"], queued["id"])
        text = queued["text"] if queued["from"] == "user" else f"Message from {queued['from']}: {queued['text']}"
        session.journal.add("message", {"source": "sent", "text": text, "delivers": queued["id"]})


async def call_model(session: Session, request: ModelRequest) -> ModelReply:
    reply: ModelReply = await session.host.wrapped(session, "model", partial(_with_retries, session))(request)
    if request.purpose != "step":
        session.journal.add("spent", {"usage": vars(reply.usage), "purpose": request.purpose})
        await _share(session, reply.usage, steps=0)
    return reply


async def _share(session: Session, usage: Usage, steps: int) -> None:
    for ancestor in session.lineage[1:]:
        ancestor.journal.add("spent", {"usage": vars(usage), "steps": steps, "child": session.id})
    for each in session.lineage:
        await each.journal.commit()


async def _with_retries(session: Session, request: ModelRequest) -> ModelReply:
    failures = 0
    while True:
        try:
            return await request.model.complete(request)
        except StoreError:
            raise
        except Exception as raised:
            error = raised if isinstance(raised, ModelError) else ModelError(Failure.of(raised))
        failures += 1
        error.category = error.category or await session.retry.aclassify(error.failure)
        delay = session.retry.delay(error.category, failures, error.failure.retry_after)
        session.journal.add("model_failed", {"error": str(error), "category": error.category, "delay": delay})
        await session.journal.commit()
        if delay is None:
            raise error
        await asyncio.sleep(delay)


def _record(session: Session, reply: ModelReply, latency_ms: float) -> None:
    """The reply and what follows from it enter the journal together."""
    if len(reply.message.calls) > (most := session.limits.reply_calls):
        problem = f"Your reply had more than {most} calls (limits.reply_calls), so none was run."
        reply = replace(reply, message=Message("assistant", reply.message.text), stop="unreadable", problem=problem)
    calls = _sound_calls(session, reply)
    message = replace(reply.message, calls=calls)
    data = {
        "message": message.to_dict(),
        "calls": [_lineage_of(session, call, index) for index, call in enumerate(calls)],
        "usage": {key: value for key, value in vars(reply.usage).items() if value or (key, value) == ("cost", 0)},
        "model": reply.model or session.model.name,
        "stop": reply.stop,
        "latency_ms": round(latency_ms, 2),
    }
    session.journal.add("model_replied", data | ({"sources": reply.sources} if reply.sources else {}))
    if calls or reply.stop == "pause":
        return
    if reply.stop == "end" and message.text.strip():
        text = session.state.history[-1].text  # as stored, which middleware may have changed
        structured = session.agent.answer_data(session, text) if reply.data is None else reply.data
        session.journal.add("answer_proposed", {"answer": text, "data": structured})
        return
    problems = {"length": f"{_CUT_OFF}. Say it more briefly.", "refusal": "Your reply was withheld. Try another way."}
    problem = reply.problem or problems.get(reply.stop, "Your reply was empty. Call a tool, or give your answer.")
    session.journal.add("message", {"source": "feedback", "text": problem, "failure": True})


def _sound_calls(session: Session, reply: ModelReply) -> tuple[ToolCall, ...]:
    """Give each call an id of its own, and mark those that must not run."""
    calls: list[ToolCall] = []
    for call in reply.message.calls:
        used = call.id in session.state.all_calls or any(call.id == other.id for other in calls)
        if used or not 0 < len(call.id) <= _LONGEST_ID:
            call = replace(call, id=f"call_{digest(session.new_key(len(calls)))}")
        if reply.stop == "length" and len(calls) == len(reply.message.calls) - 1:
            call = replace(call, arguments={}, problem=f"{_CUT_OFF}, so this call was not run. Use smaller calls.")
        elif reply.stop in ("refusal", "unreadable"):
            call = replace(call, problem=reply.problem or "The reply was not usable, so this call was not run.")
        elif _deeper_than(call.arguments, session.limits.reply_depth):
            problem = f"The arguments are nested more than {session.limits.reply_depth} deep (limits.reply_depth)."
            call = replace(call, arguments={}, problem=problem)
        calls.append(call)
    return tuple(calls)


def _deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    return depth == 0 or any(_deeper_than(v, depth - 1) for v in (value.values() if isinstance(value, dict) else value))


def _lineage_of(session: Session, call: ToolCall, index: int) -> dict[str, Any]:
    """The call's key, and how it relates to a failure in the step before."""
    twin = unknown_twin(session, call.name, call.arguments)
    last = session.state.stage.calls[-1] if session.state.stage.calls else None
    if last is None or last.outcome == Outcome.OK:
        strategy = Strategy.DIRECT
    elif last.tool == call.name:
        strategy = Strategy.RETRY_SAME if last.arguments == call.arguments else Strategy.RETRY_ADJUSTED
    else:
        is_fallback = call.name in session.state.stage.fallbacks.get(last.tool, ())
        strategy = Strategy.FALLBACK if is_fallback else Strategy.ALTERNATIVE
    identity = {"key": twin.key, "repeats_unknown": True} if twin else {"key": session.new_key(index)}
    return {**identity, "strategy": strategy}
