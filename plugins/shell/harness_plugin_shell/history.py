"""Reads what git keeps of hidden files. The sandbox hides a file, but not the copies that were committed."""

from collections.abc import Callable, Collection
from functools import cache
from os import fsdecode
from pathlib import Path

from harness_plugin_shell.repositories import ask_git
from harness_plugin_shell.survey import is_public

_MOST_COMMITS = 20_000
_MOST_BYTES = 20_000_000


class History:
    """One repository's committed versions of hidden files. `why_hidden` gives "secret", "denied" or `None`."""

    def __init__(self, top: Path, why_hidden: Callable[[str], str | None]) -> None:
        self._top, self._why_hidden = top, cache(lambda name: why_hidden(f"{top}/{name}"))
        self._tips: set[bytes] = set()
        self._blobs: set[bytes] = set()
        self._room = _MOST_BYTES
        self.secret: list[str] = []  # the texts of secret files
        self.denied: list[str] = []
        self.unread: set[str] = set()  # the names and ids of the versions for which there was no room

    def update(self) -> None:
        """Read the versions that are new since the last time. It blocks."""
        tips = set(ask_git(self._top, "rev-list", "--no-walk", "--all", "--reflog").split())
        options = ["--objects", "--indexed-objects", "--missing=allow-any", "--ignore-missing", "--stdin"]
        wanted = b"".join([*(tip + b"\n" for tip in tips - self._tips), *(b"^%s\n" % tip for tip in self._tips)])
        rows = ask_git(self._top, "rev-list", f"--max-count={_MOST_COMMITS}", *options, given=wanted).splitlines()
        named = ((id, fsdecode(name)) for id, _, name in (row.partition(b" ") for row in rows) if name)
        if new := {id: name for id, name in named if self._why_hidden(name) and id not in self._blobs}:
            self._read(new)
            self._blobs.update(new)
        self._tips = tips

    def _read(self, names: dict[bytes, str]) -> None:
        rows = map(bytes.split, ask_git(self._top, "cat-file", "--batch-check", given=b"\n".join(names)).splitlines())
        chosen = []
        for size, id in sorted((int(row[2]), row[0]) for row in rows if row[1] == b"blob"):
            if size > self._room:
                self.unread |= {Path(names[id]).name, id[:7].decode()}
            else:
                self._room -= size
                chosen.append((size, id))
        batch, end = ask_git(self._top, "cat-file", "--batch", given=b"\n".join(id for _, id in chosen)), 0
        for size, id in chosen:
            end = batch.index(b"\n", end + 1) + 1 + size
            content, is_secret = batch[end - size : end], self._why_hidden(names[id]) == "secret"
            if not (is_secret and is_public(Path(names[id]), content)):
                (self.secret if is_secret else self.denied).append(content.decode(errors="backslashreplace"))

    def in_open_files(self, texts: Collection[str]) -> set[str]:
        """Those of the texts that a tracked file which is not hidden has too, as it may have `import os`. It blocks."""
        search = ["grep", "--no-color", "--no-line-number", "--no-column", "-IFwoz", "-f", "-"]
        hits = (
            row.partition(b"\0") for row in ask_git(self._top, *search, given="\n".join(texts).encode()).split(b"\n")
        )
        return {text.decode(errors="replace") for name, _, text in hits if not self._why_hidden(fsdecode(name))}
