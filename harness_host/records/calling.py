"""Calls other people's code, sync or async, without letting it hold up the event loop or the exit."""

import asyncio
import contextvars
import inspect
import os
import queue
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")

_IDLE_SECONDS = 2
_jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
_idle = threading.Semaphore(0)


def _forget_workers() -> None:
    """A forked process has none of its parent's threads."""
    global _jobs, _idle
    _jobs, _idle = queue.SimpleQueue(), threading.Semaphore(0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)


def _work() -> None:
    while True:
        try:
            _jobs.get(timeout=_IDLE_SECONDS)()
        except queue.Empty:
            if _idle.acquire(blocking=False):  # otherwise a job has just been promised to this thread
                return


async def in_thread(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """Like `asyncio.to_thread`, but a call that never returns neither starves other calls nor blocks the exit."""
    loop, context = asyncio.get_running_loop(), contextvars.copy_context()
    future: asyncio.Future[T] = loop.create_future()

    def settle(setter: Callable[[Any], None], value: Any) -> None:
        if not future.done():
            setter(value)

    def job() -> None:
        outcome: tuple[Callable[[Any], None], Any]
        try:
            outcome = future.set_result, context.run(function, *arguments, **keywords)
        except (SystemExit, StopIteration) as error:  # a future cannot carry these
            outcome = future.set_exception, RuntimeError(repr(error))
        except BaseException as error:
            outcome = future.set_exception, error
        _idle.release()
        with suppress(RuntimeError):  # the run gave up on this call, and its loop has closed
            loop.call_soon_threadsafe(settle, *outcome)

    if not _idle.acquire(blocking=False):
        threading.Thread(target=_work, name="harness-worker", daemon=True).start()
    _jobs.put(job)
    return await future


class Line:
    """Lets the tasks of one event loop take turns at something that needs a thread.

    With a thread each, they would spend their time passing its lock and the interpreter's between them.
    """

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()

    def turn(self) -> asyncio.Lock:
        return self._locks.setdefault(asyncio.get_running_loop(), asyncio.Lock())


async def resolved(value: T | Awaitable[T]) -> T:
    awaitable: Any = value
    return await awaitable if hasattr(value, "__await__") else awaitable  # type: ignore[no-any-return]


async def call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Await an async function; run a sync one in a thread."""
    if inspect.isgeneratorfunction(function):  # its body runs only when it is read
        return await in_thread(lambda: list(function(*arguments, **keywords)))
    if not inspect.iscoroutinefunction(function):
        return await resolved(await in_thread(function, *arguments, **keywords))
    try:
        return await function(*arguments, **keywords)
    except SystemExit as error:
        raise RuntimeError(repr(error)) from error
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that it waited for was cancelled") from error


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run to the end from sync code, even where a loop is already running, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(asyncio.run, coroutine).result()
    return asyncio.run(coroutine)
