"""`[plugins.snapshots]`."""

from typing import Annotated

from pydantic import Field

from harness_host import Flag, Options


class Settings(Options):
    """What is recorded, how long copies are kept, and how often a turn is tried."""

    attempts: Annotated[int, Flag("--attempts", "N")] = Field(
        default=1, ge=1, description="If the run fails its rules, restore the files and try afresh, N times in all."
    )
    ignore: list[str] = Field(
        default=["node_modules/", ".venv/", ".tox/", ".hg/", ".svn/"],
        description="Further lines of .gitignore: what commands do to these files is not recorded.",
    )
    max_file_bytes: int = Field(default=10_000_000, ge=0, description="The largest file that is copied for a command.")
    max_bytes: int = Field(default=1_000_000_000, ge=0, description="The room for copies.")
    keep_days: float = Field(default=30, gt=0, description="Days that an idle session's copies are kept.")
