"""The file store in memory."""

import errno
import posixpath
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from harness_plugin_files.disk import fault
from harness_plugin_files.ignoring import Ignores


class MemoryFiles:
    """A `FileStore` that never touches the disk: `HarnessAgent(services={"files": MemoryFiles({"a.txt": "…"})})`."""

    in_memory = True  # so that other plugins keep their copies of its files off the disk too

    def __init__(self, files: Mapping[str, str | bytes] | None = None) -> None:
        self._files: dict[str, bytes] = {}
        self._folders: dict[str, int] = {".": 1}  # the number of files below each
        for path, content in (files or {}).items():
            self.write(path, content.encode() if isinstance(content, str) else content)

    def resolve(self, path: str, *, write: bool = False) -> str:
        name = posixpath.normpath(path)
        if name.partition("/")[0] in ("", ".."):
            raise fault(errno.EACCES, path, "It is outside the workspace")
        return name

    def read(self, path: str) -> bytes:
        if (content := self._files.get(self._file_name(path))) is None:
            raise fault(errno.ENOENT, path)
        return content

    def write(self, path: str, content: bytes) -> None:
        name = self._file_name(path)
        if name not in self._files:
            self._count(name, 1)
        self._files[name] = content

    def delete(self, path: str) -> None:
        if self._files.pop(name := self._file_name(path), None) is None:
            raise fault(errno.ENOENT, path)
        self._count(name, -1)

    def walk(self, path: str = ".") -> Iterator[str]:
        start = self.resolve(path)
        if start in self._files:
            yield start
            return
        if not self._folders.get(start):
            raise fault(errno.ENOENT, path)
        ignores = Ignores(self.read, start)
        for name in sorted(self._files, key=lambda name: name.split("/")):
            folders = (f"{folder}/" for folder in _folders_of(name) if len(folder) >= len(ignores.prefix))
            if name.startswith(ignores.prefix) and not any(map(ignores.hides, (*folders, name))):
                yield name

    def _file_name(self, path: str) -> str:
        name = self.resolve(path)
        if self._folders.get(name):
            raise fault(errno.EISDIR, path)
        if any(folder in self._files for folder in _folders_of(name)):
            raise fault(errno.ENOTDIR, path)
        return name

    def _count(self, name: str, change: int) -> None:
        for folder in _folders_of(name):
            self._folders[folder] = self._folders.get(folder, 0) + change


def _folders_of(name: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(name).parents[:-1]]
