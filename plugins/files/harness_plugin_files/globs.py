"""Patterns in the syntax of .gitignore. They run on RE2, so none can make a walk hang.

A walk needs git's verdict on one entry at a time, whereas the verdict of pathspec covers what lies below it too.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

_NEVER_WALKED = {".git", ".hg", ".svn"}
_CHOICE = re.compile(r"\{([^{},]*(?:,[^{},]*)+)\}")
_MOST_CHOICES = 256
_TOKEN = re.compile(
    r"(?P<folders>(?<![^/])\*\*+/)|(?P<below>(?<=/)\*\*+$)|(?P<run>\*+)|(?P<one>\?)"
    r"|\[(?P<negated>[!^]?+)(?P<members>\]?+(?:\[:\w+:\]|\\.|[^\]\\]){0,200}+)\]|\\?(?P<literal>.)"
)
# In a name that is matched, NUL marks a folder.
_WILDCARDS = {"folders": "(?:.*/)?", "below": ".*", "run": r"[^/\x00]*", "one": r"[^/\x00]"}


def engine() -> tuple[Any, Any]:
    """RE2, which takes time in proportion to the text whatever the pattern, and options that keep it off stderr."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors, options.never_capture = False, True
    return re2, options


def _translated(token: re.Match[str]) -> str:
    if token.lastgroup == "members":
        return f"[^{token['members']}/\\x00]" if token["negated"] else f"[{token['members']}]"
    return _WILDCARDS.get(token.lastgroup or "") or re.escape(token["literal"])


class _Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        re2, options = engine()
        options.dot_nl = True
        self._set, self._negated = re2.Set.FullMatchSet(options), []
        for line in lines:
            glob = line.removeprefix("!").rstrip(" ")
            glob += " " * glob.endswith("\\")
            if not glob or line.startswith("#"):
                continue
            stem = glob.removesuffix("/")
            regex = _TOKEN.sub(_translated, stem.removeprefix("/") if "/" in stem else f"**/{stem}")
            with suppress(re2.error):  # to git, a malformed pattern is one that never matches
                self._set.Add(regex + (r"\x00" if glob != stem else r"\x00?"))
                self._negated.append(line.startswith("!"))
        self._set.Compile()

    def verdict(self, name: str) -> bool | None:
        """What the last pattern that matches says. A folder's name ends in a slash."""
        marked = name[:-1] + "\0" if name.endswith("/") else name
        found = self._set.Match(marked.encode(errors="replace"))
        return not self._negated[max(found)] if found else None


def matcher(glob: str) -> Callable[[str], bool]:
    """Tests a file's path against one glob, in which `{a,b}` is a choice."""
    globs = [glob[1:] if glob.startswith("./") else glob]
    while choice := _CHOICE.search(globs[0]):
        globs = [each.replace(choice[0], option, 1) for each in globs for option in choice[1].split(",")]
        if len(globs) > _MOST_CHOICES:
            raise ValueError(f"The glob has more than {_MOST_CHOICES} choices.")
    patterns = _Patterns(["*"] * glob.startswith("!") + [each + "**" * each.endswith("/") for each in globs])
    return lambda name: bool(patterns.verdict(name))


class Ignores:
    """What the .gitignore files hide from a walk that begins at the folder `start`."""

    def __init__(self, read: Callable[[str], bytes], start: str) -> None:
        self.prefix = "" if start == "." else start.rstrip("/") + "/"
        self._read = read
        self._known: dict[str, list[tuple[int, _Patterns]]] = {}
        if self.prefix and self.hides(self.prefix):  # it was asked for by name, so the rules above it are set aside
            self._known[self.prefix] = self._own(self.prefix)

    def hides(self, name: str) -> bool:
        """A folder's name ends in a slash."""
        folder, slash, last = name.removesuffix("/").rpartition("/")
        if last in _NEVER_WALKED:
            return True
        for depth, patterns in self._in_force(folder + slash):
            if (ignored := patterns.verdict(name[depth:])) is not None:
                return ignored
        return False

    def _in_force(self, prefix: str) -> list[tuple[int, _Patterns]]:
        """The rules for a folder's entries, nearest first, each with the length of its own folder's name."""
        if prefix not in self._known:
            parent, slash, _ = prefix[:-1].rpartition("/")
            above = [] if prefix in ("", "/") else self._in_force(parent + slash)
            self._known[prefix] = self._own(prefix) + above
        return self._known[prefix]

    def _own(self, prefix: str) -> list[tuple[int, _Patterns]]:
        lines: list[str] = []
        for file in (f"{prefix}.gitignore",) if prefix else (".git/info/exclude", ".gitignore"):
            with suppress(OSError):
                lines += self._read(file).decode("utf-8-sig", "replace").splitlines()
        return [(len(prefix), _Patterns(lines))] if lines else []
