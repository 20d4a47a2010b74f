"""`write_file`, `edit_file` and `delete_file`.

Each states its intent in the journal before it acts: the file's state before and after, under the call's key. A call
that is run again after a crash can thus tell whether it has taken effect, and `/undo` knows what to put back.
"""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness_host import PATH_LIMITS, Action, Session, Tool, ToolError, in_thread, tool
from harness_plugin_files import edits
from harness_plugin_files.access import (
    content_of,
    explained,
    is_secret,
    last_seen,
    mark_seen,
    sha256,
    store_of,
    touching,
)

_STORED_DIFF = 50_000  # characters
_CHANGED = "has changed since you last saw it. Read it again, then make your change."

Transform = Callable[[bytes | None, dict[str, Any]], bytes | None]


def swap(store, path, expected, content):
    if store.resolve(path, write=True) != path or sha256(content_of(store, path)) != expected:
        return False
    store.delete(path) if content is None else store.write(path, content)
    return True


def _write(content: bytes | None, arguments: dict[str, Any]) -> bytes:
    return edits.rewritten(content, arguments["content"])


def _edit(content: bytes | None, arguments: dict[str, Any]) -> bytes:
    if content is None:
        raise FileNotFoundError
    return edits.replaced(content, arguments["old"], arguments["new"])


def _delete(content: bytes | None, arguments: dict[str, Any]) -> None:
    if content is None:
        raise FileNotFoundError


@dataclass
class _Change:
    """One call, against the file as it is now. Making one blocks."""

    session: Session
    transform: Transform
    arguments: dict[str, Any]

    def __post_init__(self) -> None:
        store, given = store_of(self.session), self.arguments["path"]
        if given.endswith("/"):
            raise IsADirectoryError
        self.path = store.resolve(given, write=True)
        self.is_secret = is_secret(given, self.path)
        # Whether `old` is in a file would tell what the file says.
        if (
            self.transform is _edit
            and (limits := self.session.service(PATH_LIMITS))
            and limits.denies("read", self.path)
        ):
            raise ToolError(f"The user has denied reading {given}, so it cannot be edited.")
        if self.transform is _delete:
            folder, name = posixpath.split(given)
            if posixpath.normpath(posixpath.join(store.resolve(folder or "."), name)) != self.path:
                raise ToolError(f"{given} is a link to {self.path}. Name that file, or remove the link by a command.")
        self.before = content_of(store, self.path)
        self.state = sha256(self.before)
        call = self.session.call
        intents = reversed(self.session.root.events("files.intent")) if call.in_flight else ()
        self.intent = next((event.data for event in intents if event.data["key"] == call.key), None)
        self.is_done = bool(self.intent and self.intent["after"] == self.state)
        expected = self.intent["before"] if self.intent else last_seen(self.session).get(self.path) or self.state
        if not self.is_done and self.state != expected:
            raise ToolError(f"{given} {_CHANGED}")

    @cached_property
    def after(self) -> bytes | None:
        return self.transform(self.before, self.arguments)

    @property
    def fingerprint(self) -> str:
        return f"{self.path} {self.intent['before'] if self.intent else self.state}"

    def preview(self) -> str:
        if self.intent:
            return str(self.intent["diff"])
        if not self.is_secret:
            return edits.diff(self.path, self.before, self.after)
        # Until a human agrees, nothing of the file is told, not even whether `old` is in it.
        old = self.arguments.get("old", "(the whole secret file)") + "\n"
        new = self.arguments.get("new", self.arguments.get("content"))
        before = None if self.before is None else old.encode()
        return edits.diff(self.path, before, None if new is None else (new.removesuffix("\n") + "\n").encode())


def _changes_files(transform: Transform) -> Callable[[Callable[..., Any]], Tool]:
    def describe(arguments: dict[str, Any], session: Session) -> Action:
        with explained(arguments["path"]):
            change = _Change(session, transform, arguments)
            preview = change.preview()
        session.local["files.described"] = change.fingerprint, preview  # an agent's writes run one at a time
        return touching("write", arguments["path"], change.path, preview=preview, fingerprint=change.fingerprint)

    return tool(effects=["write"], idempotent=True, needs=["files"], describe=describe)


async def _apply(session: Session, transform: Transform, **arguments: Any) -> str:
    root = session.root
    fingerprint, diff = session.local["files.described"]
    if len(diff) > _STORED_DIFF:
        diff = f"{diff[:_STORED_DIFF]}\n\\ {len(diff) - _STORED_DIFF:,} more characters"

    def prepare() -> tuple[_Change, dict[str, Any]]:
        change = _Change(session, transform, arguments)
        if change.fingerprint != fingerprint:
            raise ToolError(f"{arguments['path']} {_CHANGED}")
        if change.intent:
            return change, change.intent
        states = {"before": change.state, "after": sha256(change.after)}
        return change, {"key": session.call.key, "path": change.path, "diff": diff, **states}

    with explained(arguments["path"]):
        change, intent = await in_thread(prepare)
        if intent["before"] == intent["after"]:
            return f"{change.path} already has this content."
        if not change.intent:
            root.append("files.intent", intent)  # in the root, so that an undo covers the children's edits
            await root.commit(sync=True)
        if not change.is_done and not await in_thread(
            lambda: swap(store_of(session), change.path, change.state, change.after)
        ):
            raise ToolError(f"{arguments['path']} {_CHANGED}")
    kind = "created" if intent["before"] is None else "deleted" if intent["after"] is None else "changed"
    session.append("files.changed", {"path": change.path, "diff": diff, "kind": kind, "call": session.call.id})
    if transform is not _edit or last_seen(session).get(change.path):  # an edit shows nothing of an unread file
        mark_seen(session, change.path, intent["after"])
    return f"{kind.capitalize()} {change.path}."


@_changes_files(_write)
async def write_file(session: Session, path: str, content: str) -> str:
    """Create a file, or replace all of its text."""
    return await _apply(session, _write, path=path, content=content)


@_changes_files(_edit)
async def edit_file(session: Session, path: str, old: str, new: str) -> str:
    """Replace the exact text `old`, which must be in the file once, with `new`."""
    return await _apply(session, _edit, path=path, old=old, new=new)


@_changes_files(_delete)
async def delete_file(session: Session, path: str) -> str:
    """Delete a file."""
    return await _apply(session, _delete, path=path)
