"""`list_files` and `search_files`."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from harness_host import PATH_LIMITS, Action, Session, ToolError, ToolResult, is_secret_file, tool
from harness_plugin_files.access import explained, is_binary, page_size, store_of
from harness_plugin_files.globs import engine, matcher
from harness_plugin_files.reading import describe_read

_LINE_BYTES = 240
_NAMED = 5


async def _describe_walk(arguments: dict[str, Any], session: Session) -> Action:
    action = await describe_read(arguments, session)
    return replace(action, paths=[], permissions=[])  # no secret file's content is shown, so none needs approval


class _Walk:
    """The files that a call covers, for as long as it has time, and what the model should know of the others."""

    def __init__(self, session: Session, path: str, glob: str) -> None:
        self._store, self._path, self._glob = store_of(session), path, glob
        # The host gives up on a call, but cannot stop its thread.
        self._deadline = time.monotonic() + session.limits.tool_seconds / 2
        self.notes: list[str] = []
        with explained(path):
            start = self._store.resolve(path)
        self.prefix = "" if start == "." else start + "/"

    def __iter__(self) -> Iterator[str]:
        try:
            matches = matcher(self._glob) if self._glob else lambda name: True
        except ValueError as error:
            raise ToolError(str(error)) from None
        with explained(self._path):
            for name in self._store.walk(self._path):
                if time.monotonic() > self._deadline:
                    self.notes.append("Time ran out before the end. Narrow the path.")
                    return
                if matches(name.removeprefix(self.prefix)) or (self.prefix and matches(name)):
                    yield name

    def result(self, data: Any, lines: list[str], otherwise: str) -> ToolResult:
        return ToolResult(data=data, text="\n".join([*(lines or [otherwise]), *(f"[{note}]" for note in self.notes)]))


@tool(effects=["read"], needs=["files"], describe=_describe_walk)
def list_files(session: Session, path: str = "", glob: str = "") -> ToolResult:
    """List the files under a folder, or those matching a glob such as *.py."""
    walk, room = _Walk(session, path or ".", glob), page_size(session)
    lines = names = list(walk)
    if room and not _fits(names, room):
        lines = _outline(names, walk.prefix, room)
        walk.notes.append(f"{len(names):,} files are too many to list. Name a folder, or give a glob.")
    return walk.result(lines, lines, "No files.")


def _fits(lines: list[str], room: int) -> bool:
    return sum(map(len, lines)) + len(lines) <= room


def _outline(names: list[str], prefix: str, room: int) -> list[str]:
    """The tree to the greatest depth that fits, so that one large folder does not crowd out the others."""
    lines: list[str] = []
    for depth in range(1, 8):
        parts = (name.removeprefix(prefix).split("/", depth) for name in names)
        counts = Counter(prefix + "/".join(each[:depth]) + "/" * (len(each) > depth) for each in parts)
        deeper = [f"{name} ({count:,} files)" if name.endswith("/") else name for name, count in counts.items()]
        if not _fits(deeper, room):
            return lines or [line for line in deeper if (room := room - len(line) - 1) >= 0]
        lines = deeper
    return lines


@tool(effects=["read"], needs=["files"], describe=_describe_walk)
def search_files(session: Session, pattern: str, path: str = "", glob: str = "") -> ToolResult:
    """Find the lines that match a regex, in the files under a folder."""
    walk, room, store = _Walk(session, path or ".", glob), page_size(session), store_of(session)
    search = _compiled(pattern).search
    limits = session.service(PATH_LIMITS)
    rows: list[tuple[str, int, str]] = []
    lines: list[str] = []
    unsearched: list[str] = []
    left = room - 500 if room else None  # the rest is for the notes

    def is_closed(name: str) -> bool:
        return is_secret_file(name) or bool(limits and limits.denies("read", name))

    names_a_secret = is_secret_file(path)
    for name in walk:
        try:
            # Not even whether it matches is told: that alone would spell out a key, a character at a time.
            if (names_a_secret and not name.startswith(walk.prefix)) or is_closed(name):
                raise PermissionError
            content = store.read(name)
        except OSError:
            unsearched.append(name)
            continue
        for index, (number, text) in enumerate(() if is_binary(content) else _matching_lines(search, content)):
            if index == 0 and is_closed(store.resolve(name)):  # a link to such a file passes for one with no match
                break
            rows.append((name, number, text))
            lines.append(f"{name}:{number}: {text}")
            if left is not None and (left := left - len(lines[-1]) - 1) < 0:
                break
        if left is not None and left < 0:
            walk.notes.append("There may be more. Narrow the pattern or the path.")
            break
    if unsearched:
        more = f" and {len(unsearched) - _NAMED:,} more" if len(unsearched) > _NAMED else ""
        walk.notes.append(
            f"Not searched, being secret, unreadable or too large: {', '.join(unsearched[:_NAMED])}{more}."
        )
    return walk.result({"columns": ["path", "line", "text"], "rows": rows}, lines, "No matches.")


def _compiled(pattern: str) -> Any:
    re2, options = engine()
    options.never_nl = True
    try:
        return re2.compile(f"(?m){pattern}".encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise ToolError(
            f"Bad regex ({cause}). Escape literal symbols; there is no lookaround or backreference."
        ) from None


def _matching_lines(search: Callable[[bytes, int], Any], content: bytes) -> Iterator[tuple[int, str]]:
    content = content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    position, number = 0, 1
    while position < len(content) and (match := search(content, position)):
        at = match.start()
        start = content.rfind(b"\n", 0, at) + 1
        if start == len(content):
            return
        end = content.find(b"\n", at) % (len(content) + 1)  # the end of the file, if there is no more line break
        number += content.count(b"\n", position, start)
        low = start if end - start <= _LINE_BYTES else max(start, at - _LINE_BYTES // 3)
        high = min(end, low + _LINE_BYTES)
        yield number, "…" * (low > start) + content[low:high].decode(errors="replace") + "…" * (high < end)
        position, number = end + 1, number + 1
