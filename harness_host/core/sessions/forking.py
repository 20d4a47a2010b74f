"""The events of a fork. History only grows, so going back is a copy of the start of a session."""

from collections.abc import Sequence
from dataclasses import replace

from harness_host.core.journal.state import ReplayedState
from harness_host.core.spec import events
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.events import Event


def forked(source: Sequence[Event], turn: int | None, name: str, uid: str) -> list[Event]:
    """Copies of the events up to the end of `turn`, for the session `name`."""
    header, session = source[0], source[0].session
    if parent := header.data["parent"]:
        raise SetupError(f"{session} is a child session. Fork its parent, {parent}.")
    ends = [index for index, event in enumerate(source) if events.TURN_STARTED.matches(event)]
    # A turn that is under way has open calls and requests, which both sessions would go on to run.
    if ends and ReplayedState.replay(source).status not in ("running", "waiting"):
        ends.append(len(source))
    last = max(len(ends) - 1, 0)
    if turn is not None and not 0 <= turn <= last:
        raise SetupError(f"Session {session} can be forked after turn 0 to {last}, and not {turn}.")
    end = ends[last if turn is None else turn] if ends else 1
    start = events.SessionStarted(format=header.data["format"], uid=uid, parent=None, forked_from=session)
    # Without their refs, requests and dead letters are listed only for the original.
    copies = [replace(event, session=name, ref=None, seq=0) for event in source[1:end]]
    return [Event(name, header.type, start, header.time), *copies]
