"""What .gitignore files hide from a walk."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from harness_host import Globs, repository_of

NEVER_WALKED = (".git", ".hg", ".svn")


class Rules(NamedTuple):
    """One folder's rules. They are given a path as it is from that folder: `lead + path[cut:]`."""

    globs: Globs
    cut: int = 0
    lead: str = ""


def rules_above(root: Path) -> list[Rules]:
    """The rules of the folders from a repository's top down to `root`, nearest first.

    There are none if they ignore `root` itself, since they would then hide all of it.
    """
    top, found = repository_of(root) or root, list[Rules]()
    for folder in root.parents[: len(root.parts) - len(top.parts)]:
        files = [folder / ".git/info/exclude", folder / ".gitignore"]
        if globs := _read_globs(lambda file: Path(file).read_bytes(), map(str, files)):
            found.append(Rules(globs, lead=f"{root.relative_to(folder).as_posix()}/"))
    return [] if any(each.globs.matches(each.lead) for each in found) else found


def _read_globs(read: Callable[[str], bytes], files: Iterable[str]) -> Globs | None:
    lines: list[str] = []
    for file in files:
        with suppress(OSError):
            lines += read(file).decode("utf-8-sig", "replace").splitlines()
    return Globs(lines, gitignore=True) if lines else None


class Ignores:
    """What is hidden from a walk that begins at the folder `start`."""

    def __init__(self, read: Callable[[str], bytes], start: str, above: Sequence[Rules] = ()) -> None:
        self.prefix = "" if start == "." else start.rstrip("/") + "/"
        self._read, self._above = read, list(above)
        self._known: dict[str, list[Rules]] = {}
        self.is_start_hidden = bool(self.prefix) and self.hides(self.prefix)
        if self.is_start_hidden:  # it was asked for by name, so the rules above it are set aside
            self._known[self.prefix] = self._own(self.prefix)

    def hides(self, name: str) -> bool:
        """A folder's name ends in a slash."""
        folder, slash, last = name.removesuffix("/").rpartition("/")
        if last in NEVER_WALKED:
            return True
        for globs, cut, lead in self._in_force(folder + slash):
            if (ignored := globs.verdict(lead + name[cut:])) is not None:
                return ignored
        return False

    def _in_force(self, prefix: str) -> list[Rules]:
        """The rules for a folder's entries, nearest first."""
        if prefix not in self._known:
            parent, slash, _ = prefix[:-1].rpartition("/")
            above = self._above if not prefix else [] if prefix == "/" else self._in_force(parent + slash)
            self._known[prefix] = self._own(prefix) + above
        return self._known[prefix]

    def _own(self, prefix: str) -> list[Rules]:
        globs = _read_globs(self._read, [f"{prefix}.gitignore"] if prefix else [".git/info/exclude", ".gitignore"])
        return [Rules(globs, len(prefix))] if globs else []
