"""Confinement by Landlock, for systems that forbid user namespaces.

Its rules only grant, and a grant on a folder covers all below it. So to hide one file, every folder above that file
goes without a grant, and the other entries of those folders get one each. In a writable folder that would make new
files unreadable, so there the referee protects single files instead.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from socket import AF_INET, AF_INET6, AF_UNIX

from harness_plugin_shell.inside import kernel
from harness_plugin_shell.policy import Policy
from harness_plugin_shell.sandbox import READ_ONLY_FILTER, Orders, Sandbox, Unavailable, refereed

_DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom")]
_AF_NETLINK = 16


class Landlock(Sandbox):
    """Needs Linux 5.13, and no privilege."""

    name, confines, caution = "landlock", True, ""

    def __init__(self, workspace: Path) -> None:
        super().__init__(workspace)
        self._abi = kernel.landlock_abi()
        if self._abi < 1:
            raise Unavailable("this system has no Landlock (it takes Linux 5.13 or later)")
        older = {3: "emptying files outside the workspace", 6: "signalling your other processes"}
        self.gaps = (
            "a program written to get at protected files inside the workspace, or at servers on loopback",
            "listing the names in hidden folders",
            "changing the mode or times of files outside the workspace",
            "writing in /dev/shm",
            "seeing other processes' command lines",
            *(gap for abi, gap in older.items() if self._abi < abi),
        )

    def orders(self, policy: Policy, folder: Path, *, network: bool) -> Orders:
        granted, committed = policy.refereed_for_git()
        landlock = {"abi": self._abi, "grants": list(_grants(granted, folder / "tmp"))}
        orders: Orders = {"landlock": landlock, "as_owner": self._as_owner}
        copies = {path: copy for path, (copy, _) in policy.stand_ins.items()}
        if policy.read_only and (committed or copies):
            return orders | refereed(READ_ONLY_FILTER, committed, folder, copies=copies)
        if policy.read_only:
            return orders | {"filter": READ_ONLY_FILTER}

        writable = set(policy.having("write"))
        inner: dict[str, str] = {
            str(p): each for p, each in policy.access.items() if not writable.isdisjoint(p.parents)
        }
        inner |= {str(path): "read" for path in policy.guarded} | committed
        inner |= {str(path): "settings" for path in policy.git_configs}
        # Only from version 9 can Landlock tell a command's own Unix sockets from those of Docker or D-Bus.
        families = [_AF_NETLINK, *([AF_UNIX] if self._abi >= 9 else []), *([AF_INET, AF_INET6] if network else [])]
        calls = {
            "families": list(map(int, families)),
            "refused": [],
            "referred": [] if network else ["socket", "connect"],
        }
        return orders | refereed(calls, inner, folder, pinned=policy.pinned(also=granted.having("none")), copies=copies)


def _grants(policy: Policy, tmp: Path) -> Iterator[tuple[str, int]]:
    everything, listing = kernel.READ | kernel.WRITE, kernel.READ_DIR
    hidden = {Path("/dev"), *policy.having("none")}
    split = {folder for path in hidden for folder in path.parents}
    yield from ((device, everything) for device in _DEVICES)
    if policy.read_only:
        yield from ((str(path), listing) for path in policy.having("read"))
        yield str(tmp), kernel.READ | listing
    else:
        yield "/", listing
        yield from ((str(path), everything) for path in (*policy.having("write"), tmp, "/dev/shm"))
    for root in policy.having("read"):
        yield from ((str(path), kernel.READ) for path in _largest_parts(root, hidden, split))


def _largest_parts(path: Path, hidden: set[Path], split: set[Path]) -> Iterator[Path]:
    if path in hidden:
        return
    if path not in split:
        yield path
        return
    with suppress(OSError):
        for entry in path.iterdir():
            yield from _largest_parts(entry, hidden, split)
