"""The connection to the journal's SQLite file: its schema, transactions and faults, and waits for other processes."""

from __future__ import annotations

import asyncio
import logging
import sqlite3
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from harness_host.core.spec.errors import SetupError, StoreError
from harness_host.core.spec.events import FORMAT
from harness_host.core.util.text import shorten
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


class _Busy(StoreError):
    """Another process is writing."""


class Database:
    _open = weakref.WeakSet["Database"]()

    def __init__(self, path: Path) -> None:
        self.path, self.is_stalled = path, False
        self._lock, self._turns = threading.Lock(), LockPerLoop()
        self._batches = Batches(self._turns)
        with self.faults():
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):  # closing a descriptor of a database in use would drop its locks
                self.path.touch(mode=0o600, exist_ok=False)
            self.connection = sqlite3.connect(
                self.path, timeout=_SET_UP_SECONDS, isolation_level=None, check_same_thread=False
            )
            self._close = weakref.finalize(self, self.connection.close)
            self._close.atexit = False  # a worker thread may still be using it
            if not self._has_schema():
                self._transaction(self._create_schema)
            with suppress(sqlite3.OperationalError):  # another process is making the same switch
                self.connection.execute("PRAGMA journal_mode = WAL")
            # Without fullfsync, a sync on macOS does not flush the drive.
            pragmas = ("synchronous = NORMAL", "fullfsync = ON", "cache_size = -512")
            for pragma in (*pragmas, f"busy_timeout = {_BUSY_MILLISECONDS}"):
                self.connection.execute(f"PRAGMA {pragma}")
        self._open.add(self)

    @classmethod
    @contextmanager
    def between_writes(cls) -> Iterator[bool]:
        """Gives true, and keeps it so, if this process is writing to no journal. Only then may it be suspended."""
        with ExitStack() as held:
            for database in list(cls._open):
                if not database._lock.acquire(blocking=False):
                    yield False
                    return
                held.callback(database._lock.release)
            yield True

    def _has_schema(self) -> bool:
        query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        application, version, tables = self.connection.execute(query).fetchone()
        if tables and application != _APPLICATION_ID:
            raise SetupError(f"{self.path} is another program's database. Give the journal a file of its own.")
        if version > FORMAT:
            raise SetupError(f"{self.path} has the newer format {version}, and this is {FORMAT}. Upgrade harness-host.")
        return bool(tables)

    def _create_schema(self) -> None:
        if not self._has_schema():
            for statement in _SCHEMA:
                self.connection.execute(statement)

    @contextmanager
    def faults(self) -> Iterator[None]:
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
        self.connection.execute("BEGIN IMMEDIATE")
        with self.connection:
            return work()

    @contextmanager
    def _synced(self) -> Iterator[None]:
        self.connection.execute("PRAGMA synchronous = FULL")
        try:
            yield
        finally:
            self.connection.execute("PRAGMA synchronous = NORMAL")

    def _outcomes(self, batch: Sequence[Write]) -> list[Any]:
        try:
            with self.faults(), self._synced() if any(write.sync for write in batch) else nullcontext():
                return self._transaction(lambda: [write.work() for write in batch])
        except _Busy:
            raise
        except Exception as error:
            if len(batch) == 1 or isinstance(error.__cause__, sqlite3.OperationalError):  # the file's fault
                return [error] * len(batch)
        with self.faults(), self._synced():  # one session's fault is not the others'
            return self._transaction(lambda: [self._alone(write) for write in batch])

    def _alone(self, write: Write) -> Any:
        self.connection.execute("SAVEPOINT one")
        try:
            with self.faults():
                return write.work()
        except Exception as error:
            self.connection.execute("ROLLBACK TO one")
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

    def write(self, work: Callable[[], T], *, sync: bool = False) -> asyncio.Future[T]:
        return self._batches.add(work, sync, self._commit)

    async def select(self, query: str, *values: object, make: Callable[..., T], by_key: bool = False) -> list[T]:
        """Reading a few rows `by_key` takes less time than handing the query to a thread."""

        def selected(query: str) -> list[T]:
            with self.faults(), closing(self.connection.execute(query, values)) as rows:
                try:
                    return [make(*row) for row in rows]
                except ValueError as error:  # SQLite has no checksums, so damage within a row shows as bad JSON
                    raise self._damaged(error) from error

        def locked() -> list[T]:
            with self._lock:
                return selected(query)

        async def attempt() -> list[T]:
            await asyncio.sleep(0)  # so that a loop of reads can be interrupted
            async with self._turns.turn():
                if by_key and self._lock.acquire(blocking=False):
                    try:
                        if len(few := selected(f"{query} LIMIT {_FEW_ROWS}")) < _FEW_ROWS:
                            return few
                    finally:
                        self._lock.release()
                return await in_thread(locked)

        return await self._patiently(attempt)

    def try_write(self, statement: str, values: Sequence[object]) -> bool:
        """Commit one statement at once, without a disk sync. If that fails or would mean a wait, nothing is written."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            self.connection.execute(statement, values)
        except sqlite3.Error:  # `write` waits, or else explains the fault
            return False
        finally:
            self._lock.release()
        return True

    def close(self) -> None:
        with self._lock:
            self._close()
