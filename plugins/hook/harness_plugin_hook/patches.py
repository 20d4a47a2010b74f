"""Reads a patch of Codex's `apply_patch` as calls to our file tools."""

import re
from collections.abc import Iterator
from typing import Any

_FILE = re.compile(r"^[^\S\n]*\*\*\* (Add|Update|Delete) File: (.+)$", re.M)
_MOVE = re.compile(r"^[^\S\n]*\*\*\* Move to: (.+)$", re.M)


def calls_in(patch: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The tool and the arguments for each file that the patch changes."""
    _, *parts = _FILE.split(patch.replace("\r\n", "\n"))
    for verb, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        path = name.strip()
        old, new = ("".join(f"{line[1:]}\n" for line in body.split("\n") if line[:1] in (" ", sign)) for sign in "-+")
        if verb == "Add":
            yield "write_file", {"path": path, "content": new}
        elif verb == "Delete":
            yield "delete_file", {"path": path}
        else:
            yield "edit_file", {"path": path, "old": old, "new": new}
            if moved := _MOVE.search(body):
                yield "write_file", {"path": moved[1].strip(), "content": new}
                yield "delete_file", {"path": path}
