"""Finds the instruction files that apply to a session."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness_host import PATH_LIMITS, Session, SetupError, events, head_and_tail, repository_of

_WORDS_OF_A_COMMAND = 50


class Instructions:
    """One session's instruction files: those above its workspace, and those of the folders that it has touched."""

    def __init__(self, session: Session, workspace: Path, names: Sequence[str]) -> None:
        self._session, self.workspace, self._names = session, workspace, names
        self.repository = repository_of(workspace)
        self._root = self.repository or workspace
        self._calls_seen, self._folders_seen = 0, {workspace}
        self._nested: dict[str, str] = {}

    def from_root_down(self) -> str:
        """For the system prompt: the files from the repository's root down to the workspace."""
        folders = [each for each in (self.workspace, *self.workspace.parents) if each.is_relative_to(self._root)]
        parts, most = [], self._session.limits.message_bytes
        for file in filter(None, map(self._file_in, reversed(folders))):
            if file.stat().st_size > most:
                raise SetupError(f"{file} is larger than {most:,} bytes (limits.message_bytes).")
            if text := _read(file, most):
                parts.append(f"The project's own instructions ({self._shown(file)}):\n{text}")
        return "\n\n".join(parts)

    def of_touched_folders(self) -> dict[str, str]:
        """Notes by topic: the file of each folder below the workspace in which a call has named a path."""
        started = self._session.events(events.CALL_STARTED)
        for event in started[self._calls_seen :]:
            for folder in self._new_folders(event.data):
                if (file := self._file_in(folder)) and (text := _read(file, self._session.limits.message_bytes)):
                    text = head_and_tail(text, self._session.limits.result_characters)
                    self._nested[self._shown(file)] = f"The project's instructions in {self._shown(file)}:\n{text}"
        self._calls_seen = len(started)
        return self._nested

    def _new_folders(self, call: events.CallStarted) -> Iterator[Path]:
        words = [word for subject in call.get("subjects", ()) for word in subject.split()]
        for name in (*call["paths"], *words[:_WORDS_OF_A_COMMAND]):
            path = Path(os.path.normpath(self.workspace / name))
            for folder in reversed((path, *path.parents)):
                is_new = folder not in self._folders_seen and folder.is_relative_to(self.workspace)
                if is_new and os.path.isdir(folder):  # noqa: PTH112 (`is_dir` raises on a name that is too long)
                    self._folders_seen.add(folder)
                    yield folder

    def _file_in(self, folder: Path) -> Path | None:
        for name in self._names:
            matches = sorted(folder.glob("".join(f"[{c.upper()}{c.lower()}]" if c.isalpha() else c for c in name)))
            if file := next(filter(self._may_be_sent, matches), None):
                return file
        return None

    def _may_be_sent(self, file: Path) -> bool:
        """A cloned project's link must not send another file, such as a key, to the model."""
        if not file.is_file():
            return False
        target = file.resolve()
        if not target.is_relative_to(self._root) or target.suffix.lower() != file.suffix.lower():
            return False
        limits = self._session.service(PATH_LIMITS)
        name = target.relative_to(self.workspace) if target.is_relative_to(self.workspace) else target
        return os.access(target, os.R_OK) and not (limits and limits.denies("read", name.as_posix()))

    def _shown(self, file: Path) -> str:
        return Path(os.path.relpath(file, self.workspace)).as_posix()


def _read(file: Path, most: int) -> str:
    with file.open("rb") as opened:
        content = opened.read(most)
    # Windows PowerShell writes UTF-16.
    return content.decode(json.detect_encoding(content), "replace").replace("\r\n", "\n").strip()
