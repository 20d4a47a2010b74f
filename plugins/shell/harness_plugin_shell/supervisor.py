"""The small process between the host and one command. It outlives a killed host just long enough to clean up.

Its stdin is a lifeline: once that closes, or on SIGTERM, the command must end. Its stdout is the command's output, and
its stderr reports a failure to start. It runs without site-packages, and imports little, since every command waits.
"""

# ruff: noqa: PTH112, PTH123, PTH208
from __future__ import annotations

import os
import select
import signal
import time

from harness_plugin_shell.guard import Guard
from harness_plugin_shell.kernel import adopt_orphans, confine

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

REPORT_FD = 9
_GRACE_SECONDS = 1  # between SIGTERM and SIGKILL, in which git, for one, removes its lock
_ROUNDS = 500  # of killing; without a sandbox, a process under sudo cannot be killed at all
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def main(job: dict[str, Any]) -> NoReturn:
    adopt_orphans()
    guard = Guard(job.get("guarded", []), job["keep_in"])
    signals, notify = os.pipe()
    os.set_blocking(notify, False)
    signal.set_wakeup_fd(notify, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, *_ENDING):
        signal.signal(number, lambda *_: None)
    if not (child := os.fork()):
        _become(job)

    code = _wait(child, signals, job["host"])
    if code is None:
        _signal(_to_be_told(child, job.get("wrapped", False)), signal.SIGTERM)
        _all_end_within(_GRACE_SECONDS)
    _signal([-child], signal.SIGKILL)
    for _ in range(_ROUNDS):  # they may be forking meanwhile
        if _all_end_within(0.005):
            break
        _signal(_descendants(), signal.SIGKILL)

    if notices := guard.undo():
        os.write(1, os.fsencode("".join(f"\n[{notice}]" for notice in notices) + "\n"))
        code = code or 1
    os._exit(128 + signal.SIGKILL if code is None else code)


def _become(job: dict[str, Any]) -> NoReturn:
    try:
        os.dup2(2, REPORT_FD, inheritable=job.get("wrapped", False))
        os.setsid()  # a group of its own, and no terminal
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(1, 2)
        os.chdir(job["folder"])
        for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT):  # an ignored signal would stay ignored
            signal.signal(number, signal.SIG_DFL)
        if "landlock" in job:
            confine(**job["landlock"])
        os.execv(job["argv"][0], job["argv"])
    except BaseException as error:
        os.write(REPORT_FD, os.fsencode(f"cannot run {job['argv'][0]}: {error}"))
    finally:
        os._exit(126)


def _wait(child: int, signals: int, host: int) -> int | None:
    """The command's exit code, or `None` if it has to be stopped."""
    while child not in (ended := _reap()[0]):
        ready = select.select([0, signals], [], [], 0.5)[0]
        # A fork of the host may hold the lifeline open after the host's death.
        if 0 in ready or os.getppid() != host or (ready and set(os.read(signals, 4096)) & set(_ENDING)):
            return None
    code = os.waitstatus_to_exitcode(ended[child])
    return code if code >= 0 else 128 - code


def _reap() -> tuple[dict[int, int], bool]:
    """The statuses of the children that have ended, and whether any are left."""
    ended: dict[int, int] = {}
    try:
        while (found := os.waitpid(-1, os.WNOHANG))[0]:
            ended[found[0]] = found[1]
    except ChildProcessError:
        return ended, False
    return ended, True


def _all_end_within(seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while _reap()[1]:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True


def _signal(targets: list[int], number: int) -> None:
    for target in targets:
        try:
            os.kill(target, number)
        except OSError:  # it has just ended
            continue


def _to_be_told(child: int, is_wrapped: bool) -> list[int]:
    """Each once, and before its children: a shell that first saw its child end would start its next command."""
    others = [pid for pid in _descendants() if pid != child]
    if is_wrapped:  # a signal to bubblewrap itself would end everything at once
        return others
    return [-child, *(pid for pid in others if _group_of(pid) != child)]


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:  # it has just ended
        return None


def _descendants() -> list[int]:
    """Parents first, with those that have left the command's group. Without /proc there is only the group."""
    children: dict[int, list[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        try:
            with open(f"/proc/{name}/stat", "rb", buffering=0) as file:
                children.setdefault(int(file.read().rpartition(b")")[2].split()[1]), []).append(int(name))
        except (OSError, IndexError):  # it has just ended
            continue
    family = [os.getpid()]
    for pid in family:
        family += children.pop(pid, ())
    return family[1:]
