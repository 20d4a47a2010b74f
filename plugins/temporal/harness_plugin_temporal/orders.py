"""What was submitted, and how far it has got. Both are read from the journal, by workers and submitters alike."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from pydantic import BaseModel, Field

from harness_host import (
    Event,
    EventType,
    LoopState,
    OrchestrationResult,
    ReplayedState,
    SessionClient,
    events,
    from_json,
    to_json,
)


class Refused(TypedDict):
    """A worker cannot run the session."""

    worker: str
    error: str
    notice: NotRequired[str]


class Closed(TypedDict, total=False):
    """An order is over. It has a status, a reason and an error unless the session's own result stands."""

    status: str
    reason: str | None
    error: str | None


SUBMITTED = EventType[dict[str, Any]]("temporal.submitted")  # the fields of an `Order`
REFUSED = EventType[Refused]("temporal.refused")
CLOSED = EventType[Closed]("temporal.closed")
_ENDINGS = ("completed", "failed", "stopped")
_TAKEN_UP = (events.TURN_STARTED, events.RESUMED)

Write = Callable[..., Awaitable[None]]


class Order(BaseModel):
    """A new turn or, with no task, the rest of the present one."""

    id: str = Field(default_factory=lambda: os.urandom(8).hex())
    queue: str
    task: str | None
    context: dict[str, Any] = {}
    user: str | None = None
    agent: str | None = None
    flow: tuple[str, str] | None = None  # the file's name and text
    workspace: str | None = None
    settings: list[dict[str, Any]] = []  # a later one overrides an earlier one
    plugins: dict[str, str] = {}  # those that the submitter would have run it with, and their versions

    def recorded(self) -> dict[str, Any]:
        """The data of its `SUBMITTED` event."""
        notice = f"It is queued for the workers of {self.queue}."
        return {**self.model_dump(), "notice": notice, "continued_by": "a worker"}


class Standing:
    """A session's latest order, and how far it has got."""

    def __init__(self, state: LoopState) -> None:
        self.state = state
        self._submitted = state.events[SUBMITTED.name][-1]
        self.order = Order.model_validate(self._submitted.data)

    @classmethod
    def of(cls, stored: Iterable[Event]) -> "Standing | None":
        state = ReplayedState.replay(stored)
        return cls(state) if state.events[SUBMITTED.name] else None

    def _since(self, type: EventType[events.Data], *earlier: EventType[Any]) -> list[Event[events.Data]]:
        """The events of this type that came after all those of the other types."""
        stored = self.state.events
        last = max((stored[each.name][-1].seq for each in earlier if stored[each.name]), default=0)
        return [event for event in stored[type.name] if event.seq > last]

    @property
    def has_begun(self) -> bool:
        turns = self._since(events.TURN_STARTED, SUBMITTED)
        return self.order.task is None or any(turn.data["key"] == self.order.id for turn in turns)

    @property
    def has_ended(self) -> bool:
        by_itself = self.has_begun and self.state.status in _ENDINGS and self._since(events.TURN_ENDED, SUBMITTED)
        return bool(by_itself or self._since(CLOSED, SUBMITTED))

    @property
    def is_cancelled(self) -> bool:
        return bool(self._since(events.ABORT_REQUESTED, SUBMITTED))

    @property
    def deadline(self) -> float | None:
        return min((request.deadline for request in self.state.pending.values() if request.deadline), default=None)

    @property
    def needs_human(self) -> bool:
        """It waits, and nothing has happened that would let it go on."""
        state = self.state
        if not (self.has_begun and state.status == "waiting" and state.pending) or state.abort:
            return False
        decided = any(each.data["choice"] != "withdrawn" for each in self._since(events.DECISION, *_TAKEN_UP))
        return not decided and (self.deadline is None or time.time() < self.deadline)

    @property
    def refusals(self) -> list[Event[Refused]]:
        """Those since a worker last took it up."""
        return self._since(REFUSED, SUBMITTED, *_TAKEN_UP)

    def result(self) -> OrchestrationResult:
        """The result of this order, and never that of an earlier turn."""
        if self.has_begun:
            result = OrchestrationResult.of(self.state)
        else:
            blank = OrchestrationResult.of(ReplayedState(self.state.session))
            result = replace(blank, task=self.order.task or "", status="queued")
        if closings := self._since(CLOSED, SUBMITTED, *_TAKEN_UP):
            ending = closings[-1].data
            return replace(result, **ending, answer=None, data=None) if ending else result
        goes_on = result.status == "waiting" and not self.needs_human
        return replace(result, status="queued", reason=None) if goes_on else result


def new_event(client: SessionClient, session: str, type: EventType[events.Data], data: events.Data) -> Event:
    """As the host makes them, so that middleware such as redaction applies."""
    return Event(session, type.name, client.host.cleaned(type.name, from_json(to_json(data))), time.time())


@asynccontextmanager
async def owning(client: SessionClient, session: str) -> AsyncIterator[tuple[list[Event], Write]]:
    """Own a session without running it. Gives its events, and a function that appends pairs of type and data."""

    async def write(*facts: tuple[EventType[Any], Any]) -> None:
        written = [new_event(client, session, *fact) for fact in facts]
        await lease.append(written, sync=True)
        for event in written:
            await client.host.notify(event)

    lease = await client.store.acquire(session)
    try:
        yield await client.store.read(session), write
    finally:
        await lease.release()
