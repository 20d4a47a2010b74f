"""Keeps what the tools replace or delete, and makes each change only on the state that it was planned for."""

from __future__ import annotations

import shutil
import threading
import time
from contextlib import suppress
from pathlib import Path

from harness_host import FileStore, Session
from harness_plugin_files.access import content_of, sha256
from harness_plugin_files.disk import DiskFiles
from harness_plugin_files.in_memory import MemoryFiles

_one_writer = threading.Lock()  # child agents and other sessions of this process may share a file


def swap(store: FileStore, path: str, expected: str | None, content: bytes | None, mode: int | None = None) -> bool:
    """Write the file, or with no content delete it, unless it is no longer in the expected state."""
    with _one_writer:
        if store.resolve(path, write=True) != path or sha256(content_of(store, path)) != expected:
            return False
        if content is None:
            store.delete(path)
        elif isinstance(store, DiskFiles):
            store.write(path, content, mode=mode)
        else:
            store.write(path, content)
        return True


def discard(home: Path, uid: str) -> None:
    """Found by listing, since the uid of an imported session could be any text."""
    for folder in (home / "backups").glob("*"):
        if folder.name == uid:
            shutil.rmtree(folder)


class Backups:
    """A session's old file contents, each named for its SHA-256. Files that live in memory are kept in memory."""

    def __init__(self, session: Session, days: float) -> None:
        self._folder, self._days = session.host.home / "backups" / session.uid, days
        self._in_memory = session.files.backups if isinstance(session.files, MemoryFiles) else None

    @staticmethod
    def of(session: Session) -> Backups:
        backups: Backups = session.service("file_backups")
        return backups

    def keep(self, content: bytes | None) -> None:
        if content is None:
            return
        name = str(sha256(content))
        if self._in_memory is not None:
            self._in_memory[name] = content
            return
        try:
            if not self._folder.is_dir():
                for folder in (self._folder.parent.parent, self._folder.parent, self._folder):
                    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._prune()
            DiskFiles(self._folder, max_bytes=len(content)).write(name, content, mode=0o600)
        except OSError as error:
            raise OSError(f"It was left alone, since no copy can be kept in {self._folder}: {error.strerror}") from None

    def get(self, state: str) -> bytes | None:
        if self._in_memory is not None:
            return self._in_memory.get(state)
        file = self._folder / state
        return file.read_bytes() if file.is_file() else None

    def place(self, state: str | None) -> dict[str, str]:
        return {"backup": str(self._folder / state)} if state and self._in_memory is None else {}

    def _prune(self) -> None:
        for folder in self._folder.parent.iterdir():
            with suppress(OSError):  # another process may be pruning too
                if folder != self._folder and folder.stat().st_mtime < time.time() - self._days * 86400:
                    shutil.rmtree(folder)
