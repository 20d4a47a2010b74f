"""A page of a text file, in memory that does not follow the file's size."""

import io
from typing import BinaryIO, NamedTuple

from harness_host import ToolError, counted

_CHUNK = 1 << 18
_LARGEST_COUNTED = 4_000_000  # bytes; the lines of a larger file are not counted for a page's note


class Page(NamedTuple):
    """Lines of a file, each with its line end, and a note on how to go on."""

    lines: list[str]
    note: str
    is_utf8: bool


def page_of(file: BinaryIO, first: int, limit: int | None, column: int, room: int | None) -> Page:
    """Whole lines where one fits. `room` is in characters, and also covers a number and a tab before each line."""
    size = file.seek(0, io.SEEK_END)
    total = _count_lines(file) if size <= _LARGEST_COUNTED else None
    if not _seek_line(file, first):
        raise ToolError(f"The file has {counted(total or _count_lines(file), 'line')}. Within a line, use `column`.")
    encoding = "utf-8-sig" if first == 1 else "utf-8"
    with io.TextIOWrapper(file, encoding, "surrogateescape", newline="\n") as text:
        _skip_columns(text, first, column)
        lines, note, left = list[str](), "", size * 20 + 20 if room is None else room
        while True:
            number = first + len(lines)
            left -= len(f"{number}\t")
            line = text.readline(max(left, 0) + 2)
            line = line[:-2] + "\n" if line.endswith("\r\n") else line
            if not line:
                break
            if len(line) > left and not lines:
                lines.append(line[:left])
                note = f"The line goes on: offset={first}, column={column + left}."
                break
            if len(line) > left or len(lines) == limit:
                note = f"Lines {first}-{number - 1}{f' of {total}' if total else ''}. Next: offset={number}."
                break
            lines.append(line)
            left -= len(line)
    if not lines and column > 1:
        raise ToolError(f"Line {first} ends before column {column}.")
    shown = [line.encode(errors="surrogateescape").decode(errors="replace") for line in lines]
    return Page(shown, note, shown == lines)


def _count_lines(file: BinaryIO) -> int:
    file.seek(0)
    count, last = 0, b"\n"
    while chunk := file.read(_CHUNK):
        count, last = count + chunk.count(b"\n"), chunk[-1:]
    return count + (last != b"\n")


def _seek_line(file: BinaryIO, number: int) -> bool:
    """Go to the start of that line, and say whether there is one."""
    file.seek(0)
    ahead = number - 1
    while chunk := file.read(_CHUNK):
        if (count := chunk.count(b"\n")) >= ahead:
            start = file.seek(-len(chunk.split(b"\n", ahead)[-1]), io.SEEK_CUR)
            exists = bool(file.read(1))
            file.seek(start)
            return exists
        ahead -= count
    return False


def _skip_columns(text: io.TextIOBase, line: int, column: int) -> None:
    ahead = column - 1
    while ahead:
        part = text.readline(min(ahead, _CHUNK))
        if not part or part.endswith("\n"):
            raise ToolError(f"Line {line} ends before column {column}.")
        ahead -= len(part)
