"""A session's events as its owner writes them: applied at once, and stored in batches."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from harness_host.core.journal.state import ReplayedState
from harness_host.core.spec.events import Data, Event, EventType
from harness_host.core.spec.store import Lease, Store
from harness_host.core.util.text import plain


class Journal:
    """Other processes may post decisions and messages meanwhile; each commit picks those up."""

    def __init__(
        self, store: Store, lease: Lease, session: str, announce: Callable[[Event, bool], Awaitable[None] | None]
    ) -> None:
        self.state = ReplayedState(session)
        self.rewrite: Callable[[str, dict[str, Any]], dict[str, Any]] | None = None
        self._store, self._lease = store, lease
        self._announce = announce  # given each committed event, and whether this run wrote it
        self._unsaved: list[Event] = []
        self._sent: list[Event] = []  # given to the store, and not yet confirmed
        self._news = deque[tuple[Event, bool]]()
        self._seen = 0
        self._lock = asyncio.Lock()
        self._writing: asyncio.Future[None] | None = None
        self._fault: Exception | None = None

    async def load(self) -> None:
        events = [] if self._lease.is_new else await self._store.read(self.state.session)
        for event in events:
            self.state.apply(event)
            self._seen = event.seq

    def add(self, type: EventType[Data], data: Data, ref: str | None = None) -> None:
        # The state is built from a round trip through JSON, so that it is the same after a resume.
        stored = self.rewrite(type.name, plain(data)) if self.rewrite else plain(data)
        event = Event(self.state.session, type.name, stored, time.time(), ref)
        self.state.apply(event)
        self._unsaved.append(event)

    async def commit(self, *, sync: bool = False) -> None:
        """If the caller is cancelled, the next commit carries on from where this one was."""
        if not (self._unsaved or self._sent or self._news or self._fault or self._lock.locked()):
            return
        async with self._lock:
            await self._flush(sync)
            while self._news:
                if told := self._announce(*self._news.popleft()):
                    await told

    async def refresh(self) -> None:
        """Commit, and look for what others have posted."""
        async with self._lock:
            await self._flush(False)
            self._absorb(await self._store.read(self.state.session, self._seen))
        await self.commit()

    async def _flush(self, sync: bool) -> None:
        if self._fault:  # the state is ahead of the store, so nothing more may be built on it
            raise self._fault
        try:
            if self._sent:  # left by a caller that was cancelled
                await self._confirm()
            if self._unsaved:
                events = self._sent = self._unsaved
                self._unsaved = []
                if sync or not self._lease.try_append(events):
                    self._writing = self._lease.start_append(events, sync=sync)
                await self._confirm()
        except Exception as error:
            self._fault = error
            raise

    async def _confirm(self) -> None:
        if writing := self._writing:
            try:
                await asyncio.shield(writing)
            except asyncio.CancelledError:  # there may be no next flush to collect its fault
                writing.add_done_callback(lambda done: done.cancelled() or done.exception())
                raise
        if missed := self._sent[0].seq - self._seen - 1:
            self._absorb((await self._store.read(self.state.session, self._seen))[:missed])
        events, self._sent, self._writing = self._sent, [], None
        self._seen = events[-1].seq
        self._news += [(event, True) for event in events]

    def _absorb(self, events: list[Event]) -> None:
        for event in events:
            self.state.apply(event)
            self._seen = event.seq
            self._news.append((event, False))
