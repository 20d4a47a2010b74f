"""The journal store. Its writes are the functions in `schema_1.sql`."""

import secrets
import weakref
from collections.abc import Sequence
from typing import Any

from harness_host import (
    Event,
    Lease,
    SessionBusy,
    SessionInfo,
    StaleOwner,
    Store,
    StoreError,
    from_json,
    in_thread,
    this_process,
    to_json,
)
from harness_plugin_postgres import Settings
from harness_plugin_postgres.database import Database
from harness_plugin_postgres.presence import Presence
from harness_plugin_postgres.schema import migrate

# Subqueries, where a join would tempt the planner to read every session.
_EVENTS = """SELECT (SELECT session FROM harness.sessions s WHERE s.id = events.id), type, ref, time, data, seq
    FROM harness.events"""
_IN_SESSION = "id = (SELECT id FROM harness.sessions WHERE session = %(session)s)"
# Two ranges of an index skip the closed ones, so the time follows the number that are open.
_UNMATCHED = f"""{_EVENTS} WHERE type = %(opening)s AND ref IS NOT NULL
    AND (followed_by < %(closing)s OR followed_by > %(closing)s) AND NOT EXISTS (
        SELECT FROM harness.events c WHERE c.type = %(closing)s AND c.ref = events.ref AND c.id = events.id OFFSET 0
    )"""  # OFFSET keeps the planner from hashing every closing event


def _escaped(value: Any) -> Any:
    return to_json(value)[1:-1] if isinstance(value, str) else value


def _unescaped(value: Any) -> Any:
    return from_json(f'"{value}"') if isinstance(value, str) and "\\" in value else value


def _payload(events: Sequence[Event]) -> tuple[str, str]:
    rows = [(_escaped(e.type), _escaped(e.ref), e.time, to_json(e.data)) for e in events]
    return to_json(rows), to_json({name: _escaped(value) for name, value in SessionInfo.changes(events).items()})


def _close(presence: Presence, database: Database) -> None:
    presence.end()
    database.close()


class PostgresStore(Store):
    def __init__(self, url: str, settings: Settings | None = None) -> None:
        self._settings = settings or Settings()
        self._database = database = Database(url, self._settings)
        self._presence = Presence(database, self._settings.owner_timeout_seconds)
        self._close = weakref.finalize(self, _close, self._presence, database)
        with database.faults(), database.connect() as connection:
            migrate(connection, database.name)

    @property
    def is_stalled(self) -> bool:  # type: ignore[override]
        return self._database.is_stalled

    async def acquire(self, session: str) -> Lease:
        presence, number = self._presence, self._presence.new_lease()
        try:
            seconds = max(self._settings.outage_seconds, self._settings.owner_timeout_seconds)
            if not (presence.established.is_set() or await in_thread(presence.established.wait, seconds)):
                raise StoreError(f"Cannot reach the journal {self._database.name}. Try again when it is back.")
            values = _escaped(session), presence.key, number, this_process()
            [(owner,)] = await self._database.query("SELECT harness.acquire(%s, %s, %s, %s)", values)
            if owner:
                raise SessionBusy(session, owner)
        except BaseException:
            presence.drop_lease(number)
            raise
        return _PostgresLease(self, session, number)

    async def owner(self, session: str) -> str | None:
        query = "SELECT CASE WHEN harness.is_alive(holder) THEN owner END FROM harness.sessions WHERE session = %s"
        return next((owner for (owner,) in await self._database.query(query, [_escaped(session)])), None)

    async def read(self, session: str, after: int = 0) -> list[Event]:
        return await self._events(
            f"{_EVENTS} WHERE {_IN_SESSION} AND seq > %(after)s ORDER BY seq", session=session, after=after
        )

    async def post(self, event: Event) -> bool:
        values = _escaped(event.session), secrets.randbits(63), *_payload([event])
        [(seq,)] = await self._database.query("SELECT harness.post(%s, %s, %s, %s)", values)
        event.seq = seq or event.seq
        return seq is not None

    async def find(self, type: str, ref: str) -> Event | None:
        found = await self._events(f"{_EVENTS} WHERE type = %(type)s AND ref = %(ref)s LIMIT 1", type=type, ref=ref)
        return found[0] if found else None

    async def unmatched(self, opening: str, closing: str, session: str | None = None) -> list[Event]:
        query = f"{_UNMATCHED} {'' if session is None else 'AND ' + _IN_SESSION} ORDER BY time"
        return await self._events(query, opening=opening, closing=closing, session=session)

    async def sessions(self, limit: int | None = None) -> list[SessionInfo]:
        query = """SELECT session, updated, status, reason, task, parent FROM harness.sessions
                   WHERE updated > 0 ORDER BY updated DESC LIMIT %s"""
        return [SessionInfo(*map(_unescaped, row)) for row in await self._database.query(query, [limit])]

    async def delete(self, session: str) -> bool:
        [(deleted, owner)] = await self._database.query("SELECT * FROM harness.delete(%s)", [_escaped(session)])
        if owner:
            raise SessionBusy(session, owner)
        return bool(deleted)

    def close(self) -> None:
        self._close()

    async def _events(self, query: str, **values: Any) -> list[Event]:
        rows = await self._database.query(query, {name: _escaped(value) for name, value in values.items()})
        return [
            Event(_unescaped(session), _unescaped(type), from_json(data), time, _unescaped(ref), seq)
            for session, type, ref, time, data, seq in rows
        ]


class _PostgresLease(Lease):
    """Appends are numbered, so that one whose reply was lost can be sent again and is stored once."""

    def __init__(self, store: PostgresStore, session: str, number: int) -> None:
        self._store, self._session, self._number = store, session, number
        self._batches = 0
        self._unconfirmed = False

    async def append(self, events: Sequence[Event], *, sync: bool = False) -> None:
        if self._unconfirmed:  # if that one was stored, this one would be taken for its repeat
            raise StoreError(f"An earlier write to session {self._session} was not confirmed. Resume the session.")
        values = _escaped(self._session), self._store._presence.key, self._number, self._batches + 1, *_payload(events)
        self._unconfirmed = True
        [(first,)] = await self._store._database.query("SELECT harness.append(%s, %s, %s, %s, %s, %s)", values)
        self._unconfirmed = False
        if first is None:
            raise StaleOwner(self._session)
        self._batches += 1
        for seq, event in enumerate(events, first):
            event.seq = seq

    async def release(self) -> None:
        presence = self._store._presence
        presence.drop_lease(self._number)
        if presence.established.is_set() or not self._unconfirmed:  # do not sit out one outage twice
            values = presence.key, self._number, self._number
            await self._store._database.query("SELECT harness.release(%s, %s, %s, '{}')", values)
