"""A session's secret settings. They are kept for a resume in a file that only the user can read, not in the journal."""

import json
import os
from pathlib import Path
from typing import Any

from harness_host.core.util.text import digest


def _file(home: Path, uid: str) -> Path:
    return home / "withheld" / f"{digest(uid)}.json"


def read(home: Path, uid: str) -> dict[str, Any]:
    try:
        values: dict[str, Any] = json.loads(_file(home, uid).read_bytes())
    except FileNotFoundError:
        return {}
    return values


def write(home: Path, uid: str, values: dict[str, Any]) -> None:
    if values == read(home, uid):
        return
    file = _file(home, uid)
    for folder in (home, file.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    partial = file.with_suffix(f".{os.getpid()}")
    partial.touch(mode=0o600)
    partial.write_text(json.dumps(values), encoding="utf-8")
    partial.replace(file)


def remove(home: Path, uid: str) -> None:
    _file(home, uid).unlink(missing_ok=True)
