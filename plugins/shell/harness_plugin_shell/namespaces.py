"""Confinement by Linux namespaces. A session has its own loopback, processes and /tmp; each command, its own mounts."""

import os
import stat
import subprocess
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from glob import glob
from pathlib import Path

from harness_plugin_shell.places import trusted_program
from harness_plugin_shell.policy import ROOT, TMP, Policy
from harness_plugin_shell.process import report_of, start_supervisor
from harness_plugin_shell.sandbox import READ_ONLY_FILTER, Orders, Sandbox, Unavailable, refereed


class Namespaces(Sandbox):
    """Needs nothing but a kernel that lets users make namespaces."""

    name, confines, has_own_tmp, caution = "namespaces", True, True, ""
    gaps = (
        "creating a harness.toml, which counts only after `harness trust`, or a folder of git hooks, which is undone",
        "reaching abstract Unix sockets, such as X11's, once the network is approved",
    )

    def __init__(self, workspace: Path) -> None:
        super().__init__(workspace)
        self._held: dict[str, int] = {}
        self._opening, self._resources = threading.Lock(), ExitStack()
        weakref.finalize(self, self._resources.close)

    def orders(self, policy: Policy, folder: Path, *, network: bool) -> Orders:
        with self._opening:
            self._held = self._held or self._open()
        # Commands that share processes can act through each other, so only those with the same powers do.
        apart = network or policy.read_only
        left_out = [*(["net"] if network else []), *(["pid_for_children", "ipc"] if apart else [])]
        joined = [descriptor for kind, descriptor in self._held.items() if kind not in left_out]
        (root := folder / "root").mkdir(exist_ok=True)
        calls: Orders = {"filter": READ_ONLY_FILTER} if policy.read_only else {}
        # The command cannot write these, so a change to one is the user's, and stays.
        sealed = [path for path in policy.git_configs if self.has_referee and _can_be_mounted(path)]
        access = dict.fromkeys(map(str, sealed), "settings")
        unfiltered: Orders = {"families": None, "refused": []}
        if policy.committed and self.has_referee:
            # Git would take a masked file for a changed one, and could neither commit nor stash.
            policy, committed = policy.refereed_for_git()
            calls = refereed(calls.get("filter", unfiltered), access | committed, folder)
        elif sealed:
            calls = refereed(calls.get("filter", unfiltered), access, folder, mounted=True)
        return calls | {
            "descriptors": joined,
            "enter": {"joined": joined, "own_processes": apart},
            "view": {"root": str(root), "view": _view(policy, sealed, folder / "tmp")},
            "as_owner": self._as_owner,
            "undone": [str(path) for path in policy.guarded if not _can_be_mounted(path)],
            "git_configs": [str(path) for path in policy.git_configs if path not in sealed],
        }

    def close(self) -> None:
        with self._opening:
            self._held = {}
            self._resources.close()

    def _network_tables(self, network: bool) -> Path:
        return Path("/proc/net" if network else f"/proc/{self._holder}/net")

    def _open(self) -> dict[str, int]:
        joined = [] if self._as_owner else self._borrowed_user_namespace()
        hold = {"joined": joined, "new_user": not (joined or self._as_owner)}
        holder = self._resources.enter_context(start_supervisor({"hold": hold, "descriptors": joined}))
        self._resources.callback(holder.kill)
        self._holder = holder.pid
        if (report := report_of(holder)) != "ready":
            raise Unavailable(f"this system forbids {self.name} ({report})")
        kinds = [*([] if self._as_owner else ["user"]), "net", "ipc", "pid_for_children"]
        return {kind: self._namespace(holder.pid, kind) for kind in kinds}

    def _borrowed_user_namespace(self) -> list[int]:
        return []

    def _namespace(self, pid: int, kind: str) -> int:
        try:
            descriptor = os.open(f"/proc/{pid}/ns/{kind}", os.O_RDONLY)
        except OSError as error:
            raise Unavailable(f"this system forbids {self.name} ({error})") from None
        self._resources.callback(os.close, descriptor)
        return descriptor


class Bubblewrap(Namespaces):
    """The same, in a user namespace that bubblewrap makes: some systems let only that program make one."""

    name = "bubblewrap"

    def __init__(self, workspace: Path) -> None:
        super().__init__(workspace)
        if not (program := trusted_program("bwrap", workspace)):
            raise Unavailable("bubblewrap is not installed")
        self._program = program

    def _borrowed_user_namespace(self) -> list[int]:
        script = ["/bin/sh", "-c", "echo $$; read line"]
        command = [self._program, "--unshare-user", "--dev-bind", "/", "/", *script]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, env={}, text=True) as maker:
            assert maker.stdout
            if not (said := maker.stdout.readline().strip()).isdigit():
                raise Unavailable(f"bubblewrap does not work here ({said})")
            return [self._namespace(int(said), "user")]


def _can_be_mounted(path: Path) -> bool:
    return os.path.lexists(path) and not path.is_symlink()


def _view(policy: Policy, sealed: list[Path], tmp: Path) -> list[tuple[str, str, str]]:
    view = Policy(dict(policy.access))
    view.access.update((socket, "none") for socket in _sockets() if policy.access_to(socket) == "read")
    view.access.update((folder, "write") for folder in policy.pinned())  # a mount point cannot be renamed
    view.access.update((path, "read") for path in (*policy.guarded, *sealed) if _can_be_mounted(path))

    mounts: dict[Path, tuple[str, Path]] = {
        path: (access, path)
        for path, access in view.access.items()
        if path == ROOT or access == "write" or access != view.access_to(path.parent)
    }
    for config, (copy, _) in policy.stand_ins.items():
        # The copy is shown at its own path too, to be mounted again if the user replaces the config.
        mounts[Path(config)] = mounts[Path(copy)] = ("read", Path(copy))
    for link, target in policy.links.items():
        if view.access_to(link) == "none":
            mounts[link] = ("link", target)
    if view.access.get(TMP) == "none":
        # What is shown of the real /tmp, such as a workspace, stands in a read-only folder within the private one.
        for path in [path for path in mounts if TMP in path.parents]:
            mounts.setdefault(top := Path(*path.parts[:3]), ("none", top))
        mounts = {path: each for path, each in mounts.items() if each[0] != "link" or path.parent != TMP}
        mounts[TMP] = ("read" if policy.read_only else "write", tmp)
        for path in mounts:
            if path.parent == TMP and not os.path.lexists(point := tmp / path.name):
                point.mkdir(exist_ok=True) if path.is_dir() else point.touch()
    return [(str(path), kind, str(source)) for path, (kind, source) in sorted(mounts.items())]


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
