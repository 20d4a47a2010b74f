"""The one place that writes a call's outcome, and makes a dead letter of one that failed for good."""

from collections.abc import Mapping
from typing import NamedTuple

from harness_host.core.journal.journal import Journal
from harness_host.core.spec import events
from harness_host.core.spec.calls import CallRecord, Outcome
from harness_host.core.spec.config import Limits
from harness_host.core.spec.failures import ErrorCategory
from harness_host.core.spec.humans import DeadLetter
from harness_host.core.spec.tools import Tool, ToolResult
from harness_host.core.util.text import as_text, digest, head_and_tail

_UNKNOWN = "Outcome unknown: it may or may not have taken effect. Check before you rely on it or repeat it."


class Ending(NamedTuple):
    outcome: Outcome
    result: ToolResult
    latency_ms: float = 0.0
    category: ErrorCategory = ErrorCategory.UNKNOWN


def cut_short(call: CallRecord, cause: str) -> Ending:
    """The ending of a call that the run did not see through."""
    outcome = Outcome.UNKNOWN if call.in_flight and not call.repeatable else Outcome.INTERRUPTED
    return Ending(outcome, ToolResult(False, error=f"The call was interrupted: {cause}."))


def record_outcome(
    journal: Journal, call: CallRecord, ending: Ending, limits: Limits, tools: Mapping[str, Tool]
) -> None:
    outcome, result = ending.outcome, ending.result
    error = f"{result.error} {_UNKNOWN}" if outcome == Outcome.UNKNOWN else result.error
    data_as_text = as_text(result.data)
    text = result.text or ("" if result.data is None else data_as_text)
    text = (text or "(no output)") if result.success else f"Error: {error}\n{text}".strip()
    room = limits.result_characters
    way_back = f': read_result(id="{call.id}", offset={room // 2}) has them' if "read_result" in tools else ""
    shown = head_and_tail(text, room, way_back)

    finished = events.CallFinished(id=call.id, tool=call.tool, outcome=outcome, latency_ms=round(ending.latency_ms, 2))
    if result.data is not None:
        finished["data"] = result.data
    if error is not None:
        finished["error"] = error
    if result.images:
        finished["images"] = [{"media_type": image.media_type, "base64": image.base64} for image in result.images]
    if shown != data_as_text:  # most results are stored once
        finished["text"] = shown
    if text not in (shown, data_as_text):
        finished["whole_text"] = text
    journal.add(events.CALL_FINISHED, finished)

    if outcome in (Outcome.FAILED, Outcome.UNKNOWN):
        letter = DeadLetter(
            id=digest(journal.state.header["uid"], call.id),
            session=journal.state.session,
            tool=call.tool,
            key=call.key,
            outcome="unknown" if outcome == Outcome.UNKNOWN else "failed",
            category=ending.category,
            attempts=call.attempts,
            error=error or "",
            agent=call.agent,
            arguments=call.arguments,
        )
        journal.add(events.DEAD_LETTER, vars(letter), ref=letter.id)


def abandon_calls(journal: Journal, cause: str, limits: Limits) -> None:
    """Give every open call a result. One that succeeded stays open until its rules have seen it, in any turn."""
    for call in [call for call in journal.state.open_calls if not call.settled]:
        if call.outcome is None:
            record_outcome(journal, call, cut_short(call, cause), limits, {})
        if call.outcome != Outcome.OK:
            journal.add(events.CALL_SETTLED, events.CallSettled(id=call.id))
