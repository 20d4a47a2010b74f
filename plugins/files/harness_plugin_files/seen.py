"""What the agent has seen of each file, so that it never replaces a change that it does not know of."""

import hashlib
import io
import posixpath
from itertools import takewhile
from typing import BinaryIO, NotRequired, TypedDict, cast

from harness_host import CHANGES, CallRecord, EventType, FileStore, Key, Outcome, Session, as_text, events
from harness_plugin_files.access import as_lines, opened, store_of
from harness_plugin_files.disk import DiskFiles

_LARGEST_HASHED = 4_000_000
_TICK = 0.01  # seconds by which a file's times may lag behind the clock


class Seen(TypedDict):
    """The agent has seen a file in this state."""

    path: str
    sha256: str | None  # for a large file on the disk, its size and time


class Intent(TypedDict):
    """A change that is about to be made, with the file's SHA-256 before and after. `None` is no file."""

    key: str
    path: str
    diff: str
    before: str | None
    after: str | None
    places: NotRequired[int]  # how many were replaced
    blind: NotRequired[bool]  # it is an edit of a file that holds changes which the agent has not seen


SEEN = EventType[Seen]("files.seen")
INTENT = EventType[Intent]("files.intent")
_LAST_SEEN = Key[tuple[float, dict[str, str | None]]]("files.seen")


def sha256(content: bytes | None) -> str | None:
    """The state of a file with this content, or `None` for no file."""
    return None if content is None else hashlib.sha256(content).hexdigest()


def state_now(store: FileStore, path: str) -> str | None:
    """The file's SHA-256, without holding it in memory."""
    try:
        with opened(store, path) as file:
            return _hashed(file)
    except FileNotFoundError:
        return None


def _hashed(file: BinaryIO) -> str:
    return hashlib.file_digest(cast(io.BufferedReader, file), "sha256").hexdigest()


def stamp(store: FileStore, path: str) -> str | None:
    """Stands for the content of a large file, so that reading a page need not read it all."""
    if isinstance(store, DiskFiles) and (found := store.status(path)).st_size > _LARGEST_HASHED:
        return f"{found.st_size} {found.st_mtime_ns} {found.st_ino}"
    return None


def last_seen(session: Session) -> dict[str, str | None]:
    """The state in which this agent last read or left each file."""
    start = _attempt_start(session)
    if _LAST_SEEN not in session.local or session.local[_LAST_SEEN][0] != start:
        marks = (each.data for each in session.events(SEEN) if each.time >= start)
        session.local[_LAST_SEEN] = start, {mark["path"]: mark["sha256"] for mark in marks}
    return session.local[_LAST_SEEN][1]


def _attempt_start(session: Session) -> float:
    """An agent that starts afresh has none of the failed attempt in its history."""
    restarts = session.events(events.TURN_RESTARTED)
    return restarts[-1].time if restarts else 0


def mark_seen(session: Session, path: str, state: str | None) -> None:
    """Record the state in which the agent knows the file, or with `None` that it does not."""
    if last_seen(session).get(path) != state:
        session.append(SEEN, Seen(path=path, sha256=state))
        last_seen(session)[path] = state


def was_left_by_a_command(session: Session, path: str) -> bool:
    """Whether the last change to the file, or its removal, was made by one of the turn's own commands. It blocks."""
    store = store_of(session)
    if not (isinstance(store, DiskFiles) and (log := session.service(CHANGES))):
        return False
    commands = [call for call in session.state.calls if "exec" in call.effects]
    try:
        changed = store.status(path).st_ctime
    except FileNotFoundError:
        return any(path in session.block_on(log.made_by(call.key)) for call in reversed(commands))
    return not _makers(session, path, changed).isdisjoint(call.id for call in commands)


def may_have_seen_older_text(session: Session, path: str, content: bytes, state: str | None) -> bool:
    """Whether a command or a search may have shown the agent this file as it no longer is. It blocks."""
    store = store_of(session)
    if not isinstance(store, DiskFiles):
        return False
    own = next((each.data for each in reversed(session.root.events(INTENT)) if each.data["path"] == path), None)
    if own and own["after"] == state:
        return own.get("blind", False)
    changed, start = store.status(path).st_ctime, _attempt_start(session)
    makers = _makers(session, path, changed)
    for call in reversed(session.state.all_calls.values()):
        if not (call.started and call.started > start and _shows_files(call)):
            continue
        names_it = posixpath.basename(path) in as_text(call.arguments)
        if names_it and (call.id in makers or (call.started > changed and _showed(call, content))):
            return False
        if call.started < changed:
            return True
    return False


def _shows_files(call: CallRecord) -> bool:
    return "exec" in call.effects or ("read" in call.effects and call.tool not in ("read_file", "list_files"))


def _showed(call: CallRecord, content: bytes) -> bool:
    """Whether the result has every line of the file, as that of `cat` does and that of `wc` or `git add` does not."""
    shown = call.text or as_text(call.data)
    return len(content) <= 4 * len(shown) and all(line.strip() in shown for line in as_lines(content).split("\n"))


def _makers(session: Session, path: str, moment: float) -> set[str]:
    """The ids of the calls that may have made the change at that moment."""
    ended_since = takewhile(lambda event: event.time >= moment, reversed(session.events(events.CALL_FINISHED)))
    log, makers = session.service(CHANGES), set[str]()
    for call in (session.state.all_calls[event.data["id"]] for event in ended_since):
        # A call that was cut short is closed only at the resume, and so seems to have run until then.
        was_running = call.started and call.started <= moment + _TICK and call.outcome != Outcome.UNKNOWN
        if (
            was_running
            and set(call.effects) - {"read"}
            and (not log or path in session.block_on(log.made_by(call.key)))
        ):
            makers.add(call.id)
    return makers
