"""The rule behind `--deny`. It binds every run, and where it cannot tell, it refuses."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from harness_host import Action, Check, Fail, Rule, Session
from harness_plugin_approval.needs import needs_of
from harness_plugin_approval.patterns import Pattern, matches_path, matches_text

_LAUNCHERS = {
    *("sudo", "doas", "env", "command", "builtin", "exec", "eval", "nohup", "setsid", "nice", "time", "timeout"),
    *("stdbuf", "xargs", "find", "watch", "busybox", "sh", "bash", "dash", "zsh"),
}


class Deny(Rule):
    """Refuses the calls that the user has ruled out."""

    name, on, live = "deny", "tool_call", True

    def __init__(self, rules: Iterable[str]) -> None:
        self.terms = list(rules)
        self._patterns = [Pattern.parse(text) for text in self.terms]

    async def check(self, check: Check) -> Fail | None:
        action = check.action or Action([])
        workspace = check.session.workspace if check.session else None
        powers = {*action.effects, *(need.permission for need in needs_of(action, check.session))}
        unsure = None
        for pattern in self._patterns:
            by_tool = pattern.names(check.tool or "")
            if not (by_tool or pattern.name in powers):
                continue
            # A tool that does not describe its calls has only its arguments to go by.
            subjects = (action.subjects or list(_texts(check.arguments))) if by_tool else ()
            if (
                pattern.glob is None
                or any(_covers(pattern.glob, path, workspace) for path in action.paths)
                or any(_is_meant(pattern.glob.lower(), subject.lower()) for subject in subjects)
            ):
                return Fail(f"The user has denied {pattern}. Do not try to get around that.")
            unsure = unsure or (pattern if by_tool and action.opaque else None)
        if unsure:
            return Fail(
                f"The user has denied {unsure}, and this call is too intricate to be checked against that. "
                "Use plain words, with no substitution, variable or redirection."
            )
        return None

    def limits(self, session: Session) -> "DeniedPaths":
        return DeniedPaths(self._patterns, session.workspace)


class DeniedPaths:
    """Implements `PathLimits`."""

    def __init__(self, patterns: Iterable[Pattern], workspace: Path | None) -> None:
        self._patterns, self._workspace = patterns, workspace

    def globs(self, effect: str) -> list[str]:
        return [each.glob or "*" for each in self._patterns if each.name == effect or each.names(f"{effect}_file")]

    def denies(self, effect: str, path: str) -> bool:
        return any(_covers(glob, path, self._workspace) for glob in self.globs(effect))


def _is_meant(glob: str, subject: str) -> bool:
    """A denied command is still that command when it is named by its path, or started by another, as in `sudo rm`."""
    program, space, rest = subject.partition(" ")
    name = program.rpartition("/")[2]
    if matches_text(glob, subject) or matches_text(glob, name + space + rest):
        return True
    if name not in _LAUNCHERS:
        return False
    inner = re.split(r"[;&|()`\n]", re.sub(r"""['"\\]""", "", rest))
    return any(matches_text(f"*{before}{glob}", f" {part.strip()}") for part in inner for before in " /")


def _covers(glob: str, path: str, workspace: Path | None) -> bool:
    """Paths come resolved, so the pattern is resolved too. Case is ignored, as some file systems ignore it."""
    globs = [glob, os.path.realpath(workspace / glob)] if workspace else [glob]
    folded = workspace and Path(str(workspace).lower())
    expanded = (str(Path(each).expanduser()) if each.startswith("~/") else each for each in globs)
    return any(matches_path(each.lower(), path.lower(), folded) for each in expanded)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)
