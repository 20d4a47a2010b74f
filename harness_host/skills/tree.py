"""The skills, commands and agents under one place. A rescan reads only the folders that changed."""

# Paths are strings here: pathlib would double the cost of a scan.
# ruff: noqa: PTH100, PTH112, PTH116, PTH118, PTH119, PTH120
import os
import time
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Literal, NamedTuple

from harness_host.skills.claude import read_manifest
from harness_host.skills.front_matter import Unreadable
from harness_host.skills.skill import Bundle, Kind, Skill, parse_skill, read_file, skill_file

_DEEPEST = 8
_MOST_FOLDERS = 50_000
_NEVER_SCANNED = {".git", ".hg", ".svn", ".tox", ".venv", "__pycache__", "node_modules", "site-packages"}
_RESOURCES = {"assets", "references", "scripts", "templates"}  # in a skill, a SKILL.md among these is a sample
_KINDS: dict[str, Kind] = {"commands": "command", "agents": "agent"}  # by the name of a plugin's folder
_TICK_NS = 20_000_000

Hint = Callable[[str], None]
# Given a path, the folder to hint at when it changes, and whether a recursive watch must start there.
Watch = Callable[[str, str, Hint, bool], Callable[[], None]]


class Place(NamedTuple):
    """A folder that may hold skills. It need not exist."""

    path: Path
    within: Path | None = None  # a link that leads outside this is reported, and not read
    watched: bool = True  # if not, only the slow poll sees changes below it
    holds: Kind | Literal["plugin"] = "skill"  # with "plugin", the folder is the root of a Claude Code plugin
    label: str = ""  # qualifies a name that an earlier place has taken; by default, the folder's name
    replaceable: bool = False  # a skill whose name is taken is left out, and not qualified


class Skipped(NamedTuple):
    """A file or folder that was not loaded, and why."""

    path: Path
    problem: str
    is_fault: bool = True  # a copy, a second link or a replaced skill is no fault

    @property
    def name(self) -> str:
        """The name that it has on disk."""
        return self.path.parent.name if self.path.name.lower() == "skill.md" else self.path.name.removesuffix(".md")


class Contents(NamedTuple):
    """All that a scan of one place found."""

    skills: list[Skill]
    skipped: list[Skipped]
    bundles: list[Bundle]


class _Context(NamedTuple):
    """What a folder's files are, which the folders above it decide."""

    kind: Kind
    bundle: Bundle | None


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
    def __init__(self, path: str, real: str, context: _Context) -> None:
        self.path, self.real, self.context = path, real, context
        self.bundle: Bundle | None = None  # set if this is the root of a Claude Code plugin
        self.skills: dict[str, Skill] = {}  # the last good version of each file, by its name
        self.skipped: list[Skipped] = []
        self.children: list[tuple[bool, str, str]] = []  # whether it is a link, its path and its real path
        self.stamps: dict[str, object] = {}
        self.watches: list[Callable[[], None]] = []

    def context_of(self, child: str) -> _Context:
        if not self.bundle:
            return self.context
        return _Context(_KINDS.get(os.path.basename(child), "skill"), self.bundle)

    def has_changed(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in tuple(self.stamps.items()))

    def unwatch(self) -> None:
        while self.watches:
            self.watches.pop()()


class Tree:
    def __init__(self, place: Place, limit: int) -> None:
        self.place, self._root, self._limit = place, os.path.abspath(place.path), limit
        self.found = Contents([], [], [])  # replaced only when it differs
        self._folders: dict[str, _Folder] = {}  # by real path
        self._hinted: set[str] = set()
        self._root_stamp: object = None

    def hint(self, real: str) -> None:
        if real in self._folders:
            self._hinted.add(real)

    def missing_folder(self) -> str | None:
        """If there is no root, the outermost folder that would have to be made for it."""
        if self._root_stamp is not None or self._hinted:
            return None
        folder = self._root
        while (above := os.path.dirname(folder)) != folder and not os.access(above, os.F_OK):
            folder = above
        return folder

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
        bundles: list[Bundle] = []
        repeats: list[tuple[str, str]] = []
        top = _Context("skill" if self.place.holds == "plugin" else self.place.holds, None)
        queue = deque([(self._root, os.path.realpath(self._root), 0, True, stamp != before, top)] if stamp else [])
        while queue:
            path, real, depth, is_link, suspect, context = queue.popleft()
            if len(seen) == _MOST_FOLDERS:
                problem = f"The scan stopped after {_MOST_FOLDERS:,} folders. Move out what is not a skill."
                skipped.append(Skipped(self.place.path, problem))
                break
            if refusal := is_link and self._trespass(path, real):
                skipped.append(refusal)
                continue
            if real in seen:
                repeats.append((path, real))
                continue
            seen.add(real)
            folder = self._folders.get(real)
            if not folder or (folder.path, folder.context) != (path, context):
                if folder:
                    folder.unwatch()
                folder = self._folders[real] = _Folder(path, real, context)
                hinted.add(real)
            if real in hinted or (suspect and folder.has_changed()):
                self._read(folder, watch if self.place.watched else None, is_link)
                suspect = True  # what is below may have been swapped, which raises no event there
            skills += folder.skills.values()
            bundles += [folder.bundle] if folder.bundle else []
            skipped += folder.skipped
            if depth < _DEEPEST:
                queue.extend(
                    (child, target, depth + 1, link, suspect, folder.context_of(child))
                    for link, child, target in folder.children
                )
        skipped += [_repeated(repeats)] if repeats else []
        for real in self._folders.keys() - seen:
            self._folders.pop(real).unwatch()
        if (skills, skipped, bundles) != self.found:
            self.found = Contents(skills, skipped, bundles)

    def _trespass(self, path: str, real: str) -> Skipped | None:
        if not self.place.within or _is_under(real, str(self.place.within)):
            return None
        return Skipped(Path(path), "It is a link that leads outside the workspace. To follow it, run `harness trust`.")

    def _read(self, folder: _Folder, watch: Watch | None, is_link: bool) -> None:
        folder.unwatch()
        if watch:  # before reading, so that no change falls in between
            folder.watches.append(watch(folder.real, folder.real, self.hint, is_link))
        last_good, folder.skills, folder.skipped, folder.children = folder.skills, {}, [], []
        folder.stamps = {folder.path: _stamp(folder.path)}
        try:
            with os.scandir(folder.path) as listing:
                entries = {entry.name: entry for entry in listing}
        except (FileNotFoundError, NotADirectoryError):
            return
        except OSError as error:
            folder.skipped.append(Skipped(Path(folder.path), f"It cannot be read: {error.strerror}."))
            return
        folder.bundle = self._bundle(folder, entries)
        file_name = skill_file(entries)
        if file_name:
            self._read_file(folder, entries.pop(file_name), "skill", last_good, watch)
        elif "pyvenv.cfg" in entries or "conda-meta" in entries:
            return
        elif folder.context.kind != "skill":
            for name in sorted(entries):
                if name.lower().endswith(".md") and name.lower() != "readme.md" and not name.startswith("."):
                    self._read_file(folder, entries.pop(name), folder.context.kind, last_good, watch)
        for name in entries.keys() - _NEVER_SCANNED - (_RESOURCES if file_name else set()):
            entry = entries[name]
            if entry.is_symlink():
                self._follow(folder, entry.path, in_skill=bool(file_name))
            elif entry.is_dir():
                folder.children.append((False, entry.path, os.path.join(folder.real, name)))
        folder.children.sort()
        folder.skipped.sort()

    def _bundle(self, folder: _Folder, names: Collection[str]) -> Bundle | None:
        """The Claude Code plugin whose root this is. One in a marketplace's `plugins/` needs no manifest."""
        is_named = self.place.holds == "plugin" and folder.path == self._root
        is_listed = os.path.basename(os.path.dirname(folder.path)) == "plugins" and not _KINDS.keys().isdisjoint(names)
        if folder.context.kind != "skill" or not (is_named or is_listed or ".claude-plugin" in names):
            return None
        name = read_manifest(Path(folder.real)).get("name")
        return Bundle(name if name and isinstance(name, str) else os.path.basename(folder.path), Path(folder.real))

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

    def _read_file(
        self, folder: _Folder, file: os.DirEntry[str], kind: Kind, last_good: dict[str, Skill], watch: Watch | None
    ) -> None:
        if file.is_symlink():
            real = os.path.realpath(file.path)
            if refusal := self._trespass(file.path, real):
                return folder.skipped.append(refusal)
            if watch:
                folder.watches.append(watch(real, folder.real, self.hint, False))
        folder.stamps[file.path] = _stamp(file.path)
        skill, bundle = last_good.get(file.name), folder.bundle or folder.context.bundle
        try:
            content = read_file(file.path, self._limit)
            if not skill or (skill.content, skill.bundle) != (content, bundle):
                skill = parse_skill(content, Path(file.path), Path(folder.real), kind, bundle)
        except Unreadable as error:
            folder.skipped.append(Skipped(Path(file.path), str(error)))
        if skill:
            folder.skills[file.name] = skill
        return None


def _repeated(links: list[tuple[str, str]]) -> Skipped:
    """One entry for them all: a collection may link each of its skills once for every agent that it supports."""
    path, real = links[0]
    more = f" The same goes for {len(links) - 1:,} more in this place." if links[1:] else ""
    return Skipped(Path(path), f"It leads to a folder that is scanned already, {real}.{more}", is_fault=False)
