"""What a journal store must do, and the one that keeps everything in memory."""

from __future__ import annotations

import asyncio
import os
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from harness_host.records.errors import SessionBusy, StaleOwner
from harness_host.records.events import Event
from harness_host.records.text import shorten


@dataclass(frozen=True)
class SessionInfo:
    """A row of `harness sessions`. `status` stays `running` if the owner dies; `Store.owner` tells the two apart."""

    session: str
    updated: float = 0.0
    status: str = "new"
    reason: str | None = None
    task: str = ""
    parent: str | None = None

    @staticmethod
    def changes(events: Sequence[Event]) -> dict[str, Any]:
        """The fields that these events change. Most change none."""
        changed: dict[str, Any] = {}
        for event in events:
            match event.type:
                case "session_started":
                    changed.update(parent=event.data["parent"], task=shorten(event.data.get("task", ""), 200))
                case "turn_started":
                    changed.update(status="running", reason=None, task=shorten(event.data["task"], 200))
                case "resumed":
                    changed.update(status="running", reason=None)
                case "turn_ended":
                    changed.update(status=event.data["status"], reason=event.data["reason"])
                case _:
                    continue
            changed["updated"] = event.time
        return changed


def this_process() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}"


class Lease(ABC):
    """The right to write one session."""

    is_new = False  # set if the session is known to have no events, which spares reading them

    @abstractmethod
    async def append(self, events: Sequence[Event], *, sync: bool = False) -> None:
        """Store all the events or none, and set their `seq`. With `sync`, they survive a power cut.

        Raises `StaleOwner` if the session was taken over, and `StoreError` for any other fault.
        """

    def try_append(self, events: Sequence[Event]) -> bool:
        """Append at once if that takes no waiting, which spares the loop a turn."""
        return False

    def start_append(self, events: Sequence[Event], *, sync: bool = False) -> asyncio.Future[None]:
        """`append`, going on by itself. A store that has a future at hand can spare the loop a task."""
        return asyncio.ensure_future(self.append(events, sync=sync))

    @abstractmethod
    async def release(self) -> None:
        """Give the session up. One that got no events is forgotten."""


class Store(ABC):
    """Keeps sessions. One instance may be used from several threads and event loops."""

    @abstractmethod
    async def acquire(self, session: str) -> Lease:
        """Own a new or a known session. Raises `SessionBusy` while its owner is alive."""

    @abstractmethod
    async def owner(self, session: str) -> str | None:
        """Who holds the session, if anyone alive does."""

    @abstractmethod
    async def read(self, session: str, after: int = 0) -> list[Event]:
        """The events with a `seq` above `after`, in order. An unknown session has none."""

    @abstractmethod
    async def post(self, event: Event) -> bool:
        """Append one event, durably, without owning the session.

        Returns `False` if the session is unknown, or already has an event with that type and `ref`.
        """

    @abstractmethod
    async def find(self, type: str, ref: str) -> Event | None:
        """The event with that type and `ref`, in any session."""

    @abstractmethod
    async def unmatched(self, opening: str, closing: str, session: str | None = None) -> list[Event]:
        """The `opening` events whose session has no `closing` event with the same `ref`, oldest first."""

    @abstractmethod
    async def sessions(self, limit: int | None = None) -> list[SessionInfo]:
        """The sessions, most recently updated first."""

    @abstractmethod
    async def delete(self, session: str) -> bool:
        """Remove a session, and say whether there was one. Raises `SessionBusy` while it is owned."""

    def close(self) -> None:  # noqa: B027
        """Let go of connections and files."""


@dataclass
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
    """Sessions last as long as this object does."""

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
