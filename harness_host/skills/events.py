"""File events from watchdog, as hints to rescan. Imported only once there is a folder to watch."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from watchdog import events
from watchdog.observers import Observer
from watchdog.observers.api import ObservedWatch

from harness_host.skills.tree import Hint


class _Handler(events.FileSystemEventHandler):
    def __init__(self, hint: Hint) -> None:
        self._hint = hint

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if event.event_type not in (events.EVENT_TYPE_OPENED, events.EVENT_TYPE_CLOSED_NO_WRITE):  # our own reads
            for path in map(os.fsdecode, (event.src_path, event.dest_path)):
                self._hint(os.path.dirname(path))  # noqa: PTH120


class TreeEvents:
    """For macOS and Windows, where one watch covers a tree at no cost for each folder."""

    def __init__(self) -> None:
        self._observer, self._users = Observer(), Counter[ObservedWatch]()
        self._observer.start()

    def watch(self, path: str, folder: str, hint: Hint, is_top: bool) -> Callable[[], None]:
        if not is_top:
            return lambda: None
        watch = self._observer.schedule(handler := _Handler(hint), path, recursive=True)
        self._users[watch] += 1
        return partial(self._unwatch, watch, handler)

    def _unwatch(self, watch: ObservedWatch, handler: _Handler) -> None:
        self._users -= Counter([watch])
        with suppress(KeyError):  # the observer has stopped
            self._observer.remove_handler_for_watch(handler, watch)
            if watch not in self._users:
                self._observer.unschedule(watch)

    def drain(self) -> None:
        """The observer's thread gives the hints."""

    def close(self) -> None:
        self._observer.stop()


if sys.platform == "linux":
    from watchdog.observers.inotify_c import CallbackId, InotifyConstants, InotifyFD, Mask

    # Not `IN_MODIFY`: a file counts once its writer has closed it.
    _CHANGES = ("CLOSE_WRITE", "ATTRIB", "CREATE", "DELETE", "MOVED_FROM", "MOVED_TO", "DELETE_SELF", "MOVE_SELF")
    _MASK = Mask(sum(getattr(InotifyConstants, f"IN_{name}") for name in _CHANGES))

    class _Callback:
        def __init__(self, hint: Callable[[], None]) -> None:
            self._hint = hint

        def on_event(self, event: object = None) -> None:
            self._hint()

        def on_watch_deleted(self, wd: object = None) -> None:
            self._hint()

        on_queue_overflow = on_events_lost = on_event

    class FolderEvents(InotifyFD):
        """For Linux: one descriptor, a watch on each scanned folder, and no thread.

        watchdog's observer would take a thread for each folder, or else watch `node_modules` too, and holds a
        move back for half a second. Draining the kernel's queue on demand also sees a change made just before.
        """

        def watch(self, path: str, folder: str, hint: Hint, is_top: bool) -> Callable[[], None]:
            callback = _Callback(partial(hint, folder))
            key = CallbackId(id(callback))
            descriptor = self.add_callback(os.fsencode(path), _MASK, callback, key)

            def unwatch() -> None:
                if (watch := self._watch_for_wd.get(descriptor)) and watch.callbacks.get(key) is callback:
                    with suppress(OSError):  # the kernel has dropped it along with its folder
                        self.remove_callbacks([(descriptor, key)])

            return unwatch

        def drain(self) -> None:
            while self._check_inotify_fd(0):
                for event in self.read_events():
                    self.handle_event(event)

        def close(self) -> None:
            self._is_reading = False  # otherwise the descriptors are left for a reading thread to close
            super().close()

    Events = FolderEvents
else:
    Events = TreeEvents
