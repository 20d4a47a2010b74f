"""The copies of files: a private store in HARNESS_HOME, with a folder for each session that uses it."""

import hashlib
import os
import shutil
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness_host import digest
from harness_plugin_snapshots import git
from harness_plugin_snapshots.pack import Pack

_HOUR = 3600
_SMALL = 100_000
_BATCH_BYTES = 1 << 24
# These outrank the workspace's .gitattributes, so git hashes every byte as it is and runs no filter.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"


def object_id(content: bytes) -> str:
    """The name that git gives this content."""
    hashed = hashlib.sha1(b"blob %d\0" % len(content), usedforsecurity=False)
    hashed.update(content)
    return hashed.hexdigest()


def replace_file(file: Path, content: bytes) -> None:
    """Write a file of the store in one step."""
    draft = file.with_name(f"tmp_{os.urandom(6).hex()}")
    try:
        draft.write_bytes(content)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


class Store:
    """All sessions share the objects. One is kept while a session's index or its list `kept` names it.

    An object is in the `pack`, or is a plain file. The store is also git's folder, but git keeps no content in it.
    """

    def __init__(self, home: Path) -> None:
        self.home, self.folder = home, home / "snapshots"
        self.pack = Pack(self.folder / "pack.db")

    def create(self) -> None:
        """Make the store, unless it exists."""
        if not (self.folder / "copies").exists():
            for folder in (self.home, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            for name in ("objects", "refs", "info", "sessions", "workspaces"):
                (self.folder / name).mkdir(exist_ok=True)
            replace_file(self.folder / "info/attributes", _ATTRIBUTES.encode())
            replace_file(self.folder / "HEAD", b"ref: refs/heads/main\n")
            (self.folder / "copies").mkdir(exist_ok=True)

    @contextmanager
    def locked(self, *, shared: bool = False, wait: bool = True) -> Iterator[None]:
        """Held alone while objects are removed. Sessions that build an index share it, so none waits for another.

        Without `wait`, raises `BlockingIOError` if it is held. On Windows it is never shared, and is waited for.
        """
        if sys.platform == "win32":
            from filelock import FileLock

            with FileLock(self.folder / "lock"):
                yield
        else:
            import fcntl

            with (self.folder / "lock").open("ab") as file:
                fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB))
                yield

    def session_folder(self, uid: str) -> Path:
        """Where a session's index and lists are."""
        return self.folder / "sessions" / digest(uid)  # the uid of an imported session could be any text

    def object_file(self, name: str) -> Path:
        """Where the object of that name is."""
        return self.folder / "copies" / name

    def show_git_a_link(self, target: bytes) -> None:
        """git reads a link's object before it notes the link's times. Afterwards that object may go."""
        name = object_id(target)
        (folder := self.folder / "objects" / name[:2]).mkdir(exist_ok=True)
        replace_file(folder / name[2:], zlib.compress(b"blob %d\0%b" % (len(target), target)))

    def has(self, name: str) -> bool:
        """Whether there is an object of that name."""
        return self.object_file(name).exists() or self.pack.get(name) is not None

    def copy_session(self, source: str, uid: str) -> None:
        """Give a fork the copies that its history names."""
        self.migrate()
        if (folder := self.session_folder(source)).exists():
            present_state = shutil.ignore_patterns("index*", "*.json", "tmp_*")
            shutil.copytree(folder, self.session_folder(uid), ignore=present_state, dirs_exist_ok=True)

    def delete_session(self, uid: str) -> None:
        """Remove a session's folder, and the objects that no other session needs."""
        self.migrate()
        if (folder := self.session_folder(uid)).exists():
            with self.locked():
                own = self._named_by(folder)
                shutil.rmtree(folder)
                for other in self._sessions():
                    if own:
                        own -= self._named_by(other)
                self._remove(own, own.intersection(self._object_files()))

    def migrate(self) -> None:
        """Move the per-edit backups of an earlier release into their sessions' folders."""
        for old in (self.home / "backups").glob("*"):
            self.create()
            with suppress(OSError):  # another process may be moving it too
                written, folder = old.stat().st_mtime, self.session_folder(old.name)
                folder.mkdir(exist_ok=True)
                old.rename(folder / "backups")
                os.utime(folder, (written, written))
        with suppress(OSError):
            (self.home / "backups").rmdir()

    def tidy(self, days: float, most_bytes: int) -> None:
        """At most once an hour, drop the sessions that are too old, and then the oldest until the rest fit."""
        marker, now = self.folder / "tidied", time.time()
        if marker.exists() and marker.stat().st_mtime > now - _HOUR:
            return
        self.migrate()
        with suppress(BlockingIOError), self.locked(wait=False):  # if it is in use, a later call will tidy
            marker.touch()
            packed, found = self.pack.sizes(), {name: _stat(self.object_file(name))[0] for name in self._object_files()}
            needed, size = set[str](), 0
            for folder in self._sessions():
                idle, names = now - _stat(folder)[1], self._named_by(folder) - needed
                size += sum(found.get(name, 0) + packed.get(name, 0) for name in names)
                size += sum(_stat(file)[0] for file in folder.rglob("*"))
                if idle > days * 24 * _HOUR or (size > most_bytes and idle > _HOUR):
                    shutil.rmtree(folder)
                else:
                    needed |= names
            # A newer file may be about to be named.
            old = (name for name in found.keys() - needed if _stat(self.object_file(name))[1] < now - _HOUR)
            self._remove(packed.keys() - needed, old)

    def _remove(self, packed: Iterable[str], plain: Iterable[str]) -> None:
        self.pack.remove(packed)
        for file in (*map(self.object_file, plain), *self.folder.glob("objects/??/*")):
            file.unlink(missing_ok=True)

    def _object_files(self) -> Iterable[str]:
        return (file.name for file in self.folder.glob("copies/*"))

    def _sessions(self) -> list[Path]:
        return sorted((self.folder / "sessions").iterdir(), key=lambda folder: -_stat(folder)[1])

    def _named_by(self, folder: Path) -> set[str]:
        kept, index = folder / "kept", folder / "index"
        names = set(kept.read_text().split()) if kept.exists() else set()
        if index.exists() and git.is_installed():
            names.update(line.split()[1] for line in git.Git(self.folder, self.folder, index).run("ls-files", "-sz"))
        return names


def _stat(file: Path) -> tuple[int, float]:
    """A file's size and time, or zeros if another process has just removed it."""
    try:
        found = file.stat()
    except FileNotFoundError:
        return 0, 0
    return found.st_size, found.st_mtime


class Copies:
    """One session's use of the store. With `memory`, nothing is written to the disk."""

    def __init__(self, home: Path, uid: str, memory: dict[str, bytes] | None = None) -> None:
        self.store, self.memory = Store(home), memory
        self.folder = self.store.session_folder(uid)
        self.added_bytes = 0
        self._own: dict[str, tuple[str, int]] = {}  # large objects made here for one path, with their times

    def create(self) -> None:
        """Make the session's folder, and mark it as in use."""
        self.store.create()
        self.folder.mkdir(exist_ok=True)
        os.utime(self.folder)

    def keep(self, names: Iterable[str]) -> None:
        """Protect these objects for as long as the session's folder lasts."""
        if self.memory is None:
            with (self.folder / "kept").open("a") as kept:
                kept.writelines(f"{name}\n" for name in names)

    def put(self, name: str, content: bytes, path: str | None = None) -> None:
        """Keep the content under that name. Given the `path` that it is of, it may later be dropped for that path."""
        if self.memory is not None:
            self.memory[name] = content
            return
        if (file := self.store.object_file(name)).exists():
            is_own = self._own.pop(name, None) == (path, file.stat().st_mtime_ns)
            os.utime(file)  # to show that the object has another user
        else:
            replace_file(file, content)
            self.added_bytes += len(content)
            is_own = len(content) > _SMALL
        if is_own and path:
            self._own[name] = path, file.stat().st_mtime_ns

    def put_all(self, contents: Iterable[tuple[str, bytes]]) -> None:
        """Like `put`, for many files. Hold the store's lock until something names them."""
        batch, size = dict[str, bytes](), 0
        for name, content in contents:
            if len(content) > _SMALL:
                self.put(name, content)
                continue
            batch[name], size = content, size + len(content)
            if size > _BATCH_BYTES:
                self.store.pack.add(batch)
                batch, size = {}, 0
        if batch:
            self.store.pack.add(batch)

    def drop(self, name: str, path: str) -> None:
        """Remove a large copy that is no longer needed, unless another file or session has used it since."""
        with suppress(FileNotFoundError):
            found = (file := self.store.object_file(name)).stat()
            if self._own.pop(name, None) == (path, found.st_mtime_ns):
                file.unlink()
                self.added_bytes -= found.st_size

    def get(self, name: str) -> bytes | None:
        """The content, or `None` if its copy is gone or damaged."""
        if self.memory is not None:
            return self.memory.get(name)
        with suppress(FileNotFoundError):
            if len(name) == hashlib.sha256().digest_size * 2:  # a migrated backup
                return (self.folder / "backups" / name).read_bytes()
            if object_id(content := self.store.object_file(name).read_bytes()) == name:
                return content
        with suppress(OSError):
            return self.store.pack.get(name)
        return None
