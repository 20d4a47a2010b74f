"""Group commit: writes that an event loop's sessions make at the same time share a transaction and a disk sync."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from harness_host.core.util.threads import LockPerLoop

T = TypeVar("T")


class Write(NamedTuple):
    work: Callable[[], Any]
    sync: bool
    done: asyncio.Future[Any]


# Returns each write's result, or the exception in its place.
Commit = Callable[[Sequence[Write]], Awaitable[Sequence[Any]]]


class Batches:
    def __init__(self, turns: LockPerLoop) -> None:
        self._turns = turns
        self._open: dict[asyncio.AbstractEventLoop, list[Write]] = {}
        self._tasks: set[asyncio.Task[None]] = set()  # a loop holds its tasks only weakly

    def add(self, work: Callable[[], T], sync: bool, commit: Commit) -> asyncio.Future[T]:
        loop = asyncio.get_running_loop()
        if loop not in self._open:
            batch = self._open[loop] = []
            self._tasks.add(task := loop.create_task(self._run(loop, commit)))
            task.add_done_callback(lambda _: self._end(task, batch))
        self._open[loop].append(write := Write(work, sync, loop.create_future()))
        return write.done

    async def _run(self, loop: asyncio.AbstractEventLoop, commit: Commit) -> None:
        async with self._turns.turn():
            batch = self._open.pop(loop)
            try:
                outcomes = await commit(batch)
            except Exception as error:  # such as having no thread to commit in
                outcomes = [error] * len(batch)
            for write, outcome in zip(batch, outcomes, strict=True):
                if not write.done.cancelled():
                    (write.done.set_exception if isinstance(outcome, Exception) else write.done.set_result)(outcome)

    def _end(self, task: asyncio.Task[None], batch: list[Write]) -> None:
        self._tasks.discard(task)
        if task.cancelled():  # as when the loop shuts down
            if self._open.get(task.get_loop()) is batch:
                del self._open[task.get_loop()]
            for write in batch:
                write.done.cancel()
