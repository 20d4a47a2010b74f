"""Copies of git's settings without the remotes' tokens. A command that has no network has no use for those."""

import os
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from harness_host import SECRET_MASK, mask_secrets
from harness_plugin_shell.inside.guard import PLACEHOLDER, StandIn


def stand_ins_for(configs: Iterable[Path], folder: Path) -> dict[str, StandIn]:
    """Write, in `folder`, a copy of each of the files that holds a token."""
    made = {}
    for config in configs:
        lines = []
        with suppress(OSError):
            lines = config.read_bytes().split(b"\n") if config.is_file() else []
        shown = [_without_token(line, number) for number, line in enumerate(lines, 1)]
        if originals := {new: old for new, old in zip(shown, lines, strict=True) if new != old}:
            with tempfile.NamedTemporaryFile(dir=folder, prefix="config-", delete=False) as copy:
                copy.write(b"\n".join(shown))
            made[str(config)] = copy.name, originals
    return made


def _without_token(line: bytes, number: int) -> bytes:
    """The number keeps two lines apart that differ only in their tokens."""
    return os.fsencode(mask_secrets(os.fsdecode(line)).replace(SECRET_MASK, f"{PLACEHOLDER}{number}"))
