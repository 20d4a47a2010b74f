"""Lets an interrupted run exit even while another process holds its store."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from harness_host.core.spec.store import Store


async def unless_stalled(store: Store, work: Coroutine[Any, Any, object]) -> None:
    """Finish the last writes of an interrupted run, or give them up if another process holds the store.

    Giving up is as safe as a kill.
    """
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=0.5))[0]:
            if store.is_stalled:
                return
        task.result()
    finally:
        task.cancel()
