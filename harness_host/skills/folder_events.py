"""File events on Linux, from inotify, as hints to rescan."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from inotify_simple import INotify, flags

from harness_host.skills.tree import Hint

# Not `MODIFY`: a file counts once its writer has closed it.
_CONTENT = flags.CLOSE_WRITE | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_CHANGES = _CONTENT | flags.DELETE_SELF | flags.MOVE_SELF


class FolderEvents:
    """One descriptor, a watch on each scanned folder, and no thread.

    watchdog's observer would take a thread for each folder, or else watch `node_modules` too, and holds a
    move back for half a second. Draining the kernel's queue on demand also sees a change made just before.
    """

    def __init__(self) -> None:
        self._inotify = INotify()
        # By watch descriptor. Links to one folder share a descriptor.
        self._hints: defaultdict[int, set[Callable[[], None]]] = defaultdict(set)

    def watch(self, path: str, folder: str, hint: Hint, is_top: bool) -> Callable[[], None]:
        descriptor, hint_folder = self._inotify.add_watch(path, _CHANGES), partial(hint, folder)
        self._hints[descriptor].add(hint_folder)
        return partial(self._unwatch, descriptor, hint_folder)

    def _unwatch(self, descriptor: int, hint: Callable[[], None]) -> None:
        self._hints[descriptor].discard(hint)
        if not self._hints[descriptor]:
            del self._hints[descriptor]
            with suppress(OSError, ValueError):  # the kernel has dropped it along with its folder, or all are closed
                self._inotify.rm_watch(descriptor)

    def drain(self) -> None:
        while batch := self._inotify.read(timeout=0):
            overflowed = any(event.mask & flags.Q_OVERFLOW for event in batch)
            for descriptor in list(self._hints) if overflowed else {event.wd for event in batch}:
                for hint in list(self._hints.get(descriptor, ())):
                    hint()

    def close(self) -> None:
        self._inotify.close()
