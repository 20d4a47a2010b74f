"""The default store for notes: a folder that only its user can read."""

import errno
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile


class NoteFiles:
    """A `FileStore`. It leaves hidden files and editors' backups out of a walk."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()

    def resolve(self, path: str, *, write: bool = False) -> str:
        real = Path(os.path.realpath(self.root / path))
        if not real.is_relative_to(self.root):
            raise PermissionError(errno.EACCES, "It is outside the memory folder", path)
        return real.relative_to(self.root).as_posix()

    def read(self, path: str) -> bytes:
        return (self.root / self.resolve(path)).read_bytes()

    def write(self, path: str, content: bytes) -> None:
        file = self.root / self.resolve(path)
        for folder in (self.root.parent, self.root, file.parent):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with NamedTemporaryFile(dir=file.parent, prefix=".", delete=False) as draft:
            try:
                draft.write(content)
                draft.flush()
                os.fsync(draft.fileno())
                draft.close()
                Path(draft.name).replace(file)
            finally:
                Path(draft.name).unlink(missing_ok=True)

    def delete(self, path: str) -> None:
        (self.root / self.resolve(path)).unlink()

    def walk(self, path: str = ".") -> Iterator[str]:
        start = self.root / self.resolve(path)
        for file in [start] if start.is_file() else sorted(start.rglob("*")):
            name = file.relative_to(self.root).as_posix()
            if file.is_file() and not file.is_symlink() and "/." not in f"/{name}" and not name.endswith("~"):
                yield name
