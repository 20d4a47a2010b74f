"""Recognises a call that has a dead letter, so that one whose outcome is unknown is not repeated unasked."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, TypeVar

from harness_host.core.journal.posting import ancestry
from harness_host.core.loop.run import Run
from harness_host.core.spec import events
from harness_host.core.spec.calls import CallRecord, Outcome
from harness_host.core.spec.humans import DeadLetter
from harness_host.core.spec.tools import Tool

T = TypeVar("T", CallRecord, DeadLetter)


def same_call_with_unknown_outcome(run: Run, tool: str, arguments: dict[str, Any]) -> DeadLetter | None:
    """An open dead letter of this very call, whose outcome is unknown, from any agent of the run."""
    root = run.root.state
    letters = [letter for state in (root, *run.root.descendants.values()) for letter in state.dead_letters.values()]
    if not letters:
        return None
    closed = {event.data["id"] for event in root.events_of(events.DEAD_LETTER_CLOSED)}
    unknown = (letter for letter in letters if letter.outcome == "unknown" and letter.id not in closed)
    return next(iter(_of_same_call(run, unknown, tool, arguments)), None)


def question_before_repeat(run: Run, call: CallRecord) -> str:
    """An approval holds only for its question. This one changes if another agent makes the call meanwhile."""
    states = run.root.state, *run.root.descendants.values()
    others = (each for state in states for each in state.all_calls.values() if each.started and each is not call)
    tries = _of_same_call(run, others, call.tool, call.arguments)
    if len(tries) < 2:
        return f"This call to {call.tool} was made before, and may have taken effect. Run it again?"
    last = max(tries, key=lambda each: each.started or 0)
    fate = {None: "is still running", Outcome.OK: "succeeded"}.get(last.outcome, "may have taken effect")
    return f"This call to {call.tool} was made {len(tries)} times before, and the last {fate}. Run it again?"


async def close_letters_of(run: Run, call: CallRecord, note: str) -> None:
    """Close the dead letters that were left by earlier tries of this call."""
    for letter in _of_same_call(run, run.state.dead_letters.values(), call.tool, call.arguments):
        await close_letter(run, letter, note)


async def close_letter(run: Run, letter: DeadLetter, note: str) -> None:
    """A child's letter is its ancestors' too."""
    await run.journal.commit()
    holders = [*reversed(await ancestry(run.setup.store, letter.session)), run.id]
    if "forked_from" in run.root.state.header and run.root.id not in holders[:-1]:  # it is the original's too
        holders = [run.id]
    for session in dict.fromkeys(holders):
        await run.post_to(
            session, events.DEAD_LETTER_CLOSED, events.DeadLetterClosed(id=letter.id, note=note), letter.id
        )
    for each in run.lineage:
        await each.journal.refresh()


def _of_same_call(run: Run, records: Iterable[T], name: str, arguments: dict[str, Any]) -> list[T]:
    tool = run.bound.tools.get(name)
    return [
        each for each in records if each.tool == name and _essence(tool, each.arguments) == _essence(tool, arguments)
    ]


def _essence(tool: Tool | None, arguments: dict[str, Any]) -> dict[str, Any]:
    """What decides a call's effect: its arguments however they are spelt, without the incidental ones."""
    if not tool:
        return arguments
    return {
        name: value.split() if isinstance(value, str) else value
        for name, value in tool.parameters.as_received(arguments).items()
        if not any(fnmatchcase(name.lower(), glob) for glob in tool.incidental)
    }
