"""The small files of baselines, in one SQLite file: a file for each copy would take many times as long to write."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

_WAIT_SECONDS = 120  # for another process that is writing
_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS objects (name TEXT NOT NULL UNIQUE, content BLOB NOT NULL);
"""


class Pack:
    """Contents by their objects' names. Any fault is raised as `OSError`."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def add(self, contents: Mapping[str, bytes]) -> None:
        """Store those that it lacks, all or none."""
        with self._transaction() as database:
            database.executemany("INSERT OR IGNORE INTO objects VALUES (?, ?)", contents.items())

    def get(self, name: str) -> bytes | None:
        """The content, if it is here."""
        rows = self._select("SELECT content FROM objects WHERE name = ?", name)
        return rows[0][0] if rows else None

    def sizes(self) -> dict[str, int]:
        """The bytes of each object."""
        return dict(self._select("SELECT name, length(content) FROM objects"))

    def remove(self, names: Iterable[str]) -> None:
        """Erase these, and give their room back."""
        if self._file.exists():
            with self._transaction() as database:
                database.executemany("DELETE FROM objects WHERE name = ?", zip(names))

    def _select(self, query: str, *values: str) -> list[Any]:
        if not self._file.exists():
            return []
        with self._transaction() as database:
            return database.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._file, timeout=_WAIT_SECONDS)) as database, database:
                database.execute("PRAGMA secure_delete = ON")  # also when adding, which moves rows between pages
                if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                    database.executescript(_SCHEMA)
                yield database
        except sqlite3.OperationalError as error:  # such as a full disk
            raise OSError(f"{self._file} cannot be used: {error}") from error
        except sqlite3.DatabaseError as error:
            raise OSError(f"{self._file} is damaged ({error}); delete its folder to start afresh") from error
