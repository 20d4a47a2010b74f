"""Lets the processes that change one file take turns, from their last check until the change is made."""

import errno
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness_host import digest

_PATIENCE = 10  # seconds; a process that is suspended must not stall the others for good
_BUSY = "Another process is changing files in its folder. Try again"

if sys.platform == "win32":

    @contextmanager
    def locked(folder: Path) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(Path(tempfile.gettempdir(), f"harness-{digest(str(folder).lower())}.lock"), _PATIENCE):
            yield

else:
    import fcntl

    @contextmanager
    def locked(folder: Path) -> Iterator[None]:
        """The lock is on the folder itself, so it leaves no file, and binds every user and HARNESS_HOME."""
        descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + _PATIENCE
        try:
            while _is_busy(descriptor):
                if time.monotonic() > deadline:
                    raise OSError(errno.EBUSY, _BUSY)
                time.sleep(0.005)
            yield
        finally:
            os.close(descriptor)

    def _is_busy(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # some network file systems have no such lock
            return isinstance(error, BlockingIOError)
        return False
