"""The journal's unit, and the requests and dead letters that events describe."""

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1


@dataclass(slots=True)
class Event:
    """One fact about a session. `data` is plain JSON, and read-only."""

    session: str
    type: str
    data: dict[str, Any]
    time: float
    ref: str | None = None  # a session holds at most one event for each type and ref
    seq: int = 0  # from 1, set by the store; streamed deltas are never stored and keep 0


@dataclass(frozen=True)
class HITLRequest:
    """Something that a human must decide. A child agent's requests are recorded in its root session."""

    id: str
    session: str
    kind: Literal["approval", "question", "failure"]
    message: str
    choices: list[str]
    asker: str = ""  # the session itself, or a child of it
    agent: str = ""
    rule: str | None = None
    call: str | None = None  # the call's id
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    action: dict[str, Any] | None = None
    preview: str = ""
    workspace: str | None = None
    deadline: float | None = None  # seconds since the epoch


@dataclass(frozen=True)
class Decision:
    """A question is answered by `approve`, with the answer as the note."""

    choice: str  # approve, always, deny, retry, skip or abort; the host itself records `withdrawn`
    note: str = ""
    covers: str = "call"  # for `always`: "call", "tool" or a pattern
    scope: Literal["session", "workspace"] = "session"

    @property
    def approved(self) -> bool:
        return self.choice in ("approve", "always")


@dataclass(frozen=True)
class DeadLetter:
    """A call that failed for good, or whose outcome is unknown."""

    id: str
    session: str
    tool: str
    key: str
    outcome: Literal["failed", "unknown"]
    category: str
    attempts: int
    error: str
    agent: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
