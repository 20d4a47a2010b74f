"""Names the files of a large folder, or those among them that match a pattern, many times quicker than a walk."""

import os
import re
import shutil
import subprocess
import sysconfig
from functools import cache

from harness_host import repository_of
from harness_plugin_files.disk import DiskFiles
from harness_plugin_files.ignoring import NEVER_WALKED, Ignores, rules_above

_COMMON = ("--no-config", "--no-messages", "--null", "--hidden", "--no-ignore-dot", "--no-ignore-global")


@cache
def program() -> str | None:
    """The one that was installed with the harness, whose folder may not be on PATH; or else the user's."""
    return shutil.which("rg", path=sysconfig.get_path("scripts")) or shutil.which("rg")


def files(store: DiskFiles, start: str, pattern: str | None, name_glob: str, seconds: float) -> list[str] | None:
    """In no order, and without links. `None` if there is no ripgrep, or if it does not know the pattern's syntax.

    Raises `subprocess.TimeoutExpired` once the seconds are up.
    """
    if not (rg := program()):
        return None
    command = [rg, *_COMMON, "--path-separator=/", *_ignoring(store, start)]
    if name_glob:  # as a type, since `--glob` would bring back ignored files
        command += [f"--type-add=wanted:{name_glob}", "--type=wanted"]
    command += ["--files"] if pattern is None else ["--files-with-matches", "--crlf", f"--regexp={pattern}"]
    command += ["--", start]
    done = subprocess.run(command, cwd=store.root, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
    if done.returncode not in (0, 1) and done.stderr and not done.stdout:
        return None
    listed = os.fsdecode(done.stdout)
    names = (listed[2:].replace("\0./", "\0") if start == "." else listed).split("\0")[:-1]
    private = tuple(store.private_names(start))
    return [name for name in names if not f"{name}/".lower().startswith(private)] if private else names


def _ignoring(store: DiskFiles, start: str) -> list[str]:
    """The options that make ripgrep leave out what `DiskFiles.walk` does."""
    options = [f"--glob=!{name}" for name in NEVER_WALKED]
    alone = [*options, "--no-require-git", "--no-ignore-parent"]
    above = rules_above(store.root)
    if Ignores(store.read, start, above).is_start_hidden:
        return alone
    if above or repository_of(store.root) == store.root:
        return options
    return [*alone, "--ignore-file=.gitignore"] if (store.root / ".gitignore").is_file() else alone


def name_glob(glob: str) -> str:
    """The end of a glob such as `src/**/*.py`, if ripgrep reads it as `Globs` does."""
    found = re.fullmatch(r"(?:[^!{}][^{}]*/)?([\w*.-]*\*[\w*-]*\.(?:\w+|\{\w+(?:,\w+)+\}))", glob)
    return found[1] if found else ""
