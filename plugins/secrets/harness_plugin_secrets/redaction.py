"""The middleware through which everything passes on its way to the journal, the model or a listener."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from harness_host import (
    Action,
    Key,
    Message,
    Middleware,
    ModelReply,
    ModelRequest,
    Session,
    ToolCall,
    ToolResult,
    from_json,
    in_thread,
    to_json,
)
from harness_plugin_secrets.calls import real_arguments
from harness_plugin_secrets.settings import Settings
from harness_plugin_secrets.streaming import Stream
from harness_plugin_secrets.vault import Vault, text_of

_STREAM = Key[Stream]("secrets.stream")
_PROMPTS = Key[dict[str, Message]]("secrets.prompts")  # as messages, which remember that they were scanned


class Redaction(Middleware):
    """Replaces credentials with placeholders, and puts them back for the calls that may have them."""

    name = "secrets"
    priority = 1000  # innermost, so that other middleware, such as telemetry, sees placeholders too

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def record(self, session: Session | None, type: str, data: dict[str, Any]) -> dict[str, Any]:
        if type == "session_started":
            return data
        if session and type == "model_failed" and (stream := session.local.get(_STREAM)):
            stream.discard()
        vault = Vault.of(session, self._settings) if session else Vault(self._settings)
        return dict(vault.redact_record(data))

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        vault = Vault.of(session, self._settings)
        stream = Stream(vault, request.on_delta)
        if request.purpose == "step":
            session.local[_STREAM] = stream
        # The journal is clean, but a plugin's own request, or a session from before this one's install, may not be.
        messages = [_clean(vault, message) for message in request.messages]
        prompts = session.local.setdefault(_PROMPTS, {})
        system = _clean(vault, prompts.setdefault(request.system, Message("user", request.system)))
        reply = await call_next(replace(request, system=system.text, messages=messages, on_delta=stream.add))
        stream.flush()
        return replace(reply, message=replace(reply.message, text=vault.redact(reply.message.text)))

    async def describe(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[Action]]
    ) -> Action:
        action = await call_next(await self._real(session, call))
        vault = Vault.of(session, self._settings)
        return replace(action, preview=vault.redact(action.preview))

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        vault = Vault.of(session, self._settings)
        for path in session.call.paths:  # a page or a diff may show a secret without what gives it away
            await in_thread(lambda path: vault.find(text_of(session, path)), path)
        result = await call_next(await self._real(session, call))

        def redacted() -> ToolResult:
            """Before the host shortens the result, which could cut a secret in two."""
            text, error = (each and vault.redact(each) for each in (result.text, result.error))
            return replace(result, data=vault.redact_data(result.data), text=text, error=error)

        return await in_thread(redacted)

    async def _real(self, session: Session, call: ToolCall) -> ToolCall:
        return replace(call, arguments=await real_arguments(session, self._settings, call.name, call.arguments))


def _clean(vault: Vault, message: Message) -> Message:
    if "secrets" not in message.cache:
        data = from_json(to_json(message.to_dict()))
        redacted = vault.redact_record(data)
        message.cache["secrets"] = None if redacted == data else Message.from_dict(redacted)
    return message.cache["secrets"] or message
