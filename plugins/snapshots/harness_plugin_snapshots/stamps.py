"""Sizes and times, by which a file or a small folder is known to be unchanged without reading it."""

import os
import time
from pathlib import Path

from harness_host import digest

CLOCK_STEP_NS = 2_000_000_000  # of the coarsest file system
TICK_NS = 10_000_000  # a file's times may lag behind the clock by this much
EMPTY = "empty"  # the stamp of a folder with nothing in it

_MOST_ENTRIES = 400  # beyond this, git is quicker, even though it must be started


def stamp_of(found: os.stat_result) -> str:
    """It differs after any change to the file, provided that the file `is_settled`."""
    return f"{found.st_size} {found.st_mtime_ns} {found.st_ctime_ns} {found.st_ino}"


def is_settled(found: os.stat_result) -> bool:
    """A second change within one step of the file system's clock would leave the same stamp."""
    return found.st_ctime_ns < time.time_ns() - CLOCK_STEP_NS


def stamp_of_folder(root: Path) -> str:
    """One stamp for all the files below, but for git's own. It is "" if they are many, or one is not settled."""
    folders, files, room = [str(root)], list[str](), _MOST_ENTRIES
    try:
        for folder in folders:
            with os.scandir(folder) as entries:
                for entry in (each for each in entries if each.name != ".git"):
                    if (room := room - 1) < 0:
                        return ""
                    (folders if entry.is_dir(follow_symlinks=False) else files).append(entry.path)
        found = {file: os.lstat(file) for file in sorted(files)}
    except OSError:
        return ""
    if room == _MOST_ENTRIES:
        return EMPTY
    is_reliable = all(map(is_settled, found.values()))
    return digest([(file, stamp_of(each)) for file, each in found.items()]) if is_reliable else ""
