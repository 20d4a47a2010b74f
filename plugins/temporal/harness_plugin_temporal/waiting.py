"""Follows submitted sessions in the journal until each has a result."""

import asyncio
import math
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace

from harness_host import Event, OrchestrationResult, ReplayedState, SetupError, Store
from harness_plugin_temporal.connection import Connection, TemporalError
from harness_plugin_temporal.orders import SUBMITTED, Standing

_POLL_SECONDS = 0.1
_WORKFLOW_CHECK_SECONDS = 2
_CLOSING_SECONDS = 30


class Watch:
    """One session, of which each event is read once."""

    def __init__(self, store: Store, session: str) -> None:
        self._store, self.session = store, session
        self._state, self._seen = ReplayedState(session), 0

    async def refresh(self, listener: Callable[[Event], None] | None) -> None:
        if events := await self._store.read(self.session, self._seen):
            for event in events:
                self._state.apply(event)
            self._seen = events[-1].seq
        if not self._state.events[SUBMITTED.name]:
            raise SetupError(f"No session {self.session!r} was submitted to this store. `harness sessions` lists them.")
        if events:
            self.standing = Standing(self._state)
        for event in events:
            if listener and event.seq >= self._state.events[SUBMITTED.name][-1].seq:
                listener(event)


async def until_closed(store: Store, session: str, seconds: float = math.inf) -> None:
    """A worker records the end of a turn before it closes the session. Until then, nobody else can take it up."""
    deadline = time.monotonic() + min(seconds, _CLOSING_SECONDS)
    while time.monotonic() < deadline and await store.owner(session):
        await asyncio.sleep(_POLL_SECONDS / 5)


async def wait(
    store: Store,
    temporal: Connection,
    sessions: Iterable[str],
    *,
    timeout: float | None = None,
    for_humans: bool = False,
    on_result: Callable[[OrchestrationResult], None] | None = None,
    listener: Callable[[Event], None] | None = None,
) -> list[OrchestrationResult]:
    names = list(sessions)
    watches = {name: Watch(store, name) for name in names}
    results: dict[str, OrchestrationResult] = {}
    checked = time.monotonic()
    deadline = math.inf if timeout is None else checked + timeout
    lost: set[str] = set()
    while True:
        sweep = time.monotonic()
        is_late = sweep >= deadline
        for name, watch in list(watches.items()):
            await watch.refresh(listener)
            if watch.standing.has_ended or is_late or (watch.standing.needs_human and not for_humans):
                await until_closed(store, name, deadline - time.monotonic())
                results[name] = watch.standing.result()
            elif name in lost:
                error = (
                    "Its workflow is gone: it was terminated, or the workers use another --store. "
                    f"Continue with: harness submit --resume {name}"
                )
                results[name] = replace(watch.standing.result(), status="failed", reason="workflow_lost", error=error)
            else:
                continue
            del watches[name]
            if on_result:
                on_result(results[name])
        if not watches:
            return [results[name] for name in names]
        pause = max(_POLL_SECONDS, 4 * (time.monotonic() - sweep))  # a large batch must not load the database
        if sweep - checked >= _WORKFLOW_CHECK_SECONDS:
            checked = sweep
            with suppress(TemporalError):  # the sessions go on when it is back
                lost = await _without_workflow(temporal, watches)
        await asyncio.sleep(min(pause, deadline - time.monotonic()))


async def _without_workflow(temporal: Connection, watches: dict[str, Watch]) -> set[str]:
    """Asks about sessions in turn, up to the first that is well. That one goes to the back."""
    lost = set()
    for name in list(watches):
        if await temporal.is_running(name):
            watches[name] = watches.pop(name)
            break
        lost.add(name)
    return lost
