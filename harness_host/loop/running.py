"""The call that the present task or thread belongs to, and its clock."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from harness_host.journal.calls import CallRecord


class Running:
    def __init__(self, call: CallRecord) -> None:
        self.call = call
        self._waits = 0
        self.restart()

    def restart(self) -> None:
        self._spent, self._since = 0.0, time.monotonic()

    @property
    def seconds(self) -> float:
        """How long the call has run, not counting waits for a human or a child."""
        return self._spent + (0 if self._waits else time.monotonic() - self._since)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._spent = self.seconds
        self._waits += 1
        try:
            yield
        finally:
            self._waits -= 1
            self._since = time.monotonic()


RUNNING: ContextVar[Running | None] = ContextVar("harness_call", default=None)
