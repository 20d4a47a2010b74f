"""The syntax of a rule: a name, and perhaps a pattern in which `*` is the only wildcard."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from pathlib import Path, PurePosixPath

from harness_host import EFFECTS, SetupError

SECRET, PROTECTED = "secret_files", "protected_files"

_RULE = re.compile(r"\s*([\w*-]+)\s*(?:\((.+)\)\s*)?", re.S)
# Named in settings that also serve runs without them.
_STANDARD = {"read_file", "write_file", "edit_file", "delete_file", "list_files", "search_files", "shell"}


@dataclass(frozen=True)
class Pattern:
    name: str
    glob: str | None = None

    @classmethod
    def parse(cls, text: str) -> Pattern:
        if not (match := _RULE.fullmatch(text)) or (match[2] and re.search(r"\)\s*,\s*[\w*-]+\(", match[2])):
            raise ValueError(f"{text!r} is not one rule. Write a name or NAME(PATTERN), as in 'shell(git status*)'")
        return cls(match[1], match[2] and match[2].strip())

    def __str__(self) -> str:
        return self.name if self.glob is None else f"{self.name}({self.glob})"

    def names(self, tool: str) -> bool:
        return fnmatchcase(tool, self.name)


def matches_text(glob: str, text: str) -> bool:
    """`git log *` also matches plain `git log`, and `git log:*` is another way to write it."""
    glob = re.sub(r":\*$", " *", glob) if not _matches(glob, text) else glob
    return _matches(glob, text) or (glob.endswith(" *") and _matches(glob[:-2], text))


def matches_path(glob: str, path: str, workspace: Path | None) -> bool:
    """A pattern that matches a folder covers all that is in it. A relative one is relative to the workspace."""
    glob = posixpath.normpath(Path(glob).expanduser() if glob.startswith("~/") else glob)
    if workspace and glob.startswith(("/", "../")):
        glob, path = (posixpath.normpath(workspace / each) for each in (glob, path))
    # `a/**/b` matches `a/b` too.
    first, *rest = glob.split("**/", 4)
    globs = [first + "".join(each) for each in product(*((part, f"*/{part}") for part in rest))]
    return any(_matches(each, str(name)) for name in (path, *PurePosixPath(path).parents) for each in globs)


def _matches(glob: str, text: str) -> bool:
    return fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", glob))


def check_spelling(patterns: Iterable[Pattern], tools: Collection[str]) -> None:
    """A misspelt deny would guard nothing. Only a near miss is a sure mistake: other runs may have other tools."""
    known = {*tools, *_STANDARD, *EFFECTS, SECRET, PROTECTED}
    for pattern in patterns:
        if pattern.name not in known and "*" not in pattern.name:
            from difflib import get_close_matches

            for near in get_close_matches(pattern.name.lower(), known, n=1, cutoff=0.85):
                raise SetupError(f"The rule '{pattern}' names no tool of this run. Did you mean {near!r}?")
            if pattern.name.lower() in ("bash", "sh"):
                raise SetupError(f"The rule '{pattern}' names no tool of this run. Commands are run by 'shell'.")
