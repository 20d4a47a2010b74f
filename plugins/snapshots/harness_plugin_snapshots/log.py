"""The service `changes`: looks at the files around each call that can change them, and journals what it finds."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

from harness_host import PATH_LIMITS, FileStore, Session, events, in_thread
from harness_plugin_snapshots import ignoring, record
from harness_plugin_snapshots.record import CHANGED, COMPLETED, Changed, FileChange
from harness_plugin_snapshots.settings import Settings
from harness_plugin_snapshots.stamps import CLOCK_STEP_NS
from harness_plugin_snapshots.store import Copies
from harness_plugin_snapshots.tracker import Steps, Tracker
from harness_plugin_snapshots.versions import DiskFiles, Files, has_copy, name_of
from harness_plugin_snapshots.view import Seen, View

# With an index of this size (some 25,000 files) a look is slow, so one that is recent serves for the next command too.
_LARGE_INDEX_BYTES = 2_000_000
_RECENT_NS = 30_000_000_000

_in_memory = WeakKeyDictionary[FileStore, dict[str, bytes]]()


class ChangeLog:
    """What has happened to the files of one root session. All that it knows is in the journal and the store."""

    def __init__(self, session: Session, settings: Settings) -> None:
        self._session, self._settings, store = session, settings, session.files
        memory = _in_memory.setdefault(store, {}) if store and getattr(store, "in_memory", False) else None
        self.copies = Copies(session.host.home, session.uid, memory)
        root: Path | None = getattr(store, "root", None) if store else session.workspace
        self.files, self._tracker = Files(store, self.copies, settings.max_bytes), None
        if isinstance(root, Path):
            self.files = disk = DiskFiles(root, self.copies, settings.max_bytes)
            self._tracker = Tracker(
                disk,
                lambda: ignoring.patterns(disk.root, session.private_paths, settings.ignore),
                self._walk,
                settings.max_file_bytes,
            )
        self._view = self._saved = View()
        self._period_here = self._prepared_for = ""
        self._one_look = asyncio.Lock()
        self._unlooked_until: dict[str, int] = {}  # the start of each call before which no look was taken
        self._interim: dict[str, bool] = {}  # by object: whether only a call of this turn has needed it
        # From the journal, as far as it has been read:
        self._read, self._completed, self._endings = 0, 0, (0, 0)
        self._net: Steps = {}
        self._changes: list[FileChange] = []
        self._by_call: dict[str, dict[str, None]] = {}

    async def since_completed(self, *, look_again: bool = False) -> Sequence[FileChange]:
        """The changes since the last completed turn: as last seen or, with `look_again`, as they are now."""
        if look_again or self._period_here != self._period():
            async with self._one_look:
                await self._catch_up()
                if look_again:
                    await self._look_again()
        return self._changes

    async def made_by(self, call_key: str) -> Sequence[str]:
        """The paths that changed during the call with that key."""
        await self.since_completed()
        return list(self._by_call.get(call_key, ()))

    async def before_call(self, key: str, paths: Sequence[str] | None = None) -> None:
        """Call this before something may change those files or, with no `paths`, any file."""
        async with self._one_look:
            await self._catch_up()
            is_prepared = self._prepared_for == self._period() and self.copies.folder.exists()
            if self.copies.memory is None and not is_prepared:
                await in_thread(self._prepare_store)
                self._prepared_for = self._period()
            self._start_period()
            if paths and any(map(self.files.is_folder, paths)):
                paths = None
            if self._tracker and not self._view.baseline_ns and not paths:
                await self._look_again()
                self._view = await in_thread(self._tracker.baseline, self._view, self._settings.max_bytes)
            elif self._tracker and self._view.baseline_ns:
                is_recent = time.time_ns() - self._view.looked_ns < _RECENT_NS
                if is_recent and self._tracker.index_bytes > _LARGE_INDEX_BYTES:
                    self._unlooked_until[key] = time.time_ns()
                else:
                    await self._look(self._commands())
            if paths:
                await self._look_at(paths, self._commands())
                if isinstance(self.files, DiskFiles):
                    above = {str(folder) for path in paths for folder in Path(path).parents}
                    await in_thread(self.files.note_empty_folders, above)
            self._view = self._view._replace(running={**self._view.running, key: list(paths) if paths else None})
            await self._save()

    async def after_call(self, key: str) -> None:
        """Call this once it has ended. It need not be in the process that called `before_call`."""
        async with self._one_look:
            await self._catch_up()
            await self._finish(key)

    async def mark_completed(self) -> None:
        """Accept the changes so far, for an agent whose turns are not in this journal."""
        self._session.append(COMPLETED, {})
        await self._session.commit()

    async def unrecorded(self, turn: int, spans_ns: Sequence[range] | None = None) -> list[str]:
        """The ignored paths that changed in that turn (in those times), if it is the latest that ran a command."""
        if self._tracker and self._view.baseline_ns and self._view.period.startswith(f"{turn} "):
            return await in_thread(self._tracker.unrecorded, self._view, spans_ns)
        return []

    # Looking

    async def _catch_up(self) -> None:
        """Once in each process and turn: finish what a kill cut short, and see what the user did meanwhile."""
        if self._period_here == (period := self._period()):
            return
        self._read_journal()
        if not self._period_here and self.copies.memory is None and self.copies.folder.exists():
            self._view = self._saved = await in_thread(View.load, self.copies.folder)
        if self._session.state.all_calls:  # otherwise they are another agent's calls, and may still be running
            for key in list(self._view.running):
                await self._finish(key)
        if self._net and self._view.period != period:
            await self._look_again()
        self._period_here = period

    async def _look_again(self) -> None:
        if self._view.period != self._period() and not self._net:
            return
        self._start_period()
        if self.copies.memory is None:
            await in_thread(self.copies.create)  # the session may have come from another machine
        if self._tracker and self._view.baseline_ns:
            await self._look(self._commands())
        elif self._view.seen:
            await self._look_at(list(self._view.seen), [])
        else:
            return
        await self._save()

    def _start_period(self) -> None:
        """A baseline serves for one turn. What the user changes between turns is not the agent's doing."""
        if self._view.period != (period := self._period()):
            self._interim = dict.fromkeys(self._interim, False)
            self._view = View(period, {path: Seen(after) for path, (_, after) in self._net.items()})

    async def _finish(self, key: str) -> None:
        if key not in self._view.running:
            return
        if paths := self._view.running[key]:
            await self._look_at(paths, [key])
        elif self._tracker:
            await self._look(self._commands(), self._unlooked_until.get(key, 0))
        self._unlooked_until.pop(key, None)
        self._view = self._view._replace(running={each: on for each, on in self._view.running.items() if each != key})
        await self._save()

    async def _look(self, calls: list[str], since_ns: int = 0) -> None:
        tracker = self._tracker
        assert tracker
        view, steps = await in_thread(tracker.look, self._view)
        if since_ns and len(calls) == 1:
            earlier = await in_thread(tracker.made_before, steps, since_ns - CLOCK_STEP_NS)
            await self._journal(earlier, [])
            steps = {path: step for path, step in steps.items() if path not in earlier}
        await self._journal(steps, calls)
        self._view = view

    async def _look_at(self, paths: Sequence[str], calls: list[str]) -> None:
        last = self._view.seen
        self.files.know_secrets(each.version for each in last.values())

        def compare() -> tuple[dict[str, Seen], Steps]:
            # A large file that was known only by its size and time has not changed just by being copied.
            same = {path for path in paths if path not in last or self._is_uncopied_as(path, last[path])}
            seen = {path: Seen(self.files.version(path)) for path in paths}
            differing = (path for path in paths if path not in same and last[path].version != seen[path].version)
            return seen, {path: (last[path].version, seen[path].version) for path in differing}

        seen, steps = await in_thread(compare)
        await self._journal(steps, calls)
        self._view = self._view._replace(seen={**last, **seen})

    def _is_uncopied_as(self, path: str, last: Seen) -> bool:
        return last.version is not None and not has_copy(last.version) and self.files.holds(path, last.version)

    def _commands(self) -> list[str]:
        return [key for key, paths in self._view.running.items() if paths is None]

    def _walk(self) -> Iterable[str]:
        if not self._session.files:
            raise OSError("git is not installed")
        return self._session.files.walk()

    def _prepare_store(self) -> None:
        self.copies.create()
        self.copies.store.tidy(self._settings.keep_days, self._settings.max_bytes)

    # Recording

    async def _save(self) -> None:
        view, folder = self._view, self.copies.folder
        if self.copies.memory is None and not view.amend(folder, self._saved):
            self._saved = View()  # in case this is cancelled while the thread writes
            await in_thread(view.save, folder)
            self._saved = view

    async def _journal(self, steps: Steps, calls: list[str]) -> None:
        if not steps:
            return
        await in_thread(self.copies.keep, [name_of(each) for step in steps.values() for each in step if has_copy(each)])
        files = [record.stored_step(path, *step) for path, step in sorted(steps.items())]
        turn = int(self._view.period.split()[0])
        self._session.append(CHANGED, Changed(turn=turn, completed=self._completed, calls=calls, files=files))
        self._read_journal()
        await self._session.commit()
        self._drop_interim(steps, bool(calls))

    def _drop_interim(self, steps: Steps, by_call: bool) -> None:
        """Of a file that calls change again and again, only a turn's first and last versions are needed."""
        for path, (before, after) in steps.items():
            old, new = name_of(before), name_of(after)
            if self._interim.get(old) and by_call and old != new:
                self.copies.drop(old, path)
            else:
                self._interim[old] = False
            self._interim[new] = self._interim.get(new, True) and by_call

    def _period(self) -> str:
        """Names the present turn. It also changes when that turn completes."""
        endings, marks = self._session.events(events.TURN_ENDED), self._session.events(COMPLETED)
        if self._endings != (counts := (len(endings), len(marks))):
            completed = len(marks) + sum(event.data["status"] == "completed" for event in endings)
            if completed != self._completed:
                self._net, self._changes = {}, []
            self._endings, self._completed = counts, completed
        return f"{self._session.state.turn} {self._completed}"

    def _read_journal(self) -> None:
        unread = self._session.events(CHANGED)[self._read :]
        self._read += len(unread)
        for event in unread:
            steps = list(record.steps_of(event.data))
            for key in event.data["calls"]:
                self._by_call.setdefault(key, {}).update(dict.fromkeys(step.path for step in steps))
            if event.data["completed"] == self._completed:
                record.add_up(self._net, steps)
        if unread:
            limits = self._session.service(PATH_LIMITS)
            self._changes = [
                FileChange(path, *versions, None if limits and limits.denies("read", path) else self.copies)
                for path, versions in sorted(self._net.items())
            ]
