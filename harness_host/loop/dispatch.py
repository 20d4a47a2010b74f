"""Takes each open call from wherever the journal left it to a settled result."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING

from harness_host.journal.calls import CallRecord, Outcome
from harness_host.loop import verify
from harness_host.loop.constrain import admit, notes_from_humans
from harness_host.loop.execute import execute
from harness_host.loop.halt import Waiting
from harness_host.loop.outcomes import close_letters, cut_short
from harness_host.loop.running import RUNNING, Running
from harness_host.records.tools import Tool

if TYPE_CHECKING:
    from harness_host.loop.session import Session


async def run_calls(session: Session) -> None:
    """Run the next group of the step's calls."""
    group = list(_next_group(session))
    if len(group) == 1:
        return await _run_call(session, group[0])
    endings = await asyncio.gather(*(_run_call(session, call) for call in group), return_exceptions=True)
    for ending in sorted(filter(None, endings), key=lambda ending: isinstance(ending, Waiting)):
        raise ending
    return None


def _next_group(session: Session) -> Iterator[CallRecord]:
    """Calls that change nothing here and are safe to repeat run together. Any other runs alone, in its turn."""
    unsettled = [call for call in session.state.open_calls if not call.settled]
    for index, call in enumerate(unsettled[: session.limits.parallel_calls]):
        tool = session.tools.get(call.tool)
        shares = not tool or _changes_nothing(tool)
        if shares or index == 0:
            yield call
        if not shares:
            return


def _changes_nothing(tool: Tool) -> bool:
    if not tool.declared_effects:
        return not tool.parameters.takes_session  # otherwise the session is what it changes
    return tool.repeatable and tool.declared_effects <= {"read", "network"}


async def _run_call(session: Session, call: CallRecord) -> None:
    token = RUNNING.set(Running(call))
    try:
        tool = session.tools.get(call.tool)
        if call.in_flight and not (tool and tool.repeatable):
            cut_short(session, call, "its process ended")
        if call.outcome is None and (action := await admit(session, call)) and tool:
            await execute(session, call, tool, action)
        feedback = notes_from_humans(session, call)
        if call.outcome == Outcome.OK:
            if session.state.dead_letters:
                await close_letters(session, call, "A later try succeeded.")
            findings = await verify.verify_result(session, call)
            feedback += (f"Warning from {finding}" for finding in findings if finding.status == "warn")
            if failures := verify.listing(findings):
                feedback.append(f"This failed a check, and must be put right before you finish.\n{failures}")
        if call.outcome not in (Outcome.OK, Outcome.INTERRUPTED) and (hint := session.state.next_strategy()[1]):
            feedback.append(hint)
        _settle(session, call, "\n".join(feedback))
        await session.journal.commit()
    finally:
        RUNNING.reset(token)


def _settle(session: Session, call: CallRecord, feedback: str = "") -> None:
    session.journal.add(
        "call_settled", {"id": call.id, **({"feedback": session.bounded(feedback)} if feedback else {})}
    )


def abandon_calls(session: Session, cause: str, *, resumable: bool) -> None:
    """Give every open call a result. If the turn can go on, a result that exists still awaits its rules."""
    for call in [call for call in session.state.open_calls if not call.settled]:
        if call.outcome is None:
            cut_short(session, call, cause)
        if call.outcome != Outcome.OK:
            _settle(session, call)
        elif not resumable:
            _settle(session, call, "The turn ended before this result was checked.")
