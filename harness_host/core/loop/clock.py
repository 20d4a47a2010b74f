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
    try:
        while not work.done():
            if (left := seconds - clock.seconds) <= 0:
                raise ToolTimeout(f"{tool.name} timed out after {seconds:g} s.")
            await asyncio.wait([work], timeout=min(max(left, 0.01), 3600))
    finally:
        if not work.done():
            work.cancel()
            await asyncio.wait([work], timeout=_CLEAN_UP_SECONDS)
            work.add_done_callback(lambda done: done.cancelled() or done.exception())
    if work.cancelled():  # by the tool itself; the run was not cancelled
        raise RuntimeError(f"{tool.name} was cancelled.")
    return work.result()
