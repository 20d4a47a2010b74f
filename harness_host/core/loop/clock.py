"""The call that the present task or thread belongs to, and its clock."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from harness_host.core.spec.calls import CallRecord
from harness_host.core.spec.tools import Tool
from harness_host.core.util import calling

_CLEAN_UP_SECONDS = 2


class ToolTimeout(TimeoutError):
    pass


class CallClock:
    def __init__(self, call: CallRecord) -> None:
        self.call = call
        self._waits = 0
        self.restart()

    def restart(self) -> None:
        self._spent, self._since = 0.0, time.monotonic()

    @property
    def seconds(self) -> float:
        """How long the call has run, not counting waits for a human or a child."""
        return self._spent + (0 if self._waits else time.monotonic() - self._since)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._spent = self.seconds
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            self._since = time.monotonic()


CALL_CLOCK: ContextVar[CallClock | None] = ContextVar("harness_call", default=None)


def off_the_clock() -> AbstractContextManager[None]:
    return clock.paused() if (clock := CALL_CLOCK.get()) else nullcontext()


async def within_time(tool: Tool, arguments: dict[str, Any], seconds: float) -> Any:
    """Run the tool in a task or a thread of its own, which can be left behind if it will not stop."""
    clock = CALL_CLOCK.get()
    assert clock
    clock.restart()
    returned = await _result_of(calling.start(tool.execute, **arguments), tool, clock, seconds)
    if hasattr(returned, "__await__"):
        return await _result_of(asyncio.ensure_future(returned), tool, clock, seconds)
    return returned


async def _result_of(work: asyncio.Future[Any], tool: Tool, clock: CallClock, seconds: float) -> Any:
    loop, run = asyncio.get_running_loop(), asyncio.current_task()
    assert run
    outlived = run.cancelling()  # the caller may have caught a cancellation and gone on
    waiting = asyncio.shield(work) if isinstance(work, asyncio.Task) else work  # a task may resist being cancelled
    timer: asyncio.TimerHandle

    def give_up_if_due() -> None:
        nonlocal timer
        if (left := seconds - clock.seconds) > 0:  # the clock stands still while a human is asked
            timer = loop.call_later(min(max(left, 0.01), 3600), give_up_if_due)
        elif not work.done():
            waiting.cancel()

    timer = loop.call_later(min(seconds - clock.seconds, 3600), give_up_if_due)
    try:
        return await waiting
    except asyncio.CancelledError:
        if clock.seconds >= seconds and run.cancelling() == outlived:
            raise ToolTimeout(f"{tool.name} timed out after {seconds:g} s.") from None
        if run.cancelling():
            raise
        raise RuntimeError(f"{tool.name} was cancelled.") from None  # by the tool itself
    finally:
        timer.cancel()
        if not work.done():
            work.cancel()
            await asyncio.wait([work], timeout=_CLEAN_UP_SECONDS)
            work.add_done_callback(lambda done: done.cancelled() or done.exception())
