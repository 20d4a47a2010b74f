"""Threads for blocking calls. Waking one costs more than most calls do, so as few are woken as will do."""

import asyncio
import contextvars
import os
import queue
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_IDLE_SECONDS = 2


class _Workers:
    """While a job waits, one worker is always on its way. So a job that blocks holds up no other."""

    def __init__(self) -> None:
        self._jobs = deque[Callable[[], None]]()
        self._on_its_way = threading.Lock()  # released by the worker, when it arrives
        self._idle = list[None]()  # an item for each worker that waits and has not been summoned
        self._summons = queue.SimpleQueue[None]()

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.append(job)
        try:
            self._summon()
        except RuntimeError:  # the system has no more threads
            with suppress(ValueError):  # unless a worker has taken the job meanwhile
                self._jobs.remove(job)
                raise

    def _summon(self) -> None:
        if not (self._jobs and self._on_its_way.acquire(blocking=False)):
            return None
        if self._claim_idle():
            return self._summons.put(None)
        try:
            threading.Thread(target=self._work, name="harness-worker", daemon=True).start()
        except RuntimeError:
            self._on_its_way.release()
            raise

    def _claim_idle(self) -> bool:
        try:
            self._idle.pop()
        except IndexError:
            return False
        return True

    def _work(self) -> None:
        while True:
            self._on_its_way.release()
            while self._run_next():
                pass
            self._idle.append(None)
            if not self._is_summoned():
                return

    def _run_next(self) -> bool:
        try:
            job = self._jobs.popleft()
        except IndexError:
            return False
        with suppress(RuntimeError):  # with no more threads, the others wait for this one
            self._summon()
        job()
        return True

    def _is_summoned(self) -> bool:
        while True:
            with suppress(queue.Empty):
                self._summons.get(timeout=_IDLE_SECONDS)
                return True
            if self._claim_idle():  # otherwise a summons has just been promised to this thread
                return False


class _Outbox:
    """Takes outcomes to one event loop, and wakes it once for all that are ready."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._is_due = loop, False
        self._ready = deque[tuple[asyncio.Future[Any], Callable[[Any], None], Any]]()

    def put(self, future: asyncio.Future[Any], settle: Callable[[Any], None], value: Any) -> None:
        self._ready.append((future, settle, value))
        if not self._is_due:
            self._is_due = True
            try:
                self._loop.call_soon_threadsafe(self._deliver)
            except RuntimeError:  # the run gave up on this call, and its loop has closed
                self._ready.clear()

    def _deliver(self) -> None:
        self._is_due = False
        while self._ready:
            future, settle, value = self._ready.popleft()
            if not future.done():
                settle(value)


_workers = _Workers()
_outbox_of = lru_cache(maxsize=8)(_Outbox)  # a second one for a loop would do no harm

if hasattr(os, "register_at_fork"):  # a forked process has none of its parent's threads
    os.register_at_fork(after_in_child=lambda: _Workers.__init__(_workers))


async def in_thread(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """Like `asyncio.to_thread`, but a call that never returns neither starves other calls nor blocks the exit."""
    return await start_in_thread(function, *arguments, **keywords)


def start_in_thread(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> asyncio.Future[T]:
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()
    outbox = _outbox_of(loop)

    def job() -> None:
        try:
            outbox.put(future, future.set_result, context.run(function, *arguments, **keywords))
        except (SystemExit, StopIteration) as error:  # a future cannot carry these
            outbox.put(future, future.set_exception, RuntimeError(repr(error)))
        except BaseException as error:
            outbox.put(future, future.set_exception, error)

    _workers.submit(job)
    return future


class LockPerLoop:
    """Lets the tasks of one event loop take turns at something that needs a thread.

    With a thread each, they would spend their time passing its lock and the interpreter's between them.
    """

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()

    def turn(self) -> asyncio.Lock:
        return self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())
