"""Splits a server-sent event stream, however it is cut into pieces."""

from collections.abc import Iterator


class EventSplitter:
    def __init__(self) -> None:
        self._line: list[bytes] = []
        self._data: list[bytes] = []
        self.held = 0  # bytes of the event that is not yet whole

    def feed(self, piece: bytes) -> Iterator[bytes]:
        """The data of each event that `piece` completes. An empty piece ends the stream."""
        whole, newline, rest = (piece or b"\n\n").rpartition(b"\n")
        if newline:
            for line in b"".join([*self._line, whole, newline]).splitlines():
                line = line.removeprefix(b"\xef\xbb\xbf")
                if line.startswith(b"data:"):
                    self._data.append(line[5:])
                elif not line and self._data:
                    data, self._data = b"\n".join(self._data).strip(), []
                    if data:
                        yield data
            self._line = []
        self._line.append(rest)
        self.held = self.held + len(piece) if self._data or not newline else len(rest)
