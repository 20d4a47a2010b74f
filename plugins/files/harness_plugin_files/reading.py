"""`read_file`."""

import io
from typing import Any, BinaryIO

from harness_host import Action, Session, ToolError, ToolResult, in_thread, tool
from harness_plugin_files import seen
from harness_plugin_files.access import (
    Number,
    explained,
    is_binary,
    is_denied,
    is_step,
    missing,
    opened,
    page_size,
    store_of,
    touching,
)

_NOT_UTF8 = "The file is not UTF-8: each \ufffd stands for bytes that could not be read. Convert it to see them."


def describe_read(arguments: dict[str, Any], session: Session) -> Action:
    """The action of reading the call's `path`."""
    path = arguments.get("path") or "."
    with explained(session, path):
        return touching("read", path, store_of(session).resolve(path))


@tool(effects=["read"], needs=["files"], describe=describe_read, advanced=["offset", "limit", "column"])
async def read_file(
    session: Session, path: str, offset: Number = None, limit: Number = None, column: Number = None
) -> ToolResult:
    """Read text, an image or a PDF. For a part: `limit` lines from line `offset`."""
    if min(offset or 0, column or 0) < 0:
        raise ToolError("offset and column cannot be negative. Lines and columns count from 1.")
    store = store_of(session)

    def look() -> tuple[str, str | None, ToolResult]:
        with explained(session, path):
            if is_denied(session, name := store.resolve(path)):
                raise ToolError(f"The user has denied reading {path}.")
            try:
                state = seen.stamp(store, name) or seen.state_now(store, name)
                with opened(store, name) as file:
                    part = offset or 1, max(limit or 0, 0) or None, column or 1
                    return name, state, _shown(session, path, file, *part)
            except FileNotFoundError:
                return name, None, missing(session, path)

    name, state, result = await in_thread(look)
    seen.mark_seen(session, name, state)
    return result


def _shown(session: Session, path: str, file: BinaryIO, first: int, limit: int | None, column: int) -> ToolResult:
    from harness_plugin_files import formats
    from harness_plugin_files.paging import page_of

    store, start, notes = store_of(session), file.read(8000), []
    if image := formats.IMAGE.match(start):
        return formats.image(path, store.read(path), str(image.lastgroup))
    if start.startswith(b"%PDF-"):
        file = io.BytesIO(formats.pdf_text(path, store.read(path)))
    elif is_binary(start):
        size = file.seek(0, io.SEEK_END)
        raise ToolError(f"{path} ({size:,} bytes) is binary, or text in UTF-16. Convert it to UTF-8 text.")
    elif not start.removeprefix(b"\xef\xbb\xbf"):
        return ToolResult(data="", text="[The file is empty.]")
    elif is_step(session):
        if not limit:  # all of it is wanted, so the store's limit on size applies
            file = io.BytesIO(store.read(path))
    elif path.lower().endswith(".ipynb") and (cells := formats.notebook_text(store.read(path))):
        file = io.BytesIO(cells)
        notes.append("These are the notebook's cells. The file itself is JSON, and is edited as that.")
    page = page_of(file, first, limit, column, page_size(session))
    notes += filter(None, ["" if page.is_utf8 else _NOT_UTF8, page.note])
    text = data = "".join(page.lines)
    if not (session.lean or is_step(session)):  # a weak model would copy the numbers into its edits
        text = "".join(f"{number}\t{line}" for number, line in enumerate(page.lines, first))
    if notes:
        text = "\n".join([text.removesuffix("\n"), *(f"[{note}]" for note in notes)])
    return ToolResult(data=data, text=text)
