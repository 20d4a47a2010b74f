"""`search_files`."""

from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from harness_host import Session, ToolError, ToolResult, is_secret_file, tool
from harness_plugin_files.access import (
    Number,
    explained,
    is_binary,
    is_denied,
    missing,
    opened,
    page_size,
    store_of,
    without_keys,
)
from harness_plugin_files.listing import Choice, describe_walk, in_order

_LINE_BYTES = 240
_NAMED = 5
_MOST_CONTEXT = 50
_BLOCK = 4_000_000

Search = Callable[[bytes, int], Any]


class Line(NamedTuple):
    """A line that matches, or one of those around it."""

    number: int
    text: str
    is_match: bool


@tool(effects=["read"], needs=["files"], describe=describe_walk, advanced=["glob", "context"])
def search_files(
    session: Session, pattern: str, path: str | None = None, glob: str | None = None, context: Number = None
) -> ToolResult:
    """Find the lines that match a regex, in the files under a folder. `context` adds lines around each."""
    path, store, search = path or ".", store_of(session), _compiled(pattern)
    with explained(session, path):
        try:
            choice = Choice(session, path, glob or "")
            names = in_order(choice.names(pattern))
        except FileNotFoundError:
            return missing(session, path)
    # Not even whether a secret file matches is told: that alone would spell out a key, a character at a time.
    names_a_secret, unsearched = is_secret_file(path), list[str]()

    def found() -> Iterator[tuple[str, Line]]:
        for name in choice.in_time(iter(names)):
            try:
                if is_secret_file(name) or (names_a_secret and not name.startswith(choice.prefix)):
                    raise PermissionError
                if is_secret_file(target := store.resolve(name)) or is_denied(session, target):
                    raise PermissionError
                with opened(store, name) as file:
                    yield from ((name, line) for line in _lines(search, file, min(context or 0, _MOST_CONTEXT)))
            except OSError:
                unsearched.append(name)

    rows, lines, room = list[tuple[str, int, str]](), list[str](), page_size(session)
    left = room - 500 if room else float("inf")  # the rest is for the notes
    for name, (number, text, is_match) in found():
        if is_match:
            rows.append((name, number, text))
        lines.append(f"{name}:{number}: {text}" if is_match else f"{name}-{number}- {text}")
        if (left := left - len(lines[-1]) - 1) < 0:
            choice.notes["There may be more. Narrow the pattern or the path."] = None
            break
    if choice.is_narrowed:  # to name them would tell that they match
        choice.notes["Not searched: links, and files that are secret or unreadable."] = None
    elif unsearched:
        more = f" and {len(unsearched) - _NAMED:,} more" if len(unsearched) > _NAMED else ""
        choice.notes[f"Not searched, being secret or unreadable: {', '.join(unsearched[:_NAMED])}{more}."] = None
    return choice.result({"columns": ["path", "line", "text"], "rows": rows}, lines, "No matches.")


def _compiled(pattern: str) -> Search:
    """On RE2, which takes time in proportion to the text whatever the pattern."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors, options.never_capture, options.never_nl = False, True, True
    try:
        search: Search = re2.compile(f"(?m){pattern}".replace("\0", r"\x00").encode(), options).search
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        advice = "Escape literal symbols; there is no lookaround or backreference."
        raise ToolError(f"Bad regex ({cause}). {advice}") from None
    return search


def _lines(search: Search, file: BinaryIO, context: int) -> Iterator[Line]:
    """The file is read in blocks of whole lines, so it may be of any size."""
    block = file.read(8000).removeprefix(b"\xef\xbb\xbf")
    if is_binary(block):
        return
    first = 1
    while block := block + file.read(_BLOCK) + file.readline(_BLOCK):
        yield from _in_block(search, without_keys(block.replace(b"\r\n", b"\n")), first, max(context, 0))
        first, block = first + block.count(b"\n"), b""


def _in_block(search: Search, block: bytes, number: int, context: int) -> Iterator[Line]:
    position, trailing = 0, 0  # `number` is that of the line at `position`
    while position < len(block):
        match = search(block, position)
        start = block.rfind(b"\n", 0, match.start()) + 1 if match else len(block)
        if context and start > position:
            between = block[position:start].removesuffix(b"\n")
            count = between.count(b"\n") + 1
            around = dict(enumerate(between.split(b"\n", trailing)[:trailing], number))
            if start < len(block):
                leading = between.rsplit(b"\n", context)[-context:]
                around.update(enumerate(leading, number + count - len(leading)))
            yield from (Line(each, _cut(text, 0), False) for each, text in around.items())
        if start == len(block):
            return
        end = block.find(b"\n", match.start()) % (len(block) + 1)  # the block's end, if no line break follows
        number += block.count(b"\n", position, start)
        yield Line(number, _cut(block[start:end], match.start() - start), True)
        position, number, trailing = end + 1, number + 1, context


def _cut(line: bytes, at: int) -> str:
    low = 0 if len(line) <= _LINE_BYTES else max(at - _LINE_BYTES // 3, 0)
    text = line[low : low + _LINE_BYTES].decode(errors="replace")
    return ("…" if low else "") + text + ("…" if low + _LINE_BYTES < len(line) else "")
