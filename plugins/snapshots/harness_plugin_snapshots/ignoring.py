"""Which files are left out of a snapshot, beyond those that the workspace's own .gitignore files name."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from harness_host import Globs, repository_of

# Tools make these again when they are missing, so a change to one is of no account.
CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".coverage", ".harness-*.tmp")


def patterns(workspace: Path, private: Iterable[Path], given: Iterable[str]) -> list[str]:
    """Lines in the syntax of .gitignore, relative to the workspace."""
    inside = (path.relative_to(workspace) for each in private if workspace in (path := each.resolve()).parents)
    own = ["/" + re.sub(r"([*?\[\\ ])", r"\\\1", path.as_posix()) for path in inside]
    return [*_from_above(workspace), *CACHES, *given, *own]


def _from_above(workspace: Path) -> Iterator[str]:
    """The repository's rules that git would not find, since it is shown only the workspace."""
    folders = [workspace, *workspace.parents]
    if not (top := repository_of(workspace)):
        return
    above = reversed(folders[1 : folders.index(top) + 1])
    for folder, name in [(top, ".git/info/exclude"), *((folder, ".gitignore") for folder in above)]:
        with suppress(OSError):
            lines = (folder / name).read_text("utf-8-sig", "replace").splitlines()
            down = workspace.relative_to(folder).parts
            # If they ignore the workspace itself, they would hide all of it.
            if not (down and Globs(lines, gitignore=True).matches("/".join(down) + "/")):
                yield from filter(None, (_moved_down(line, down) for line in lines if not line.startswith("#")))


def _moved_down(line: str, folders: tuple[str, ...]) -> str | None:
    """What a line of a .gitignore means in a folder below it, if anything."""
    sign, glob = line[: line.startswith("!")], line.removeprefix("!")
    if "/" not in glob.rstrip("/ "):
        return line
    glob = glob.removeprefix("/")
    for folder in folders:
        first, _, rest = glob.partition("/")
        if first == "**":
            break
        if not (rest and Globs([first], gitignore=True).matches(folder)):
            return None
        glob = rest
    return f"{sign}/{glob}"


def changed_within(path: Path, spans_ns: Sequence[range], caches: Globs) -> bool:
    """Whether the file, or a file in the folder, is gone or has been touched within those times."""
    try:
        if path.is_symlink() or not path.is_dir():
            touched = path.lstat().st_ctime_ns
            return any(touched in span for span in spans_ns)
        with os.scandir(path) as entries:
            names = [entry.name for entry in entries if not caches.matches(entry.name)]
    except OSError:
        return True
    return any(changed_within(path / name, spans_ns, caches) for name in names)
