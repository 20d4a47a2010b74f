"""What came before a check: the calls that ran, and the conversation."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.messages import Image, Message, ToolCall
from harness_host.core.spec.records import record
from harness_host.core.util.globs import name_matches
from harness_host.core.util.text import from_json

EarlierMessages = Iterable[Message | Mapping[str, Any]]


@record(frozen=True, slots=True)
class PastCall:
    """A call that the rules let run. `ok` is `None` while it runs, and if its outcome is unknown."""

    tool: str
    arguments: dict[str, Any]
    result: Any = None
    ok: bool | None = True


class History:
    """The record that a rule judges against. In a run it spans all turns, the parent and its children.

    Args:
        calls: Oldest first. A call that was refused is not among them.
        messages: The whole conversation, whatever was compacted. A child's task has the source `child`.
        last_user_message: The text that a person last wrote; never a model's or a plugin's.
    """

    def __init__(
        self, calls: Sequence[PastCall] = (), messages: Sequence[Message] = (), last_user_message: str = ""
    ) -> None:
        self._calls, self._messages, self._last_user_message = calls, messages, last_user_message

    @classmethod
    def from_messages(cls, messages: EarlierMessages) -> Self:
        """The history of a conversation, given as `Message`s or as Chat Completions dicts.

        A result that is a JSON object or array is parsed. One that starts with `Error:` counts as a failure, unless
        the message has `is_error`.
        """
        conversation = as_messages(messages)
        calls: list[PastCall] = []
        positions: dict[str | None, int] = {}
        for message in conversation:
            for call in message.calls:
                positions[call.id] = len(calls)
                calls.append(PastCall(call.name, call.arguments, ok=None))
            if message.role == "tool" and (at := positions.get(message.call_id)) is not None:
                calls[at] = replace(calls[at], result=_parsed(message.text), ok=not message.is_error)
        said = _written_by_a_person(conversation)
        return cls(calls, conversation, said[-1] if said else "")

    def calls(self, glob: str = "*", ok: bool | None = None) -> list[PastCall]:
        """The calls to tools that match `glob`, oldest first. With `ok`, only those that succeeded or failed."""
        return [call for call in self._all_calls() if name_matches(call.tool, glob) and ok in (None, call.ok)]

    def last(self, glob: str = "*") -> PastCall | None:
        """The latest call to a tool that matches `glob`, however it ended."""
        return next((call for call in reversed(self._all_calls()) if name_matches(call.tool, glob)), None)

    @property
    def messages(self) -> Sequence[Message]:
        return self._messages

    @property
    def last_user_message(self) -> str:
        return self._last_user_message

    @property
    def user_messages(self) -> Sequence[str]:
        """All that a person wrote, oldest first; never a model's or a plugin's text."""
        said, last = _written_by_a_person(self._messages), self._last_user_message
        return [*said, last] if last and said[-1:] != [last] else said

    def _all_calls(self) -> Sequence[PastCall]:
        return self._calls


def _written_by_a_person(messages: Iterable[Message]) -> list[str]:
    return [each.text for each in messages if each.role == "user" and each.source in (None, "task", "earlier")]


def as_messages(given: EarlierMessages) -> list[Message]:
    """Read Chat Completions dicts. A system message becomes a note, since the agent has its own instructions."""
    messages = []
    for number, each in enumerate(given, 1):
        try:
            messages.append(each if isinstance(each, Message) else _from_chat(each))
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise SetupError(f"Message {number} of the history is not a Chat Completions message: {problem}.") from None
    return messages


def _from_chat(message: Mapping[str, Any]) -> Message:
    role, content = message["role"], message.get("content") or ""
    parts: Any = [{"type": "text", "text": content}] if isinstance(content, str) else content
    text = "\n".join(part["text"] for part in parts if part["type"] != "image_url")
    images = tuple(_image(part["image_url"]["url"]) for part in parts if part["type"] == "image_url")
    if role == "assistant":
        functions = ((call["function"], call["id"]) for call in message.get("tool_calls") or ())
        calls = tuple(ToolCall.parse(function["name"], function.get("arguments"), id) for function, id in functions)
        return Message("assistant", text, calls)
    if role == "tool":
        is_error = message.get("is_error", text.startswith("Error:"))  # the format itself has no such field
        return Message("tool", text, call_id=message["tool_call_id"], is_error=bool(is_error))
    if role not in ("user", "system", "developer"):
        raise ValueError(f"there is no role {role!r}")
    return Message("user", text, images=images, source="earlier" if role == "user" else "note")


def _image(url: str) -> Image:
    if not (match := re.fullmatch(r"data:([\w/+.-]+);base64,(.*)", url, re.S)):
        raise ValueError("an image must be a data: URL")
    return Image(match[1], match[2])


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")):
            return from_json(text)
    return text
