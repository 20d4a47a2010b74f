"""How tools, calls and results are written for the model, and the grammar that its replies must follow.

It needs only a chat template with system, user and assistant turns, since a small model's often has none for tools.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from harness_host import Message, ModelRequest, ToolCall, ToolSpec

TAG = "tool_call"

_FORM = """To call a tool, reply in exactly this form:
<{tag}>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</{tag}>
Use names and paths exactly as the user wrote them. Never repeat a call.
Once you have the tool results that you need, answer in plain words."""
_NEXT = "If the task is done, tell me the result in plain words. If not, make the next call."
# Without exchanges to imitate, a small model makes up paths, and repeats its last call where it should answer.
_EXAMPLE = (
    Message("user", "Save the opening time from shop.txt in time.txt, and tell me what it is."),
    Message("assistant", calls=(ToolCall("read_file", {"path": "shop.txt"}),)),
    Message("tool", "The shop opens at nine."),
    Message("assistant", calls=(ToolCall("write_file", {"path": "time.txt", "content": "nine"}),)),
    Message("tool", "Created time.txt."),
    Message("assistant", "The shop opens at nine. I saved that in time.txt."),
    Message("user", "Which colour does door.md mention?"),
    Message("assistant", calls=(ToolCall("read_file", {"path": "door.md"}),)),
    Message("tool", "Paint the door green."),
    Message("assistant", "It mentions green."),
    Message("user", "Those were only examples. Here is the real task."),
)
# Fixed spacing leaves no room to pad without end. A keyword that the engine lacks is left to the host's validation.
_JSON_STYLE = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": ", "lenient": True}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def tag_for(added_tokens: Sequence[str]) -> str:
    """The tag around a call. The engine's grammars cannot spell text that is one of the tokenizer's added tokens."""
    return "call" if f"<{TAG}>" in added_tokens else TAG


def messages(
    request: ModelRequest, control_tokens: Sequence[str], show_optional: bool, tag: str = TAG
) -> list[dict[str, str]]:
    """The conversation in alternating turns, which many chat templates insist on."""
    return [
        {"role": role, "content": _inert("\n\n".join(text for _, text in turns), control_tokens)}
        for role, turns in groupby(_turns(request, show_optional, tag), key=lambda turn: turn[0])
    ]


def _inert(text: str, control_tokens: Sequence[str]) -> str:
    """A file that spells out a token such as `<|im_start|>` must not open a turn of its own."""
    for token in control_tokens:
        text = text.replace(token, f"{token[0]} {token[1:]}")
    return text


def _turns(request: ModelRequest, show_optional: bool, tag: str) -> Iterator[tuple[str, str]]:
    if request.system:
        yield "system", request.system
    if request.tools:
        tools = "\n".join(_signature(tool, show_optional) for tool in request.tools)
        yield "system", f"You can call these tools:\n{tools}\n\n{_FORM.format(tag=tag)}"
    for message in (*(_EXAMPLE if request.tools else ()), *_notes_first(request.messages)):
        text = message.text + "\n[An image, which this model cannot see.]" * len(message.images)
        text += "\n[A PDF, which this model cannot read.]" * len(message.documents)
        if message.role == "tool":
            yield "user", f"Result of the call:\n{text}" + ("" if message.is_error else f"\n{_NEXT}")
        elif message.calls:
            calls = ", ".join(_json({"name": call.name, "arguments": call.arguments}) for call in message.calls)
            yield message.role, f"{text}<{tag}>[{calls}]</{tag}>"
        else:
            yield message.role, text


def _notes_first(history: Sequence[Message]) -> Iterator[Message]:
    """A small model acts on what it read last, which should be the task and not a note that came with it."""
    for _, run in groupby(history, key=lambda message: message.role):
        yield from sorted(run, key=lambda message: message.source != "note")


def _signature(tool: ToolSpec, show_optional: bool) -> str:
    """A small model fills each optional parameter that it is shown with a guess. The grammar allows them anyway."""
    required = tool.parameters.get("required", ())
    parameters = (
        (name if name in required else f"{name}?") + ("" if schema == {"type": "string"} else f": {_json(schema)}")
        for name, schema in tool.parameters.get("properties", {}).items()
        if show_optional or name in required
    )
    definitions = f" $defs: {_json(tool.parameters['$defs'])}" if "$defs" in tool.parameters else ""
    return f"- {tool.name}({', '.join(parameters)}): {tool.description}{definitions}"


def grammar(tools: Sequence[ToolSpec], choice: str | None, tag: str = TAG) -> str | None:
    """In Lark: one call of a known tool, with arguments that fit its schema, or an answer with no call in it."""
    if not tools:
        return None
    offered = [tool for tool in tools if choice in (None, "auto", "required", tool.name)]
    replies = [f"call_{index}" for index in range(len(offered))]
    if choice in (None, "auto", "none"):
        replies.append("ANSWER")
    lines = [f"start: {' | '.join(replies)}", rf"ANSWER: /[^<\s](?s:.*)/ & ~/(?s:.*)<{tag}(?s:.*)/"]
    for index, tool in enumerate(offered):
        schema = {"additionalProperties": False, **tool.parameters, "x-guidance": _JSON_STYLE}
        head = f'<{tag}>[{{"name": "{tool.name}", "arguments": '
        lines.append(f"call_{index}: {_json(head)} arguments_{index} {_json(f'}}]</{tag}>')}")
        lines.append(f"arguments_{index}: %json {_json(schema)}")
    return "\n".join(lines)


def is_call(text: str, request: ModelRequest) -> bool:
    """The first character tells, so an answer can be streamed from its start."""
    return bool(request.tools) and text.startswith("<")


def reply(text: str, request: ModelRequest, tag: str = TAG) -> Message:
    """The message that the model's text stands for."""
    if not is_call(text, request):
        return Message("assistant", text)
    head, _, arguments = text.removesuffix(f"}}]</{tag}>").partition('", "arguments": ')
    return Message("assistant", calls=(ToolCall.parse(head.partition('"name": "')[2], arguments),))
