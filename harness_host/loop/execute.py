"""Runs a call that the gate has let through: intent first, then the tool under its timeout, then retries."""

from __future__ import annotations

import asyncio
import inspect
import re
import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from harness_host.journal.calls import CallRecord, Outcome
from harness_host.loop.constrain import validated
from harness_host.loop.outcomes import finish
from harness_host.loop.running import RUNNING, Running
from harness_host.records import calling
from harness_host.records.errors import StoreError, ToolError, TransientError, describe
from harness_host.records.failures import ErrorCategory, Failure
from harness_host.records.messages import ToolCall
from harness_host.records.text import plain
from harness_host.records.tools import Action, Tool, ToolResult

if TYPE_CHECKING:
    from harness_host.loop.session import Session

_CLEAN_UP_SECONDS = 2
# After these, a request may have reached the other side.
_NO_REPLY = (
    r"(?i)(?<!column: )time[ds]?[ _-]?out|deadline|\b504\b|超时"
    r"|connection.{0,5}(reset|abort|closed|lost|broke)|(closed|reset) by|disconnect|broken.?pipe|连接.?(中断|重置)"
    r"|unexpected.eof|IncompleteRead|(EOF|Read|Write|Protocol|Payload)Error"
)


class ToolTimeout(TimeoutError):
    pass


class _ResultLost(Exception):
    """The tool may have done its work, but what it returned cannot be used."""


async def execute(session: Session, call: CallRecord, tool: Tool, action: Action) -> None:
    intent = {"id": call.id, "tool": tool.name, "effects": sorted(action.effects), "paths": action.paths}
    failures = 0
    while True:
        session.journal.add("call_started", intent)
        await session.journal.commit(sync=not tool.repeatable)
        started = time.perf_counter()
        result = await _attempt(session, call, tool)
        latency_ms = (time.perf_counter() - started) * 1000
        if result.success or isinstance(result.exception, ToolError):
            return finish(session, call, Outcome.OK if result.success else Outcome.INVALID, result, latency_ms)
        if isinstance(result.exception, _ResultLost):
            return finish(session, call, Outcome.INVALID if tool.read_only else Outcome.UNKNOWN, result, latency_ms)

        failures += 1
        failure = Failure.of(result.exception) if result.exception else Failure(message=result.error)
        category = await session.retry.aclassify(failure)
        declared = isinstance(result.exception, TransientError)
        if not tool.repeatable and not declared and _got_no_reply(result):
            return finish(session, call, Outcome.UNKNOWN, result, latency_ms, category)
        reported = declared or (result.exception is None and category == ErrorCategory.TRANSIENT)
        policy = _after_timeout(tool) if isinstance(result.exception, ToolTimeout) else category
        delay = session.retry.delay(policy, failures, failure.retry_after) if tool.repeatable or reported else None
        if delay is None:
            return finish(session, call, Outcome.FAILED, result, latency_ms, category)
        failed = {"id": call.id, "tool": tool.name, "error": result.error, "category": category}
        session.journal.add("attempt_failed", {**failed, "latency_ms": latency_ms, "delay": delay})
        await session.journal.commit()
        await asyncio.sleep(delay)


def _got_no_reply(result: ToolResult) -> bool:
    cause = result.exception.__cause__ if result.exception else None
    return re.search(_NO_REPLY, f"{result.error} {describe(cause) if cause else ''}") is not None


def _after_timeout(tool: Tool) -> ErrorCategory:
    """A timeout holds the run for long, so it gets one more try at most: none, if the first may still be writing."""
    could_be_stopped = inspect.iscoroutinefunction(tool.execute)
    return ErrorCategory.UNKNOWN if tool.read_only or could_be_stopped else ErrorCategory.PERMANENT


async def _attempt(session: Session, call: CallRecord, tool: Tool) -> ToolResult:
    try:
        invoke = session.host.wrapped(session, "tool", partial(_invoke, session, tool))
        result: ToolResult = await invoke(ToolCall(call.tool, call.arguments, call.id))
    except StoreError:
        raise
    except ToolError as error:
        return ToolResult(False, error=str(error), exception=error)
    except Exception as error:  # the result is withheld: the middleware may have been there to clean it
        return ToolResult(
            False, error=f"Middleware failed around the call: {describe(error)}.", exception=_ResultLost()
        )
    return result


async def _invoke(session: Session, tool: Tool, given: ToolCall) -> ToolResult:
    try:
        arguments = validated(tool, given.arguments, from_model=session.equipment.model is not None)
        if tool.parameters.takes_session:
            arguments["session"] = session
        returned = await _within_time(session, tool, arguments)
    except StoreError:
        raise
    except Exception as error:
        return ToolResult(False, error=describe(error), exception=error)
    result = returned if isinstance(returned, ToolResult) else ToolResult(data=returned)
    try:
        data = result.data if isinstance(result.data, str) else plain(result.data)
    except (ValueError, TypeError, RecursionError) as error:
        message = f"{tool.name} ran, but its result cannot be stored as JSON ({error}). It must return plain data."
        return ToolResult(False, error=message, exception=_ResultLost())
    return replace(result, data=data, error=None if result.success else str(result.error or f"{tool.name} failed."))


async def _within_time(session: Session, tool: Tool, arguments: dict[str, Any]) -> Any:
    """The tool runs in a task of its own, which can be left behind if it will not stop."""
    running: Running = RUNNING.get()  # type: ignore[assignment]
    running.restart()
    limit = tool.timeout or session.limits.tool_seconds
    task = asyncio.create_task(calling.call(tool.execute, **arguments))
    try:
        while not task.done():
            if (left := limit - running.seconds) <= 0:
                raise ToolTimeout(f"{tool.name} timed out after {limit:g} s.")
            await asyncio.wait([task], timeout=min(max(left, 0.01), 3600))
    finally:
        if not task.done():
            task.cancel()
            await asyncio.wait([task], timeout=_CLEAN_UP_SECONDS)
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
    if task.cancelled():  # by the tool itself; the run was not cancelled
        raise RuntimeError(f"{tool.name} was cancelled.")
    return task.result()
