"""`read_file`."""

import base64
import re
from typing import Any

from harness_host import Action, Image, Session, ToolError, ToolResult, in_thread, tool
from harness_plugin_files.access import (
    as_lines,
    content_of,
    explained,
    is_binary,
    mark_seen,
    page_size,
    sha256,
    store_of,
    touching,
)

_IMAGE = re.compile(rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S)
_LARGEST_IMAGE = 3_750_000  # 5 MB in base64


async def describe_read(arguments: dict[str, Any], session: Session) -> Action:
    path = arguments.get("path", ".")
    with explained(path):
        return touching("read", path, await in_thread(store_of(session).resolve, path))


@tool(effects=["read"], needs=["files"], describe=describe_read)
async def read_file(
    session: Session, path: str, offset: int | None = None, limit: int | None = None, column: int | None = None
) -> ToolResult:
    """Read a text file or an image. For a part: `limit` lines from line `offset`."""
    if min(offset or 0, limit or 0, column or 0) < 0:
        raise ToolError("offset, limit and column cannot be negative. Lines and columns count from 1.")
    store, room = store_of(session), page_size(session)

    def look() -> tuple[str, str | None, ToolResult | None]:
        content = content_of(store, name := store.resolve(path))
        shown = None if content is None else _shown(path, content, offset or 1, limit or None, column or 1, room)
        return name, sha256(content), shown

    with explained(path):
        name, state, result = await in_thread(look)
        mark_seen(session, name, state)
        if result is None:
            raise FileNotFoundError
    return result


def _shown(path: str, content: bytes, first: int, limit: int | None, column: int, room: int | None) -> ToolResult:
    if (image := _IMAGE.match(content)) and len(content) <= _LARGEST_IMAGE:
        picture = Image(f"image/{image.lastgroup}", base64.b64encode(content).decode())
        return ToolResult(data=f"{path} is an image of {len(content):,} bytes.", images=[picture])
    if image:
        raise ToolError(f"{path} is an image of more than {_LARGEST_IMAGE:,} bytes. Make a smaller copy.")
    if is_binary(content):
        raise ToolError(f"{path} ({len(content):,} bytes) is binary, or text in UTF-16. Convert it to UTF-8 text.")
    if not (text := as_lines(content)):
        return ToolResult(data="", text="[The file is empty.]")
    page, note = _page(text, first, limit, column, room)
    return ToolResult(data=page, text=page.removesuffix("\n") + f"\n[{note}]" if note else None)


def _page(text: str, first: int, limit: int | None, column: int, room: int | None) -> tuple[str, str]:
    """Whole lines where one fits, and a note on how to go on."""
    total = text.count("\n") + (not text.endswith("\n"))
    if first > total:
        raise ToolError(f"The file has {total:,} line{'s' * (total != 1)}. Within a long line, use `column`.")
    line_start = _past_lines(text, 0, first - 1)
    start = line_start + column - 1
    if start >= _past_lines(text, line_start, 1):
        raise ToolError(f"Line {first} ends before column {column}.")
    end = _past_lines(text, start, limit) if limit else len(text)
    if room and end - start > room:
        end = text.rfind("\n", start, start + room) + 1
        if not end:
            return text[start : start + room], f"The line goes on: offset={first}, column={column + room}."
    last = first + text.count("\n", start, end) - 1
    return text[start:end], f"Lines {first}-{last} of {total}. Next: offset={last + 1}." if end < len(text) else ""


def _past_lines(text: str, position: int, count: int) -> int:
    for _ in range(count):
        if not (position := text.find("\n", position) + 1):
            return len(text)
    return position
