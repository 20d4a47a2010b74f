"""What has been added: `added/NAME.json` in the home folder, and the copied files that it names."""

import json
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from harness_host import SetupError, suggest

Kind = Literal["skills", "rules", "claude_plugins"]


@dataclass(eq=False, repr=False)
class Addition:
    """One thing that was added."""

    name: str
    source: str  # as the user gave it, which an update follows
    pinned: str  # the same source at the commit or version that was added
    distribution: str | None = None  # of a Python package
    copy: str | None = None  # the folder under `added/` that holds its files
    folders: dict[Kind, list[str]] = field(default_factory=dict)  # relative to that copy


class Register:
    """The additions of one home folder."""

    def __init__(self, home: Path) -> None:
        self.folder = home / "added"

    def create(self) -> None:
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(exist_ok=True)

    def all(self) -> dict[str, Addition]:
        return {file.stem: self._read(file) for file in sorted(self.folder.glob("*.json"))}

    def named(self, name: str) -> Addition:
        known = self.all()
        matches = (each for each in known.values() if name.lower() in (each.name, each.distribution))
        if not (found := next(matches, None)):
            hint = suggest(name, known) if known else "Nothing has been."
            raise SetupError(f"{name!r} was not added by `harness add`. {hint}")
        return found

    def folders(self, kind: Kind) -> list[Path]:
        copied = (each for each in self.all().values() if each.copy)
        return [self.folder / str(each.copy) / name for each in copied for name in each.folders.get(kind, ())]

    def put(self, addition: Addition) -> None:
        """Record it. A kill leaves the old record or the new one."""
        partial = self.folder / f"{addition.name}.part"
        partial.write_text(json.dumps(asdict(addition), indent=1), encoding="utf-8")
        partial.replace(partial.with_suffix(".json"))

    def drop(self, addition: Addition) -> None:
        (self.folder / f"{addition.name}.json").unlink(missing_ok=True)
        self.delete_copy(addition)

    def delete_copy(self, addition: Addition) -> None:
        if addition.copy:
            shutil.rmtree((self.folder / addition.copy).parent, ignore_errors=True)

    @staticmethod
    def _read(file: Path) -> Addition:
        try:
            return Addition(**json.loads(file.read_bytes()))
        except (ValueError, TypeError) as error:
            raise SetupError(f"{file} is damaged ({error}). Delete it, and add its source again.") from None
