"""The events that tell a front end of something."""

from typing import TypedDict

from harness_host import EventType


class Noticed(TypedDict):
    """Something that the user should be told."""

    notice: str


class Forked(Noticed):
    """The session was copied."""

    continue_in: str  # the session that a front end should switch to


NOTICED = EventType[Noticed]("snapshots.noticed")
FORKED = EventType[Forked]("snapshots.forked")
