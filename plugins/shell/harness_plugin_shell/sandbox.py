"""What the mechanisms that confine a command have in common."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness_plugin_shell.inside.referee import FILE_CALLS, RENAMES
from harness_plugin_shell.policy import Policy

Orders = dict[str, Any]  # for the supervisor
# A command that only reads gets no socket, and cannot change a file's mode or times.
READ_ONLY_FILTER: Orders = {
    "families": [],
    "refused": ["chmod", "fchmod", "fchmodat", "fchmodat2", "utimensat", "truncate"],
    "referred": [],
}
_LISTENING = "0A"


def refereed(
    calls: Orders,
    access: dict[str, str],
    folder: Path,
    *,
    pinned: Iterable[Path] = (),
    copies: dict[str, str] | None = None,
    mounted: bool = False,
) -> Orders:
    """The orders for a filter of system calls, with the referee deciding access to these paths.

    If they are `mounted` read-only, it need only see renames, which are few.
    """
    referee = {"access": access, "pinned": list(map(str, pinned)), "copies": copies or {}}
    referred = [*calls.get("referred", ()), *(RENAMES if mounted else FILE_CALLS)]
    return {
        "filter": calls | {"referred": referred, "is_strict": not mounted},
        "referee": referee | {"sockets": str(folder / "sockets"), "is_backed_by_mounts": mounted},
    }


class Unavailable(Exception):
    """Says why a mechanism cannot be used on this machine."""


class Sandbox:
    """One session's confinement. The base class confines nothing."""

    name = "none"
    confines = False
    has_own_tmp = False
    has_referee = True  # whether the kernel can refer system calls to the supervisor
    caution = "There is no sandbox: the command can read, change and reach whatever you can."
    gaps: tuple[str, ...] = ()  # what it cannot stop
    passed_over: tuple[str, ...] = ()  # why no better mechanism is in use

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        # Root needs some capabilities to write in another user's folder, as in a container with a mounted project.
        self._as_owner = os.geteuid() == 0 and workspace.stat().st_uid != 0

    def orders(self, policy: Policy, folder: Path, *, network: bool) -> Orders:
        """How the supervisor is to confine a command. `folder` is the session's own, and holds `tmp`. It may block."""
        return {}

    def listening_ports(self, *, network: bool) -> set[int] | None:
        """The TCP ports at which a server answers commands that have the network, or not. `None` if it is unknown."""
        if not (tables := list(self._network_tables(network).glob("tcp*"))):
            return None
        rows = (line.split() for table in tables for line in table.read_text().splitlines())
        return {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == _LISTENING}

    def _network_tables(self, network: bool) -> Path:
        return Path("/proc/net")

    def close(self) -> None:
        """Let go of what lasted between commands."""
