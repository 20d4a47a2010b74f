"""A recorded run, and the messages of Chat Completions and of Anthropic's Messages."""

from dataclasses import dataclass, field
from typing import Any

from harness_host import Message, ToolCall, as_text

CHILD = "child"  # the source of a child agent's messages: its task is not the user's, nor its answer the run's


@dataclass
class Transcript:
    """One recorded run. `success` is its label, if it has one."""

    name: str
    success: bool | None = None
    messages: list[Message] = field(default_factory=list)
    refused: set[str] = field(default_factory=set)  # the ids of calls that are known not to have run


def text_of(content: Any) -> str:
    """The text in a string or in a list of parts. Images, reasoning and unknown parts are left out."""
    if not isinstance(content, list):
        return "" if content is None else as_text(content)
    parts = (part.get("text") if isinstance(part, dict) and not part.get("thought") else part for part in content)
    return "\n".join(part for part in parts if isinstance(part, str))


def result_of(call_id: str, content: Any, is_error: bool | None = None) -> Message:
    """The result of a call. Where the format does not say, one that starts with `Error:` has failed."""
    is_data = isinstance(content, list) and not all(isinstance(part, dict) and "type" in part for part in content)
    text = as_text(content) if is_data else text_of(content)
    return Message("tool", text, call_id=call_id, is_error=text.startswith("Error:") if is_error is None else is_error)


def add_message(run: Transcript, message: dict[str, Any], source: str | None = None) -> None:
    """Add a message of either format. `source` says that no person wrote it."""
    role, content = str(message["role"]).lower(), message.get("content")
    blocks = [each for each in content if isinstance(each, dict)] if isinstance(content, list) else []
    if role == "assistant":
        functions = ((call.get("function", call), call.get("id", "")) for call in message.get("tool_calls") or ())
        calls = [ToolCall.parse(function["name"], function.get("arguments"), id) for function, id in functions]
        uses = (block for block in blocks if block.get("type") == "tool_use")
        calls += (ToolCall.parse(use["name"], use.get("input"), use["id"]) for use in uses)
        if calls or text_of(content):
            run.messages.append(Message("assistant", text_of(content), tuple(calls), source=source))
    elif role == "tool":
        run.messages.append(result_of(message.get("tool_call_id", ""), content, message.get("is_error")))
    elif role in ("user", "system", "developer"):
        for block in blocks:
            if block.get("type") == "tool_result":
                run.messages.append(result_of(block["tool_use_id"], block.get("content"), bool(block.get("is_error"))))
        if text := text_of(content):
            run.messages.append(Message("user", text, source=source if role == "user" else "note"))
