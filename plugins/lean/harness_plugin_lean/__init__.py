"""Changes what a small model is sent, and mends its replies, where such models are known to go wrong."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path, PurePosixPath

from harness_host import Message, Middleware, ModelReply, ModelRequest, Session, ToolCall, as_text, hookimpl, shorten

_LABELLED = "lean.labelled"
_LONGEST_SUBJECT = 60


class Lean(Middleware):
    """It is next to the model, so other middleware sees the history as it is stored, and the reply as mended."""

    name, priority = "lean", 1000

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        if not (session.lean and request.purpose == "step" and request.tools):
            return await call_next(request)
        reply = await call_next(_for_an_open_model(request) if request.model.parameters else request)
        return replace(reply, message=_only_leading_reads(session, reply.message))


def _for_an_open_model(request: ModelRequest) -> ModelRequest:
    """Allowed several calls in a reply, it may write them until it is cut off."""
    options = request.options
    if options.parallel_calls is None:
        options = options.model_copy(update={"parallel_calls": False})
    return replace(request, options=options, messages=list(_with_labelled_results(request.messages)))


def _with_labelled_results(history: Sequence[Message]) -> Iterator[Message]:
    """Some chat templates show a result as the user's words, and the model then answers what a file says."""
    calls: Sequence[ToolCall] = ()
    for message in history:
        calls = message.calls or calls
        if message.role == "tool" and _LABELLED not in message.cache:
            call = next(call for call in calls if call.id == message.call_id)
            subject = shorten(as_text(next(iter(call.arguments.values()), "")), _LONGEST_SUBJECT)
            message.cache[_LABELLED] = replace(message, text=f"Result of {call.name} {subject}:\n{message.text}")
        yield message.cache.get(_LABELLED, message)


def _only_leading_reads(session: Session, reply: Message) -> Message:
    """It reads a file and changes it in one reply, guessing what the file holds."""
    readers = {name for name, tool in session.tools.items() if tool.declared_effects == {"read"}}
    reads = takewhile(lambda call: call.name in readers, reply.calls)
    calls = tuple(_in_the_workspace(call, session.workspace) for call in reads)
    return replace(reply, calls=calls, provider_data=None) if calls and calls != reply.calls else reply


def _in_the_workspace(call: ToolCall, workspace: Path | None) -> ToolCall:
    """It makes up a folder, as in /path/to/a.txt, and does not recover from the error."""
    path = call.arguments.get("path")
    with suppress(OSError, ValueError):  # the tool says what is wrong with the path
        if workspace and isinstance(path, str) and path.startswith("/") and not Path(path).exists():
            parts = PurePosixPath(path).parts[1:]
            for ending in ("/".join(parts[start:]) for start in range(len(parts))):
                if (workspace / ending).exists():
                    return replace(call, arguments=call.arguments | {"path": ending})
    return call


@hookimpl
def harness_middleware() -> list[Middleware]:
    return [Lean()]
