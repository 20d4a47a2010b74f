"""`list_files`, and the choice of files that it shares with `search_files`."""

import re
import subprocess
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from harness_host import PATH_LIMITS, Action, Globs, Session, ToolError, ToolResult, tool
from harness_plugin_files import ripgrep
from harness_plugin_files.access import explained, missing, page_size, store_of
from harness_plugin_files.disk import DiskFiles
from harness_plugin_files.reading import describe_read

_MOST_WALKED = 500  # files; ripgrep takes over in a folder that has more


def describe_walk(arguments: dict[str, Any], session: Session) -> Action:
    """The action of a listing or a search."""
    # No secret file's content is shown, so none needs approval.
    return replace(describe_read(arguments, session), paths=[], permissions=[])


class Choice:
    """The files that a call covers, for as long as it has time, and what the model should know of the others."""

    def __init__(self, session: Session, path: str, glob: str) -> None:
        self._store, self._glob = store_of(session), glob.strip()
        self._limits = session.service(PATH_LIMITS)
        # The host gives up on a call, but cannot stop its thread.
        self._deadline = time.monotonic() + session.limits.tool_seconds / 2
        self._start = self._store.resolve(path)
        self.prefix = "" if self._start == "." else self._start + "/"
        self.notes: dict[str, None] = {}
        self.is_narrowed = False  # whether files without a match were left out unseen

    def names(self, pattern: str | None = None) -> list[str]:
        """In no order. With a pattern, files in which it has no match may be left out."""
        try:
            globs = Globs([self._glob]) if self._glob else None
        except ValueError as error:
            raise ToolError(str(error)) from None
        walk = self._store.walk(self._start)
        names = list(islice(walk, _MOST_WALKED))
        if len(names) == _MOST_WALKED and (found := self._by_ripgrep(pattern)) is not None:
            names, self.is_narrowed = found, pattern is not None
            if self._glob.removeprefix("**/") == ripgrep.name_glob(self._glob):
                globs = None
        else:
            names = list(self.in_time(chain(names, walk)))
        if globs:
            literal, cut = _literal_part(self._glob), len(self.prefix)
            likely = self.in_time(name for name in names if literal in name)
            names = [name for name in likely if globs.matches(name[cut:] or name) or (cut and globs.matches(name))]
        if (limits := self._limits) and limits.globs("read"):
            self.notes["Files that the user has denied are left out."] = None
            names = [name for name in self.in_time(iter(names)) if not limits.denies("read", name)]
        return names

    def _by_ripgrep(self, pattern: str | None) -> list[str] | None:
        if not isinstance(self._store, DiskFiles):
            return None
        try:
            seconds = self._deadline - time.monotonic()
            return ripgrep.files(self._store, self._start, pattern, ripgrep.name_glob(self._glob), seconds)
        except subprocess.TimeoutExpired:
            raise ToolError("Time ran out before the end. Narrow the path.") from None

    def in_time(self, names: Iterator[str]) -> Iterator[str]:
        """The names until the time is up; then a note says so."""
        for name in names:
            if time.monotonic() > self._deadline:
                advice = "" if ripgrep.program() else " The user can install ripgrep, which is much quicker."
                self.notes[f"Time ran out before the end. Narrow the path.{advice}"] = None
                self._deadline += 1  # for what has been found so far
                return
            yield name

    def result(self, data: Any, lines: list[str], otherwise: str) -> ToolResult:
        """The lines, or `otherwise` if there are none, followed by the notes."""
        text = "\n".join([*(lines or [otherwise]), *(f"[{note}]" for note in self.notes)])
        return ToolResult(data=data, text=text)


def _literal_part(glob: str) -> str:
    """Text that is in every name that the glob matches. Testing for it first is much quicker."""
    return "" if re.search(r"[!{\[\\]", glob) else max(re.split(r"[*?/]", glob.removeprefix("./")), key=len)


@tool(effects=["read"], needs=["files"], describe=describe_walk, advanced=["glob"])
def list_files(session: Session, path: str | None = None, glob: str | None = None) -> ToolResult:
    """List the files under a folder. A glob such as *.py narrows that."""
    path, room = path or ".", page_size(session)
    with explained(session, path):
        try:
            choice = Choice(session, path, glob or "")
            names = choice.names()
        except FileNotFoundError:
            return missing(session, path)
    if room and not _fits(names, room):
        choice.notes[f"{len(names):,} files are too many to list. Name a folder, or give a glob."] = None
        lines = _outline(names, choice.prefix, room)
    else:
        lines = in_order(names)
    return choice.result(lines, lines, "No files.")


def in_order(names: list[str]) -> list[str]:
    """As a walk gives them: all that a folder holds comes together."""
    return sorted(names, key=lambda name: name.replace("/", "\0"))


def _fits(lines: list[str], room: int) -> bool:
    return len(lines) <= room and sum(map(len, lines)) + len(lines) <= room


def _outline(names: list[str], prefix: str, room: int) -> list[str]:
    """The tree to the greatest depth that fits, so that one large folder does not crowd out the others."""
    parents = [name[: name.rfind("/") + 1] for name in names]
    sizes, lines = Counter(parents), list[str]()
    for depth in range(prefix.count("/") + 1, prefix.count("/") + 8):
        folders, shallow = Counter[str](), set[str]()
        for parent, size in sizes.items():
            if parent.count("/") < depth:
                shallow.add(parent)
            else:
                folders["/".join(parent.split("/")[:depth])] += size
        if lines and len(folders) + sum(sizes[parent] for parent in shallow) > room / 2:
            break
        deeper = [f"{folder}/ ({size:,} files)" for folder, size in folders.items()]
        if shallow:
            deeper += [name for name, parent in zip(names, parents, strict=True) if parent in shallow]
        if not _fits(deeper, room):
            return lines or [line for line in in_order(deeper) if (room := room - len(line) - 1) >= 0]
        lines = in_order(deeper)
    return lines
