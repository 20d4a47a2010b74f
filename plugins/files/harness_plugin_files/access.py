"""What the tools share: the session's store, a record of what was read, and faults put in words for the model."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from harness_host import Action, FileStore, Session, ToolError, is_secret_file

_HINTS: dict[type[OSError], str] = {
    FileNotFoundError: "It does not exist. list_files shows what does",
    IsADirectoryError: "It is a folder. Name a file; list_files shows those in it",
    NotADirectoryError: "A part of this path is a file, not a folder",
}
_NOTE_CHARACTERS = 150


def store_of(session: Session) -> FileStore:
    assert session.files is not None, "the tools are offered only with a store"
    return session.files


@contextmanager
def explained(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {_HINTS.get(type(error)) or error.strerror or error}.") from None


def sha256(content: bytes | None) -> str | None:
    """Names a file's state. `None` is no file."""
    return None if content is None else hashlib.sha256(content).hexdigest()


def content_of(store: FileStore, path: str) -> bytes | None:
    try:
        return store.read(path)
    except FileNotFoundError:
        return None


def is_binary(content: bytes) -> bool:
    return b"\0" in content[:8000]


def as_lines(content: bytes) -> str:
    """The same text, however the file was saved."""
    return content.decode("utf-8-sig", "replace").replace("\r\n", "\n")


def page_size(session: Session) -> int | None:
    """Room for a result and its note. A step of a pipeline or a plan gets the whole, since the next step uses it."""
    return None if session.call.position is not None else session.limits.result_characters - _NOTE_CHARACTERS


def touching(effect: str, given: str, name: str, **more: Any) -> Action:
    """A link's own name can mark its file as secret, which nobody could tell from the resolved path."""
    return Action([effect], [name], [name], permissions=["secret_files"] if is_secret(given, name) else [], **more)


def is_secret(given: str, name: str) -> bool:
    return is_secret_file(given) or is_secret_file(name)


def last_seen(session: Session) -> dict[str, str | None]:
    """The state in which this agent last read or left each file."""
    if "files.seen" not in session.local:
        session.local["files.seen"] = {each.data["path"]: each.data["sha256"] for each in session.events("files.seen")}
    seen: dict[str, str | None] = session.local["files.seen"]
    return seen


def mark_seen(session: Session, path: str, state: str | None) -> None:
    if last_seen(session).get(path) != state:
        session.append("files.seen", {"path": path, "sha256": state})
        last_seen(session)[path] = state
