"""The events that record changes, and the changes that they add up to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, NotRequired, TypedDict
from urllib.parse import quote_from_bytes, unquote

from harness_host import EventType, LoopState
from harness_plugin_snapshots.store import Copies
from harness_plugin_snapshots.versions import Version, content_of


class FileStep(TypedDict):
    """One change to one file, as the journal keeps it."""

    path: str
    before: Version
    after: Version
    quoted: NotRequired[bool]  # the name is not UTF-8, so `path` is percent-encoded


class Changed(TypedDict):
    """Files differ from how they were last seen."""

    turn: int
    completed: int  # how many turns had completed by then
    calls: list[str]  # the keys of those that were running; none, if the user or a background job did it
    files: list[FileStep]


class Undone(TypedDict):
    """Turns were taken back."""

    turns: list[int]
    upto: int  # the number of `snapshots.changed` events at the time; a turn that is resumed can add more
    restored: list[str]
    kept: list[str]


CHANGED = EventType[Changed]("snapshots.changed")
UNDONE = EventType[Undone]("snapshots.undone")
COMPLETED = EventType[dict[str, str]]("snapshots.completed")


def stored_step(path: str, before: Version, after: Version) -> FileStep:
    """The change in a form that JSON can hold."""
    raw = path.encode(errors="surrogateescape")
    if raw.decode(errors="replace") == path:
        return FileStep(path=path, before=before, after=after)
    return FileStep(path=quote_from_bytes(raw), before=before, after=after, quoted=True)


class Step(NamedTuple):
    """One change to one file."""

    path: str
    before: Version
    after: Version
    turn: int
    by_call: bool


def steps_of(changed: Changed) -> Iterator[Step]:
    """The changes in an event."""
    for file in changed["files"]:
        path = unquote(file["path"], errors="surrogateescape") if file.get("quoted") else file["path"]
        yield Step(path, file["before"], file["after"], changed["turn"], bool(changed["calls"]))


def standing_steps(state: LoopState) -> list[Step]:
    """The session's steps, oldest first, without those of the turns that have been undone."""
    upto = {turn: event.data["upto"] for event in state.events_of(UNDONE) for turn in event.data["turns"]}
    steps = [step for step in _migrated_steps(state) if step.turn not in upto]
    for index, event in enumerate(state.events_of(CHANGED)):
        if index >= upto.get(event.data["turn"], 0):
            steps += steps_of(event.data)
    return steps


def _migrated_steps(state: LoopState) -> Iterator[Step]:
    """The edits of a session from an earlier release, whose file tools kept a backup of each."""
    undone = {key for event in state.events.get("files.undone", ()) for key in event.data["keys"]}
    for edit in (event.data for event in state.events.get("files.intent", ())):
        if "turn" in edit and edit["key"] not in undone:
            form = "file" if edit["mode"] is None else f"{edit['mode']:o}"
            before, after = (edit[key] and f"{form}:{edit[key]}" for key in ("before", "after"))
            yield Step(edit["path"], before, after, edit["turn"], True)


@dataclass(frozen=True)
class FileChange:
    """A `Change`. Without `copies`, its contents are withheld."""

    path: str
    before: Version
    after: Version
    copies: Copies | None

    @property
    def kind(self) -> Literal["added", "modified", "deleted"]:
        return "added" if self.before is None else "deleted" if self.after is None else "modified"

    @cached_property
    def old(self) -> bytes | None:
        return content_of(self.before, self.copies) if self.copies else None

    @cached_property
    def new(self) -> bytes | None:
        return content_of(self.after, self.copies) if self.copies else None


def add_up(net: dict[str, tuple[Version, Version]], steps: Iterable[Step]) -> None:
    """Extend each path's first and last version. A file that is back as it was is dropped."""
    for step in steps:
        first = net[step.path][0] if step.path in net else step.before
        if first == step.after:
            net.pop(step.path, None)
        else:
            net[step.path] = first, step.after
