"""The host's side of a supervisor: start it, collect its output, and stop it."""

import asyncio
import marshal
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Self

from harness_plugin_shell.output import Output, collapsed

# The code is sent, not named by path: it may be installed in the workspace, where a command could change it.
_BOOT = """import marshal, sys  # harness-host's supervisor
modules, orders = marshal.loads(sys.stdin.buffer.read(int(sys.argv[1])))
for name, code in modules: exec(code, vars(sys.modules.setdefault(name, type(sys)(name))))
sys.modules[name].main(orders)"""
_PYTHON = str(Path(sys.executable).resolve())
_CLEAN_UP_SECONDS, _PROGRESS_SECONDS, _PROGRESS_BYTES = 10, 0.2, 8_000
_GRACE_SECONDS = 1  # between SIGTERM and SIGKILL, in which git, for one, removes its lock
_SETTLE_SECONDS = 0.2  # a process that ends this soon after its shell, as one in `>(tee log)` does, is no job
_stopping: set[asyncio.Task[Any]] = set()


@cache
def _module(name: str) -> tuple[str, Any]:
    spec: Any = find_spec(f"harness_plugin_shell.inside{name}")
    return spec.name, spec.loader.get_code(spec.name)


def _launch(orders: dict[str, Any]) -> tuple[list[str], dict[str, Any], bytes]:
    """A supervisor's command line, the options to start it with, and what to write to its stdin."""
    names = ["", ".kernel", ".mounts", ".guard", *([".referee"] if "referee" in orders else []), ".supervisor"]
    common = {"host": os.getpid(), "grace_seconds": _GRACE_SECONDS, "settle_seconds": _SETTLE_SECONDS}
    message = marshal.dumps((list(map(_module, names)), orders | common))
    env = {name: value for name, value in os.environ.items() if name.startswith(("LC_", "LANG", "LD_LIBRARY_PATH"))}
    options = {"env": env, "cwd": "/", "start_new_session": True, "pass_fds": orders.get("descriptors", ())}
    return [_PYTHON, "-I", "-S", "-c", _BOOT, str(len(message))], options, message


def start_supervisor(orders: dict[str, Any]) -> subprocess.Popen[bytes]:
    """Start a supervisor outside the event loop. It blocks."""
    command, options, message = _launch(orders)
    pipe = subprocess.PIPE
    supervisor = subprocess.Popen(command, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe, **options)
    assert supervisor.stdin
    supervisor.stdin.write(message)
    supervisor.stdin.flush()
    return supervisor


def report_of(supervisor: subprocess.Popen[bytes]) -> str:
    """The next line that it reports. It blocks."""
    assert supervisor.stderr
    return supervisor.stderr.readline().decode(errors="replace").strip()


class Process(asyncio.SubprocessProtocol):
    """A command, with all the processes that it starts."""

    def __init__(self, limit: int) -> None:
        self.output = Output(limit)
        self.returned = asyncio.Event()  # the shell has ended; processes that it started may go on
        self.ended = asyncio.Event()
        self.was_stopped = False
        self.on_progress: Callable[[str], None] | None = None
        self.started = time.monotonic()
        self._report, self._unshown = "", b""
        self._showing: asyncio.TimerHandle | None = None

    @classmethod
    async def start(cls, orders: dict[str, Any], limit: int) -> Self:
        """Run a command under a supervisor, keeping `limit` bytes of its output."""
        command, options, message = _launch(orders)
        transport, process = await asyncio.get_running_loop().subprocess_exec(lambda: cls(limit), *command, **options)
        lifeline: Any = transport.get_pipe_transport(0)
        lifeline.write(message)
        return process

    @property
    def exit_code(self) -> int | None:
        """The shell's, or `None` while it runs or if it was stopped."""
        if found := re.search(r"exit (\d+)$", self._report, re.MULTILINE):
            return int(found[1])
        return 137 if self.ended.is_set() and not self.was_stopped else None

    @property
    def problem(self) -> str:
        """Why the command never began, if it did not."""
        return found[1] if (found := re.match(r"cannot start: (.*)", self._report)) else ""

    async def stop(self) -> None:
        """End all its processes, and wait for that."""
        if not self.ended.is_set():
            self.was_stopped = True
            with suppress(ProcessLookupError):
                self._transport.terminate()
            # In a task of its own: closing the transport early would kill the supervisor before it has cleaned up.
            _stopping.add(task := asyncio.create_task(self._close()))
            task.add_done_callback(_stopping.discard)
            await asyncio.shield(task)

    async def _close(self) -> None:
        await happens_within(_CLEAN_UP_SECONDS, self.ended)
        self._transport.close()

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.SubprocessTransport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        loop = asyncio.get_running_loop()
        if fd == 2:
            self._report += data.decode(errors="replace")
            if "job exit" in self._report:
                loop.call_later(0.01, self.returned.set)  # once the output that came with the report is read
            return
        self.output.add(data)
        if self.on_progress:
            self._unshown = (self._unshown + data)[-_PROGRESS_BYTES:]
            self._showing = self._showing or loop.call_later(_PROGRESS_SECONDS, self._show)

    def process_exited(self) -> None:
        # Without a sandbox, a process that could not be killed may hold the pipes open.
        asyncio.get_running_loop().call_later(_CLEAN_UP_SECONDS, self._transport.close)

    def connection_lost(self, error: Exception | None) -> None:
        self._transport.close()
        self.returned.set()
        self.ended.set()

    def _show(self) -> None:
        """Whole lines only, so that a secret is never split between two texts and missed by redaction."""
        end = max(self._unshown.rfind(b"\n"), self._unshown.rfind(b"\r")) + 1
        lines, self._unshown, self._showing = self._unshown[:end], self._unshown[end:], None
        if self.on_progress and (text := collapsed(lines).decode(errors="backslashreplace").strip("\n")):
            self.on_progress(text)


async def happens_within(seconds: float, event: asyncio.Event) -> bool:
    """Wait for the event, and say whether it came in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
