"""File events on macOS and Windows, from watchdog, as hints to rescan."""

import os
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
    """One watch covers a tree at no cost for each folder."""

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
