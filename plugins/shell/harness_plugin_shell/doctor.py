"""The lines of `harness doctor`."""

import os
from contextlib import closing
from pathlib import Path

from harness_host import Pass, Verdict, Warn
from harness_plugin_shell.choice import choose
from harness_plugin_shell.executor import find_shell
from harness_plugin_shell.sandbox import Sandbox
from harness_plugin_shell.settings import Settings

_COMMON_GAPS = ["reading files outside your home folder and /tmp", "using up CPU, memory or disk"]


def mechanism(settings: Settings, workspace: Path) -> Verdict:
    """Which sandbox is in use, and why no better one."""
    if os.name != "posix":
        return Warn("none: the shell tool needs Linux or macOS, so it is not offered")
    sandbox, shell = _chosen(settings, workspace), find_shell(settings)
    reasons = "".join(f"; {reason}" for reason in sandbox.passed_over)
    if not sandbox.confines:
        return Warn(f"none{reasons or ', by the setting'}. {sandbox.caution}")
    return Pass(f"{sandbox.name}, running {shell}{reasons}")


def limits(settings: Settings, workspace: Path) -> Verdict:
    """What that sandbox cannot stop."""
    if os.name != "posix" or not (sandbox := _chosen(settings, workspace)).confines:
        return Warn("only the timeout, the output limit and the cleaned environment apply")
    verdict = Pass if sandbox.has_own_tmp else Warn
    return verdict(f"{sandbox.name} cannot stop: {'; '.join([*sandbox.gaps, *_COMMON_GAPS])}")


def _chosen(settings: Settings, workspace: Path) -> Sandbox:
    with closing(choose(settings.sandbox, workspace)) as sandbox:
        return sandbox


CHECKS = {"sandbox": mechanism, "sandbox limits": limits}
