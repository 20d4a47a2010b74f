"""Chooses the best mechanism that works here, by trying a command in each."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness_host import SetupError
from harness_plugin_shell.inside import kernel
from harness_plugin_shell.landlock import Landlock
from harness_plugin_shell.namespaces import Bubblewrap, Namespaces
from harness_plugin_shell.policy import ROOT, Policy
from harness_plugin_shell.process import report_of, start_supervisor
from harness_plugin_shell.sandbox import Orders, Sandbox, Unavailable

_working: dict[tuple[str, int], bool] = {}  # by mechanism and the workspace's owner: whether it has the referee


def choose(setting: str, workspace: Path) -> Sandbox:
    """The sandbox for this setting. Raises `SetupError` if it names one that does not work. Close it after use."""
    chosen, reasons = Sandbox(workspace), []
    for kind in (kind for kind in (Namespaces, Bubblewrap, Landlock) if setting in ("auto", kind.name)):
        try:
            if not kernel.IS_SUPPORTED:
                raise Unavailable("a sandbox needs Linux, on x86-64 or ARM64")
            candidate = kind(workspace)
            if (key := (kind.name, workspace.stat().st_uid)) not in _working:
                _working[key] = _works_with_referee(candidate)
            candidate.has_referee = _working[key]
            chosen = candidate
            break
        except Unavailable as error:
            if setting != "auto":
                raise SetupError(f'The sandbox is set to "{setting}", but {error}. Mend that, or use "auto".') from None
            reasons.append(str(error))
    chosen.passed_over = tuple(dict.fromkeys(reasons))
    return chosen


def _works_with_referee(sandbox: Sandbox) -> bool:
    """Namespaces can do without it, as they must on an old kernel or under another program's referee."""
    try:
        _try(sandbox, Policy({ROOT: "read"}, committed={ROOT / "trial": "write"}))
    except Unavailable:
        _try(sandbox, Policy({ROOT: "read"}))
        return False
    return True


def _try(sandbox: Sandbox, policy: Policy) -> None:
    """Some systems forbid a part of a mechanism. A sandbox that works stays open, for the first command."""
    with tempfile.TemporaryDirectory() as name, ExitStack() as failing:
        (folder := Path(name).resolve()).joinpath("tmp").mkdir()
        failing.callback(sandbox.close)
        orders = sandbox.orders(policy, folder, network=False)
        guard: Orders = {"paths": [], "git_configs": [], "git": None, "keep_in": os.devnull, "stand_ins": {}}
        orders |= {"argv": ["/bin/sh", "-c", ":"], "env": {}, "folder": "/", "may_stay": False, "guard": guard}
        with start_supervisor(orders) as supervisor:
            if (report := report_of(supervisor)) != "exit 0":
                raise Unavailable(f"{sandbox.name} cannot be used here ({report})")
        failing.pop_all()
