"""Writes another agent's session in the events of our own loop, so that every command can read it."""

import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any, TypedDict

from harness_host import (
    FORMAT,
    Action,
    CallRecord,
    Event,
    EventType,
    Finding,
    Message,
    Profile,
    ReplayedState,
    ToolCall,
    as_text,
    events,
    from_json,
    head_and_tail,
    to_json,
)
from harness_host.other_agents import Call
from harness_plugin_hook.payloads import CLIENTS


class Opened(TypedDict):
    """The folder of the session's first event. It stays the workspace, wherever the agent moves."""

    workspace: str


class CaughtUp(TypedDict):
    """The files of the backlog that are journaled with this event."""

    files: list[str]


class Answered(TypedDict):
    """The text of an answer's event, which Gemini CLI repeats at the start of the next one."""

    length: int
    digest: str


OPENED = EventType[Opened]("hook.opened")
CAUGHT_UP = EventType[CaughtUp]("hook.caught_up")
ECHOED = EventType[dict[str, Any]]("hook.echoed")  # Gemini CLI has reported our feedback as a task
ANSWERED = EventType[Answered]("hook.answered")


class Journal:
    """Events are applied to `state` at once, and stored by `save`."""

    def __init__(self, profile: Profile, client: str, session: str, stored: Sequence[Event]) -> None:
        self.state = ReplayedState.replay(stored)
        self.now: float | None = None  # when an event of the backlog happened
        self._profile, self._client, self._session = profile, client, session
        self._unsaved: list[Event] = []
        if not stored:
            self.add(
                events.SESSION_STARTED,
                {"format": FORMAT, "uid": os.urandom(8).hex(), "parent": None, "continued_by": CLIENTS[client]},
            )
            self.add(OPENED, {"workspace": str(profile.workspace)})
            self.add(events.PROMPT_FIXED, {"agent": client, "system": "", "tools": [], "lean": False})

    def add(self, type: EventType[Any], data: dict[str, Any]) -> None:
        """Add an event, cleaned as a run's would be, such as of secrets."""
        event = Event(self._session, type.name, self._cleaned(type, data), self.now or time.time())
        self.state.apply(event)
        self._unsaved.append(event)

    def _cleaned(self, type: EventType[Any], data: dict[str, Any]) -> dict[str, Any]:
        return self._profile.host.cleaned(type.name, from_json(to_json(data)))

    async def save(self) -> None:
        """Store what was added, all or nothing."""
        unsaved, self._unsaved = self._unsaved, []
        if unsaved:
            lease = await self._profile.store.acquire(self._session)
            try:
                await lease.append(unsaved)
            finally:
                await lease.release()

    def start_turn(self, task: str, rules: Iterable[str]) -> None:
        """Start a turn that is held to these rules."""
        config = self._profile.settings.loop.model_dump(exclude_defaults=True)
        terms = {"config": config, "manifest": {"agents": [self._client], "rules": sorted(rules)}, "origin": None}
        self.add(events.TURN_STARTED, {"task": task, "context": {}, "key": None, "follows_on": True, **terms})
        self.add(events.STAGE_STARTED, {"agent": self._client, "tools": [], "fallbacks": {}, "model": None})
        self.add(events.MESSAGE, {"source": "task", "text": task})

    def join_turn(self, text: str) -> None:
        """Add what the user wrote before the agent had answered."""
        id = os.urandom(8).hex()
        self.add(events.MESSAGE_QUEUED, {"id": id, "text": text, "from": "user"})
        self.add(events.MESSAGE, {"source": "sent", "text": text, "delivers": id})

    def end_turn(self, status: str, reason: str, error: str | None = None, **facts: Any) -> None:
        """End the turn. `facts` are the event's other keys."""
        self.close_calls()
        self.add(events.TURN_ENDED, {"status": status, "reason": reason, "error": error, **facts})

    def reply(self, text: str = "", call: ToolCall | None = None) -> None:
        """Add a step of the client's model."""
        message = Message("assistant", text, (call,) if call else ()).to_dict()
        keys = [{"key": f"{self.state.header['uid']}-{call.id}", "strategy": "direct"}] if call else []
        self.add(
            events.MODEL_REPLIED,
            {"message": message, "calls": keys, "usage": {}, "model": self._client, "stop": "end", "latency_ms": 0},
        )

    def propose(self, call: Call) -> CallRecord:
        """Add a call that has yet to be let through or refused."""
        id = f"call_{len(self.state.all_calls) + 1}"
        self.reply(call=ToolCall(call.tool, call.arguments, id))
        return self.state.all_calls[id]

    def start(self, call: CallRecord, action: Action) -> None:
        """Record that the call was let through."""
        self.add(events.CALL_STARTED, {"id": call.id, "tool": call.tool, **action.to_dict()})

    def running(self, call: Call) -> CallRecord | None:
        """The latest equal call that has no result. Gemini CLI gives its calls no id."""
        (cleaned,) = self._cleaned(events.CALLS_PLANNED, {"calls": [{"arguments": call.arguments}]})["calls"]
        unfinished = (each for each in reversed(self.state.open_calls) if each.in_flight)
        return next((each for each in unfinished if each.same_as(call.tool, cleaned["arguments"])), None)

    def finish(self, call: CallRecord, outcome: str, value: Any) -> None:
        """Record the call's data if the outcome is `ok`, and otherwise its error."""
        limits, text = self._profile.settings.limits, as_text(value)
        kept = value if len(text) <= limits.stored_characters else head_and_tail(text, limits.stored_characters)
        ending = {"data" if outcome == "ok" else "error": kept, "text": head_and_tail(text, limits.result_characters)}
        self.add(
            events.CALL_FINISHED, {"id": call.id, "tool": call.tool, "outcome": outcome, "latency_ms": 0, **ending}
        )

    def settle(self, call: CallRecord, feedback: str = "") -> None:
        """Record that nothing more will be said of the call."""
        self.add(events.CALL_SETTLED, {"id": call.id, "feedback": feedback})

    def close_calls(self) -> None:
        """A client says nothing of a call that its user refused, or that was cut short."""
        for call in [call for call in self.state.open_calls if not call.settled]:
            self.finish(call, "unknown", f"{CLIENTS[self._client]} reported no result.")
            self.settle(call)

    def record(
        self, on: str, findings: Sequence[Finding], clears: Iterable[Finding] = (), call: CallRecord | None = None
    ) -> None:
        """Record what the rules said, and the earlier failures that are now put right."""
        cleared = [[old.rule, old.subject, old.step] for old in clears]
        if findings or cleared or on == "task":
            found = [asdict(finding) | {"step": call.step if call else self.state.steps} for finding in findings]
            self.add(
                events.VERIFIED, {"on": on, "findings": found, "clears": cleared, **({"id": call.id} if call else {})}
            )
