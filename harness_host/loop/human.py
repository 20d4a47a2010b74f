"""A run's side of a human decision: record the request, then wait for a callback or end the turn.

Either way the decision is posted to the journal and read back from it, so it is taken once.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from harness_host.loop.halt import Halt, Waiting
from harness_host.records.calling import call
from harness_host.records.conditions import TermReason
from harness_host.records.errors import SetupError
from harness_host.records.events import Decision, HITLRequest
from harness_host.records.text import digest

if TYPE_CHECKING:
    from harness_host.loop.session import Session

Reply = Decision | str | bool | None
Human = Callable[[HITLRequest], Reply | Awaitable[Reply]]

WITHDRAWN = Decision("withdrawn")
TIMED_OUT = Decision("abort", "No decision came within hitl_timeout_seconds.")


def request_id(session: Session, about: tuple[object, ...]) -> str:
    """The same question gets the same id after a resume; one that was withdrawn is asked anew."""
    id = digest(session.uid, *about)
    while session.root.state.decisions.get(id) == WITHDRAWN:
        id = digest(id)
    return id


async def ask(session: Session, about: tuple[object, ...], **fields: Any) -> Decision:
    """The decision on a request that has these fields. Raises `Waiting` if there is none yet."""
    root, id = session.root, request_id(session, about)
    if id not in root.state.requests:
        seconds = session.config.hitl_timeout_seconds
        request = HITLRequest(
            id,
            root.id,
            asker=session.id,
            agent=session.agent.name,
            workspace=str(session.workspace) if session.workspace else None,
            deadline=time.time() + seconds if seconds else None,
            **fields,
        )
        root.journal.add("request", vars(request), ref=id)
        await session.journal.commit()
    if id not in root.state.decisions:
        with session.off_the_clock():
            async with root.one_question:
                await root.journal.refresh()
                if id in root.state.pending:
                    await decide(root, root.state.requests[id], await _consult(root, root.state.requests[id]))
    if root.state.decisions[id].choice == "abort":
        raise Halt("stopped", TermReason.EXPLICIT_ABORT, root.state.abort)
    return root.state.decisions[id]


async def _consult(root: Session, request: HITLRequest) -> Decision:
    left = request.deadline - time.time() if request.deadline else None
    if left is not None and left <= 0:
        return TIMED_OUT
    try:
        async with asyncio.timeout(left) as deadline:
            reply = await call(root.human, request) if root.human else None
    except TimeoutError:
        if deadline.expired():
            return TIMED_OUT
        raise
    if reply is None:
        raise Waiting(request.message if request.kind == "failure" else None)
    if isinstance(reply, bool):
        reply = request.choices[0] if reply else "deny" if "deny" in request.choices else "abort"
    if isinstance(reply, str):
        is_answer = request.kind == "question" and reply not in request.choices
        reply = Decision("approve", reply) if is_answer else Decision(reply)
    check_choice(request, reply)
    return reply


def check_choice(request: HITLRequest, decision: Decision) -> None:
    if decision.choice not in request.choices:
        raise SetupError(f"Request {request.id} takes {', '.join(request.choices)}, and not {decision.choice!r}.")
    if decision.scope not in ("session", "workspace"):
        raise SetupError(f"A decision's scope is session or workspace, and not {decision.scope!r}.")


def decision_data(request: HITLRequest, decision: Decision) -> dict[str, Any]:
    # An observer that turns `always` into a grant sees only this event.
    return {"id": request.id, **vars(decision), **({"request": asdict(request)} if decision.choice == "always" else {})}


async def decide(root: Session, request: HITLRequest, decision: Decision) -> None:
    await root.post("decision", decision_data(request, decision), request.id)
