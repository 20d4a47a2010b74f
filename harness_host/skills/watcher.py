"""The one watcher that all sessions of a process share. Its thread and descriptors go when the last one has."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from harness_host.core.util.threads import LockPerLoop
from harness_host.skills.tree import Hint, Tree

if TYPE_CHECKING:
    from harness_host.skills.events import Events

log = logging.getLogger("harness_host")

_SLOW_POLL = 2.0  # seconds; also how long an unused tree stays watched for the next session
_FAST_POLL = 0.1


class Watcher:
    """Hold `lock` to call `drain` or `scan`."""

    def __init__(self) -> None:
        self.lock, self.scanning = threading.Lock(), LockPerLoop()
        self._counting = threading.Lock()  # never held for long, so that the event loop can take it
        self._users = Counter[Tree]()
        self._used_at: dict[Tree, float] = {}
        self._events: Events | None = None
        self._polling = False  # events have failed
        self._thread: threading.Thread | None = None
        self._wake = threading.Event()

    def use(self, trees: Iterable[Tree], change: int) -> None:
        with self._counting:
            for tree in trees:
                self._users[tree] += change
                self._used_at[tree] = time.monotonic()
            if not self._thread:
                self._thread = threading.Thread(target=self._poll, name="harness-skills", daemon=True)
                self._thread.start()

    def is_shared(self, tree: Tree) -> bool:
        return self._users[tree] > 1

    def drain(self) -> None:
        try:
            if self._events:
                self._events.drain()
        except Exception as error:
            self._fall_back(error)

    def scan(self, trees: Iterable[Tree]) -> None:
        self.drain()
        for tree in trees:
            if tree.stale:
                tree.scan(self._watch)

    def _watch(self, path: str, folder: str, hint: Hint, is_top: bool) -> Callable[[], None]:
        try:
            if not self._polling:
                from harness_host.skills import events

                self._events = self._events or events.Events()
                return self._events.watch(path, folder, hint, is_top)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            pass  # the scan reports it
        except Exception as error:
            if os.path.exists(path):  # noqa: PTH110
                self._fall_back(error)
        return lambda: None

    def _fall_back(self, error: Exception) -> None:
        if not self._polling:
            log.warning("Skill folders cannot be watched (%s), so they are polled instead.", error)
        self._polling = True
        self._wake.set()

    def _poll(self) -> None:
        cost = 0.0
        while True:
            # At most a hundredth of a core, or a tenth when there is nothing else to go by.
            self._wake.wait(max(_FAST_POLL, 10 * cost) if self._polling else max(_SLOW_POLL, 100 * cost))
            self._wake.clear()
            with self.lock, self._counting:
                if not (trees := self._retire()):
                    return
            started = time.thread_time()
            try:
                for tree in trees:
                    tree.poll()
                cost = time.thread_time() - started
                with self.lock:
                    self.scan(trees)
            except Exception:
                log.exception("A poll of the skill folders failed.")

    def _retire(self) -> list[Tree]:
        for tree, used_at in list(self._used_at.items()):
            if not self._users[tree] and time.monotonic() - used_at >= _SLOW_POLL:
                del self._users[tree], self._used_at[tree]
                tree.unwatch()
        if not self._users:
            if self._events:
                self._events.close()
            self._events, self._thread, self._polling = None, None, False
        return list(self._users)
