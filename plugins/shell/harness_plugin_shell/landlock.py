"""Confinement by Landlock, which needs no install and no privilege.

Its rules only grant, and a grant on a folder covers all below it. So to hide one file, every folder above that file
goes without a grant, and the other entries of those folders get one each.
"""

import os
import stat
import threading
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_plugin_shell import kernel
from harness_plugin_shell.policy import Policy
from harness_plugin_shell.sandbox import Sandbox, Unavailable, root_in_foreign

_DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom", "shm")]

Inode = tuple[int, int]


class Landlock(Sandbox):
    name, confines = "landlock", True
    caution = "Under Landlock, a command can overwrite or delete secret files in the workspace."

    def __init__(self, workspace: Path) -> None:
        self.abi, self._workspace = kernel.landlock_abi(), workspace
        if self.abi < 1:
            raise Unavailable("this system has no Landlock (it takes Linux 5.13 or later, on x86-64 or ARM64)")
        self._aliases, self._is_workspace_split = _Aliases(), False

    def job(self, argv: list[str], policy: Policy, *, network: bool) -> dict[str, Any]:
        hidden = {Path("/dev"), *policy.having("none"), *self._aliases.of_hidden(policy)}
        split = {folder for path in hidden for folder in path.parents}
        self._is_workspace_split = self._workspace in split
        grants = [("/", kernel.READ_DIR), *((str(device), kernel.READ | kernel.WRITE) for device in _DEVICES)]
        grants += ((str(path), kernel.WRITE) for path in policy.having("write"))
        for root in (*policy.having("read"), *policy.having("write")):
            grants += ((str(path), kernel.READ) for path in _largest_parts(root, hidden, split))
        rules = {"abi": self.abi, "grants": grants, "network": network, "as_owner": root_in_foreign(self._workspace)}
        return {"argv": argv, "landlock": rules, "guarded": list(map(str, policy.guarded))}

    def gaps(self) -> list[str]:
        gaps = [
            "changes to harness.toml and git's config and hooks, which are undone when the command ends",
            "overwriting, renaming or deleting secret files, or a journal, inside the workspace",
            "listing the names in hidden folders",
            "changing the mode or times of files outside the workspace",
            "writing in /dev/shm",
            "seeing other processes' command lines",
        ]
        older = {3: "emptying files outside the workspace", 6: "signalling your other processes"}
        return gaps + [gap for abi, gap in older.items() if self.abi < abi]

    def hint(self) -> str:
        text = " A file or folder made beside or above a secret file can be read only from the next command on."
        return text if self._is_workspace_split else ""


def _largest_parts(path: Path, hidden: set[Path], split: set[Path]) -> Iterator[Path]:
    if path in hidden:
        return
    if path not in split:
        yield path
        return
    with suppress(OSError):
        for entry in path.iterdir():
            yield from _largest_parts(entry, hidden, split)


class _Aliases:
    """A command can rename a hidden file in a writable folder, or link to it. The new name must be hidden too."""

    def __init__(self) -> None:
        self._held: dict[Inode, int] = {}  # open, so that no new file is given the number of a deleted one
        self._lock = threading.Lock()
        weakref.finalize(self, _close, self._held)

    def of_hidden(self, policy: Policy) -> list[Path]:
        names = {path: _inode(path) for path in policy.having("none") if policy.access_to(path.parent) == "write"}
        counts = Counter(names.values())
        with self._lock:
            for path, inode in names.items():
                with suppress(OSError):
                    if inode and inode not in self._held:
                        self._held[inode] = os.open(path, os.O_PATH)
            strays = {inode for inode, held in self._held.items() if _count_names(held) > counts[inode]}
        if not strays:
            return []
        walks = (each for root in policy.having("write") for each in os.walk(root))
        paths = (Path(folder, name) for folder, folders, files in walks for name in (*folders, *files))
        return [path for path in paths if _inode(path) in strays]


def _inode(path: Path) -> Inode | None:
    try:
        status = path.lstat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _count_names(descriptor: int) -> int:
    status = os.fstat(descriptor)
    return min(status.st_nlink, 1) if stat.S_ISDIR(status.st_mode) else status.st_nlink


def _close(held: dict[Inode, int]) -> None:
    for descriptor in held.values():
        os.close(descriptor)
