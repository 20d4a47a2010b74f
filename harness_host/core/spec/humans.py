"""What a human is asked, what they decide, and the calls that are left for them to look at."""

from collections.abc import Awaitable, Callable
from dataclasses import field
from typing import Any, Literal, get_args

from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.records import record

Scope = Literal["session", "workspace"]


@record(frozen=True)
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


@record(frozen=True)
class Decision:
    """A human's reply to a request. A question is answered by `approve`, with the answer as the note."""

    choice: str  # approve, always, deny, retry, skip or abort; the host itself records `withdrawn`
    note: str = ""
    covers: str = "call"  # for `always`: "call", "tool" or a pattern
    scope: Scope = "session"

    @property
    def approved(self) -> bool:
        return self.choice in ("approve", "always")


@record(frozen=True)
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


Reply = Decision | str | bool | None
Human = Callable[[HITLRequest], Reply | Awaitable[Reply]]

WITHDRAWN = Decision("withdrawn")
TIMED_OUT = Decision("abort", "No decision came within hitl_timeout_seconds.")


def check_choice(request: HITLRequest, decision: Decision) -> None:
    if decision.choice not in request.choices:
        raise SetupError(f"Request {request.id} takes {', '.join(request.choices)}, and not {decision.choice!r}.")
    if decision.scope not in get_args(Scope):
        raise SetupError(f"A decision's scope is session or workspace, and not {decision.scope!r}.")
