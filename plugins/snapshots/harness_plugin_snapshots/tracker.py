"""Finds what has changed in a folder.

Before a turn's first command, git's index takes a baseline. After that the index stays as it is: git names the files
that differ from it, and only those are read.
"""

import os
import posixpath
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import zip_longest
from pathlib import PurePosixPath

from harness_host import Globs, digest, is_secret_file, repository_of
from harness_plugin_snapshots import git, ignoring
from harness_plugin_snapshots.stamps import EMPTY, TICK_NS, is_settled, stamp_of, stamp_of_folder
from harness_plugin_snapshots.store import object_id, replace_file
from harness_plugin_snapshots.versions import (
    INDEX_FORMS,
    LARGEST_NAMED,
    DiskFiles,
    Version,
    has_copy,
    holds_key,
    large_version,
    name_of,
)
from harness_plugin_snapshots.view import Seen, View

_HISTORY = ("HEAD", "config", "packed-refs", "refs", "hooks")  # in .git; its index is rewritten even by `git status`
_INDEX_MODES = {form: mode for mode, form in INDEX_FORMS.items()}
_NO_ENTRY = f"0 {'0' * 40}"  # takes a path out of the index
# Following a few files outside the index takes less time than writing it again: one for each so many of its bytes.
_FEW, _INDEX_BYTES_A_FILE = 100, 20_000


Steps = dict[str, tuple[Version, Version]]  # by path: the version before, and after


class Tracker:
    """Its methods block. They return a new `View`, so one that is abandoned in its thread loses nothing."""

    def __init__(
        self, files: DiskFiles, ignore: Callable[[], list[str]], walk: Callable[[], Iterable[str]], largest: int
    ) -> None:
        self._files, self._ignore, self._walk, self._largest = files, ignore, walk, largest
        self._store, self._folder = files.copies.store, files.copies.folder
        self._git = git.Git(self._store.folder, files.root, self._folder / "index")
        self._last_session = self._store.folder / "workspaces" / digest(str(files.root))  # a file with its name
        self._others = ("ls-files", "-oz", "--exclude-standard", f"--exclude-from={self._folder / 'exclude'}")

    @property
    def index_bytes(self) -> int:
        """The size of the index, which follows the number of files."""
        return self._git.index_file.stat().st_size if self._git.index_file.exists() else 0

    def baseline(self, view: View, room: int) -> View:
        """Copy what is not in the store yet, the smallest files first, for as long as there is room."""
        self._files.copies.create()
        began = time.time_ns()
        if not git.is_installed():
            return self.look(view)[0]._replace(baseline_ns=began)
        replace_file(self._folder / "exclude", os.fsencode("\n".join(self._ignore())))
        self._git.index_file.with_suffix(".lock").unlink(missing_ok=True)  # left by a kill
        if (stamp := stamp_of_folder(self._files.root)) == EMPTY:
            self._git.index_file.unlink(missing_ok=True)
            seen, ignored = dict[str, Seen](), list[str]()
        else:
            with self._store.locked(shared=True):
                seen, ignored = self._index_files(room)
        time.sleep(max(began + TICK_NS - time.time_ns(), 0) / 1e9)  # so that whatever follows has a later time
        seen.update(view.seen)
        return view._replace(seen=seen, baseline_ns=began, looked_ns=time.time_ns(), ignored=ignored, stamp=stamp)

    def _index_files(self, room: int) -> tuple[dict[str, Seen], list[str]]:
        """Bring the index up to date. Returns the files that it cannot hold, and the ignored paths."""
        earlier = self._start_from_last_session()
        with ThreadPoolExecutor() as pool:  # each of these waits for git
            listings = [pool.submit(each) for each in (self._ignored, self._tracked_though_ignored, self._new_folders)]
            indexed, others = self._differing()
            ignored, forced, folders = (each.result() for each in listings)
        found = {path: self._files.status(path) for path in (*indexed, *others, *forced)}
        seen = {path: self._see(path, earlier.get(path)) for path in (*ignored, *found) if is_secret_file(path)}
        unseen = {path: status for path, status in found.items() if path not in seen}
        if forced or len(unseen) > min(_FEW, self.index_bytes // _INDEX_BYTES_A_FILE):
            entries, room = self._copy({path: status for path, status in unseen.items() if status}, room)
            self._update_index(dict.fromkeys(indexed, _NO_ENTRY) | entries)
            unseen = {path: status for path, status in unseen.items() if status and path not in entries}
            ignored = self._ignored() if forced else ignored
        seen |= {path: self._see(path, earlier.get(path), min(self._largest, room)) for path in unseen}
        emptied = {posixpath.dirname(path) for path in indexed if not found[path]}
        self._files.note_empty_folders([*emptied, *self._with_inner_folders(folders, set(ignored))])
        self._files.copies.keep(name_of(each.version) for each in seen.values())
        replace_file(self._last_session, self._folder.name.encode())
        return seen, ignored

    def look(self, view: View) -> tuple[View, Steps]:
        """All that has changed since `view`."""
        if (stamp := stamp_of_folder(self._files.root)) and stamp == view.stamp:
            return self._compare(view, {})
        view = view._replace(stamp=stamp)
        if not git.is_installed():
            return self._compare(view, dict.fromkeys(self._walk()))
        indexed, others = self._differing()
        ignored = set(view.ignored)
        for path in others:
            # When a .gitignore is changed, what it hid comes into sight. That is not new, and an undo must leave it.
            if path in view.seen or ignored.isdisjoint(_with_folders(path)):
                indexed[path] = None
            elif self._touched_ns(path) >= view.baseline_ns:
                indexed[path] = "ignored:"
        return self._compare(view, indexed)

    def made_before(self, steps: Steps, moment_ns: int) -> Steps:
        """The steps that are older than that. A file that was moved here with its folder keeps its old time."""

        def latest_ns(path: str) -> int:
            return max(map(self._touched_ns, _with_folders(path) if steps[path][0] is None else [path]))

        return {path: step for path, step in steps.items() if latest_ns(path) < moment_ns}

    def _touched_ns(self, path: str) -> int:
        """When the file last changed or, if it is gone, when the nearest folder that held it did."""
        for each in (file := self._files.root / path, *file.parents):
            with suppress(OSError):
                return each.lstat().st_ctime_ns
        return 0

    def unrecorded(self, view: View, spans_ns: Sequence[range] | None) -> list[str]:
        """The ignored paths, and git's own data, that changed in those times, or else since the baseline."""
        root, caches, own = self._files.root, Globs(ignoring.CACHES), self._store.home.resolve()
        ignored = dict.fromkeys([*view.ignored, *(self._ignored() if git.is_installed() else ())])
        names = [name for name in ignored if not (caches.matches(name) or name in view.seen or root / name == own)]
        top = (repository_of(root) or root) / ".git"
        history = [part for name in _HISTORY if (part := top / name).exists()]
        spans_ns = [range(view.baseline_ns, view.looked_ns + 1)] if spans_ns is None else spans_ns
        changed = [name for name in names if ignoring.changed_within(root / name, spans_ns, caches)]
        if any(ignoring.changed_within(part, spans_ns, caches) for part in history):
            changed.append(".git/")
        return changed

    def _start_from_last_session(self) -> Mapping[str, Seen]:
        """Take over the index of the session that last worked here, so that only what has changed is read."""
        with suppress(FileNotFoundError):
            if (last := self._folder.with_name(self._last_session.read_text())) != self._folder:
                shutil.copy2(last / "index", draft := self._folder / "tmp_index")  # git relies on the index's time
                draft.replace(self._git.index_file)
            return View.load(last).seen
        return {}

    def _differing(self) -> tuple[dict[str, Version], list[str]]:
        """The files whose size or times differ from the index's, with its versions; and those that it lacks."""
        comparing = self._git.start("diff-files", "--raw", "-z", "--no-renames", "--ignore-submodules")
        try:
            others = self._git.run(*self._others)
        finally:
            records = git.output_of(comparing)
        indexed: dict[str, Version] = {}
        for header, path in zip(records[::2], records[1::2], strict=True):
            mode, _, name, *_ = header[1:].split()
            indexed[path] = f"{INDEX_FORMS[mode]}:{name}"
        if repositories := [path for path in others if path.endswith("/")]:
            # git looks into a nested repository only if the index has a file there. This one never exists.
            entries = (f"100644 {object_id(b'')}\t{path}.harness-0.tmp" for path in repositories)
            self._git.run("update-index", "--add", "--replace", "-z", "--index-info", lines=entries)
            if set(self._git.run(*self._others)).isdisjoint(repositories):
                return self._differing()
        return {path: version for path, version in indexed.items() if not path.endswith("/.harness-0.tmp")}, others

    def _ignored(self) -> list[str]:
        """Without a folder that is listed only because all that it holds is ignored."""
        names = self._git.run(*self._others, "--ignored", "--directory")
        pairs = zip_longest(names, names[1:], fillvalue="")
        return [name for name, after in pairs if not (name.endswith("/") and after.startswith(name))]

    def _tracked_though_ignored(self) -> list[str]:
        """The files that the user has added to their own repository against its .gitignore. Only its index is read."""
        root = self._files.root
        if not (top := repository_of(root)):
            return []
        try:
            folder = top / ".git"
            if folder.is_file():  # a worktree or a submodule
                folder = top / os.fsdecode(folder.read_bytes()).strip().removeprefix("gitdir: ")
            names = git.Git(self._store.folder, top, folder / "index").run("ls-files", "-ciz", "--exclude-standard")
        except OSError:
            return []
        return [path.relative_to(root).as_posix() for name in names if (path := top / name).is_relative_to(root)]

    def _new_folders(self) -> list[str]:
        """The outermost folders that hold no file of the index."""
        return [name for name in self._git.run(*self._others, "--directory") if name.endswith("/")]

    def _with_inner_folders(self, folders: list[str], ignored: set[str]) -> Iterator[str]:
        while folders:
            yield (folder := folders.pop())
            with suppress(OSError), os.scandir(self._files.root / folder) as entries:
                inner = (f"{folder}{entry.name}/" for entry in entries if entry.is_dir(follow_symlinks=False))
                folders += (name for name in inner if name not in ignored)

    def _copy(self, found: dict[str, os.stat_result], room: int) -> tuple[dict[str, str], int]:
        """Copy the files that suit the index, the smallest first. Returns their entries, and the room that is left."""
        files, fitting, entries = self._files, {}, {}
        for path, status in sorted(found.items(), key=lambda each: each[1].st_size):
            # The index cannot hold unusual permissions.
            if status.st_size <= min(self._largest, room) and files.form(status) in _INDEX_MODES:
                fitting[path], room = status, room - status.st_size

        def contents() -> Iterator[tuple[str, bytes]]:
            for path, form, content in files.read_all(dict(sorted(fitting.items()))):
                if content is None or holds_key(content) or (name := object_id(content)) in files.secrets:
                    continue
                entries[path] = f"{_INDEX_MODES[form or '']} {name}"
                if form == "link":
                    self._store.show_git_a_link(content)
                yield name, content

        files.copies.put_all(contents())
        return entries, room

    def _update_index(self, entries: dict[str, str]) -> None:
        """git notes the size and times of each file that still has the content that was copied. It copies nothing."""
        if entries:
            lines = (f"{entry}\t{path}" for path, entry in entries.items())
            self._git.run("update-index", "--add", "--replace", "-z", "--index-info", lines=lines)
            self._git.run("update-index", "-q", "--ignore-missing", "--refresh")

    def _see(self, path: str, last: Seen | None, largest: int | None = None) -> Seen:
        found = self._files.status(path)
        stamp = stamp_of(found) if found else ""
        if last and stamp and last.stamp == stamp:
            self._files.know_secrets([last.version])
            return last
        lasting = stamp if found and is_settled(found) else ""
        if last and found and last.version == large_version(found):
            return last
        if largest is None:  # a large file that a tool has named stays on record by its content
            largest = LARGEST_NAMED if last and has_copy(last.version) else self._largest
        return Seen(self._files.version(path, largest), lasting)

    def _compare(self, view: View, indexed: dict[str, Version]) -> tuple[View, Steps]:
        last = {path: Seen(version) for path, version in indexed.items()} | dict(view.seen)
        self._files.know_secrets(each.version for each in last.values())
        seen = {path: self._see(path, last[path]) for path in last}
        steps = {path: (last[path].version, now.version) for path, now in seen.items()}
        changed = {path: step for path, step in steps.items() if step[0] != step[1]}
        return view._replace(seen=seen, looked_ns=time.time_ns()), changed


def _with_folders(path: str) -> Collection[str]:
    return [path, *(f"{folder}/" for folder in PurePosixPath(path).parents)]
