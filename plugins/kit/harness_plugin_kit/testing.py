"""Turns a recorded run into the script of a regression test."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from harness_host import Message, ModelReply, ModelRequest, SetupError
from harness_plugin_kit.transcripts import CHILD, Unreadable, read_transcripts


def script_from(file: str | Path) -> Iterator[Callable[[ModelRequest], ModelReply | None]]:
    """A script for `ScriptedModel` or `harness.run`, in which the model says what it said in the file's first run.

    The file is one that `harness transcript` wrote, or any that `harness backtest --from` reads. Each child agent
    gets its own replies, by its task. Tools and rules run for real.
    """
    run = next(read_transcripts(Path(file)))
    if isinstance(run, Unreadable):
        raise SetupError(f"Cannot read {run.place}: {run.reason}.")
    of_root, of_children, of_child = deque[Message](), dict[str, deque[Message]](), deque[Message]()
    for message in run.messages:
        if message.role == "user" and message.source == CHILD:
            of_child = of_children.setdefault(message.text, deque())
        elif message.role == "assistant":
            calls = tuple(replace(call, id="") for call in message.calls)
            (of_child if message.source == CHILD else of_root).append(Message("assistant", message.text, calls))

    def reply(request: ModelRequest) -> ModelReply | None:
        task = next((each.text for each in reversed(request.messages) if each.source == "task"), "")
        replies = of_children.get(task, of_root)
        return ModelReply(replies.popleft()) if replies and request.purpose == "step" else None

    return repeat(reply)
