"""Runs git on the private store. It reads none of the user's configuration, and never changes their repository."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_SETTINGS = ("core.excludesFile=", "core.attributesFile=", "core.protectNTFS=false", "index.skipHash=true")
_ON_WINDOWS = ("core.fileMode=false", "core.longPaths=true")


def is_installed() -> bool:
    """Whether git is on the PATH."""
    return shutil.which("git") is not None


class Git(NamedTuple):
    """git, with a store, a workspace and an index. Its output must be asked for with `-z`."""

    store: Path
    workspace: Path
    index_file: Path

    def start(self, *arguments: str) -> subprocess.Popen[bytes]:
        """Start git, without waiting for it."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
        environment |= {"GIT_DIR": str(self.store), "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": str(self.index_file)}
        environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
        settings = (*_SETTINGS, *(_ON_WINDOWS if os.name == "nt" else ()))
        command = ["git", *(word for each in settings for word in ("-c", each)), *arguments]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, cwd=self.workspace, env=environment, stdin=pipe, stdout=pipe, stderr=pipe)

    def run(self, *arguments: str, lines: Iterable[str] = ()) -> list[str]:
        """Give git these records, and return those that it prints."""
        return output_of(self.start(*arguments), lines)


def output_of(process: subprocess.Popen[bytes], lines: Iterable[str] = ()) -> list[str]:
    """Give git its input, and wait for the records that it prints."""
    output, error = process.communicate(b"".join(os.fsencode(line) + b"\0" for line in lines))
    if process.returncode:
        raise OSError(f"git failed: {error.decode(errors='replace').strip()[-300:]}")
    return os.fsdecode(output).split("\0")[:-1]
