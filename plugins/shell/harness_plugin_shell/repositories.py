"""Where a workspace's git repository is, and which of its files can make git run a program."""

# pathlib raises on a loop of links, or in a folder that cannot be searched; os.path does not.
# ruff: noqa: PTH110, PTH111, PTH112, PTH113, PTH114
import hashlib
import os
import re
import subprocess
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from os.path import exists, expanduser, isdir, isfile, islink
from pathlib import Path

from harness_plugin_shell.places import homes, real, text_of, trusted_program

CONFIGS = ("config", "config.worktree")
_HOOKS_PATH = re.compile(r'^\s*hookspath\s*=\s*"?([^"\n]+?)"?\s*$', re.IGNORECASE | re.MULTILINE)


def enclosing(workspace: Path) -> tuple[Path, Path | None]:
    """The top of the work tree that holds the workspace, and the folder with its objects and refs."""
    for top in (workspace, *workspace.parents):
        if top != workspace and (top in homes() or top in (Path("/"), Path("/tmp"))):
            break  # a repository of dotfiles would open the whole home folder
        if (git := top / ".git").is_symlink():
            break
        if exists(git / "HEAD"):
            return top, git
        if pointer := text_of(git):
            # A command could have written the pointer, so the repository must point back.
            folder = real(top / pointer.removeprefix("gitdir: "))
            if folder.parent.name == "worktrees" and real(folder / text_of(folder / "gitdir")) == git:
                return top, folder.parent.parent
            named = re.search(r"^\s*worktree = (.+)$", text_of(folder / "config"), re.MULTILINE)
            return top, folder if named and real(folder / named[1]) == top else None
    return workspace, None


def controls(git: Path, top: Path) -> Iterator[Path]:
    """The files through which git can be made to run a program the next time that the user calls it."""
    if not isdir(git):
        yield from [git] if exists(git) else []  # a file that says where the folder is
        return
    if exists(git / "HEAD"):
        yield from (git / name for name in (*CONFIGS, "commondir", "hooks"))
        hooks = (top / expanduser(path) for path in _HOOKS_PATH.findall(text_of(git / "config")))
        yield from (folder for folder in hooks if real(folder) != top)
        inner = [*git.glob("modules/*/"), *git.glob("worktrees/*/")]
    else:  # a submodule's name may have several parts
        inner = list(git.glob("*/"))
    for folder in inner:
        yield from () if folder.is_symlink() else controls(folder, top)


class Index:
    """Tells which files git tracks at or below some paths. It asks git only when one of them is new or has changed."""

    def __init__(self, top: Path) -> None:
        self._top = top
        self._stamps: dict[Path, list[tuple[int, int]]] = {}
        self._files: dict[Path, dict[Path, bool]] = {}

    def tracked(self, paths: Iterable[Path]) -> dict[Path, bool]:
        """Each tracked file, and whether it is just as git has it."""
        paths = [path for path in paths if self._top in path.parents]
        if stale := [path for path in paths if self._stamps.get(path) != self._stamps_at(path)]:
            blobs = self._blobs()
            names = sorted(blobs)
            for path in stale:
                name = os.fsencode(path.relative_to(self._top))
                below = names[bisect_left(names, name + b"/") : bisect_left(names, name + b"0")]  # "0" follows "/"
                files = {self._top / os.fsdecode(each): blobs[each] for each in (name, *below) if each in blobs}
                self._files[path] = {file: _is_blob(file, blob) for file, blob in files.items()}
                self._stamps[path] = self._stamps_at(path)
        return {file: is_unchanged for path in paths for file, is_unchanged in self._files[path].items()}

    def _stamps_at(self, path: Path) -> list[tuple[int, int]]:
        return [stamp_of(each) for each in (path, *self._files.get(path, ()))]

    def _blobs(self) -> dict[bytes, str]:
        listing = ask_git(self._top, "ls-files", "--stage", "-z")
        rows = (row.partition(b"\t") for row in listing.split(b"\0")[:-1])
        return {name: facts.split()[1].decode() for facts, _, name in rows}


def ask_git(top: Path, *arguments: str, given: bytes = b"") -> bytes:
    """What git prints, outside the sandbox. Use it only for commands that run no filter and no hook. It blocks."""
    if not (git := trusted_program("git", top)):
        return b""
    command = [git, "-c", "core.fsmonitor=false", "-c", "submodule.recurse=false", "-C", str(top), *arguments]
    env = {"HOME": str(Path.home()), "GIT_ALLOW_PROTOCOL": ""}  # for `safe.directory`; a partial clone fetches nothing
    try:
        return subprocess.run(command, input=given, capture_output=True, env=env, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""


def stamp_of(file: Path) -> tuple[int, int]:
    """Changes when the file does."""
    with suppress(OSError):
        return (status := file.stat()).st_ino, status.st_ctime_ns
    return 0, 0


def _is_blob(file: Path, blob: str) -> bool:
    if not isfile(file) or islink(file):
        return False
    with suppress(OSError), file.open("rb") as content:
        start = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % file.stat().st_size)
        return hashlib.file_digest(content, lambda: start).hexdigest() == blob
    return False
