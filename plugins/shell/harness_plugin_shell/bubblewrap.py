"""Confinement by bubblewrap: a read-only view of the machine, with namespaces of its own."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from glob import glob
from pathlib import Path
from typing import Any

from harness_plugin_shell.policy import Policy
from harness_plugin_shell.sandbox import Sandbox, Unavailable, root_in_foreign
from harness_plugin_shell.supervisor import REPORT_FD

_ISOLATION = "--unshare-pid --unshare-ipc --unshare-uts --cap-drop ALL --die-with-parent --new-session"
_VIEW = "--ro-bind / / --dev /dev --proc /proc"


class Bubblewrap(Sandbox):
    name, confines, caution = "bubblewrap", True, ""

    def __init__(self, workspace: Path) -> None:
        outside = (folder for folder in os.get_exec_path() if not Path(folder).resolve().is_relative_to(workspace))
        if not (program := shutil.which("bwrap", path=os.pathsep.join(outside))):
            raise Unavailable("bubblewrap is not installed")
        user = "--cap-add CAP_DAC_OVERRIDE --cap-add CAP_FOWNER" if root_in_foreign(workspace) else "--unshare-user"
        self._workspace, self._base = workspace, (program, *f"{_ISOLATION} {user} {_VIEW}".split())
        if problem := _trial(self._base):
            raise Unavailable(f"bubblewrap does not work here ({problem})")

    def job(self, argv: list[str], policy: Policy, *, network: bool) -> dict[str, Any]:
        mountable = [path for path in policy.guarded if path.exists() and not path.is_symlink()]
        options = [*self._base, *([] if network else ["--unshare-net"]), *_mounts(policy, mountable)]
        status = ["--chdir", str(self._workspace), "--json-status-fd", str(REPORT_FD)]
        unmountable = [str(path) for path in policy.guarded if path not in mountable]
        return {"argv": [*options, *status, "--", *argv], "wrapped": True, "guarded": unmountable}

    def failed_to_start(self, exit_code: int | None, report: str) -> bool:
        is_own_failure = exit_code == 1 and '"exit-code"' not in report and "Traceback" not in report
        return is_own_failure or super().failed_to_start(exit_code, report)

    def gaps(self) -> list[str]:
        return [
            "creating a harness.toml that is not there, which is undone when the command ends",
            "reaching abstract Unix sockets, such as X11's, once the network is approved",
        ]


@cache
def _trial(base: tuple[str, ...]) -> str:
    """Some systems have the program but forbid the namespaces that it needs."""
    try:
        command = [*base, "--unshare-net", "/bin/sh", "-c", ":"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, env={})
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.decode(errors="replace").strip() or f"exit code {done.returncode}") if done.returncode else ""


def _mounts(policy: Policy, read_only: list[Path]) -> list[str]:
    view = Policy(dict(policy.access), [])
    view.access.update((socket, "none") for socket in _sockets() if policy.access_to(socket) == "read")
    for path in policy.guarded:
        # A mount point cannot be renamed, so nothing can be put in the place of the folders above a guarded file.
        for folder in path.parents:
            if policy.access_to(folder) == "write":
                view.access.setdefault(folder, "write")
    view.access.update((path, "read") for path in read_only)

    mounts, sealed = [], []
    for path, access in sorted(view.access.items())[1:]:
        if access != "none":
            mounts += ["--bind" if access == "write" else "--ro-bind", str(path), str(path)]
        elif view.access_to(path.parent) == "none":
            continue
        elif path.is_dir():
            mounts += ["--tmpfs", str(path)]
            sealed += ["--remount-ro", str(path)]  # last, since what is shown inside needs its mount point first
        else:
            mounts += ["--ro-bind", "/dev/null", str(path)]  # mounted without devices, so opening it fails
    return mounts + sealed


def _sockets() -> Iterator[Path]:
    """A read-only mount does not stop `connect`, and a service such as Docker would act outside the sandbox."""
    names = {*glob("/run/*"), *glob("/run/*/*")}  # noqa: PTH207 (those mounted into a container are not in the table)
    with suppress(OSError):
        rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
        names.update(os.fsdecode(row[7]) for row in rows if len(row) == 8 and row[7].startswith(b"/"))
    for name in names:
        with suppress(OSError):
            if stat.S_ISSOCK(os.lstat(name).st_mode) and not (path := Path(name).resolve()).is_relative_to("/dev"):
                yield path
