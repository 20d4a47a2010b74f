"""What was submitted, and how far it has got. Both are read from the journal, by workers and submitters alike."""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from harness_host import Event, Host, LoopState, OrchestrationResult, ReplayedState, Store, from_json, to_json

SUBMITTED, REFUSED, CLOSED = "temporal.submitted", "temporal.refused", "temporal.closed"
_ENDINGS = ("completed", "failed", "stopped")

Write = Callable[..., Awaitable[None]]


class Order(BaseModel):
    """A new turn or, with no task, the rest of the present one."""

    id: str = Field(default_factory=lambda: os.urandom(8).hex())
    queue: str
    task: str | None
    context: dict[str, Any] = {}
    agent: str | None = None
    flow: tuple[str, str] | None = None  # the file's name and text
    workspace: str | None = None
    settings: list[dict[str, Any]] = []  # a later one overrides an earlier one
    plugins: dict[str, str] = {}  # those that the submitter would have run it with, and their versions


class Standing:
    """A session's latest order, in the light of its events."""

    def __init__(self, state: LoopState) -> None:
        self.state = state
        self._submitted = state.events[SUBMITTED][-1]
        self.order = Order.model_validate(self._submitted.data)

    @classmethod
    def of(cls, events: Iterable[Event]) -> "Standing | None":
        state = ReplayedState.replay(events)
        return cls(state) if state.events[SUBMITTED] else None

    def _last(self, *types: str) -> int:
        return max((self.state.events[type][-1].seq for type in types if self.state.events[type]), default=0)

    def _since(self, type: str, *earlier: str) -> list[Event]:
        return [event for event in self.state.events[type] if event.seq > self._last(*earlier)]

    @property
    def has_begun(self) -> bool:
        turns = self._since("turn_started", SUBMITTED)
        return self.order.task is None or any(turn.data["key"] == self.order.id for turn in turns)

    @property
    def has_ended(self) -> bool:
        by_itself = self.has_begun and self.state.status in _ENDINGS and self._since("turn_ended", SUBMITTED)
        return bool(by_itself or self._since(CLOSED, SUBMITTED))

    @property
    def is_cancelled(self) -> bool:
        return bool(self._since("abort_requested", SUBMITTED))

    @property
    def deadline(self) -> float | None:
        return min((request.deadline for request in self.state.pending.values() if request.deadline), default=None)

    @property
    def needs_human(self) -> bool:
        """It waits, and nothing has happened that would let it go on."""
        state = self.state
        if not (self.has_begun and state.status == "waiting" and state.pending) or state.abort:
            return False
        decided = any(each.data["choice"] != "withdrawn" for each in self._since("decision", "turn_started", "resumed"))
        return not decided and (self.deadline is None or time.time() < self.deadline)

    @property
    def refusals(self) -> list[Event]:
        """Those since a worker last took it up."""
        return self._since(REFUSED, SUBMITTED, "turn_started", "resumed")

    def result(self) -> OrchestrationResult:
        """Never an earlier turn's."""
        if self.has_begun:
            result = OrchestrationResult.of(self.state)
        else:
            blank = OrchestrationResult.of(ReplayedState(self.state.session))
            result = replace(blank, task=self.order.task or "", status="queued")
        if closings := self._since(CLOSED, SUBMITTED, "turn_started", "resumed"):
            ending = closings[-1].data
            return replace(result, **ending, answer=None, data=None) if ending else result
        goes_on = result.status == "waiting" and not self.needs_human
        return replace(result, status="queued", reason=None) if goes_on else result


def new_event(host: Host, session: str, type: str, data: dict[str, Any], ref: str | None = None) -> Event:
    """As the host makes them, so that middleware such as redaction applies."""
    return Event(session, type, host.cleaned(type, from_json(to_json(data))), time.time(), ref)


async def post(host: Host, store: Store, session: str, type: str, data: dict[str, Any], ref: str | None = None) -> None:
    if await store.post(event := new_event(host, session, type, data, ref)):
        await host.notify(event)


@asynccontextmanager
async def owning(host: Host, store: Store, session: str) -> AsyncIterator[tuple[list[Event], Write]]:
    """Own a session without running it. Gives its events, and a function that appends pairs of type and data."""

    async def write(*facts: tuple[str, dict[str, Any]]) -> None:
        events = [new_event(host, session, *fact) for fact in facts]
        await lease.append(events, sync=True)
        for event in events:
            await host.notify(event)

    lease = await store.acquire(session)
    try:
        yield await store.read(session), write
    finally:
        await lease.release()
