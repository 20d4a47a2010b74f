"""The journal in one SQLite file, shared by the processes of one machine."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from harness_host.core.spec.errors import SessionBusy, StaleOwner
from harness_host.core.spec.events import Event
from harness_host.core.spec.store import Lease, SessionInfo, Store, this_process
from harness_host.core.util.text import from_json, to_json
from harness_host.stores.database import Database
from harness_host.stores.presence import Presence

_EVENTS = "SELECT session, type, data, time, ref, seq FROM events e JOIN sessions USING (id) WHERE "
_HEAD = """SELECT id, token, (SELECT coalesce(max(seq), 0) FROM events WHERE id = s.id), owner
           FROM sessions s WHERE session = ?"""
_OWNERS_ROW = "((SELECT id FROM sessions WHERE session = ? AND token = ?), ?, ?, ?, ?, ?)"
_FEW_EVENTS = 10


class SQLiteStore(Store):
    """A journal in one SQLite file, which the processes of one machine can share."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self._owners = self.path.with_name(self.path.name + "-owners")
        self.files = [Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm", "-journal", "-owners")]
        self._database = Database(self.path)
        self._db = self._database.connection
        self._presence: Presence | None = None
        self._presence_lock = threading.Lock()
        self._tokens: set[str] = set()

    @property
    def is_stalled(self) -> bool:  # type: ignore[override]
        return self._database.is_stalled

    def _is_held(self, token: str | None) -> bool:
        if token is None:
            return False
        process = token.partition(":")[0]
        if self._presence and process == self._presence.name:
            return token in self._tokens
        return Presence.is_alive(self._owners / process)

    def _unowned(self, session: str) -> int | None:
        row = self._db.execute(_HEAD, (session,)).fetchone()
        if row and self._is_held(row[1]):
            raise SessionBusy(session, row[3])
        return row[0] if row else None

    def _insert(self, id: int, last: int, events: Sequence[Event]) -> None:
        rows = [(id, seq, *_columns(event)) for seq, event in enumerate(events, last + 1)]
        self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
        if changes := SessionInfo.changes(events):
            columns = ", ".join(f"{name} = ?" for name in changes)
            self._db.execute(f"UPDATE sessions SET {columns} WHERE id = ?", (*changes.values(), id))
        for seq, event in enumerate(events, last + 1):
            event.seq = seq

    async def acquire(self, session: str) -> Lease:
        with self._presence_lock, self._database.faults():
            self._presence = self._presence or Presence(self._owners)
        token = f"{self._presence.name}:{os.urandom(4).hex()}"

        def take() -> bool:
            if is_new := self._unowned(session) is None:
                self._db.execute("INSERT INTO sessions (session) VALUES (?)", (session,))
            update = "UPDATE sessions SET token = ?, owner = ? WHERE session = ?"
            self._db.execute(update, (token, this_process(), session))
            return is_new

        self._tokens.add(token)
        try:
            is_new = await self._database.write(take)
        except BaseException:
            self._tokens.discard(token)
            raise
        return _SQLiteLease(self, session, token, is_new)

    async def owner(self, session: str) -> str | None:
        query = "SELECT token, owner FROM sessions WHERE session = ?"
        owners = await self._database.select(
            query, session, make=lambda token, owner: owner if self._is_held(token) else None, by_key=True
        )
        return owners[0] if owners else None

    async def read(self, session: str, after: int = 0) -> list[Event]:
        query = _EVENTS + "session = ? AND seq > ? ORDER BY seq"
        return await self._database.select(query, session, after, make=_event, by_key=True)

    async def read_types(self, session: str, types: Collection[str]) -> list[Event]:
        query = f"{_EVENTS} session = ? AND type IN ({', '.join('?' * len(types))}) ORDER BY seq"
        return await self._database.select(query, session, *types, make=_event)

    async def post(self, event: Event) -> bool:
        def insert() -> bool:
            row = self._db.execute(_HEAD, (event.session,)).fetchone()
            if not row or not row[2]:
                return False
            try:
                self._insert(row[0], row[2], [event])
            except sqlite3.IntegrityError:
                return False
            return True

        return await self._database.write(insert, sync=True)

    async def find(self, type: str, ref: str) -> Event | None:
        return next(iter(await self._database.select(_EVENTS + "type = ? AND ref = ?", type, ref, make=_event)), None)

    async def unmatched(self, opening: str, closing: str, session: str | None = None) -> list[Event]:
        query = f"""{_EVENTS} type = ? AND ref IS NOT NULL AND session = coalesce(?, session)
            AND NOT EXISTS (SELECT 1 FROM events WHERE type = ? AND ref = e.ref AND id = e.id) ORDER BY time"""
        return await self._database.select(query, opening, session, closing, make=_event)

    async def sessions(self, limit: int | None = None) -> list[SessionInfo]:
        query = """SELECT session, updated, status, reason, task, parent FROM sessions
                   WHERE updated > 0 ORDER BY updated DESC LIMIT ?"""
        return await self._database.select(query, -1 if limit is None else limit, make=SessionInfo)

    async def delete(self, session: str) -> bool:
        def remove() -> bool:
            id = self._unowned(session)
            self._db.execute("DELETE FROM events WHERE id = ?", (id,))
            self._db.execute("DELETE FROM sessions WHERE id = ?", (id,))
            return id is not None

        return await self._database.write(remove, sync=True)

    def close(self) -> None:
        self._database.close()
        if self._presence:
            self._presence.end()


def _columns(event: Event) -> tuple[str, str | None, float, str]:
    return event.type, event.ref, event.time, to_json(event.data)


def _event(session: str, type: str, data: str, *rest: Any) -> Event:
    return Event(session, type, from_json(data), *rest)


class _SQLiteLease(Lease):
    def __init__(self, store: SQLiteStore, session: str, token: str, is_new: bool) -> None:
        self._store, self._session, self._token, self.is_new = store, session, token, is_new
        self._last = 0  # the number of the last event that it wrote; after a failed write, a journal makes no other

    def _append(self, events: Sequence[Event]) -> None:
        row = self._store._db.execute(_HEAD, (self._session,)).fetchone()
        if not row or row[1] != self._token:
            raise StaleOwner(self._session)
        self._store._insert(row[0], row[2], events)
        self._last = row[2] + len(events)

    async def append(self, events: Sequence[Event], *, sync: bool = False) -> None:
        await self.start_append(events, sync=sync)

    def start_append(self, events: Sequence[Event], *, sync: bool = False) -> asyncio.Future[None]:
        return self._store._database.write(lambda: self._append(events), sync=sync)

    def try_append(self, events: Sequence[Event]) -> bool:
        """Most appends of a lone session take one statement, which fails if another has posted or taken over."""
        is_alone = len(self._store._tokens) <= 1  # several sessions commit together
        if not (is_alone and self._last and 0 < len(events) <= _FEW_EVENTS) or SessionInfo.changes(events):
            return False
        numbered = list(enumerate(events, self._last + 1))
        values = [value for seq, event in numbered for value in (self._session, self._token, seq, *_columns(event))]
        statement = "INSERT INTO events VALUES " + ", ".join([_OWNERS_ROW] * len(events))
        if not self._store._database.try_write(statement, values):
            return False
        for seq, event in numbered:
            self._last = event.seq = seq
        return True

    async def release(self) -> None:
        def give_up() -> None:
            mine = "session = ? AND token = ?", (self._session, self._token)
            empty = "NOT EXISTS (SELECT 1 FROM events WHERE id = sessions.id)"
            self._store._db.execute(f"DELETE FROM sessions WHERE {mine[0]} AND {empty}", mine[1])
            self._store._db.execute(f"UPDATE sessions SET token = NULL, owner = NULL WHERE {mine[0]}", mine[1])

        self._store._tokens.discard(self._token)
        await self._store._database.write(give_up)
