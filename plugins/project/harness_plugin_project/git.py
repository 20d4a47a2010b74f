"""Reads git's state. This runs outside the sandbox, so no program that the repository's settings name may start."""

import os
import subprocess
from pathlib import Path

from harness_host import counted

_SECONDS = 3
_FILES_LISTED = 10
_LONGEST_LINE = 200


def state_of(workspace: Path) -> str:
    """The branch, the last commit and the uncommitted files. Empty if git is missing, fails or is slow."""
    try:
        filters_off = dict.fromkeys(_own_filters(workspace), "")
        status = _git(workspace, "status", "--short", "--branch", "--ignore-submodules", "--", ".", also=filters_off)
        commit = _git(workspace, "log", "-1", "--no-show-signature", "--format=%h %s")
    except (OSError, subprocess.TimeoutExpired):
        return ""
    if not status:
        return ""
    branch, *files = status
    lines = [f"Git, as this turn began: {branch.removeprefix('## ')}", *(f"Last commit: {each}" for each in commit)]
    lines.append(f"{counted(len(files), 'uncommitted path')}:" if files else "Nothing is uncommitted.")
    # A file's leading space is kept: it tells an unstaged change from a staged one.
    return "\n".join(line[:_LONGEST_LINE] for line in (*lines, *files[:_FILES_LISTED]))


def _own_filters(workspace: Path) -> list[str]:
    """The keys of the filter programs that the repository sets, as opposed to the user."""
    found = _git(workspace, "config", "--show-scope", "--name-only", "--get-regexp", r"^filter\.")
    scoped = (line.split("\t", 1) for line in found)
    return [key for scope, key in scoped if scope in ("local", "worktree")]


def _git(workspace: Path, *arguments: str, also: dict[str, str] | None = None) -> list[str]:
    settings = {"core.fsmonitor": "false", "color.status": "false", "core.quotePath": "false", **(also or {})}
    variables = {**os.environ, "GIT_OPTIONAL_LOCKS": "0", "GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": ""}
    variables["GIT_CONFIG_COUNT"] = str(len(settings))
    for number, (key, value) in enumerate(settings.items()):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    done = subprocess.run(
        ["git", *arguments],
        cwd=workspace,
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_SECONDS,
    )
    return done.stdout.decode(errors="replace").split("\n")[:-1]
