"""Shows other processes that this one is alive, by a lock that the system drops when it dies.

The lock is SQLite's own, on an empty database: it is portable, and forked children do not inherit it.
"""

import os
import sqlite3
import weakref
from pathlib import Path


class Presence:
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
