"""The host's side of a supervisor: start it, collect bounded output, and stop it."""

import asyncio
import marshal
import os
import sys
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness_host import CommandResult

# The code is sent, not named by path: it may be installed in the workspace, where a command could change it.
_BOOT = """import marshal, sys  # harness-host's supervisor
modules, job = marshal.loads(sys.stdin.buffer.read(int(sys.argv[1])))
for name, code in modules: exec(code, vars(sys.modules.setdefault(name, type(sys)(name))))
sys.modules[name].main(job)"""
_PYTHON = str(Path(sys.executable).resolve())
_CLEAN_UP_SECONDS = 10
_closing: set[asyncio.Task[None]] = set()


@cache
def _modules() -> list[tuple[str, Any]]:
    specs: list[Any] = [find_spec(f"harness_plugin_shell.{name}") for name in ("kernel", "guard", "supervisor")]
    return [(spec.name, spec.loader.get_code(spec.name)) for spec in specs]


class Output:
    """Keeps the head and the tail of a stream."""

    def __init__(self, limit: int) -> None:
        self._half, self._head, self._tail, self._total = limit // 2, bytearray(), bytearray(), 0

    def add(self, chunk: bytes) -> None:
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]
        self._total += len(chunk)

    def text(self) -> str:
        head, tail = self._head, self._tail
        if self._total > len(head) + len(tail):
            # Whole lines where that costs little: half of a word or of a credential would mislead.
            if (end := head.rfind(b"\n", self._half // 2)) >= 0:
                head = head[:end]
            tail = tail[tail.find(b"\n", 0, self._half // 2) + 1 :]
            head = head + f"\n[{self._total - len(head) - len(tail):,} bytes left out (output_bytes)]\n".encode()
        return (head + tail).decode(errors="backslashreplace")


class _Watcher(asyncio.SubprocessProtocol):
    def __init__(self, limit: int) -> None:
        self.streams = {1: Output(limit), 2: Output(10_000)}
        self.exited, self.drained = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.streams[fd].add(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.drained.set()


async def supervise(job: dict[str, Any], env: dict[str, str], timeout: float, limit: int) -> tuple[CommandResult, str]:
    """The command's result, and the supervisor's report."""
    orders = marshal.dumps((_modules(), {**job, "host": os.getpid()}))
    command = [_PYTHON, "-I", "-S", "-c", _BOOT, str(len(orders))]
    transport, watcher = await asyncio.get_running_loop().subprocess_exec(
        lambda: _Watcher(limit), *command, env=env, cwd="/", start_new_session=True
    )
    lifeline: Any = transport.get_pipe_transport(0)
    lifeline.write(orders)
    in_time = False
    try:
        in_time = await _within(timeout, watcher.exited)
    finally:
        if not watcher.exited.is_set():
            transport.terminate()
        # In a task of its own: closing the transport early would kill the supervisor before it has cleaned up.
        _closing.add(closing := asyncio.create_task(_close(transport, watcher)))
        closing.add_done_callback(_closing.discard)
        await asyncio.shield(closing)
    result = CommandResult(transport.get_returncode() if in_time else None, watcher.streams[1].text())
    return result, watcher.streams[2].text()


async def _close(transport: asyncio.SubprocessTransport, watcher: _Watcher) -> None:
    await _within(_CLEAN_UP_SECONDS, watcher.drained)
    transport.close()


async def _within(seconds: float, event: asyncio.Event) -> bool:
    try:
        async with asyncio.timeout(seconds):
            await event.wait()
    except TimeoutError:
        return False
    return True
