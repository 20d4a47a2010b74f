"""Takes an AG-UI request as a turn of the thread's session."""

import asyncio
import base64
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import quote

import ag_ui.core as ag
from ag_ui.encoder import EventEncoder
from pydantic import BaseModel, ConfigDict, StrictBool, ValidationError
from sse_starlette import EventSourceResponse
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from harness_host import (
    Attachment,
    Decision,
    HarnessError,
    HITLRequest,
    OpenSession,
    OrchestrationResult,
    Runner,
    SetupError,
    digest,
    events,
    resolved,
)
from harness_plugin_serve.guard import body_of, first_problem
from harness_plugin_serve.translation import Translation

Identify = Callable[[Request], str | Awaitable[str]]

# A client chooses its thread's id, and must not reach the store's other sessions by it.
SESSION_PREFIX = "ag-ui:"


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    approved: StrictBool | None = None
    choice: str | None = None
    answer: str = ""
    note: str = ""


class Endpoint:
    """The session holds the conversation, so of a known thread's messages only the last is read."""

    def __init__(self, runner: Runner[Any], identify: Identify | None) -> None:
        self._runner, self._identify = runner, identify
        self._turns: dict[asyncio.Task[None], str] = {}  # those under way, with their sessions

    async def respond(self, request: Request) -> Response:
        user = await resolved(self._identify(request)) if self._identify else None
        if self._identify and not user:
            raise HTTPException(401, "The request is from no known user.")
        limits = self._runner.host.settings.limits
        given = await body_of(request, ag.RunAgentInput, 2 * limits.attachment_bytes + limits.message_bytes)
        return EventSourceResponse(self._stream(given, None if user is None else str(user)), sep="\n")

    async def _stream(self, given: ag.RunAgentInput, user: str | None) -> AsyncIterator[bytes]:
        outbox: asyncio.Queue[ag.BaseEvent | None] = asyncio.Queue()
        outbox.put_nowait(ag.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id))
        name = SESSION_PREFIX + (f"{quote(user, safe='@')}:" if user else "") + quote(given.thread_id, safe="")
        turn, encoder = asyncio.create_task(self._run(name, given, user, outbox.put_nowait)), EventEncoder()
        self._turns[turn] = name
        turn.add_done_callback(self._turns.pop)
        turn.add_done_callback(lambda _: outbox.put_nowait(None))
        try:
            while event := await outbox.get():
                yield encoder.encode(event).encode()
            turn.result()
        finally:
            turn.cancel()  # closing the connection is how a client stops a run

    async def _run(
        self, name: str, given: ag.RunAgentInput, user: str | None, send: Callable[[ag.BaseEvent], None]
    ) -> None:
        if stopping := [turn for turn, session in self._turns.items() if session == name and turn.cancelling()]:
            await asyncio.wait(stopping)
        translation = Translation(name, given, send)
        try:
            async with self._runner.open(name, listener=translation.add) as opened:
                result = await self._turn(opened, given, user)
        except HarnessError as error:
            translation.refuse(error)
        else:
            translation.finish(result)  # only now, so that the client's next request finds the session free

    async def _turn(self, opened: OpenSession, given: ag.RunAgentInput, user: str | None) -> OrchestrationResult:
        state = opened.session.state
        if given.resume:
            await self._decide(opened, given.resume)
            return await opened.resume()
        if not (given.messages and isinstance(last := given.messages[-1], ag.UserMessage)):
            raise SetupError("The last message must be the user's, unless `resume` answers an interrupt.")
        key = digest(last.id, last.model_dump_json(), sum(each.role == "user" for each in given.messages))
        if any(turn.data["key"] == key for turn in opened.session.events(events.TURN_STARTED)[-1:]):
            return await opened.resume()  # the same request again, as after a lost connection
        if state.status == "waiting" and not state.abort:
            ids = ", ".join(state.pending) or "it is decided already"
            raise SetupError(f"This thread waits at an interrupt ({ids}). Answer it in `resume` first.")
        history = [] if state.turn else _history(given.messages[:-1])
        return await opened.run(_content(last, given.context or ()), history=history, user=user, key=key)

    async def _decide(self, opened: OpenSession, entries: Sequence[ag.ResumeEntry]) -> None:
        """All are read before any is recorded. One that was decided elsewhere stays as it was decided."""
        state, decisions = opened.session.state, {}
        for entry in entries:
            if entry.interrupt_id not in state.requests:
                raise SetupError(f"This thread has no interrupt {entry.interrupt_id!r}.")
            if request := state.pending.get(entry.interrupt_id):
                decisions[request.id] = _decision(entry, request)
        for id, decision in decisions.items():
            await self._runner.sessions.adecide(id, decision.choice, decision.note)


def _decision(entry: ag.ResumeEntry, request: HITLRequest) -> Decision:
    refusal = "deny" if "deny" in request.choices else "abort"
    if entry.status == "cancelled":
        return Decision(refusal)
    try:
        given = _Answer.model_validate(entry.payload)
    except ValidationError as error:
        raise SetupError(f"The payload for {request.id} does not fit its schema. {first_problem(error)}") from None
    if request.kind == "question" and given.answer.strip():
        return Decision("approve", given.answer)
    if given.approved is False:
        return Decision(refusal, given.note)
    choice = given.choice or (request.choices[0] if given.approved else None)
    if request.kind == "question" or choice not in request.choices:
        wanted = "`answer`" if request.kind == "question" else f"`approved`, or a `choice` of {request.choices}"
        raise SetupError(f"The payload for {request.id} needs {wanted}.")
    return Decision(choice, given.note)


def _history(messages: Sequence[Any]) -> list[dict[str, Any]]:
    """Only what was said. A client may not add instructions, nor calls that rules would take as having been made."""
    spoken = ((each.role, each.content) for each in messages if each.role in ("user", "assistant"))
    return [{"role": role, "content": text} for role, content in spoken if (text := _text(content or ""))]


def _text(content: str | Sequence[Any]) -> str:
    return content if isinstance(content, str) else "\n".join(p.text for p in content if isinstance(p, ag.TextPart))


def _content(message: ag.UserMessage, context: Sequence[ag.Context]) -> list[str | Attachment]:
    parts = [] if isinstance(message.content, str) else message.content
    files = [_attachment(part) for part in parts if not isinstance(part, ag.TextPart)]
    if described := "\n".join(f"{each.description}: {each.value}" for each in context):
        files.append(Attachment("context", described.encode(errors="replace")))
    return [_text(message.content), *files]


def _attachment(part: Any) -> Attachment:
    if isinstance(part.source, ag.DataSource):
        with suppress(ValueError):
            return Attachment(part.type, base64.b64decode(part.source.value))
    raise SetupError(f"Send the {part.type} as base64 data. This server fetches no URL.")
