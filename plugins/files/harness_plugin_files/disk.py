"""The file store on disk."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import BinaryIO

from harness_plugin_files.ignoring import Ignores, rules_above
from harness_plugin_files.locking import locked

LARGEST_FILE = 1 << 27

_OUTSIDE = "It is outside the workspace. Give a path relative to that; only the user can add a folder (--root)"
_PINS_FOLDERS = os.open in os.supports_dir_fd
_NO_LINK = getattr(os, "O_NOFOLLOW", 0)
_READ = os.O_RDONLY | _NO_LINK | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)  # a pipe must not block
_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | getattr(os, "O_DIRECTORY", 0) | _NO_LINK


def fault(code: int, path: str, why: str = "") -> OSError:
    """An `OSError` of the subclass that suits the code."""
    return OSError(code, why or os.strerror(code), path)


class DiskFiles:
    """A `FileStore` on a folder.

    Args:
        root: What paths are relative to.
        roots: Further folders to read and write in.
        readable: Paths to read only. The collection may grow while the store is in use.
        private: Paths that are out of bounds even though they lie within a root.
        max_bytes: The largest file that is read whole, or written.
    """

    def __init__(
        self,
        root: str | Path,
        *,
        roots: Iterable[str | Path] = (),
        readable: Collection[Path] = (),
        private: Iterable[Path] = (),
        max_bytes: int = LARGEST_FILE,
    ) -> None:
        self.root = Path(root).resolve()
        self._roots = [os.path.realpath(each) for each in (root, *roots)]
        self._readable, self._max_bytes = readable, max_bytes
        self._private = {os.path.realpath(each).lower() for each in private}  # some file systems ignore case

    def resolve(self, path: str, *, write: bool = False) -> str:
        return self._name(self._locate(path, write))

    def open(self, path: str) -> BinaryIO:
        """The file, of any size, to be read in parts."""
        with _beside(self._locate(path)) as (folder, name):
            descriptor = os.open(name, _READ, dir_fd=folder)
        try:
            _regular(os.fstat(descriptor), path)
        except OSError:
            os.close(descriptor)
            raise
        return os.fdopen(descriptor, "rb")

    def read(self, path: str) -> bytes:
        with self.open(path) as file:
            self._check_size(os.fstat(file.fileno()).st_size, path)
            return file.read()

    def write(self, path: str, content: bytes, *, check: Callable[[], None] = lambda: None) -> None:
        """A file that exists keeps its permissions and its owner.

        `check` is called last, and may raise to prevent the change. No other store changes the file in between.
        """
        self._check_size(len(content), path)
        with _beside(real := self._locate(path, write=True), create=True) as (folder, name):
            old = None
            with suppress(FileNotFoundError):
                old = _regular(os.stat(name, dir_fd=folder, follow_symlinks=False), path)
            if old and not os.access(name, os.W_OK, dir_fd=folder):  # a rename would ignore that
                raise fault(errno.EACCES, path, "The file is read-only")
            draft = Path(name).with_name(f".harness-{os.urandom(6).hex()}.tmp")
            descriptor = os.open(draft, _CREATE, 0o600 if old else 0o666, dir_fd=folder)
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(content)
                    file.flush()
                    if old and hasattr(os, "fchown"):
                        with suppress(OSError):  # few users may give a file away
                            os.fchown(descriptor, old.st_uid, old.st_gid)
                        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
                    os.fsync(descriptor)
                with locked(real.parent):
                    check()
                    os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
            except BaseException:
                os.unlink(draft, dir_fd=folder)
                raise

    def delete(self, path: str, *, check: Callable[[], None] = lambda: None) -> None:
        """`check` is as for `write`."""
        with _beside(real := self._locate(path, write=True)) as (folder, name):
            _regular(os.stat(name, dir_fd=folder, follow_symlinks=False), path)
            with locked(real.parent):
                check()
                os.unlink(name, dir_fd=folder)

    def status(self, path: str) -> os.stat_result:
        """The file's size, times and permissions."""
        return self._locate(path).stat()

    def private_names(self, path: str) -> Iterator[str]:
        """The private paths below a folder, as `walk` would name them but in lower case, and each with a slash."""
        start, name = str(self._locate(path)).lower(), self.resolve(path).lower()
        for each in self._private:
            if _is_within(each, start) and each != start:
                yield f"{PurePath(name, os.path.relpath(each, start)).as_posix()}/"

    def walk(self, path: str = ".") -> Iterator[str]:
        """Links to folders are not entered, and links that lead out of bounds are left out."""
        start = self._locate(path)
        if not stat.S_ISDIR(start.stat().st_mode):
            yield self._name(start)
            return
        ignores = Ignores(self.read, self._name(start), rules_above(self.root))
        stack = [self._entries(str(start), ignores.prefix)]
        while stack:
            name, entry = next(stack[-1], ("", None))
            if entry is None:
                stack.pop()
            elif entry.is_dir(follow_symlinks=False):
                if not ignores.hides(name + "/"):
                    stack.append(self._entries(entry.path, name + "/"))
            elif self._is_usable(entry) and not ignores.hides(name):
                yield name

    def _entries(self, folder: str, prefix: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
        with suppress(PermissionError, FileNotFoundError):
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
            yield from ((prefix + entry.name, entry) for entry in entries if entry.path.lower() not in self._private)

    def _is_usable(self, entry: os.DirEntry[str]) -> bool:
        try:
            return entry.is_file() and (not entry.is_symlink() or bool(self._locate(entry.path)))
        except OSError:
            return False

    def _locate(self, path: str, write: bool = False) -> Path:
        """Resolve, then check."""
        if "\0" in path:
            raise fault(errno.EINVAL, path, "A path cannot hold a NUL character")
        real = _real(Path(path).expanduser() if path.startswith("~/") else self.root / path)
        bounds = [root for root in self._roots if _is_within(real, root)]
        is_private = any(_is_within(real.lower(), each) for each in self._private)
        if not bounds or is_private:
            readable = [bound for each in tuple(self._readable) if _is_within(real, bound := os.path.realpath(each))]
            if not bounds and not readable:
                raise fault(errno.EACCES, path, _OUTSIDE)
            if not bounds and write:
                raise fault(errno.EACCES, path, "It is outside the workspace, and may only be read")
            # The nearest bound decides: a workspace or a skill may itself lie within a private folder.
            nearest = max(map(len, bounds if write else bounds + readable))
            if any(len(each) >= nearest and _is_within(real.lower(), each) for each in self._private):
                raise fault(errno.EACCES, path, "It is part of the harness's own data")
        return Path(real)

    def _name(self, real: Path) -> str:
        return (real.relative_to(self.root) if real.is_relative_to(self.root) else real).as_posix()

    def _check_size(self, size: int, path: str) -> None:
        if size > self._max_bytes:
            raise fault(errno.EFBIG, path, f"It is over {self._max_bytes:,} bytes (plugins.files.max_file_bytes)")


def _real(path: Path) -> str:
    with suppress(OSError):
        return os.path.realpath(path, strict=True)
    real = os.path.realpath(path)
    if os.path.realpath(real) != real:  # it gives up at a loop, and leaves later links as they are
        raise fault(errno.ELOOP, str(path))
    return real


def _is_within(path: str, folder: str) -> bool:
    """On text, since a search asks this of every file and `Path.is_relative_to` is many times slower."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _regular(found: os.stat_result, path: str) -> os.stat_result:
    if stat.S_ISDIR(found.st_mode):
        raise fault(errno.EISDIR, path)
    if not stat.S_ISREG(found.st_mode):
        raise fault(errno.EINVAL, path, "It is not a regular file")
    return found


@contextmanager
def _beside(real: Path, create: bool = False) -> Iterator[tuple[int | None, str]]:
    """A resolved path as an open folder and a name in it, so that a link swapped in since the check is not followed."""
    if not _PINS_FOLDERS:
        if create:
            real.parent.mkdir(parents=True, exist_ok=True)
        yield None, str(real)
        return
    folder = os.open(real.anchor, _FOLDER)
    try:
        for part in real.parent.parts[1:]:
            try:
                inner = os.open(part, _FOLDER, dir_fd=folder)
            except FileNotFoundError:
                if not create:
                    raise
                with suppress(FileExistsError):
                    os.mkdir(part, dir_fd=folder)
                inner = os.open(part, _FOLDER, dir_fd=folder)
            os.close(folder)
            folder = inner
        yield folder, real.name or "."
    finally:
        os.close(folder)
