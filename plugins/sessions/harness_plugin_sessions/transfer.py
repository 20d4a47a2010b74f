"""Moves sessions between stores of any kind, as JSON Lines.

A line holds a whole session, and children come before their parent. So a file that was cut short never yields a
session that lacks its last events, and would do their work again.
"""

from collections.abc import AsyncIterator, Sequence
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from harness_host import Event, ReplayedState, SessionClient, SetupError, Store, from_json, to_json


class _Exported(BaseModel):
    session: str = Field(min_length=1)
    events: list[tuple[str, str | None, float, dict[str, Any]]] = Field(min_length=1)  # type, ref, time, data


async def roots(client: SessionClient) -> AsyncIterator[str]:
    """The sessions that have no parent in the store, oldest first."""
    rows = await client.asessions()
    names = {row.session for row in rows}
    for row in reversed(rows):
        if row.parent not in names:
            yield row.session


def to_line(events: Sequence[Event]) -> bytes:
    """A whole session as one line of JSON."""
    rows = [(event.type, event.ref, event.time, event.data) for event in events]
    return to_json({"session": events[0].session, "events": rows}).encode() + b"\n"


def from_line(line: bytes) -> list[Event]:
    """Raises `ValueError`, with the cause, unless the host can replay the session."""
    try:
        exported = _Exported.model_validate(from_json(line.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8 text") from None
    except ValidationError:
        raise ValueError("it is not a session as `harness export` writes one") from None
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON, or was cut short") from None
    events = [
        Event(exported.session, type, data, time, ref, seq)
        for seq, (type, ref, time, data) in enumerate(exported.events, 1)
    ]
    try:
        if events[0].type != "session_started" or "parent" not in ReplayedState.replay(events).header:
            raise LookupError("session_started")
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"the events of session {exported.session} are damaged ({error!r})") from None
    return events


async def restore(store: Store, events: list[Event], *, sync: bool) -> bool:
    """Store the events that the store lacks, all or none, and say whether there were any."""
    session = events[0].session
    lease = await store.acquire(session)
    try:
        stored = [] if lease.is_new else await store.read(session)
        if stored[: len(events)] != events[: len(stored)]:
            raise SetupError(f"The store has another session named {session}. To replace it, `harness delete` it.")
        if missing := events[len(stored) :]:
            await lease.append(missing, sync=sync)
        return bool(missing)
    finally:
        await lease.release()
