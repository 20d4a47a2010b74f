"""Reads a file as a version, and puts a version back.

A version is the text `FORM:NAME`, or `None` for no file. NAME is the git object that holds the content. FORM is `file`,
`program`, `link`, or the octal permissions if they are unusual. A form in `NO_COPY` says why there is no such object.
"""

import hashlib
import io
import os
import posixpath
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property
from itertools import takewhile
from pathlib import Path

from harness_host import FileStore, is_secret_file, private_key_spans
from harness_plugin_snapshots.store import Copies, object_id

Version = str | None

NO_COPY = {
    "secret": "no copy is kept of a secret file",
    "large": "it is too large to copy (plugins.snapshots.max_file_bytes, max_bytes)",
    "ignored": "it was ignored, so no copy was made",
    "unreadable": "it could not be read",
}
INDEX_FORMS = {"100644": "file", "100755": "program", "120000": "link"}
LARGEST_NAMED = 1 << 27  # a file that a tool names is copied up to this size

_BLOCK, _OVERLAP = 1 << 20, 20_000  # a file is searched in parts, and any key lies whole in one of them
_READ = os.O_RDONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def form_of(version: Version) -> str:
    """The part of a version before the colon."""
    return (version or "").partition(":")[0]


def name_of(version: Version) -> str:
    """The part of a version after the colon."""
    return (version or "").partition(":")[2]


def has_copy(version: Version) -> bool:
    """Whether a copy was made of that version."""
    return version is not None and form_of(version) not in NO_COPY


def content_of(version: Version, copies: Copies) -> bytes | None:
    """That version's content, or `None` if there is no copy."""
    return copies.get(name_of(version)) if has_copy(version) else None


def large_version(found: os.stat_result) -> str:
    """A file that is too large to read is known by its size and its time."""
    return f"large:{found.st_size}-{found.st_mtime_ns}"


def holds_key(content: bytes) -> bool:
    """Whether there is a private key in it."""
    blocks = (memoryview(content)[start : start + _BLOCK + _OVERLAP] for start in range(0, len(content), _BLOCK))
    return any(private_key_spans(str(block, "latin-1")) for block in blocks)


class Files:
    """The files in a `FileStore` that is not a folder on the disk."""

    def __init__(self, store: FileStore | None, copies: Copies, most_bytes: int) -> None:
        self._store, self.copies, self._most_bytes = store, copies, most_bytes
        self.secrets: set[str] = set()  # the names of their contents, by which a moved or copied one is known

    def know_secrets(self, versions: Iterable[Version]) -> None:
        """Remember the secret ones among these versions."""
        self.secrets.update(name_of(version) for version in versions if form_of(version) == "secret")

    def version(self, path: str, largest: int = LARGEST_NAMED) -> Version:
        """The file as it is now. A copy of it is kept, if one may be."""
        form, content = self.read(path, largest)
        if content is None:
            return form
        name = object_id(content)
        was_searched = self.copies.store.object_file(name).exists()  # for a key, before that copy was made
        if content and (name in self.secrets or is_secret_file(path) or (not was_searched and holds_key(content))):
            self.secrets.add(name)
            return f"secret:{name}"
        if self.copies.added_bytes > self._most_bytes and not self.copies.store.has(name):
            return f"large:{name}"
        self.copies.put(name, content, path)
        return f"{form}:{name}"

    def holds(self, path: str, version: Version) -> bool:
        """Whether the file has that version's content. A migrated backup is named for its SHA-256."""
        if self.read(path, 0) == (version, None):
            return True
        if (content := self.read(path, LARGEST_NAMED)[1]) is None:
            return False
        return name_of(version) in (object_id(content), hashlib.sha256(content).hexdigest())

    def is_folder(self, path: str) -> bool:
        """Whether the path names a folder on the disk."""
        return False

    def read(self, path: str, largest: int) -> tuple[Version, bytes | None]:
        """The file's form and content; or, if it is not read, its whole version and `None`."""
        assert self._store
        try:
            return "file", self._store.read(path)
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            return None, None

    def put_back(self, path: str, form: str, content: bytes | None) -> None:
        """Give the file that content or, with `None`, remove it."""
        assert self._store
        if content is None:
            self._store.delete(path)
        else:
            self._store.write(path, content)


class DiskFiles(Files):
    """The files in a folder. A link is recorded as a link, and is never followed."""

    def __init__(self, root: Path, copies: Copies, most_bytes: int) -> None:
        super().__init__(None, copies, most_bytes)
        self.root = Path(os.path.realpath(root))

    @cached_property
    def _usual_mode(self) -> int:
        return (self.copies.store.folder / "HEAD").stat().st_mode & 0o644  # which shows the user's umask

    def status(self, path: str) -> os.stat_result | None:
        """`None` unless there is a file or a link."""
        try:
            found = os.lstat(os.path.join(self.root, path))  # noqa: PTH118  # many times quicker than `/`
        except OSError:
            return None
        return found if stat.S_ISREG(found.st_mode) or stat.S_ISLNK(found.st_mode) else None

    def form(self, found: os.stat_result) -> str:
        if stat.S_ISLNK(found.st_mode):
            return "link"
        if found.st_mode & 0o644 != self._usual_mode:
            return f"{stat.S_IMODE(found.st_mode):o}"
        return "program" if found.st_mode & stat.S_IXUSR else "file"

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(self.root / path)  # noqa: PTH112  # which never raises

    def note_empty_folders(self, names: Iterable[str]) -> None:
        """Those of these folders that are empty were there before the agent's files, so an undo leaves them."""
        with (self.copies.folder / "empty-folders").open("ab") as noted:
            for name in names:
                with suppress(OSError), os.scandir(folder := self.root / name) as entries:
                    if next(entries, None) is None:
                        noted.write(os.fsencode(folder) + b"\0")

    def _remove_emptied_folders(self, file: Path) -> None:
        noted = self.copies.folder / "empty-folders"
        kept = {self.root, *map(Path, os.fsdecode(noted.read_bytes() if noted.exists() else b"").split("\0"))}
        with suppress(OSError):  # up to the first folder that is not empty
            for folder in takewhile(lambda each: each not in kept and each.is_relative_to(self.root), file.parents):
                folder.rmdir()

    def _is_behind_link(self, path: str) -> bool:
        return self._is_linked(posixpath.dirname(path))

    def _is_linked(self, folder: str) -> bool:
        return os.path.realpath(whole := self.root / folder) != str(whole)

    def read(self, path: str, largest: int) -> tuple[Version, bytes | None]:
        if not (found := self.status(path)) or self._is_behind_link(path):
            return None, None
        return (large_version(found), None) if found.st_size > largest else self._read(path, found)

    def read_all(self, found: Mapping[str, os.stat_result]) -> Iterator[tuple[str, Version, bytes | None]]:
        """Like `read`, for many files whose status is known."""
        is_linked = cache(self._is_linked)
        for path, status in found.items():
            if not is_linked(posixpath.dirname(path)):
                yield path, *self._read(path, status)

    def _read(self, path: str, found: os.stat_result) -> tuple[Version, bytes | None]:
        whole = os.path.join(self.root, path)  # noqa: PTH118
        try:
            if stat.S_ISLNK(found.st_mode):
                return "link", os.fsencode(os.readlink(whole))  # noqa: PTH115  # `Path` would normalise it
            with io.FileIO(os.open(whole, _READ)) as file:
                return self.form(found), file.read()
        except FileNotFoundError:
            return None, None
        except OSError:
            return f"unreadable:{found.st_mtime_ns}", None

    def put_back(self, path: str, form: str, content: bytes | None) -> None:
        file = self.root / path
        if self._is_behind_link(path):
            raise OSError("a link has taken the place of its folder")
        if content is None:
            file.unlink()
            self._remove_emptied_folders(file)
            return
        file.parent.mkdir(parents=True, exist_ok=True)
        draft = file.with_name(f".harness-{os.urandom(6).hex()}.tmp")
        try:
            if form == "link":
                draft.symlink_to(os.fsdecode(content))
            else:
                self._write(draft, content, form, self.status(path))
            if file.is_dir() and not file.is_symlink():
                file.rmdir()
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)

    def _write(self, draft: Path, content: bytes, form: str, present: os.stat_result | None) -> None:
        draft.touch({"file": 0o666, "program": 0o777}.get(form, 0o600), exist_ok=False)
        with draft.open("wb") as stream:
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        if present and hasattr(os, "chown"):
            with suppress(OSError):  # few users may give a file away
                os.chown(draft, present.st_uid, present.st_gid)
        if form.isdigit():
            draft.chmod(int(form, 8))
        elif present and self.form(present) == form:
            draft.chmod(stat.S_IMODE(present.st_mode))
