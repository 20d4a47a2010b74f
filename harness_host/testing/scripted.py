"""A model that says what the test tells it to."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from harness_host.core.spec.failures import ErrorCategory, Failure, ModelError
from harness_host.core.spec.messages import Message, Model, ModelReply, ModelRequest, ToolCall, Usage, unpaired
from harness_host.core.util.calling import resolved
from harness_host.core.util.text import to_json


def call(name: str, /, **arguments: Any) -> ToolCall:
    return ToolCall(name, arguments)


def as_reply(line: Any) -> ModelReply:
    if isinstance(line, ModelReply):
        return line
    parts = line if isinstance(line, list | tuple) else [line]
    calls = tuple(part for part in parts if isinstance(part, ToolCall))
    return ModelReply(Message("assistant", "".join(part for part in parts if isinstance(part, str)), calls))


class ScriptedModel(Model):
    """Each line of the script is one reply: text, a `call(...)`, a list of those, or a `ModelReply`.

    A `Failure` or an exception is raised instead, and a function is given the request and returns a line.
    Like a real service, it rejects a history in which a call lacks its result.
    """

    provider, name = "scripted", "model"

    def __init__(self, script: Iterable[Any], *, context_window: int | None = None) -> None:
        self._script, self.context_window = iter(script), context_window
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest) -> ModelReply:
        self.requests.append(request)
        if problem := unpaired(request.messages):
            raise ModelError(Failure(message=f"Invalid history: {problem}."), ErrorCategory.PERMANENT)
        line = next(self._script, None)
        if callable(line):
            line = await resolved(line(request))
        if line is None:
            raise ModelError(Failure(message="The script has no more replies."), ErrorCategory.PERMANENT)
        if isinstance(line, Failure | BaseException):
            raise ModelError(line) if isinstance(line, Failure) else line
        if isinstance(line, ModelReply):
            reply = line
        else:
            message = as_reply(line).message
            sent = len(request.system) + sum(len(each.text) for each in request.messages)
            reply = ModelReply(message, Usage(sent // 4, len(to_json(message.to_dict())) // 4))
        if reply.message.text:
            request.on_delta("text", reply.message.text)
        return reply

    def seen(self, index: int = -1) -> str:
        """The system prompt and the messages of one request, by default the last, as text."""
        request = self.requests[index]
        return "\n".join([request.system, *(message.text for message in request.messages)])

    def assert_prefix_stable(self) -> None:
        """Every step's request extends the one before it."""
        steps = [request for request in self.requests if request.purpose == "step"]
        for number, (before, after) in enumerate(pairwise(steps), 2):
            assert (before.system, before.tools) == (after.system, after.tools), f"request {number} changed the prompt"
            kept = list(after.messages[: len(before.messages)])
            assert kept == list(before.messages), f"request {number} changed earlier messages"
