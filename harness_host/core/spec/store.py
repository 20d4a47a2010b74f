"""What a journal store must do."""

from __future__ import annotations

import asyncio
import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from harness_host.core.spec.events import Event
from harness_host.core.spec.records import record
from harness_host.core.util.text import shorten


@record(frozen=True)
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
    """Names this process, for a store to say who owns a session."""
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

    files: Sequence[Path] = ()  # where it keeps them on this machine; the agent's tools are kept away from these
    is_stalled = False  # set while a write waits for another process, so that an interrupted run need not wait too

    @abstractmethod
    async def acquire(self, session: str) -> Lease:
        """Own a new or a known session. Raises `SessionBusy` while its owner is alive."""

    @abstractmethod
    async def owner(self, session: str) -> str | None:
        """Who holds the session, if anyone alive does."""

    @abstractmethod
    async def read(self, session: str, after: int = 0) -> list[Event]:
        """The events with a `seq` above `after`, in order. An unknown session has none."""

    async def read_types(self, session: str, types: Collection[str]) -> list[Event]:
        """The events of these types, in order. A store overrides this if it can leave the others unread."""
        return [event for event in await self.read(session) if event.type in types]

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
