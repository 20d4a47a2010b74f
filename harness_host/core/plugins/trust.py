"""Which workspace files the user has vouched for. Trust is tied to a file's content, and kept outside the workspace."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path

from harness_host.core.util.text import digest


class Trust:
    def __init__(self, home: Path, workspace: Path) -> None:
        self._workspace = workspace.resolve()
        self._record = home / "trust" / f"{digest(str(self._workspace))}.json"

    def covers_workspace(self) -> bool:
        """Whether `harness trust` has been run in this workspace."""
        return self._read() is not None

    def covers(self, content: bytes, file: Path | None = None) -> bool:
        """Whether the user trusted `file`, or any file here, with just this content. Pass the bytes that you use."""
        hashes, wanted = self._read() or {}, hashlib.sha256(content).hexdigest()
        return hashes.get(str(file)) == wanted if file else wanted in hashes.values()

    def grant(self, files: Iterable[Path], *, keep: bool = False) -> None:
        hashes = {str(file): hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
        record = {"workspace": str(self._workspace), "files": {**((keep and self._read()) or {}), **hashes}}
        self._record.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._record.parent.mkdir(mode=0o700, exist_ok=True)
        self._record.write_text(json.dumps(record, indent=1), encoding="utf-8")

    def revoke(self) -> None:
        self._record.unlink(missing_ok=True)

    def _read(self) -> dict[str, str] | None:
        try:
            record = json.loads(self._record.read_bytes())
        except (OSError, ValueError):
            return None
        return record["files"] if record["workspace"] == str(self._workspace) else None
