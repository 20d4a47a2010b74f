"""The small process between the host and one command. It outlives a killed host just long enough to clean up.

Its stdin is a lifeline: once that closes, or on SIGTERM, the command must end. Its stdout is the command's output.
On stderr it reports "exit CODE" when the shell has ended, "job" if processes are left, or why nothing could start.

It stays outside the sandbox. Its child, the keeper, is inside, and is the parent of the shell and of its orphans.
"""

# ruff: noqa: PTH112, PTH123, PTH208
from __future__ import annotations

import os
import select
import time

from harness_plugin_shell.inside import kernel, mounts
from harness_plugin_shell.inside.guard import Guard

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import Any, NoReturn
else:
    import _signal as signal  # without the enums, whose import would take a quarter of the start

_COVER_SECONDS = 0.1  # between looks for protected files that the user has replaced
_ROUNDS = 500  # of killing; without a sandbox, a process under sudo cannot be killed at all
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def main(orders: dict[str, Any]) -> NoReturn:
    """Run a command, or with the order `hold` keep a session's namespaces."""
    if "hold" in orders:
        _or_report(_hold, orders)
    kernel.adopt_orphans()
    guard = Guard(**orders["guard"])
    (signals, notify), (news, tell) = os.pipe(), os.pipe()
    channel = None
    if "referee" in orders:
        import _socket

        channel, orders["channel"] = _socket.socketpair()
    for number in (signal.SIGCHLD, *_ENDING):
        signal.signal(number, lambda *_: None)
    os.set_blocking(notify, False)
    signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
    if not os.fork():
        signal.set_wakeup_fd(-1)
        _or_report(_keep, orders, tell)
    os.close(tell)
    if channel:
        import _thread

        from harness_plugin_shell.inside.referee import Referee

        referee = Referee(**orders["referee"], replace_settings=guard.replace_settings)
        _thread.start_new_thread(referee.serve, (channel,))

    watch = _Watch(orders["host"], signals, guard)
    group, code, has_left_processes = (watch.next_number(news) for _ in range(3))
    if code is not None:
        is_job = orders["may_stay"] and has_left_processes and not _all_end_within(orders["settle_seconds"])
        if not is_job:
            _stop(group, orders["grace_seconds"])
        watch.undo()
        os.write(2, f"{'job ' if is_job else ''}exit {code or int(watch.has_undone)}\n".encode())
        if is_job:
            watch.next_number(news)  # there is none: the keeper ends with the last process
    _stop(group, orders["grace_seconds"])
    watch.undo()
    os._exit(0)


class _Watch:
    """Waits for the keeper's news, and meanwhile undoes what a command may not change."""

    def __init__(self, host: int, signals: int, guard: Guard) -> None:
        self._host, self._signals, self._guard = host, signals, guard
        self._must_stop = self.has_undone = False

    def next_number(self, news: int) -> int | None:
        """`None` if the keeper is gone, or the command has to be stopped."""
        while not self._must_stop:
            ready = select.select([0, self._signals, news], [], [], 0.5)[0]
            if news in ready:
                return int.from_bytes(data) if (data := os.read(news, 4)) else None
            was_told = self._signals in ready and set(os.read(self._signals, 4096)) & set(_ENDING)
            # A fork of the host may hold the lifeline open after the host's death.
            self._must_stop = bool(was_told or 0 in ready or os.getppid() != self._host)
            if not ready:
                self.undo()
        return None

    def undo(self) -> None:
        for notice in self._guard.undo():
            self.has_undone = True
            os.write(1, os.fsencode(f"\n[{notice}]\n"))


def _or_report(function: Callable[..., None], *arguments: Any) -> NoReturn:
    report = os.dup(2)
    try:
        function(*arguments)
    except BaseException as error:
        os.write(report, os.fsencode(f"cannot start: {error}\n"))
    finally:
        os._exit(0)


def _hold(orders: dict[str, Any]) -> None:
    mounts.create(**orders["hold"])
    os.write(2, b"ready\n")
    while not select.select([0], [], [], 1)[0] and os.getppid() == orders["host"]:
        pass
    time.sleep(2 * orders["grace_seconds"])  # the host was killed, and the commands' supervisors are stopping them


def _keep(orders: dict[str, Any], tell: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    if "view" in orders:
        mounts.enter(**orders["enter"])
        if os.fork():
            return
        kernel.rename_process(b"sandbox")
        mounts.build(**orders["view"])
        files = mounts.ProtectedFiles(orders["view"]["view"])
    kernel.adopt_orphans()
    if not (shell := os.fork()):
        _or_report(_become_shell, orders)
    os.write(tell, shell.to_bytes(4))
    if "view" in orders:
        _keep_calling(files.cover_again)
    while (ended := os.wait())[0] != shell:
        pass
    code = os.waitstatus_to_exitcode(ended[1])
    # Said outright, since on a busy machine the keeper's own end can be slow enough to pass for a job.
    has_left_processes = not (os.path.isdir("/proc") and _all_end_within(0))
    os.write(tell, (code if code >= 0 else 128 - code).to_bytes(4) + has_left_processes.to_bytes(4))
    try:
        while True:
            os.wait()
    except ChildProcessError:
        while not os.path.isdir("/proc") and _signal([-shell], 0):  # macOS hands over no orphans
            time.sleep(0.1)


def _keep_calling(function: Callable[[], None]) -> None:
    def tick(*_: object) -> None:
        function()
        signal.setitimer(signal.ITIMER_REAL, _COVER_SECONDS)

    signal.signal(signal.SIGALRM, tick)
    signal.setitimer(signal.ITIMER_REAL, _COVER_SECONDS)


def _become_shell(orders: dict[str, Any]) -> None:
    os.setsid()  # a group of its own, and no terminal
    os.dup2(1, 2)
    os.chdir(orders["folder"])
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT, *_ENDING):  # an ignored one would stay ignored
        signal.signal(number, signal.SIG_DFL)
    if "as_owner" in orders:
        kernel.drop_privileges(orders["as_owner"])
    if "landlock" in orders:
        kernel.restrict_files(**orders["landlock"])
    if "filter" in orders:
        listener = kernel.restrict_calls(**orders["filter"])
        if "channel" in orders:
            import _socket
            import struct

            orders["channel"].sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", listener))])
    os.execve(orders["argv"][0], orders["argv"], orders["env"])


def _stop(group: int | None, grace_seconds: float) -> None:
    for number, seconds in ((signal.SIGTERM, grace_seconds), *[(signal.SIGKILL, 0.005)] * _ROUNDS):
        if _all_end_within(0.005):
            return
        _signal(_descendants() if os.path.isdir("/proc") else [-group] if group else [], number)
        _all_end_within(seconds)


def _all_end_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    try:
        while os.waitpid(-1, os.WNOHANG)[0] or time.monotonic() < deadline:
            time.sleep(0.001)
    except ChildProcessError:
        return True
    return False


def _signal(targets: list[int], number: int) -> bool:
    """Whether any of them was still there."""
    reached = False
    for target in targets:
        try:
            os.kill(target, number)
            reached = True
        except OSError:  # it has just ended
            continue
    return reached


def _descendants() -> list[int]:
    """Parents first: a shell that first saw its child end would start its next command."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):  # it has just ended
            continue
    family = [os.getpid()]
    for pid in family:
        family += children.pop(pid, ())
    return family[1:]
