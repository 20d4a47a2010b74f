"""What was last seen of a workspace's files. It is kept on the disk, so that any process can go on from it."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness_plugin_snapshots.store import replace_file
from harness_plugin_snapshots.versions import Version

_FILE = "view.json"  # the whole view, and then a line for each amendment


class Seen(NamedTuple):
    """One file as it was last seen."""

    version: Version
    stamp: str = ""  # while the file has this size and these times, it need not be read again


class View(NamedTuple):
    """What was last seen of the files."""

    period: str = ""  # the turn that it is of
    seen: Mapping[str, Seen] = {}  # the files that the index does not have as they are
    running: Mapping[str, list[str] | None] = {}  # calls, with their paths if they name any
    baseline_ns: int = 0  # when the baseline was taken, if there is one
    looked_ns: int = 0  # when all the files were last looked at
    ignored: Sequence[str] = ()  # the files and folders that were ignored then
    stamp: str = ""  # of the whole folder then, if it is small

    @classmethod
    def load(cls, folder: Path) -> "View":
        """The view that was saved in the folder, or else an empty one."""
        try:
            whole, *amendments = (folder / _FILE).read_bytes().split(b"\n")
            stored = json.loads(whole)
        except (OSError, ValueError):
            return cls()
        for line in amendments:
            with suppress(ValueError):  # a full disk cut it short
                stored |= json.loads(line)
        return cls(**stored | {"seen": {path: Seen(*each) for path, each in stored["seen"].items()}})

    def save(self, folder: Path) -> None:
        """Write it to the folder, in one step."""
        replace_file(folder / _FILE, json.dumps(self._asdict()).encode())

    def amend(self, folder: Path, saved: "View") -> bool:
        """Add a line to the `saved` view, if no file differs from it. That is far quicker than replacing it."""
        amendment: dict[str, Any] = {"running": self.running, "looked_ns": self.looked_ns}
        if saved._replace(**amendment) != self:
            return False
        try:
            with open(os.open(folder / _FILE, os.O_WRONLY | os.O_APPEND), "wb") as file:  # noqa: PTH123
                file.write(f"\n{json.dumps(amendment)}".encode())
        except FileNotFoundError:
            return False
        os.utime(folder)  # which marks the session as in use
        return True
