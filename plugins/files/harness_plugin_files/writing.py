"""`write_file`, `edit_file` and `delete_file`.

Each states its intent in the journal before it acts: the file's state before and after, under the call's key. A call
that is run again after a crash can thus tell whether it has taken effect.
"""

import posixpath
import threading
from collections.abc import Callable, Collection
from functools import cached_property
from typing import Any, Literal, TypedDict

from harness_host import PATH_LIMITS, Action, EventType, Key, Session, Tool, ToolError, in_thread, tool
from harness_plugin_files import diffs, edits, seen
from harness_plugin_files.access import Switch, explained, is_denied, is_secret, store_of, touching
from harness_plugin_files.disk import DiskFiles
from harness_plugin_files.seen import INTENT, Intent, sha256

Operation = Literal["write", "edit", "delete"]


class Changed(TypedDict):
    """A file tool has changed a file."""

    path: str
    diff: str
    kind: str  # created, changed or deleted
    call: str


CHANGED = EventType[Changed]("files.changed")
_DESCRIBED = Key[tuple[str, str]]("files.described")  # a fingerprint and a diff; an agent's writes run one at a time
_STORED_DIFF = 50_000  # characters

_one_writer = threading.Lock()  # for stores that have no lock of their own


def _stale(path: str) -> ToolError:
    return ToolError(f"{path} has changed since you last saw it. Read it again, then make your change.")


class _Change:
    """One call, against the file as it is now. Making one blocks."""

    def __init__(self, session: Session, operation: Operation, arguments: dict[str, Any]) -> None:
        self.session, self.operation, self.arguments = session, operation, arguments
        self.store, self.given, self.places = store_of(self.session), self.arguments["path"], 1
        self.path = self._checked_path()
        self.is_secret = is_secret(self.given, self.path)
        try:
            self.before: bytes | None = self.store.read(self.path)
        except FileNotFoundError:
            self.before = None
        self.state = sha256(self.before)
        call = self.session.call
        intents = reversed(self.session.root.events(INTENT)) if call.in_flight else ()
        self.intent = next((event.data for event in intents if event.data["key"] == call.key), None)
        self.is_done = bool(self.intent and self.intent["after"] == self.state)
        self.is_blind = False
        if not self.is_done and not self._is_as_expected():
            raise _stale(self.given)
        if self.operation == "write" and self.before and not self.intent and call.position is None:
            self._refuse_a_careless_rewrite(self.before, self.arguments["content"])

    def _refuse_a_careless_rewrite(self, before: bytes, content: str) -> None:
        """A model may write "... the rest of the file" for the text that it means to keep."""
        if self.session.lean and self.path not in seen.last_seen(self.session):
            raise ToolError(f"{self.given} has text that you have not seen. Call read_file first.")
        if self.session.lean and content.encode(errors="replace") == before.rstrip():
            raise ToolError(f"{self.given} already has exactly this text, so nothing has changed.")
        if self.is_secret or is_denied(self.session, self.path):  # whether a line is in it tells what it says
            return
        for line in edits.placeholders(content):
            if line.encode(errors="replace") not in before:
                raise ToolError(f'"{line}" would replace the text that it stands for. Write it all, or use edit_file.')

    def _checked_path(self) -> str:
        if self.given.endswith("/"):
            raise IsADirectoryError
        path, limits = self.store.resolve(self.given, write=True), self.session.service(PATH_LIMITS)
        if limits and limits.denies("write", path) and self.session.call.in_flight:  # until then, a rule says so
            raise ToolError(f"The user has denied writing {self.given}.")
        if self.operation == "edit" and is_denied(self.session, path):  # whether `old` is in it tells what it says
            raise ToolError(f"The user has denied reading {self.given}, so it cannot be edited.")
        if self.operation == "delete":
            folder, name = posixpath.split(self.given)
            if posixpath.normpath(posixpath.join(self.store.resolve(folder or "."), name)) != path:
                raise ToolError(f"{self.given} is a link to {path}. Name that file, or remove the link by a command.")
        return path

    def _is_as_expected(self) -> bool:
        if self.intent:
            return self.state == self.intent["before"]
        if last := seen.last_seen(self.session).get(self.path):
            if self.state is not None and last in (self.state, seen.stamp(self.store, self.path)):
                return True
            if not seen.was_left_by_a_command(self.session, self.path):
                return False
            self.is_blind = self.before is not None
        elif self.before is not None:
            self.is_blind = seen.may_have_seen_older_text(self.session, self.path, self.before, self.state)
        return self.operation == "edit" or not self.is_blind  # an edit leaves the unseen part as it is

    @cached_property
    def after(self) -> bytes | None:
        given = self.arguments
        if self.operation == "write":
            return edits.rewritten(self.before, given["content"])
        if self.operation == "edit" and not (self.before or given["old"]):
            return str(given["new"]).encode()
        if self.before is None:
            raise FileNotFoundError
        if self.operation == "delete":
            return None
        options = {"everywhere": bool(given.get("replace_all")), "quote": not self.is_secret}
        edited, self.places = edits.replaced(self.before, given["old"], given["new"], **options)
        return edited

    @property
    def fingerprint(self) -> str:
        return f"{self.path} {self.intent['before'] if self.intent else self.state}"

    def preview(self) -> str:
        if self.intent:
            return self.intent["diff"]
        # Until a human agrees, nothing of a secret file is told, not even whether `old` is in it.
        if self.is_secret or is_denied(self.session, self.path):
            return self._diff_of_arguments()
        if self.operation == "edit":
            start, end, _ = diffs.differing(self.before or b"", self.after or b"")
            if end - start > diffs.LARGEST_SHOWN:
                return f"{self._diff_of_arguments()}\n\\ in {self.places:,} places"
        return diffs.diff(self.path, self.before, self.after)

    def _diff_of_arguments(self) -> str:
        old = self.arguments.get("old", "(the whole secret file)") + "\n"
        new = self.arguments.get("new", self.arguments.get("content"))
        before = None if self.before is None else old.encode()
        return diffs.diff(self.path, before, None if new is None else (new.removesuffix("\n") + "\n").encode())

    def new_intent(self, diff: str) -> Intent:
        if len(diff) > _STORED_DIFF:
            diff = f"{diff[:_STORED_DIFF]}\n\\ {len(diff) - _STORED_DIFF:,} more characters"
        key, after = self.session.call.key, sha256(self.after)
        intent = Intent(key=key, path=self.path, diff=diff, before=self.state, after=after)
        if self.places > 1:
            intent["places"] = self.places
        if self.is_blind:
            intent["blind"] = True
        return intent

    def make(self) -> None:
        """Write or delete the file, unless it is no longer as it was when the change was planned."""
        store, path, content = self.store, self.path, self.after
        del self.before, self.after  # they may be large, and this object can outlive the call

        def check() -> None:
            if store.resolve(path, write=True) != path or seen.state_now(store, path) != self.state:
                raise _stale(self.given)

        if isinstance(store, DiskFiles):
            return store.delete(path, check=check) if content is None else store.write(path, content, check=check)
        with _one_writer:
            check()
            return store.delete(path) if content is None else store.write(path, content)


def _changes_files(operation: Operation, advanced: Collection[str] = ()) -> Callable[[Callable[..., Any]], Tool]:
    def describe(arguments: dict[str, Any], session: Session) -> Action:
        with explained(session, arguments["path"]):
            change = _Change(session, operation, arguments)
            preview = change.preview()
        session.local[_DESCRIBED] = change.fingerprint, preview
        return touching("write", arguments["path"], change.path, preview=preview, fingerprint=change.fingerprint)

    return tool(effects=["write"], idempotent=True, needs=["files"], describe=describe, advanced=advanced)


async def _apply(session: Session, operation: Operation, **arguments: Any) -> str:
    fingerprint, diff = session.local[_DESCRIBED]

    def prepare() -> tuple[_Change, Intent]:
        change = _Change(session, operation, arguments)
        if change.fingerprint != fingerprint:
            raise _stale(change.given)
        return change, change.intent or change.new_intent(diff)

    with explained(session, arguments["path"]):
        change, intent = await in_thread(prepare)
        if intent["before"] == intent["after"]:
            return f"{change.path} already has this content."
        if not change.intent:
            session.root.append(INTENT, intent)
            await session.root.commit(sync=True)
        if not change.is_done:
            await in_thread(change.make)
    kind = "created" if intent["before"] is None else "deleted" if intent["after"] is None else "changed"
    session.append(CHANGED, Changed(path=change.path, diff=intent["diff"], kind=kind, call=session.call.id))
    is_known = operation != "edit" or (seen.last_seen(session).get(change.path) and "blind" not in intent)
    seen.mark_seen(session, change.path, intent["after"] if is_known else None)  # an edit shows nothing of the rest
    places = f" in {intent['places']:,} places" if "places" in intent else ""
    return f"{kind.capitalize()} {change.path}{places}."


@_changes_files("write")
async def write_file(session: Session, path: str, content: str) -> str:
    """Create a file, or replace all of its text."""
    said, lines = await _apply(session, "write", path=path, content=content), content.splitlines()
    if lines and all(line.startswith(f"{number}\t") for number, line in enumerate(lines, 1)):
        said += " Each line starts with its number. If you copied those from read_file, write it again without them."
    return said


@_changes_files("edit", advanced=["replace_all"])
async def edit_file(session: Session, path: str, old: str, new: str, replace_all: Switch = None) -> str:
    """Replace the exact text `old`, which must be in the file once, with `new`."""
    return await _apply(session, "edit", path=path, old=old, new=new, replace_all=replace_all)


@_changes_files("delete")
async def delete_file(session: Session, path: str) -> str:
    """Delete a file."""
    return await _apply(session, "delete", path=path)
