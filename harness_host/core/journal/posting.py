"""Events that are added to a session from outside its run, and what they hold."""

import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import Any

from harness_host.core.spec import events
from harness_host.core.spec.attachments import Prepared
from harness_host.core.spec.events import Data, Event, EventType
from harness_host.core.spec.humans import Decision, HITLRequest
from harness_host.core.spec.store import Store
from harness_host.core.util.text import plain


async def post(
    store: Store,
    session: str,
    type: EventType[Data],
    data: Data,
    ref: str | None,
    clean: Callable[[str, dict[str, Any]], dict[str, Any]],
    notify: Callable[[Event], Awaitable[None]],
) -> bool:
    """Returns `False` if there is no such session, or it already has an event with that type and `ref`."""
    event = Event(session, type.name, clean(type.name, plain(data)), time.time(), ref)
    if is_posted := await store.post(event):
        await notify(event)
    return is_posted


def queued(message: Prepared, source: str) -> events.MessageQueued:
    data: events.MessageQueued = {"id": os.urandom(6).hex(), "text": message.text, "from": source}
    if message.names:
        data["attachments"] = message.names
    return data


def decided(request: HITLRequest, decision: Decision) -> events.Decided:
    data = events.Decided(
        id=request.id, choice=decision.choice, note=decision.note, covers=decision.covers, scope=decision.scope
    )
    if decision.choice == "always":
        data["request"] = asdict(request)
    return data


async def ancestry(store: Store, session: str) -> list[str]:
    """The session, and then its ancestors."""
    parent = next((event.data["parent"] for event in await store.read(session)), None)
    return [session, *(await ancestry(store, parent) if parent else ())]
