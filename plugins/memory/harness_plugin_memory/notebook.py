"""One session's view of the memory store: its own notes and, under `shared/`, its workspace's. The methods block."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness_host import FileStore, Session, ToolError, digest, shorten, suggest
from harness_plugin_memory.store import NoteFiles

SHARED = "shared/"
_MOST_MATCHES = 100
_one_writer = threading.RLock()  # children write their root's notes


def session_folder(name: str, uid: str) -> str:
    return f"sessions/{_slug(name)}-{_slug(uid)}"


def workspace_folder(workspace: Path | None) -> str:
    """Without a workspace, all sessions that the caller gives the same store share one folder."""
    return f"workspaces/{_slug(workspace.name)}-{digest(str(workspace))}" if workspace else "shared"


def _slug(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "-", name)[:40]


def clean_name(given: str) -> str:
    """A name stays within its own folder, so no session can reach another's notes."""
    name = given.strip().removeprefix("./")
    parts = name.split("/")
    if len(name) > 120 or not all(re.fullmatch(r"[^.\\:][^\\:]*(?<!~)", part) and part.isprintable() for part in parts):
        raise ToolError(f"{shorten(given)!r} cannot name a note. Use a short file name, such as findings.md.")
    return name


@dataclass(eq=False, repr=False)
class Notebook:
    store: FileStore
    folders: dict[str, str]  # by the prefix that the model uses
    max_bytes: int
    max_files: int

    @classmethod
    def of(cls, session: Session, shares: bool, max_bytes: int, max_files: int) -> Notebook:
        folders = {"": session_folder(session.root.id, session.root.uid)}
        if shares:
            folders[SHARED] = workspace_folder(session.workspace)
        return cls(session.service("memory"), folders, max_bytes, max_files)

    def places(self) -> list[str]:
        root = self.store.root if isinstance(self.store, NoteFiles) else Path()
        return [f"{'Shared' if prefix else 'Own'} notes: {root / folder}" for prefix, folder in self.folders.items()]

    def is_surely_empty(self) -> bool:
        """A check that needs no thread. Most sessions have no notes."""
        if not isinstance(self.store, NoteFiles):
            return False
        return not any(os.path.lexists(self.store.root / folder) for folder in self.folders.values())

    def index(self) -> str:
        lines: list[str] = []
        for prefix in self.folders:
            names = self._names(prefix)
            for name in names[: self.max_files]:
                with suppress(OSError, ToolError):  # a person may be deleting it
                    first_line = self.read(name).lstrip().partition("\n")[0]
                    lines.append(f"- {name}: {shorten(first_line, 80)}")
            if len(names) > self.max_files:
                lines.append(f"- and {len(names) - self.max_files} more, which a search finds")
        return "\n".join(lines)

    def read(self, name: str) -> str:
        return self._bytes(name).decode("utf-8-sig", "replace").replace("\r\n", "\n")

    def write(self, name: str, text: str) -> None:
        self._put(name, text.encode())

    def edit(self, name: str, old: str, new: str) -> None:
        """On the bytes, so that what a person wrote stays as they saved it."""
        with _one_writer:
            content = self._bytes(name)
            line_end = "\r\n" if b"\r\n" in content else "\n"
            wanted, replacement = (re.sub(r"\r?\n", line_end, text).encode() for text in (old, new))
            if (count := content.count(wanted)) != 1:
                raise ToolError(f"`old` must be in {name} once, and is there {count} times. Read the note.")
            self._put(name, content.replace(wanted, replacement))

    def delete(self, name: str) -> None:
        self._bytes(name)
        self.store.delete(self._path(name))

    def search(self, query: str) -> Iterator[str]:
        """The lines that hold every word of the query, there or in their note's name."""
        words, found = query.casefold().split(), 0
        for name in (name for prefix in self.folders for name in self._names(prefix)):
            for number, line in enumerate(self.read(name).split("\n"), 1):
                if line.strip() and all(word in f"{name} {line}".casefold() for word in words):
                    if (found := found + 1) > _MOST_MATCHES:
                        yield "[There are more. Add a word.]"
                        return
                    yield f"{name}:{number}: {shorten(line, 200)}"

    def _put(self, name: str, content: bytes) -> None:
        with _one_writer:
            sizes = {each: len(self._bytes(each)) for each in self._names(self._prefix(name))}
            if name not in sizes and len(sizes) >= self.max_files:
                raise ToolError(
                    f"Memory holds {self.max_files} notes (plugins.memory.max_files). Merge or delete some."
                )
            growth = len(content) - sizes.get(name, 0)
            if growth > 0 and (total := sum(sizes.values()) + growth) > self.max_bytes:
                raise ToolError(
                    f"That would take {total:,} bytes of {self.max_bytes:,} (plugins.memory.max_bytes). "
                    "Shorten it, or delete a note."
                )
            self.store.write(self._path(name), content)

    def _bytes(self, name: str) -> bytes:
        try:
            return self.store.read(self._path(name))
        except FileNotFoundError:
            raise ToolError(f"There is no note {name}. {suggest(name, self._names(self._prefix(name)))}") from None

    def _prefix(self, name: str) -> str:
        if name.startswith(SHARED) and SHARED not in self.folders:
            raise ToolError("Shared notes are switched off (plugins.memory.workspace). Leave out shared/.")
        return SHARED if name.startswith(SHARED) else ""

    def _path(self, name: str) -> str:
        prefix = self._prefix(name)
        return f"{self.folders[prefix]}/{name.removeprefix(prefix)}"

    def _names(self, prefix: str) -> list[str]:
        folder = self.folders[prefix]
        try:
            return [prefix + path.removeprefix(folder + "/") for path in self.store.walk(folder)]
        except FileNotFoundError:
            return []
