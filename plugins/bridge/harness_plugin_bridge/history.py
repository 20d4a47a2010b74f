"""Converts between the host's messages and pydantic-ai's."""

from base64 import b64decode
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from pydantic_ai import messages as ai

from harness_host import Message, ToolCall

_EMPTY = "(empty)"  # most services refuse a message with no content


def to_history(system: str, messages: Sequence[Message], spec: str) -> list[ai.ModelMessage]:
    """The conversation for the model `spec`. Each message is converted once."""
    history: list[ai.ModelMessage] = []
    calls: dict[str | None, ai.ToolCallPart] = {}
    opening: list[ai.ModelRequestPart] = [ai.SystemPromptPart(system)] if system else []
    for is_reply, run in groupby(messages, lambda message: message.role == "assistant"):
        if is_reply:
            for message in run:
                if spec not in message.cache:
                    message.cache[spec] = _response(message, spec)
                history.append(response := message.cache[spec])
                calls = dict(zip((call.id for call in message.calls), response.tool_calls, strict=True))
        else:
            history.append(ai.ModelRequest([*opening, *(_request_part(message, calls, spec) for message in run)]))
            opening = []
    return [ai.ModelRequest(opening), *history] if opening else history


def _request_part(message: Message, calls: dict[str | None, ai.ToolCallPart], spec: str) -> ai.ModelRequestPart:
    if spec not in message.cache:
        text = message.text if message.text.strip() else _EMPTY
        files = [
            ai.BinaryContent(b64decode(file.base64), media_type=file.media_type)
            for kind in (message.images, message.documents)
            for file in kind
        ]
        content: str | list[ai.UserContent] = [text, *files] if files else text
        if call := calls.get(message.call_id):
            message.cache[spec] = ai.ToolReturnPart(
                call.tool_name, content, call.tool_call_id, outcome="failed" if message.is_error else "success"
            )
        else:
            message.cache[spec] = ai.UserPromptPart(content)
    part: ai.ModelRequestPart = message.cache[spec]
    return part


def _response(message: Message, spec: str) -> ai.ModelResponse:
    """The text and the calls as the journal has them, with the reasoning and signatures that this model left."""
    response = ai.ModelResponse([])
    if (data := message.provider_data or {}).get("model") == spec:
        (stored,) = ai.ModelMessagesTypeAdapter.validate_python([data["response"]])
        response = stored if isinstance(stored, ai.ModelResponse) else response
    parts: list[ai.ModelResponsePart] = [part for part in response.parts if isinstance(part, ai.ThinkingPart)]
    if message.text.strip() or not message.calls:
        said = next((part for part in response.parts if isinstance(part, ai.TextPart)), ai.TextPart(""))
        parts.append(replace(said, content=message.text or _EMPTY))
    originals = response.tool_calls if len(response.tool_calls) == len(message.calls) else []
    for index, call in enumerate(message.calls):
        original = originals[index] if originals else ai.ToolCallPart(call.name, tool_call_id=call.id)
        id = original.tool_call_id if len(original.tool_call_id) > len(call.id) else call.id  # the host shortens ids
        parts.append(replace(original, args=call.arguments, tool_call_id=id))
    return replace(response, parts=parts)


def to_message(response: ai.ModelResponse, spec: str) -> Message:
    """The reply. What only this model can read back is kept with it, without a second copy of what it said."""
    calls = tuple(ToolCall.parse(part.tool_name, part.args, part.tool_call_id) for part in response.tool_calls)
    kept = ai.ModelResponse(
        [_without_content(part) for part in response.parts],
        model_name=response.model_name,
        provider_name=response.provider_name,
        provider_url=response.provider_url,
    )
    (stored,) = ai.ModelMessagesTypeAdapter.dump_python([kept], mode="json", exclude_none=True)
    return Message("assistant", response.text or "", calls, provider_data={"model": spec, "response": stored})


def _without_content(part: ai.ModelResponsePart) -> ai.ModelResponsePart:
    if isinstance(part, ai.TextPart):
        return replace(part, content="")
    return replace(part, args=None) if isinstance(part, ai.ToolCallPart) else part
