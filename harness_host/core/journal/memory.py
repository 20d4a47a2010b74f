"""The store that keeps everything in memory."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import field, replace

from harness_host.core.spec.errors import SessionBusy, StaleOwner
from harness_host.core.spec.events import Event
from harness_host.core.spec.records import record
from harness_host.core.spec.store import Lease, SessionInfo, Store, this_process


@record()
class _Kept:
    info: SessionInfo
    events: list[Event] = field(default_factory=list)
    refs: dict[tuple[str, str], Event] = field(default_factory=dict)
    lease: Lease | None = None

    def add(self, events: Sequence[Event]) -> None:
        for event in events:
            self.events.append(event)
            event.seq = len(self.events)
            if event.ref:
                self.refs[event.type, event.ref] = event
        if changes := SessionInfo.changes(events):
            self.info = replace(self.info, **changes)


class MemoryStore(Store):
    """A journal in memory. Sessions last until they are deleted, or as long as this object does."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}
        self._lock = threading.Lock()

    async def acquire(self, session: str) -> Lease:
        with self._lock:
            kept = self._kept.setdefault(session, _Kept(SessionInfo(session)))
            if kept.lease:
                raise SessionBusy(session, this_process())
            kept.lease = _MemoryLease(self, kept)
            return kept.lease

    async def owner(self, session: str) -> str | None:
        return this_process() if any(kept.lease for kept in self._select(session)) else None

    async def read(self, session: str, after: int = 0) -> list[Event]:
        return [event for kept in self._select(session) for event in kept.events[after:]]

    async def post(self, event: Event) -> bool:
        with self._lock:
            kept = self._kept.get(event.session)
            if not kept or not kept.events or (event.type, event.ref) in kept.refs:
                return False
            kept.add([event])
            return True

    async def find(self, type: str, ref: str) -> Event | None:
        return next((kept.refs[type, ref] for kept in self._select(None) if (type, ref) in kept.refs), None)

    async def unmatched(self, opening: str, closing: str, session: str | None = None) -> list[Event]:
        events = [
            event
            for kept in self._select(session)
            for (type, ref), event in kept.refs.copy().items()
            if type == opening and (closing, ref) not in kept.refs
        ]
        return sorted(events, key=lambda event: event.time)

    async def sessions(self, limit: int | None = None) -> list[SessionInfo]:
        return sorted((kept.info for kept in self._select(None) if kept.events), key=lambda i: -i.updated)[:limit]

    async def delete(self, session: str) -> bool:
        with self._lock:
            if session in self._kept and self._kept[session].lease:
                raise SessionBusy(session, this_process())
            return self._kept.pop(session, None) is not None

    def _select(self, session: str | None) -> list[_Kept]:
        with self._lock:
            if session is None:
                return list(self._kept.values())
            return [self._kept[session]] if session in self._kept else []


class _MemoryLease(Lease):
    def __init__(self, store: MemoryStore, kept: _Kept) -> None:
        self._store, self._kept = store, kept

    async def append(self, events: Sequence[Event], *, sync: bool = False) -> None:
        self.try_append(events)

    def try_append(self, events: Sequence[Event]) -> bool:
        with self._store._lock:
            if self._kept.lease is not self:
                raise StaleOwner(self._kept.info.session)
            self._kept.add(events)
        return True

    async def release(self) -> None:
        with self._store._lock:
            if self._kept.lease is self:
                self._kept.lease = None
                if not self._kept.events:
                    del self._store._kept[self._kept.info.session]
