"""Gives each call its one result, and makes a dead letter of one that failed for good."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from harness_host.journal.calls import CallRecord, Outcome
from harness_host.loop import desk
from harness_host.records.events import DeadLetter
from harness_host.records.failures import ErrorCategory
from harness_host.records.text import as_text, digest
from harness_host.records.tools import ToolResult

if TYPE_CHECKING:
    from harness_host.loop.session import Session

OUTCOME_UNKNOWN = "Outcome unknown: it may or may not have taken effect. Check before you rely on it or repeat it."


def finish(
    session: Session,
    call: CallRecord,
    outcome: Outcome,
    result: ToolResult | str,
    latency_ms: float = 0.0,
    category: ErrorCategory = ErrorCategory.UNKNOWN,
) -> None:
    if isinstance(result, str):
        result = ToolResult(False, error=result)
    error = f"{result.error} {OUTCOME_UNKNOWN}" if outcome == Outcome.UNKNOWN else result.error
    as_data = as_text(result.data)
    text = result.text or ("" if result.data is None else as_data)
    text = (text or "(no output)") if result.success else f"Error: {error}\n{text}".strip()
    shown = session.bounded(text, call)
    data: dict[str, Any] = {"id": call.id, "tool": call.tool, "outcome": outcome, "latency_ms": round(latency_ms, 2)}
    optional = {"data": result.data, "error": error, "images": result.images or None}
    optional["text"] = shown if shown != as_data else None  # most results are stored once
    optional["whole_text"] = text if text not in (shown, as_data) else None
    session.journal.add("call_finished", data | {key: value for key, value in optional.items() if value is not None})
    if outcome in (Outcome.FAILED, Outcome.UNKNOWN):
        letter = DeadLetter(
            id=digest(session.uid, call.id),
            session=session.id,
            tool=call.tool,
            key=call.key,
            outcome="unknown" if outcome == Outcome.UNKNOWN else "failed",
            category=category,
            attempts=call.attempts,
            error=error or "",
            agent=call.agent,
            arguments=call.arguments,
        )
        session.journal.add("dead_letter", vars(letter), ref=letter.id)


def cut_short(session: Session, call: CallRecord, cause: str) -> None:
    """The result of a call that the run did not see to its end."""
    tool = session.tools.get(call.tool)
    if call.in_flight and not (tool and tool.repeatable):
        finish(session, call, Outcome.UNKNOWN, f"The call was interrupted: {cause}.")
    else:
        finish(session, call, Outcome.INTERRUPTED, f"The call was interrupted: {cause}.")


def _twins(session: Session, letters: Iterable[DeadLetter], name: str, arguments: dict[str, Any]) -> list[DeadLetter]:
    """The letters of this very call, however its arguments are spelt."""
    tool = session.tools.get(name)
    as_received = tool.parameters.as_received if tool else dict
    return [each for each in letters if each.tool == name and as_received(each.arguments) == as_received(arguments)]


def unknown_twin(session: Session, tool: str, arguments: dict[str, Any]) -> DeadLetter | None:
    """An open dead letter of this very call, whose outcome is unknown, from any agent of the run."""
    letters = (letter for each in session.lineage for letter in each.state.dead_letters.values())
    return next((letter for letter in _twins(session, letters, tool, arguments) if letter.outcome == "unknown"), None)


async def close_letters(session: Session, call: CallRecord, note: str) -> None:
    """Close the dead letters that were left by earlier tries of this call."""
    for letter in _twins(session, session.state.dead_letters.values(), call.tool, call.arguments):
        await close_letter(session, letter, note)


async def close_letter(session: Session, letter: DeadLetter, note: str) -> None:
    await session.journal.commit()
    await desk.close_letter(session.host, session.runtime.store, letter, note)
    for each in session.lineage:
        await each.journal.refresh()
