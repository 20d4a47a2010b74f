"""Tells the model of the sandbox, when that may be why a command failed."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from harness_host import CommandResult

if TYPE_CHECKING:
    from harness_plugin_shell.sandbox import Sandbox

_FILE_REFUSED = r"Permission denied|Read-only file system|resource busy|EACCES|EROFS"
_NO_NETWORK = r"name resolution|resolve host|is unreachable|EAI_AGAIN|ENETUNREACH|dns error|UnknownHost"
_NO_SERVER = r"Conn(ection )?refused|not permitted|Failed to connect"
_HIDDEN = r"(~|/home|/root|/tmp|\.\.)/.*No such file|No such file.*(/home|/root|/tmp)/"


def explanation(command: str, result: CommandResult, sandbox: Sandbox, *, network: bool, read_only: bool) -> str:
    """One sentence in brackets, or nothing. A pipe or a later command can hide a failure's exit code."""
    if not sandbox.confines or (result.exit_code == 0 and not re.search(r"[|;&\n]", command)):
        return ""
    lines = "\n".join(line[:500] for line in result.output.splitlines())
    if not (network or read_only) and re.search(f"{_NO_NETWORK}|{_NO_SERVER}", lines, re.IGNORECASE):
        return (
            "[The sandbox has only its own loopback. If the command needs the network, call again with network=true.]"
        )
    if network and sandbox.has_own_tmp and re.search(_NO_SERVER, lines, re.IGNORECASE):
        return "[With network=true, the sandbox reaches only the servers that were started with network=true too.]"
    if re.search(_FILE_REFUSED, lines) and not read_only:
        return (
            "[The sandbox lets commands write only in the workspace and $TMPDIR, hides secret files and the home "
            "folder, and guards harness.toml, git's hooks and the paths that the user has denied.]"
        )
    if re.search(f"{_FILE_REFUSED}|{_HIDDEN}", lines):
        own_tmp = "has its own /tmp, and " if sandbox.has_own_tmp else ""
        return f"[The sandbox {own_tmp}hides secret files, denied paths and most of the home folder.]"
    return ""
