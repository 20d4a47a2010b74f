"""The task, from the command line and from stdin."""

import os
import queue
import sys
import threading
from contextlib import suppress

from harness_host.agents.profile import Profile
from harness_host.cli.output import say
from harness_host.core.spec.errors import SetupError

# A caller may leave stdin open and never write to it, so silence has to end the wait.
_FIRST_SECONDS = 5
_LATER_SECONDS = 15


def task_text(profile: Profile, task: str | None, stdin: bool | None = None) -> str:
    """The argument, then whatever is piped in. With no argument, or with `-`, stdin alone is the task.

    Beside an argument, stdin is read until it ends or falls silent; or, as `stdin` says, to its end or not at all.
    """
    is_piped = bool(sys.stdin) and not sys.stdin.isatty()
    most = profile.settings.limits.message_bytes + 4  # enough to be refused as too long
    if task is None or task == "-":
        if not (is_piped or (sys.stdin and task)):
            raise SetupError('Give a task, as in `harness run "Summarise notes.txt"`, or --flow FILE.')
        return _read(most, patient=True)
    piped = _read(most, patient=bool(stdin)) if is_piped and stdin is not False else ""
    return f"{task}\n\n{piped}" if piped.strip() else task


def _read(most: int, *, patient: bool) -> str:
    chunks, content = queue.SimpleQueue[bytes](), b""

    def pump() -> None:
        left = most
        with suppress(OSError, ValueError):  # stdin is closed, or is no file
            while left > 0 and (chunk := os.read(sys.stdin.fileno(), left)):
                chunks.put(chunk)
                left -= len(chunk)
        chunks.put(b"")

    threading.Thread(target=pump, daemon=True).start()
    while True:
        seconds = _LATER_SECONDS if content else _FIRST_SECONDS
        try:
            chunk = chunks.get(timeout=None if patient else seconds)
        except queue.Empty:
            silence = f"stdin has been silent for {seconds} s and is still open"
            if content:  # a part of the input must not pass for the whole
                raise SetupError(f"{silence}, so the input may be incomplete. --stdin waits for it.") from None
            say(f"Warning: {silence}; going on without it. --stdin waits for it, and --no-stdin skips it.", err=True)
            chunk = b""
        if not chunk:
            return content.decode("utf-8-sig", "replace")
        content += chunk
