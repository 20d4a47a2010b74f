"""Runs a command's async work so that signals leave a valid session, and a journal that others can use."""

import asyncio
import os
import signal
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from harness_host.stores.database import Database

T = TypeVar("T")


def interruptible(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it. Ctrl-C or SIGTERM cancels it, and Ctrl-Z suspends the process only between writes to the journal."""

    async def main() -> T:
        task = asyncio.current_task()
        with suppress(NotImplementedError, RuntimeError):  # Windows, or not the main thread
            assert task
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
            if signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL:
                signal.signal(signal.SIGTSTP, _suspend)
        return await coroutine

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def _suspend(*_: object) -> None:
    with Database.between_writes() as is_idle:
        if is_idle:
            signal.signal(signal.SIGTSTP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTSTP)
            signal.signal(signal.SIGTSTP, _suspend)
        else:
            threading.Timer(0.005, os.kill, (os.getpid(), signal.SIGTSTP)).start()
