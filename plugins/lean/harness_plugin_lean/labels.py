"""Starts each result with its call: some chat templates show a result as the user's words, which the model obeys."""

from collections.abc import Sequence
from dataclasses import replace

from harness_host import Message, ToolCall, as_text, shorten

_LONGEST_SUBJECT = 60


class LabelledHistory:
    """A session's history with labelled results. A step labels only the messages that are new."""

    def __init__(self) -> None:
        self._plain: list[Message] = []
        self._labelled: list[Message] = []

    def of(self, messages: Sequence[Message]) -> list[Message]:
        """`messages`, with their results labelled."""
        if list(messages[: len(self._plain)]) != self._plain:  # as after a compaction; it compares by identity first
            self._plain, self._labelled = [], []
        new = messages[len(self._plain) :]  # a request ends after a reply's last result, so these have their calls
        self._plain += new
        self._labelled += labelled_results(new)
        return list(self._labelled)


def labelled_results(messages: Sequence[Message]) -> list[Message]:
    """The messages, with each result under a line such as `Result of read_file a.txt:`."""
    labelled: list[Message] = []
    calls: dict[str | None, ToolCall] = {}
    for message in messages:
        calls |= {call.id: call for call in message.calls}
        if call := calls.get(message.call_id):
            subject = shorten(as_text(next(iter(call.arguments.values()), "")), _LONGEST_SUBJECT)
            message = replace(message, text=f"Result of {call.name} {subject}:\n{message.text}")
        labelled.append(message)
    return labelled
