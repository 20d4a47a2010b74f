"""A tool call, from top to bottom: describe it, check it, ask, commit the intent, run it, record it, verify it.

Each call is taken on from wherever the journal left it.
"""

import asyncio
import inspect
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

from harness_host.core.loop import checking, human
from harness_host.core.loop.clock import CALL_CLOCK, CallClock, ToolTimeout, within_time
from harness_host.core.loop.outcomes import Ending, cut_short, record_outcome
from harness_host.core.loop.run import Run
from harness_host.core.loop.unknown_outcomes import (
    close_letters_of,
    question_before_repeat,
    same_call_with_unknown_outcome,
)
from harness_host.core.spec import events
from harness_host.core.spec.calls import CallRecord, Outcome
from harness_host.core.spec.checks import Check
from harness_host.core.spec.endings import Waiting
from harness_host.core.spec.errors import OutcomeUnknown, StoreError, ToolError, TransientError, describe
from harness_host.core.spec.failures import ErrorCategory, Failure
from harness_host.core.spec.messages import ToolCall
from harness_host.core.spec.rules import Finding, list_failures
from harness_host.core.spec.tools import Action, Tool, ToolResult
from harness_host.core.util import calling
from harness_host.core.util.text import as_text, head_and_tail, plain


class _Refused(Exception):
    def __init__(self, outcome: Outcome, message: str) -> None:
        self.ending = Ending(outcome, ToolResult(False, error=message))


class _ResultLost(Exception):
    """The tool may have done its work, but what it returned cannot be used."""


async def run_calls(run: Run) -> None:
    """Run the next group of the step's calls."""
    if not run.state.stages:  # they are results that an earlier turn left unchecked
        run.bound = run.agent_named(run.state.open_calls[0].agent)
    group = list(_next_group(run))
    if len(group) == 1:
        await _run_call(run, group[0])
        return
    endings = await asyncio.gather(*(_run_call(run, call) for call in group), return_exceptions=True)
    if errors := [ending for ending in endings if ending]:
        raise min(errors, key=lambda error: isinstance(error, Waiting))


def _next_group(run: Run) -> Iterator[CallRecord]:
    """Calls that change nothing here and are safe to repeat run together. Any other runs alone, in its turn."""
    unsettled = [call for call in run.state.open_calls if not call.settled]
    for index, call in enumerate(unsettled[: run.limits.parallel_calls]):
        tool = run.bound.tools.get(call.tool)
        shares = not tool or _changes_nothing(tool)
        if shares or index == 0:
            yield call
        if not shares:
            return


def _changes_nothing(tool: Tool) -> bool:
    if not tool.declared_effects:
        return not tool.parameters.takes_session  # otherwise the session is what it changes
    return tool.repeatable and tool.declared_effects <= {"read", "network"}


async def _run_call(run: Run, call: CallRecord) -> None:
    token = CALL_CLOCK.set(CallClock(call))
    try:
        if call.outcome is None:
            record_outcome(run.journal, call, await _outcome_of(run, call), run.limits, run.bound.tools)
            await human.withdraw(run, human.requests_about(run, call))
        feedback = human.notes_on(run, call)
        if call.outcome == Outcome.OK:
            await close_letters_of(run, call, "A later try succeeded.")
        if call.outcome == Outcome.OK or (call.attempts and "write" in call.effects):
            feedback += _in_words(await checking.check_result(run, call))
        if call.outcome not in (Outcome.OK, Outcome.INTERRUPTED) and (hint := run.state.next_strategy()[1]):
            feedback.append(hint)
        settled = events.CallSettled(id=call.id)
        if feedback:
            settled["feedback"] = run.session.bounded("\n".join(feedback))
        run.journal.add(events.CALL_SETTLED, settled)
        await run.journal.commit()
    finally:
        CALL_CLOCK.reset(token)


def _in_words(findings: list[Finding]) -> list[str]:
    lines = [f"Warning from {finding}" for finding in findings if finding.status == "warn"]
    if failures := list_failures(findings):
        lines.append(f"This failed a check, and must be put right before you finish.\n{failures}")
    return lines


async def _outcome_of(run: Run, call: CallRecord) -> Ending:
    tool = run.bound.tools.get(call.tool)
    if call.in_flight and not (call.repeatable or (tool and tool.repeatable)):
        return cut_short(call, "its process ended")
    try:
        action = await _admit(run, call)
    except _Refused as refusal:
        return refusal.ending
    return await _execute(run, call, run.bound.tools[call.tool], action)


# Describe, check and ask


async def _admit(run: Run, call: CallRecord) -> Action:
    """What the call will do, once nothing stands in its way. The caller must record the intent without awaiting."""
    while True:  # a human takes time, so everything is looked at again after each answer
        async with run.root.one_admission:
            action = await _describe(run, call.tool, call.arguments, call.id, call.problem)
            findings = await _check(run, call, action)
            asks = [finding for finding in findings if finding.status == "ask"]
            if refusal := await human.earlier_refusal(run, call, action, asks):
                raise _Refused(*refusal)
            if not (undecided := human.undecided(run, call, asks)):
                checking.record(run, "tool_call", [each for each in findings if each not in asks], call=call)
                return action
        await human.ask_about_call(run, call, action, undecided[0])


async def objections(run: Run, tool: str, arguments: dict[str, Any]) -> list[Finding]:
    """What the rules would say against a call that nobody has made."""
    try:
        action = await _describe(run, tool, arguments)
    except _Refused as refusal:
        return [Finding("arguments", "tool_call", "fail", refusal.ending.result.error or "", tool=tool)]
    findings = await run.verifier.check(await _check_of(run, tool, arguments, action, None))
    return [finding for finding in findings if finding.status != "pass"]


async def _describe(run: Run, name: str, arguments: dict[str, Any], id: str = "", problem: str | None = None) -> Action:
    if problem:
        raise _Refused(Outcome.INVALID, problem)
    if not (tool := run.bound.tools.get(name)):
        known = ", ".join(run.bound.tools) or "none"
        raise _Refused(Outcome.INVALID, f"There is no tool named {name!r}. The tools are: {known}.")

    async def ask_tool(given: ToolCall) -> Action:
        valid = _validated(run, tool, given.arguments)
        if getattr(tool.describe, "__func__", None) is Tool.describe:  # which spares a thread
            return Action(tool.declared_effects)
        async with asyncio.timeout(run.limits.tool_seconds):
            return cast(Action, await calling.call(tool.describe, valid, run.session))

    try:
        return cast(Action, await run.wrapped("describe", ask_tool)(ToolCall(name, arguments, id)))
    except Exception as error:
        raise _Refused(Outcome.INVALID, describe(error)) from None


def _validated(run: Run, tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """A pipeline may also fill parameters that the schema does not show; a model may not."""
    arguments = plain(arguments)  # the tool's own copy
    hidden = () if run.bound.model else arguments.keys() - tool.spec.parameters["properties"].keys()
    passed = {key: arguments.pop(key) for key in hidden if tool.parameters.accepts(key)}
    return passed | tool.parameters.validate(arguments)


async def _check_of(run: Run, tool: str, arguments: dict[str, Any], action: Action, call: CallRecord | None) -> Check:
    record = await checking.record_so_far(run, call)
    return Check("tool_call", arguments, tool, arguments, action, **record)


async def _check(run: Run, call: CallRecord, action: Action) -> list[Finding]:
    """What the rules have against the call, unless that refuses it."""
    said = await run.verifier.check(await _check_of(run, call.tool, call.arguments, action, call))
    findings = [finding for finding in said if finding.status != "pass"]
    # A pipeline repeats such a call only on a human's word; nothing but a human can allow a model to.
    is_repeat = call.repeats_unknown or any(each.rule == "outcome_unknown" for each in human.requests_about(run, call))
    if is_repeat or (run.bound.model and same_call_with_unknown_outcome(run, call.tool, call.arguments)):
        message = question_before_repeat(run, call)
        findings.append(Finding("outcome_unknown", "tool_call", "ask", message, step=call.step, tool=call.tool))
    human.fail_if_nobody_may_be_asked(run, findings)
    if any(finding.failed for finding in findings):
        checking.record(run, "tool_call", [each for each in findings if each.status != "ask"], call=call)
        raise _Refused(Outcome.BLOCKED, f"The call was refused.\n{list_failures(findings)}")
    return findings


# Commit the intent, and run


async def _execute(run: Run, call: CallRecord, tool: Tool, action: Action) -> Ending:
    repeatable = tool.repeatable or set(action.effects) == {"read"}
    intent = cast(events.CallStarted, {"id": call.id, "tool": tool.name, **action.to_dict(), "repeatable": repeatable})
    failures = 0
    while True:
        run.journal.add(events.CALL_STARTED, intent)
        await run.journal.commit(sync=not repeatable)
        started = time.perf_counter()
        result = await _attempt(run, call, tool)
        latency_ms = (time.perf_counter() - started) * 1000
        match result.exception:
            case _ if result.success:
                return Ending(Outcome.OK, result, latency_ms)
            case ToolError():
                return Ending(Outcome.INVALID, result, latency_ms)
            case _ResultLost():
                return Ending(Outcome.INVALID if tool.read_only else Outcome.UNKNOWN, result, latency_ms)
            case OutcomeUnknown():
                return Ending(Outcome.UNKNOWN, result, latency_ms)

        failures += 1
        failure = Failure.of(result.exception) if result.exception else Failure(message=result.error)
        category = await run.retry.aclassify(failure)
        did_nothing = isinstance(result.exception, TransientError)
        if not (repeatable or did_nothing) and failure.got_no_reply:
            return Ending(Outcome.UNKNOWN, result, latency_ms, category)
        may_retry = repeatable or did_nothing or (result.exception is None and category == ErrorCategory.TRANSIENT)
        policy = _after_timeout(tool) if isinstance(result.exception, ToolTimeout) else category
        if not may_retry or (delay := run.retry.delay(policy, failures, failure.retry_after)) is None:
            return Ending(Outcome.FAILED, result, latency_ms, category)
        failed = events.AttemptFailed(
            id=call.id, tool=tool.name, error=result.error or "", category=category, latency_ms=latency_ms, delay=delay
        )
        run.journal.add(events.ATTEMPT_FAILED, failed)
        await run.journal.commit()
        await asyncio.sleep(delay)


def _after_timeout(tool: Tool) -> ErrorCategory:
    """A timeout holds the run for long, so it gets one more try at most: none, if the first may still be writing."""
    could_be_stopped = inspect.iscoroutinefunction(tool.execute)
    return ErrorCategory.UNKNOWN if tool.read_only or could_be_stopped else ErrorCategory.PERMANENT


async def _attempt(run: Run, call: CallRecord, tool: Tool) -> ToolResult:
    try:
        invoke = run.wrapped("tool", partial(_invoke, run, call, tool))
        return cast(ToolResult, await invoke(ToolCall(call.tool, call.arguments, call.id)))
    except StoreError:
        raise
    except ToolError as error:
        return ToolResult(False, error=str(error), exception=error)
    except Exception as error:  # the result is withheld: the middleware may have been there to clean it
        return _lost(f"Middleware failed around the call: {describe(error)}.")


async def _invoke(run: Run, call: CallRecord, tool: Tool, given: ToolCall) -> ToolResult:
    try:
        arguments = _validated(run, tool, given.arguments)
        if tool.parameters.takes_session:
            arguments["session"] = run.session
        returned = await within_time(tool, arguments, tool.timeout or run.limits.tool_seconds)
    except StoreError:
        raise
    except Exception as error:
        return ToolResult(False, error=head_and_tail(describe(error), run.limits.stored_characters), exception=error)
    return _storable(run, call, returned if isinstance(returned, ToolResult) else ToolResult(data=returned))


def _storable(run: Run, call: CallRecord, result: ToolResult) -> ToolResult:
    """The result as plain JSON of a bounded size. Rules and later steps must never take a part for the whole."""
    most = run.limits.stored_characters
    try:
        text = as_text(result.data)
        data = head_and_tail(text, most) if len(text) > most or isinstance(result.data, str) else plain(result.data)
    except (ValueError, TypeError, RecursionError) as error:
        return _lost(f"{call.tool} ran, but its result cannot be stored as JSON ({error}). It must return plain data.")
    if len(text) > most and (call.position is not None or run.verifier.covering("tool_result", call.tool)):
        return _lost(f"{call.tool} ran, but its result has more than {most:,} characters (limits.stored_characters).")
    problem = None if result.success else head_and_tail(str(result.error or f"{call.tool} failed."), most)
    return replace(result, data=data, error=problem, text=result.text and head_and_tail(result.text, most))


def _lost(message: str) -> ToolResult:
    return ToolResult(False, error=message, exception=_ResultLost())
