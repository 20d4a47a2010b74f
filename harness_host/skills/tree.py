"""The skills under one place. What was read is kept, so a rescan reads only the folders that changed."""

# Paths are strings here: pathlib would double the cost of a scan.
# ruff: noqa: PTH100, PTH112, PTH116, PTH118
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from harness_host.skills.front_matter import Unreadable
from harness_host.skills.skill import Skill, parse_skill, read_file

_DEEPEST = 8
_MOST_FOLDERS = 50_000
_NEVER_SCANNED = {".git", ".hg", ".svn", ".tox", ".venv", "__pycache__", "node_modules", "site-packages"}
_RESOURCES = {"assets", "references", "scripts", "templates"}  # in a skill, a SKILL.md among these is a sample
_TICK_NS = 20_000_000

Hint = Callable[[str], None]
# Given a path, the folder to hint at when it changes, and whether a recursive watch must start there.
Watch = Callable[[str, str, Hint, bool], Callable[[], None]]


class Place(NamedTuple):
    """A folder that may hold skills. It need not exist."""

    path: Path
    within: Path | None = None  # a link that leads outside this is reported, and not read
    watched: bool = True  # if not, only the slow poll sees changes below it


class Skipped(NamedTuple):
    path: Path
    problem: str
    is_fault: bool = True  # being overridden by another skill is none

    @property
    def name(self) -> str:
        return self.path.parent.name if self.path.name.lower() == "skill.md" else self.path.name


def _stamp(path: str) -> object:
    try:
        status = os.stat(path)
    except OSError:
        return None
    if abs(time.time_ns() - status.st_ctime_ns) < _TICK_NS:
        return object()  # a second change in this tick of the file system's clock would leave the same times
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


def _is_under(path: str, folder: str) -> bool:
    return (path + os.sep).startswith(folder.rstrip(os.sep) + os.sep)


class _Folder:
    def __init__(self, path: str, real: str) -> None:
        self.path, self.real = path, real
        self.skill: Skill | None = None  # the last good version
        self.skipped: list[Skipped] = []
        self.children: list[tuple[bool, str, str]] = []  # whether it is a link, its path and its real path
        self.stamps: dict[str, object] = {}
        self.watches: list[Callable[[], None]] = []

    def has_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in tuple(self.stamps.items()))

    def unwatch(self) -> None:
        while self.watches:
            self.watches.pop()()


class Tree:
    def __init__(self, place: Place, limit: int) -> None:
        self.place, self._root, self._limit = place, os.path.abspath(place.path), limit
        self.found: tuple[list[Skill], list[Skipped]] = [], []  # replaced only when it differs
        self._folders: dict[str, _Folder] = {}  # by real path
        self._hinted: set[str] = set()
        self._root_stamp: object = None

    def hint(self, real: str) -> None:
        if real in self._folders:
            self._hinted.add(real)

    @property
    def stale(self) -> bool:
        # No watch tells of a root that is made later, made again, or swapped along with a folder above it.
        return bool(self._hinted) or _stamp(self._root) != self._root_stamp

    def poll(self) -> None:
        self._hinted.update([real for real, folder in tuple(self._folders.items()) if folder.has_changed()])

    def unwatch(self) -> None:
        """Let go of the watches. The next scan reads every folder again, but parses only what differs."""
        for real, folder in self._folders.items():
            folder.unwatch()
            self._hinted.add(real)

    def scan(self, watch: Watch | None) -> None:
        hinted = {self._hinted.pop() for _ in range(len(self._hinted))}
        stamp, before = _stamp(self._root), self._root_stamp
        self._root_stamp = stamp
        skills: list[Skill] = []
        skipped: list[Skipped] = []
        seen: set[str] = set()
        roots = [(self._root, os.path.realpath(self._root), 0, True, stamp != before)] if stamp else []
        queue = deque(roots)
        while queue:
            path, real, depth, is_link, suspect = queue.popleft()
            if len(seen) == _MOST_FOLDERS:
                problem = f"The scan stopped after {_MOST_FOLDERS:,} folders. Move out what is not a skill."
                skipped.append(Skipped(self.place.path, problem))
                break
            if refusal := (is_link and self._trespass(path, real)) or (real in seen and _repeat(path, real)):
                skipped.append(refusal)
                continue
            seen.add(real)
            folder = self._folders.get(real)
            if not folder or folder.path != path:
                if folder:
                    folder.unwatch()
                folder = self._folders[real] = _Folder(path, real)
                hinted.add(real)
            if real in hinted or (suspect and folder.has_changed()):
                self._read(folder, watch if self.place.watched else None, is_link)
                suspect = True  # what is below may have been swapped, which raises no event there
            skills += [folder.skill] if folder.skill else []
            skipped += folder.skipped
            if depth < _DEEPEST:
                queue.extend((child, target, depth + 1, link, suspect) for link, child, target in folder.children)
        for real in self._folders.keys() - seen:
            self._folders.pop(real).unwatch()
        if (skills, skipped) != self.found:
            self.found = skills, skipped

    def _trespass(self, path: str, real: str) -> Skipped | None:
        if not self.place.within or _is_under(real, str(self.place.within)):
            return None
        return Skipped(Path(path), "It is a link that leads outside the workspace. To follow it, run `harness trust`.")

    def _read(self, folder: _Folder, watch: Watch | None, is_link: bool) -> None:
        folder.unwatch()
        if watch:  # before reading, so that no change falls in between
            folder.watches.append(watch(folder.real, folder.real, self.hint, is_link))
        last_good, folder.skill, folder.skipped, folder.children = folder.skill, None, [], []
        folder.stamps = {folder.path: _stamp(folder.path)}
        try:
            with os.scandir(folder.path) as listing:
                entries = {entry.name: entry for entry in listing}
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            folder.skipped.append(Skipped(Path(folder.path), f"It cannot be read: {error.strerror}."))
            return
        file_name = min((name for name in entries if name.lower() == "skill.md"), default=None)
        if file_name:
            self._read_skill(folder, entries.pop(file_name), last_good, watch)
        elif "pyvenv.cfg" in entries or "conda-meta" in entries:
            return
        for name in entries.keys() - _NEVER_SCANNED - (_RESOURCES if file_name else set()):
            entry = entries[name]
            if entry.is_symlink():
                self._follow(folder, entry.path, in_skill=bool(file_name))
            elif entry.is_dir():
                folder.children.append((False, entry.path, os.path.join(folder.real, name)))
        folder.children.sort()
        folder.skipped.sort()

    def _follow(self, folder: _Folder, link: str, in_skill: bool) -> None:
        folder.stamps[link] = _stamp(link)
        try:
            real = os.path.realpath(link, strict=True)
        except OSError as error:
            if not (in_skill and isinstance(error, FileNotFoundError)):
                folder.skipped.append(Skipped(Path(link), f"The link leads nowhere: {error.strerror}. Remove it."))
            return
        if _is_under(folder.real, real):
            folder.skipped.append(Skipped(Path(link), "The link makes a loop: it leads to a folder above. Remove it."))
        elif os.path.isdir(real):
            folder.children.append((True, link, real))

    def _read_skill(
        self, folder: _Folder, file: os.DirEntry[str], last_good: Skill | None, watch: Watch | None
    ) -> None:
        if file.is_symlink():
            real = os.path.realpath(file.path)
            if refusal := self._trespass(file.path, real):
                return folder.skipped.append(refusal)
            if watch:
                folder.watches.append(watch(real, folder.real, self.hint, False))
        folder.stamps[file.path], folder.skill = _stamp(file.path), last_good
        try:
            content = read_file(file.path, self._limit)
            if not last_good or last_good.content != content or last_good.path.name != file.name:
                folder.skill = parse_skill(content, Path(file.path), Path(folder.real))
        except Unreadable as error:
            folder.skipped.append(Skipped(Path(file.path), str(error)))
        return None


def _repeat(path: str, real: str) -> Skipped:
    return Skipped(Path(path), f"It leads to {real}, which is scanned already: a loop, or a second name.", False)
