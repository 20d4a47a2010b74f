"""A session's events as its owner writes them: applied at once, and stored in batches."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from harness_host.journal.state import LoopState
from harness_host.journal.store import Lease, Store
from harness_host.records.collector import collector_paused
from harness_host.records.errors import StoreError
from harness_host.records.events import Event
from harness_host.records.text import plain


class Journal:
    """Other processes may post decisions and messages meanwhile; each commit picks those up."""

    def __init__(
        self, store: Store, lease: Lease, session: str, announce: Callable[[Sequence[Event], bool], Awaitable[None]]
    ) -> None:
        self.state = LoopState(session)
        self.rewrite: Callable[[str, dict[str, Any]], dict[str, Any]] | None = None
        self._store, self._lease = store, lease
        self._announce = announce  # given committed events, and whether this run wrote them
        self._unsaved: list[Event] = []
        self._seen = 0
        self._lock = asyncio.Lock()
        self._writing: asyncio.Future[None] | None = None
        self._fault: StoreError | None = None

    async def load(self) -> None:
        events = [] if self._lease.is_new else await self._store.read(self.state.session)
        with collector_paused():
            for event in events:
                self.state.apply(event)
                self._seen = event.seq

    def add(self, type: str, data: dict[str, Any], ref: str | None = None) -> Event:
        # The state is built from a round trip through JSON, so that it is the same after a resume.
        data = self.rewrite(type, plain(data)) if self.rewrite else plain(data)
        event = Event(self.state.session, type, data, time.time(), ref)
        self.state.apply(event)
        self._unsaved.append(event)
        return event

    async def commit(self, *, sync: bool = False) -> None:
        async with self._lock:
            await self._flush(sync)

    async def refresh(self) -> None:
        """Commit, and look for what others have posted."""
        async with self._lock:
            await self._flush(False)
            await self._absorb(await self._store.read(self.state.session, self._seen))

    async def _flush(self, sync: bool) -> None:
        if self._writing and not self._writing.done():  # left by a caller that was cancelled
            await asyncio.shield(self._writing)
        if self._fault:  # the state is ahead of the store, so nothing more may be built on it
            raise self._fault
        events, self._unsaved = self._unsaved, []
        if not events:
            return
        try:
            written = not sync and self._lease.try_append(events)
        except StoreError as error:
            self._fault = error
            raise
        if written and events[0].seq == self._seen + 1:
            self._seen = events[-1].seq
            await self._announce(events, True)
        else:
            self._writing = asyncio.ensure_future(self._write(events, sync, written))
            await asyncio.shield(self._writing)
            if self._fault:
                raise self._fault

    async def _write(self, events: list[Event], sync: bool, written: bool) -> None:
        try:
            if not written:
                await self._lease.append(events, sync=sync)
            if missed := events[0].seq - self._seen - 1:
                await self._absorb((await self._store.read(self.state.session, self._seen))[:missed])
        except StoreError as error:
            self._fault = error  # not raised here, since a cancelled caller would never collect it
            return
        self._seen = events[-1].seq
        await self._announce(events, True)

    async def _absorb(self, events: list[Event]) -> None:
        for event in events:
            self.state.apply(event)
            self._seen = event.seq
        await self._announce(events, False)
