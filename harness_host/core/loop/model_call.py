"""One step of a model-driven agent: bring the history up to date, call the model, and record its reply."""

import asyncio
import math
import time
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from harness_host.core.loop.binding import refresh_rules
from harness_host.core.loop.checking import check_task
from harness_host.core.loop.replies import mended
from harness_host.core.loop.run import Run
from harness_host.core.loop.unknown_outcomes import same_call_with_unknown_outcome
from harness_host.core.spec import events
from harness_host.core.spec.calls import Outcome, Strategy
from harness_host.core.spec.endings import Halt, TermReason
from harness_host.core.spec.errors import StoreError
from harness_host.core.spec.failures import Failure, ModelError
from harness_host.core.spec.messages import Message, ModelReply, ModelRequest, ToolCall, Usage, estimated_usage
from harness_host.core.util.calling import resolved
from harness_host.core.util.text import digest, shorten

_CUT_OFF = "Your reply was cut off at the output limit"
_LONGEST_ID = 40


class _TurnEnds(Exception):
    """The turn was paused or aborted during a wait for the model. The loop's next pass ends it."""


async def ask_model(run: Run) -> None:
    for each in run.lineage:  # so that agents which run at once cannot all take the last step
        each.state.steps_under_way += 1
    try:
        if not _is_paused(run):
            await add_notes(run)
            await deliver_messages(run)
        await run.journal.commit()
        run.emit(events.MODEL_CALLED, {})
        request = next_request(run, on_delta=partial(_stream, run))
        started = time.perf_counter()
        reply: ModelReply = await run.wrapped("model", partial(_with_retries, run))(request)
    except _TurnEnds:
        return
    except ModelError as error:
        raise Halt("failed", TermReason.MODEL_ERROR, str(error)) from error
    finally:
        for each in run.lineage:
            each.state.steps_under_way -= 1
    usage = _usage(request, reply)
    _record(run, reply, usage, latency_ms=(time.perf_counter() - started) * 1000)
    await _charge_ancestors(run, usage, steps=1)
    if reply.stop == "refusal":
        raise Halt("failed", TermReason.MODEL_ERROR, f"The model declined. {shorten(reply.message.text, 500)}".strip())


def _is_paused(run: Run) -> bool:
    """Whether the service is in the middle of a reply, such as a search of its own. Notes and messages then wait."""
    history, replies = run.state.history, run.state.events_of(events.MODEL_REPLIED)
    if history and history[-1].role == "tool":
        return bool(replies) and replies[-1].data["stop"] == "pause"
    return bool(history) and history[-1].role == "assistant"


async def call_aside(run: Run, request: ModelRequest) -> ModelReply:
    """A plugin's own call. It is no step, and nothing of it enters the history or the stream."""
    reply: ModelReply = await run.wrapped("model", partial(_with_retries, run))(request)
    usage = _usage(request, reply)
    run.journal.add(events.SPENT, events.Spent(usage=vars(usage), purpose=request.purpose))
    await _charge_ancestors(run, usage, steps=0)
    return reply


async def add_notes(run: Run) -> None:
    for provider in run.bound.providers:
        note = await resolved(provider.note(run.session))
        if not note:
            continue
        for name, text in ({"": note} if isinstance(note, str) else note).items():
            topic = f"{provider.name}:{name}"
            if run.note_digests.get(topic, (None, None))[0] != text:
                run.note_digests[topic] = text, digest(text)
            if text and run.state.conversation.notes.get(topic) != (mark := run.note_digests[topic][1]):
                run.journal.add(events.MESSAGE, events.MessageAdded(source="note", text=text, topic=topic, digest=mark))


async def deliver_messages(run: Run) -> None:
    for queued in list(run.state.inbox.values()):
        message = events.MessageAdded(source="sent", text=queued["text"], delivers=queued["id"])
        if queued["from"] == "user":
            refresh_rules(run)
            await check_task(run, queued["text"], queued["id"])
        else:
            message["text"] = f"Message from {queued['from']}: {queued['text']}"
        if "attachments" in queued:
            message["attachments"] = queued["attachments"]
        run.journal.add(events.MESSAGE, message)


def next_request(run: Run, **fields: Any) -> ModelRequest:
    conversation, agent = run.state.conversation, run.bound.agent
    options = agent.model_options or run.host.settings.model_options
    if options.tool_choice not in (None, "auto", "none") and run.state.stage.steps:
        options = options.model_copy(update={"tool_choice": None})  # forced for ever, it could never answer
    return ModelRequest(
        run.session.model,
        conversation.system,
        list(conversation.messages),
        conversation.tools,
        options,
        run.limits,
        output_schema=None if run.parent else agent.output_schema,
        **fields,
    )


def _stream(run: Run, kind: Literal["text", "reasoning"], text: str) -> None:
    run.emit(events.TEXT_DELTA if kind == "text" else events.REASONING_DELTA, events.Delta(text=text))


async def _with_retries(run: Run, request: ModelRequest) -> ModelReply:
    failures, first_failure = 0, 0.0
    while True:
        try:
            reply = await request.model.complete(request)
        except StoreError:
            raise
        except Exception as raised:
            error = raised if isinstance(raised, ModelError) else ModelError(Failure.of(raised))
        else:
            return mended(request, reply)
        failures, first_failure = failures + 1, first_failure or time.monotonic()
        error.category = error.category or await run.retry.aclassify(error.failure)
        seconds_left = request.limits.model_retry_seconds - (time.monotonic() - first_failure)
        if not (error.failure.status or error.failure.wait or _has_had_a_reply(run)):
            seconds_left = 0  # a service that has never been reached is more likely a wrong address than an outage
        delay = run.retry.model_delay(error.category, failures, error.failure.wait, seconds_left)
        run.journal.add(events.MODEL_FAILED, events.ModelFailed(error=str(error), category=error.category, delay=delay))
        await run.journal.commit()
        if delay is None:
            raise error
        await _count_down(run, delay, is_step=request.purpose == "step")


def _has_had_a_reply(run: Run) -> bool:
    return any(each.state.events_of(events.MODEL_REPLIED) for each in run.lineage)


async def _count_down(run: Run, seconds: float, is_step: bool) -> None:
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        if is_step and (run.root.pausing or any(each.state.abort for each in run.lineage)):
            raise _TurnEnds
        run.emit(events.PROGRESS, events.Progress(text=f"Retrying the model in {math.ceil(left)} s", call=None))
        await asyncio.sleep(min(left, 1))


def _usage(request: ModelRequest, reply: ModelReply) -> Usage:
    """Budgets must hold even if the service reports nothing, or leaves out the input."""
    usage = reply.usage
    if usage.input_tokens:
        return usage
    estimate = estimated_usage(request, reply.message)
    output_tokens = usage.output_tokens or estimate.output_tokens
    return replace(usage, input_tokens=estimate.input_tokens, output_tokens=output_tokens)


async def _charge_ancestors(run: Run, usage: Usage, steps: int) -> None:
    for ancestor in run.lineage[1:]:
        ancestor.journal.add(events.SPENT, events.Spent(usage=vars(usage), steps=steps, child=run.id))
    for each in run.lineage:
        await each.journal.commit()


def _record(run: Run, reply: ModelReply, usage: Usage, latency_ms: float) -> None:
    """The reply and what follows from it enter the journal together."""
    if len(reply.message.calls) > (most := run.limits.reply_calls):
        problem = f"Your reply had more than {most} calls (limits.reply_calls), so none was run."
        reply = replace(reply, message=Message("assistant", reply.message.text), stop="unreadable", problem=problem)
    calls = _sound_calls(run, reply)
    message = reply.message if calls == reply.message.calls else replace(reply.message, calls=calls)
    replied = events.ModelReplied(
        message=message.to_dict(),
        calls=[_key_and_strategy(run, call, index) for index, call in enumerate(calls)],
        usage={key: value for key, value in vars(usage).items() if value or (key, value) == ("cost", 0)},
        model=reply.model or run.session.model.name,
        stop=reply.stop,
        latency_ms=round(latency_ms, 2),
    )
    if reply.sources:
        replied["sources"] = list(reply.sources)
    if usage is not reply.usage:
        replied["estimated"] = True
    run.journal.add(events.MODEL_REPLIED, replied)
    if calls or reply.stop == "pause":
        return
    if reply.stop == "end" and reply.message.text.strip():
        text = run.state.history[-1].text  # as stored, which middleware may have changed
        data = run.bound.agent.answer_data(run.session, text) if reply.data is None else reply.data
        run.journal.add(events.ANSWER_PROPOSED, events.AnswerProposed(answer=text, data=data))
        return
    problems = {"length": f"{_CUT_OFF}. Say it more briefly.", "refusal": "Your reply was withheld. Try another way."}
    problem = reply.problem or problems.get(reply.stop, "Your reply was empty. Call a tool, or give your answer.")
    run.journal.add(events.MESSAGE, events.MessageAdded(source="feedback", text=problem, failure=True))


def _sound_calls(run: Run, reply: ModelReply) -> tuple[ToolCall, ...]:
    """Give each call an id of its own, and mark those that must not run."""
    calls: list[ToolCall] = []
    for call in reply.message.calls:
        is_used = call.id in run.state.all_calls or any(call.id == other.id for other in calls)
        if is_used or not 0 < len(call.id) <= _LONGEST_ID:
            call = replace(call, id=f"call_{digest(run.new_key(len(calls)))}")
        if reply.stop == "length" and len(calls) == len(reply.message.calls) - 1:
            call = replace(call, arguments={}, problem=f"{_CUT_OFF}, so this call was not run. Use smaller calls.")
        elif reply.stop in ("refusal", "unreadable"):
            call = replace(call, problem=reply.problem or "The reply was not usable, so this call was not run.")
        elif _deeper_than(call.arguments, run.limits.reply_depth):
            problem = f"The arguments are nested more than {run.limits.reply_depth} deep (limits.reply_depth)."
            call = replace(call, arguments={}, problem=problem)
        calls.append(call)
    return tuple(calls)


def _deeper_than(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_deeper_than(item, depth - 1) for item in items)


def _key_and_strategy(run: Run, call: ToolCall, index: int) -> dict[str, Any]:
    stage = run.state.stage
    last = stage.calls[-1] if stage.calls else None
    if last is None or last.outcome == Outcome.OK:
        strategy = Strategy.DIRECT
    elif last.tool == call.name:
        strategy = Strategy.RETRY_SAME if last.arguments == call.arguments else Strategy.RETRY_ADJUSTED
    else:
        strategy = Strategy.FALLBACK if call.name in stage.fallbacks.get(last.tool, ()) else Strategy.ALTERNATIVE
    if same := same_call_with_unknown_outcome(run, call.name, call.arguments):
        return {"key": same.key, "repeats_unknown": True, "strategy": strategy}
    return {"key": run.new_key(index), "strategy": strategy}
