"""A command's output: bounded, and as a terminal would leave it."""

import re

_TO_LINE_START = re.compile(rb"\x1b\[[01]?G")
_LINE_UP = re.compile(rb"\x1b\[(\d{0,3})[AF]")
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_LONGEST_LINE = 65_536


def collapsed(raw: bytes) -> bytes:
    """The text without colour codes, and with only the last of the frames that were drawn over each other."""
    if not any(control in raw for control in (b"\x1b", b"\r", b"\b")):
        return raw
    lines: list[bytes] = []
    for line in _TO_LINE_START.sub(b"\r", raw).split(b"\n"):
        *before, line = _LINE_UP.split(line)
        if redrawn := sum(int(count or 1) for count in before[1::2]):
            del lines[-redrawn:]
        frames = _ESCAPE.sub(b"", line).split(b"\r")
        lines.append(_after_backspaces(next(filter(None, reversed(frames)), b"")))
    return b"\n".join(lines)


def _after_backspaces(line: bytes) -> bytes:
    """The line with each character that follows a backspace written over the one before."""
    if b"\b" not in line:
        return line
    shown, column = list[str](), 0
    for index, part in enumerate(line.decode(errors="surrogateescape").split("\b")):
        column = max(column - 1, 0) if index else 0
        shown[column : column + len(part)] = part
        column += len(part)
    return "".join(shown).encode(errors="surrogateescape")


class Output:
    """Keeps the head and the tail of a stream. Frames are collapsed first, so that they use up none of the limit."""

    def __init__(self, limit: int) -> None:
        self._half, self._head, self._tail, self._total = limit // 2, bytearray(), bytearray(), 0
        self._recent = b""  # may still be drawn over

    def add(self, chunk: bytes) -> None:
        """Take the next bytes of the stream."""
        self._recent += chunk
        if len(self._recent) > _LONGEST_LINE:
            end = self._recent.rfind(b"\n") + 1 or max(self._recent.rfind(b"\r"), 0) or len(self._recent)
            done, self._recent = self._recent[:end], self._recent[end:]
            if not self._recent.startswith(b"\r") or done.endswith(b"\n") or self._recent == b"\r":
                self._keep(collapsed(done))

    def holds(self, text: str) -> bool:
        """Whether the text is in what has not been taken yet, in any letter case."""
        return text.lower() in (self._head + self._tail + collapsed(self._recent)).decode(errors="replace").lower()

    def take(self) -> str:
        """All that has come since the last time."""
        self._keep(collapsed(self._recent))
        head, tail, total = self._head, self._tail, self._total
        self._head, self._tail, self._total, self._recent = bytearray(), bytearray(), 0, b""
        if total > len(head) + len(tail):
            # Whole lines where that costs little: half of a word or of a credential would mislead.
            if (end := head.rfind(b"\n", self._half // 2)) >= 0:
                head = head[:end]
            tail = tail[tail.find(b"\n", 0, self._half // 2) + 1 :]
            head = head + f"\n[{total - len(head) - len(tail):,} bytes left out (output_bytes)]\n".encode()
        return (head + tail).decode(errors="backslashreplace")

    def _keep(self, chunk: bytes) -> None:
        room = self._half - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        del self._tail[: -self._half]
        self._total += len(chunk)
