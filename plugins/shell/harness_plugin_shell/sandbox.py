"""The mechanisms that can confine a command, and the choice among them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from harness_host import SetupError
from harness_plugin_shell.policy import Policy


class Unavailable(Exception):
    """Says why a mechanism cannot be used on this machine."""


class Sandbox:
    """The base class confines nothing."""

    name = "none"
    confines = False
    caution = "There is no sandbox: the command can read, change and reach whatever you can."
    passed_over: tuple[str, ...] = ()  # why no better mechanism is in use

    def job(self, argv: list[str], policy: Policy, *, network: bool) -> dict[str, Any]:
        """The supervisor's orders: `argv`, and how to confine it."""
        return {"argv": argv}

    def failed_to_start(self, exit_code: int | None, report: str) -> bool:
        """Whether the command surely never began, judging by the supervisor's exit code and stderr."""
        return exit_code == 126 and report.startswith("cannot run")

    def gaps(self) -> list[str]:
        """What the mechanism cannot stop."""
        return []

    def hint(self) -> str:
        """What else may explain a "Permission denied"."""
        return ""


def choose(setting: str, workspace: Path) -> Sandbox:
    from harness_plugin_shell.bubblewrap import Bubblewrap
    from harness_plugin_shell.landlock import Landlock

    chosen, reasons = Sandbox(), []
    for kind in (kind for kind in (Bubblewrap, Landlock) if setting in ("auto", kind.name)):
        try:
            chosen = kind(workspace)
            break
        except Unavailable as error:
            if setting != "auto":
                raise SetupError(f'The sandbox is set to "{setting}", but {error}. Mend that, or use "auto".') from None
            reasons.append(str(error))
    chosen.passed_over = tuple(reasons)
    return chosen


def root_in_foreign(workspace: Path) -> bool:
    """Root needs some capabilities to write in another user's folder, as in a container with a mounted project."""
    return os.geteuid() == 0 and workspace.stat().st_uid != 0
