"""The rules behind `--deny`, and the service that tells tools which paths are denied."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from harness_host import Action, Ask, Check, Fail, Rule, Verdict
from harness_plugin_approval import paths
from harness_plugin_approval.needs import needs_of
from harness_plugin_approval.patterns import Pattern, is_meant, may_be_meant

_LONGEST_PATH = 4096


class Deny(Rule):
    """Refuses the calls that the user has ruled out. It binds every run, and where it cannot tell, it refuses."""

    name, on, live = "deny", "tool_call", True

    def __init__(self, patterns: Iterable[Pattern], name: str = name) -> None:
        self.name, self._patterns = name, list(patterns)
        self.terms = [str(each) for each in self._patterns]

    async def check(self, check: Check) -> Verdict | None:
        call = _Call(check)
        if matched := next(filter(call.matches, self._patterns), None):
            return self.verdict(matched, is_certain=True)
        unclear = next(filter(call.may_match, self._patterns), None)
        return self.verdict(unclear, is_certain=False) if unclear else None

    def verdict(self, pattern: Pattern, *, is_certain: bool) -> Verdict:
        """What is said of a call that matches the pattern, or that may match it."""
        if is_certain:
            return Fail(f"The user has denied {pattern}. Do not try to get around that.")
        return Fail(
            f"The user has denied {pattern}, and it is unclear whether this call would run that. "
            "Write the program and its arguments in plain words, or split the line into simpler commands."
        )


class AlwaysAsk(Deny):
    """Puts the calls that match to a human, whatever has been granted."""

    def verdict(self, pattern: Pattern, *, is_certain: bool) -> Verdict:
        return Ask(f"The settings ask for approval of {pattern}.")


class _Call:
    def __init__(self, check: Check) -> None:
        self._tool, self._action = check.tool or "", check.action or Action([])
        self._workspace = check.session.workspace if check.session else None
        self._powers = {*self._action.effects, *(need.permission for need in needs_of(self._action, check.session))}
        tool = check.session.tools.get(self._tool) if check.session else None
        if tool and "exec" in (tool.effects or ()) and self._action.effects:
            self._powers.add("exec")  # a command that only reads still runs a program
        self._subjects, self._paths = self._action.subjects, self._action.paths
        if not self._subjects:  # a tool that does not describe its calls has only its arguments to go by
            self._subjects = list(_texts(check.arguments))
            self._paths = self._paths or [each for each in self._subjects if _may_be_path(each)]

    def matches(self, pattern: Pattern) -> bool:
        by_tool = pattern.names(self._tool)
        if not (by_tool or pattern.name in self._powers):
            return False
        if pattern.glob is None:
            return True
        texts = (each for each in self._subjects if by_tool and each not in self._action.paths)
        return any(is_meant(pattern.glob, each) for each in texts) or self._has_path(pattern.glob)

    def _has_path(self, glob: str) -> bool:
        globs = paths.denied_globs(glob, self._workspace) if self._paths else ()
        names = self._action.paths or [paths.rooted(each, self._workspace).removeprefix("./") for each in self._paths]
        try:
            return any(paths.denies(each, name, self._workspace) for each in globs for name in names)
        except ValueError:  # a pattern for a tool's text need not be a glob
            if self._action.paths:
                raise
            return False

    def may_match(self, pattern: Pattern) -> bool:
        if pattern.glob is None or not pattern.names(self._tool):
            return False
        return self._action.opaque or any(may_be_meant(pattern.glob, each) for each in self._action.subjects)


class DeniedPaths:
    """Implements `PathLimits`. A rule on `read_file` counts for every reader, so that a search cannot undo it."""

    def __init__(self, patterns: Sequence[Pattern], workspace: Path | None) -> None:
        def globs(chosen: Iterable[Pattern]) -> list[str]:
            return [glob for each in chosen for glob in paths.denied_globs(each.glob or "*", workspace)]

        self._workspace = workspace
        self._globs = {
            "read": globs(each for each in patterns if each.name == "read" or each.names("read_file")),
            "write": globs(each for each in patterns if each.name == "write"),
        }

    def __bool__(self) -> bool:
        return any(self._globs.values())

    def globs(self, effect: str) -> list[str]:
        """The denied globs. One that starts with a slash counts from the workspace and from the file system's root."""
        return self._globs[effect]

    def denies(self, effect: str, path: str) -> bool:
        """Whether the agent must not have that effect on the file."""
        return any(paths.denies(glob, path, self._workspace) for glob in self._globs[effect])


def _may_be_path(text: str) -> bool:
    return len(text) < _LONGEST_PATH and "\n" not in text and text not in ("", ".")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    else:
        yield str(value)
