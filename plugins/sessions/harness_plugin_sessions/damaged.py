"""Reads what is left of a damaged SQLite journal. SQLite reads, and this steps over the pages that it refuses."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness_host import Event, ReplayedState, SessionInfo, SetupError, SQLiteStore, from_json

_PAGE_COUNT = 28  # the offset of this field in a database's header. If it is zero, SQLite goes by the file's size
_LAST_ROWID = 2**48


@dataclass
class Remains:
    """A session's events up to the first that is lost, and the state that they give."""

    name: str
    events: list[Event]
    state: ReplayedState
    is_whole: bool


class DamagedJournal:
    """Opens a scratch copy of a journal, and may change that copy."""

    def __init__(self, copy: Path) -> None:
        blank = copy.with_name("blank.db")
        SQLiteStore(blank).close()
        with closing(sqlite3.connect(blank)) as database:
            [(application, page_size)] = database.execute("SELECT * FROM pragma_application_id, pragma_page_size")
        _overwrite(copy, _PAGE_COUNT, bytes(4))  # so that a file which was cut short still opens
        self._database = sqlite3.connect(copy)
        has_tables = self._one("SELECT 1 FROM sqlite_master")
        if has_tables and self._one("PRAGMA application_id") != (application,):
            self.close()
            raise SetupError("That is another program's database, and not a journal.")
        if not self._one("SELECT 1 FROM sqlite_master WHERE name = 'events'"):
            # The first page holds only the header and the schema, which are the same in every journal.
            self._database.close()
            _overwrite(copy, 0, blank.read_bytes()[:page_size])
            _overwrite(copy, _PAGE_COUNT, bytes(4))
            self._database = sqlite3.connect(copy)
        self._one("BEGIN")  # or each query would lock the file anew
        # The rows are put in order on disk, so that memory holds one session at a time.
        self._found = sqlite3.connect(copy.with_name("found.db"))
        self._found.execute("CREATE TABLE events (id, seq, type, ref, time, data, PRIMARY KEY (id, seq))")
        rows = self._rows("events", "id, seq, type, ref, time, data")
        self._found.executemany("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?, ?, ?)", rows)
        self._listed = {id: row for id, *row in self._rows("sessions", "id, session, status, updated")}
        self._names = {id: name for id, (name, _, _) in self._listed.items()}
        with suppress(sqlite3.DatabaseError):  # the index of names has them too
            for name, id in self._database.execute("SELECT session, id FROM sessions ORDER BY session"):
                self._names.setdefault(id, name)

    def sessions(self) -> Iterator[Remains]:
        """Every session of which there is a trace, oldest first. One that has lost its start has no events."""
        found = {id for (id,) in self._found.execute("SELECT DISTINCT id FROM events")}
        listed = {id for id, (_, _, updated) in self._listed.items() if updated}
        taken = set[str]()  # damage can turn one name into another
        for id in sorted(id for id in found | listed if isinstance(id, int)):
            name = self._names.get(id)
            taken.add(name := name if name and isinstance(name, str) and name not in taken else f"salvaged-{id}")
            yield self._remains(id, name)

    def close(self) -> None:
        """Let go of the scratch files."""
        self._database.close()
        if hasattr(self, "_found"):
            self._found.close()

    def _remains(self, id: int, name: str) -> Remains:
        rows = self._found.execute("SELECT seq, type, ref, time, data FROM events WHERE id = ? ORDER BY seq", (id,))
        events, state, is_whole = list[Event](), ReplayedState(name), True
        for seq, type, ref, time, data in rows:
            try:
                if seq != len(events) + 1 or (seq == 1) != (type == "session_started"):
                    raise LookupError(seq)
                state.apply(event := Event(name, type, from_json(data), float(time), ref, seq))
            except Exception:  # damage can put any value anywhere
                state, is_whole = ReplayedState.replay(events) if events else state, False
                break
            events.append(event)
        return Remains(name, events, state, bool(events) and is_whole and self._has_end(id, events))

    def _has_end(self, id: int, events: list[Event]) -> bool:
        """Whether no later event was lost, by the index of events or, failing that, by the list of sessions."""
        if (last := self._one("SELECT max(seq) FROM events WHERE id = ?", id)) and last[0]:
            return bool(last[0] <= len(events))
        info, listed = SessionInfo.changes(events), self._listed.get(id)
        return bool(listed and listed[1:] == [info.get("status"), info["updated"]] and listed[1] != "running")

    def _one(self, query: str, *values: object) -> tuple[Any, ...] | None:
        with suppress(sqlite3.DatabaseError, UnicodeDecodeError):
            row: tuple[Any, ...] | None = self._database.execute(query, values).fetchone()
            return row
        return None

    def _rows(self, table: str, columns: str) -> Iterator[tuple[Any, ...]]:
        """Past a fault, rows are sought one by one, so that it costs no other. Steps lengthen while none is found."""
        onward = f"SELECT rowid, {columns} FROM {table} WHERE rowid >= ? ORDER BY rowid"
        query = f"{onward} LIMIT 1"
        last, wanted = 0, 1
        while wanted < _LAST_ROWID:
            row = self._one(query, wanted)
            # A row whose number is damaged is not found under that number, and must not make this skip the rest.
            if row and (row[0] == wanted or (row[0] > wanted and self._one(query, row[0]) == row)):
                yield row[1:]
                last = row[0]
                with suppress(sqlite3.DatabaseError, UnicodeDecodeError):
                    for row in self._database.execute(onward, (last + 1,)):
                        if row[0] != last + 1:
                            break
                        yield row[1:]
                        last += 1
                wanted = last + 1
            else:
                wanted += 1 + (wanted - last) // 1000


def _overwrite(file: Path, offset: int, content: bytes) -> None:
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(content)
