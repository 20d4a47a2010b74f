"""A conversation's request body, kept as bytes so that a step encodes only what is new."""

import zlib
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

from harness_host import Message, to_json

Item = dict[str, Any]
# Given one assistant message or all that lie between two, the checksum of all before, and the message just before.
Encoder = Callable[[Sequence[Message], int, Message | None], list[Item]]


class Transcript:
    """It lives in the cache of the conversation's first message, and so is freed with the history."""

    def __init__(self, terms: object, head: bytes, checksum: int) -> None:
        self.terms, self.head = terms, head
        self.turns: list[bytes] = []
        self.from_user: list[int] = []  # the indexes of the turns that are not the model's
        self._checksums = [checksum]
        self._starts = [0]
        self._later: list[Message] = []  # without the first message, which would make a reference cycle

    @property
    def checksum(self) -> int:
        return self._checksums[-1]

    def is_start_of(self, messages: Sequence[Message]) -> bool:
        return list(messages[1 : self._starts[-1]]) == self._later  # mostly by identity, and so quick

    def extend(self, messages: Sequence[Message], encode: Encoder) -> None:
        known = self._starts[-1]
        if 0 < known < len(messages) and "assistant" not in (messages[known - 1].role, messages[known].role):
            for column in (self.turns, self.from_user, self._checksums, self._starts):  # the last turn has grown
                column.pop()
        for is_model, run in groupby(messages[self._starts[-1] :], lambda message: message.role == "assistant"):
            for turn in ([message] for message in run) if is_model else [list(run)]:
                before = messages[self._starts[-1] - 1] if self.turns else None
                data = (b"," if self.turns else b"") + to_json(encode(turn, self.checksum, before))[1:-1].encode()
                if not is_model:
                    self.from_user.append(len(self.turns))
                self.turns.append(data)
                self._checksums.append(zlib.crc32(data, self.checksum))
                self._starts.append(self._starts[-1] + len(turn))
        self._later += messages[max(known, 1) :]
