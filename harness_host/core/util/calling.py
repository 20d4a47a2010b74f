"""Calls other people's code, sync or async, without letting it hold up the event loop or the exit."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from harness_host.core.util.threads import start_in_thread

T = TypeVar("T")


async def resolved(value: T | Awaitable[T]) -> T:
    """Await `value` if it is awaitable, and otherwise return it."""
    awaitable: Any = value
    return await awaitable if hasattr(value, "__await__") else awaitable  # type: ignore[no-any-return]


async def call(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Await an async function; run a sync one in a thread."""
    if not inspect.iscoroutinefunction(function):
        return await resolved(await start(function, *arguments, **keywords))
    try:
        return await function(*arguments, **keywords)
    except SystemExit as error:
        raise RuntimeError(repr(error)) from error
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise RuntimeError("something that it waited for was cancelled") from error


def start(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> asyncio.Future[Any]:
    """Start an async function in a task, or a sync one in a thread. A sync one may return something to await."""
    if inspect.iscoroutinefunction(function):
        return asyncio.create_task(call(function, *arguments, **keywords))
    if inspect.isgeneratorfunction(function):  # its body runs only when it is read
        return start_in_thread(lambda: list(function(*arguments, **keywords)))
    return start_in_thread(function, *arguments, **keywords)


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
