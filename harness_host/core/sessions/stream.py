"""A run as an iterator."""

import asyncio
import contextvars
import queue
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing
from typing import Generic

from harness_host.core.loop.run import Listener
from harness_host.core.spec.events import RESULT, Event
from harness_host.core.spec.result import OrchestrationResult, Output


class Stream(Generic[Output]):
    """A run's events as they happen, for `for` or `async for`. Leaving the loop early interrupts the run.

    `harness_host.events` has their types. The last is `result`, and then `result` is set.
    """

    result: OrchestrationResult[Output]

    def __init__(self, start: Callable[[Listener], Awaitable[OrchestrationResult[Output]]]) -> None:
        self._start = start

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        run = asyncio.ensure_future(self._start(events.put_nowait))
        run.add_done_callback(lambda _: events.put_nowait(None))
        try:
            last = None
            while event := await events.get():
                yield (last := event)
            self.result = run.result()
            yield Event(self.result.session, RESULT.name, self.result.to_dict(), last.time if last else 0.0)
        finally:
            if run.cancel():
                await asyncio.wait([run])

    def __iter__(self) -> Iterator[Event]:
        # In a thread, so that the run goes on, and its clocks stay right, while the reader is busy.
        events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        left: Future[None] = Future()

        async def relay() -> None:
            task = asyncio.current_task()
            assert task
            asyncio.wrap_future(left).add_done_callback(lambda _: task.cancel())
            async with aclosing(self.__aiter__()) as source:
                async for event in source:
                    events.put(event)

        with ThreadPoolExecutor(1) as pool:
            run = pool.submit(contextvars.copy_context().run, asyncio.run, relay())
            run.add_done_callback(lambda _: events.put(None))
            try:
                yield from iter(events.get, None)
                run.result()
            finally:
                if not run.done():
                    left.set_result(None)
