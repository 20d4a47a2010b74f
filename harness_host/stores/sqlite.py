"""The journal in one SQLite file, shared by the processes of one machine."""

from __future__ import annotations

import asyncio
import logging
import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from harness_host.core.spec.errors import SessionBusy, SetupError, StaleOwner, StoreError
from harness_host.core.spec.events import FORMAT, Event
from harness_host.core.spec.store import Lease, SessionInfo, Store, this_process
from harness_host.core.util.text import from_json, shorten, to_json
from harness_host.core.util.threads import LockPerLoop, in_thread
from harness_host.stores.batches import Batches, Write

T = TypeVar("T")

log = logging.getLogger("harness_host")

_APPLICATION_ID = 0x4841524E  # "HARN"
_SET_UP_SECONDS = 30
_BUSY_MILLISECONDS = 20  # for which SQLite itself waits, and may hold up the event loop
_STALLED_SECONDS = 1
_WARNING_SECONDS = 5
_FEW_ROWS = 50
_SCHEMA = (
    """CREATE TABLE sessions (id INTEGER PRIMARY KEY, session TEXT NOT NULL UNIQUE, updated REAL NOT NULL DEFAULT 0,
       status TEXT NOT NULL DEFAULT 'new', reason TEXT, task TEXT NOT NULL DEFAULT '', parent TEXT,
       token TEXT, owner TEXT)""",
    "CREATE INDEX sessions_by_time ON sessions (updated)",
    """CREATE TABLE events (id INTEGER NOT NULL, seq INTEGER NOT NULL, type TEXT NOT NULL, ref TEXT,
       time REAL NOT NULL, data TEXT NOT NULL, PRIMARY KEY (id, seq))""",
    "CREATE UNIQUE INDEX events_by_ref ON events (type, ref, id) WHERE ref IS NOT NULL",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
_EVENTS = "SELECT session, type, data, time, ref, seq FROM events e JOIN sessions USING (id) WHERE "
_HEAD = """SELECT id, token, (SELECT coalesce(max(seq), 0) FROM events WHERE id = s.id), owner
           FROM sessions s WHERE session = ?"""


class _Presence:
    """Shows other processes that this one is alive, by a lock that the system drops when it dies.

    The lock is SQLite's own, on an empty database: it is portable, and forked children do not inherit it.
    """

    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self.name = os.urandom(8).hex()
        lock = self._lock(folder / self.name)
        self.end = weakref.finalize(self, self._unlock, lock, folder / self.name, os.getpid())

    @staticmethod
    def _lock(file: Path) -> sqlite3.Connection:
        lock = sqlite3.connect(file, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        except sqlite3.Error:
            lock.close()
            raise
        return lock

    @staticmethod
    def _unlock(lock: sqlite3.Connection, file: Path, pid: int) -> None:
        if os.getpid() == pid:
            lock.close()
            file.unlink(missing_ok=True)

    @classmethod
    def is_alive(cls, file: Path) -> bool:
        try:
            cls._unlock(cls._lock(file), file, os.getpid())
        except sqlite3.OperationalError as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False


class _Busy(StoreError):
    """Another process is writing."""


class SQLiteStore(Store):
    """A journal in one SQLite file, which the processes of one machine can share."""

    _open = weakref.WeakSet["SQLiteStore"]()

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().resolve()
        self._owners = self.path.with_name(self.path.name + "-owners")
        self.files = [Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm", "-journal", "-owners")]
        self._lock, self._line = threading.Lock(), LockPerLoop()
        self._batches = Batches(self._line)
        self._presence: _Presence | None = None
        self._tokens: set[str] = set()
        with self._faults():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # closing a descriptor of a database in use would drop its locks
                self.path.touch(mode=0o600, exist_ok=False)
            self._db = sqlite3.connect(
                self.path, timeout=_SET_UP_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._close = weakref.finalize(self, self._db.close)
            self._close.atexit = False  # a worker thread may still be using it
            if not self._has_schema():
                self._transaction(self._create_schema)
            with suppress(sqlite3.OperationalError):  # another process is making the same switch
                self._db.execute("PRAGMA journal_mode = WAL")
            # Without fullfsync, a sync on macOS does not flush the drive.
            pragmas = ("synchronous = NORMAL", "fullfsync = ON", "cache_size = -512")
            for pragma in (*pragmas, f"busy_timeout = {_BUSY_MILLISECONDS}"):
                self._db.execute(f"PRAGMA {pragma}")
        self._open.add(self)

    @classmethod
    @contextmanager
    def between_writes(cls) -> Iterator[bool]:
        """Gives true, and keeps it so, if this process is writing to no journal. Only then may it be suspended."""
        with ExitStack() as held:
            for store in list(cls._open):
                if not store._lock.acquire(blocking=False):
                    yield False
                    return
                held.callback(store._lock.release)
            yield True

    def _has_schema(self) -> bool:
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application, version, tables = self._db.execute(query).fetchone()
        if tables and application != _APPLICATION_ID:
            raise SetupError(f"{self.path} is another program's database. Give the journal a file of its own.")
        if version > FORMAT:
            raise SetupError(f"{self.path} has the newer format {version}, and this is {FORMAT}. Upgrade harness-host.")
        return bool(tables)

    def _create_schema(self) -> None:
        if not self._has_schema():
            for statement in _SCHEMA:
                self._db.execute(statement)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise _Busy(f"Another process holds the journal {self.path}. Continue or end that process.") from error
            if code == sqlite3.SQLITE_NOTADB:
                raise SetupError(
                    f"{self.path} is not a database. Give the journal a file of its own; or, if this is a journal "
                    f"whose start is damaged, keep what can be read with `harness salvage {self.path}`."
                ) from None
            if code == sqlite3.SQLITE_CORRUPT or str(error).startswith("Could not decode to UTF-8"):
                raise self._damaged(error) from error
            raise StoreError(
                f"Cannot use the journal {self.path}: {error}. Put that right; sessions then resume where they were."
            ) from error

    def _damaged(self, cause: Exception) -> StoreError:
        return StoreError(
            f"The journal {self.path} is damaged: {shorten(str(cause), 80)}. Run `harness salvage {self.path}`, "
            "which keeps every session that can be read, and sets the damaged file aside."
        )

    def _transaction(self, work: Callable[[], T]) -> T:
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            return work()

    @contextmanager
    def _synced(self) -> Iterator[None]:
        self._db.execute("PRAGMA synchronous = FULL")
        try:
            yield
        finally:
            self._db.execute("PRAGMA synchronous = NORMAL")

    def _outcomes(self, batch: Sequence[Write]) -> list[Any]:
        try:
            with self._faults(), self._synced() if any(write.sync for write in batch) else nullcontext():
                return self._transaction(lambda: [write.work() for write in batch])
        except _Busy:
            raise
        except Exception as error:
            if len(batch) == 1 or isinstance(error.__cause__, sqlite3.OperationalError):  # the file's fault
                return [error] * len(batch)
        with self._faults(), self._synced():  # one session's fault is not the others'
            return self._transaction(lambda: [self._alone(write) for write in batch])

    def _alone(self, write: Write) -> Any:
        self._db.execute("SAVEPOINT one")
        try:
            with self._faults():
                return write.work()
        except Exception as error:
            self._db.execute("ROLLBACK TO one")
            return error

    async def _patiently(self, attempt: Callable[[], Awaitable[T]]) -> T:
        """Try until no other process holds the journal. The waits are the event loop's, so signals still work."""
        started, is_warned = time.monotonic(), False
        while True:
            try:
                result = await attempt()
            except _Busy:
                waited = time.monotonic() - started
            else:
                self.is_stalled = False
                return result
            self.is_stalled = waited > _STALLED_SECONDS
            if waited > _WARNING_SECONDS and not is_warned:
                is_warned = True
                log.warning("Waiting for another process that holds %s. If it is suspended, continue it.", self.path)
            await asyncio.sleep(min(waited / 10, 0.2))

    async def _commit(self, batch: Sequence[Write]) -> list[Any]:
        return await self._patiently(lambda: self._try_commit(batch))

    async def _try_commit(self, batch: Sequence[Write]) -> list[Any]:
        # Without a disk sync, a commit takes less time than handing it to a thread.
        if not any(write.sync for write in batch) and self._lock.acquire(blocking=False):
            try:
                return self._outcomes(batch)
            finally:
                self._lock.release()

        def locked() -> list[Any]:
            with self._lock:
                return self._outcomes(batch)

        return await in_thread(locked)

    def _write(self, work: Callable[[], T], *, sync: bool = False) -> asyncio.Future[T]:
        return self._batches.add(work, sync, self._commit)

    async def _select(self, query: str, *values: object, make: Callable[..., T], by_key: bool = False) -> list[T]:
        """Reading a few rows `by_key` takes less time than handing the query to a thread."""

        def selected(query: str) -> list[T]:
            with self._faults(), closing(self._db.execute(query, values)) as rows:
                try:
                    return [make(*row) for row in rows]
                except ValueError as error:  # SQLite has no checksums, so damage within a row shows as bad JSON
                    raise self._damaged(error) from error

        def locked() -> list[T]:
            with self._lock:
                return selected(query)

        async def attempt() -> list[T]:
            await asyncio.sleep(0)  # so that a loop of reads can be interrupted
            async with self._line.turn():
                if by_key and self._lock.acquire(blocking=False):
                    try:
                        if len(few := selected(f"{query} LIMIT {_FEW_ROWS}")) < _FEW_ROWS:
                            return few
                    finally:
                        self._lock.release()
                return await in_thread(locked)

        return await self._patiently(attempt)

    def _is_held(self, token: str | None) -> bool:
        if token is None:
            return False
        process = token.partition(":")[0]
        if self._presence and process == self._presence.name:
            return token in self._tokens
        return _Presence.is_alive(self._owners / process)

    def _unowned(self, session: str) -> int | None:
        row = self._db.execute(_HEAD, (session,)).fetchone()
        if row and self._is_held(row[1]):
            raise SessionBusy(session, row[3])
        return row[0] if row else None

    def _insert(self, id: int, last: int, events: Sequence[Event]) -> None:
        rows = [(id, seq, e.type, e.ref, e.time, to_json(e.data)) for seq, e in enumerate(events, last + 1)]
        self._db.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
        if changes := SessionInfo.changes(events):
            columns = ", ".join(f"{name} = ?" for name in changes)
            self._db.execute(f"UPDATE sessions SET {columns} WHERE id = ?", (*changes.values(), id))
        for seq, event in enumerate(events, last + 1):
            event.seq = seq

    async def acquire(self, session: str) -> Lease:
        with self._lock, self._faults():
            self._presence = self._presence or _Presence(self._owners)
        token = f"{self._presence.name}:{os.urandom(4).hex()}"

        def take() -> bool:
            if is_new := self._unowned(session) is None:
                self._db.execute("INSERT INTO sessions (session) VALUES (?)", (session,))
            update = "UPDATE sessions SET token = ?, owner = ? WHERE session = ?"
            self._db.execute(update, (token, this_process(), session))
            return is_new

        self._tokens.add(token)
        try:
            is_new = await self._write(take)
        except BaseException:
            self._tokens.discard(token)
            raise
        return _SQLiteLease(self, session, token, is_new)

    async def owner(self, session: str) -> str | None:
        query = "SELECT token, owner FROM sessions WHERE session = ?"
        owners = await self._select(
            query, session, make=lambda token, owner: owner if self._is_held(token) else None, by_key=True
        )
        return owners[0] if owners else None

    async def read(self, session: str, after: int = 0) -> list[Event]:
        query = _EVENTS + "session = ? AND seq > ? ORDER BY seq"
        return await self._select(query, session, after, make=_event, by_key=True)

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

        return await self._write(insert, sync=True)

    async def find(self, type: str, ref: str) -> Event | None:
        return next(iter(await self._select(_EVENTS + "type = ? AND ref = ?", type, ref, make=_event)), None)

    async def unmatched(self, opening: str, closing: str, session: str | None = None) -> list[Event]:
        query = f"""{_EVENTS} type = ? AND ref IS NOT NULL AND session = coalesce(?, session)
            AND NOT EXISTS (SELECT 1 FROM events WHERE type = ? AND ref = e.ref AND id = e.id) ORDER BY time"""
        return await self._select(query, opening, session, closing, make=_event)

    async def sessions(self, limit: int | None = None) -> list[SessionInfo]:
        query = """SELECT session, updated, status, reason, task, parent FROM sessions
                   WHERE updated > 0 ORDER BY updated DESC LIMIT ?"""
        return await self._select(query, -1 if limit is None else limit, make=SessionInfo)

    async def delete(self, session: str) -> bool:
        def remove() -> bool:
            id = self._unowned(session)
            self._db.execute("DELETE FROM events WHERE id = ?", (id,))
            self._db.execute("DELETE FROM sessions WHERE id = ?", (id,))
            return id is not None

        return await self._write(remove, sync=True)

    def close(self) -> None:
        with self._lock:
            self._close()
            if self._presence:
                self._presence.end()


def _event(session: str, type: str, data: str, *rest: Any) -> Event:
    return Event(session, type, from_json(data), *rest)


class _SQLiteLease(Lease):
    def __init__(self, store: SQLiteStore, session: str, token: str, is_new: bool) -> None:
        self._store, self._session, self._token, self.is_new = store, session, token, is_new

    def _append(self, events: Sequence[Event]) -> None:
        row = self._store._db.execute(_HEAD, (self._session,)).fetchone()
        if not row or row[1] != self._token:
            raise StaleOwner(self._session)
        self._store._insert(row[0], row[2], events)

    async def append(self, events: Sequence[Event], *, sync: bool = False) -> None:
        await self.start_append(events, sync=sync)

    def start_append(self, events: Sequence[Event], *, sync: bool = False) -> asyncio.Future[None]:
        return self._store._write(lambda: self._append(events), sync=sync)

    def try_append(self, events: Sequence[Event]) -> bool:
        store = self._store
        if len(store._tokens) > 1 or not store._lock.acquire(blocking=False):  # several sessions commit together
            return False
        try:
            with store._faults():
                store._transaction(lambda: self._append(events))
        except _Busy:
            return False
        finally:
            store._lock.release()
        return True

    async def release(self) -> None:
        def give_up() -> None:
            mine = "session = ? AND token = ?", (self._session, self._token)
            empty = "NOT EXISTS (SELECT 1 FROM events WHERE id = sessions.id)"
            self._store._db.execute(f"DELETE FROM sessions WHERE {mine[0]} AND {empty}", mine[1])
            self._store._db.execute(f"UPDATE sessions SET token = NULL, owner = NULL WHERE {mine[0]}", mine[1])

        self._store._tokens.discard(self._token)
        await self._store._write(give_up)
