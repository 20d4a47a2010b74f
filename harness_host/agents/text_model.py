"""Makes a model of any function from a prompt to a reply, by asking for tool calls as JSON text."""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from harness_host.core.spec.failures import ErrorCategory, Failure, ModelError
from harness_host.core.spec.messages import Message, Model, ModelReply, ModelRequest, ToolCall, ToolSpec
from harness_host.core.util.calling import call
from harness_host.core.util.text import as_text, from_json, json_values, to_json

_FORM = """Reply with one JSON object and nothing else. To use a tool:
{"thought": "why", "action": "TOOL_NAME", "action_input": {"parameter": "value"}}
When you are done:
{"thought": "why", "action": "final_answer", "action_input": "your answer"}"""
_LABEL = re.compile(
    r"^[ \t>*#_-]*(action[ _]input|action|final[ _]answer|observation|thought)[*_ ]*[:：][*_]*", re.I | re.M
)


class TextModel(Model):
    """A `Model` made of any function from a prompt to a reply. It is asked to write its tool calls as JSON."""

    provider = "llm_call"

    def __init__(self, function: Callable[[str], str | Awaitable[str]]) -> None:
        self._function, self.name = function, getattr(function, "__name__", "function")

    async def complete(self, request: ModelRequest) -> ModelReply:
        text = await call(self._function, _prompt(request))
        if not isinstance(text, str) or len(text) > request.limits.reply_bytes:
            problem = f"llm_call must return text of at most {request.limits.reply_bytes:,} bytes (limits.reply_bytes)."
            raise ModelError(Failure(message=problem), ErrorCategory.PERMANENT)
        if request.purpose != "step":
            return ModelReply(Message("assistant", text))
        return read_reply(text, request.tools)


def _prompt(request: ModelRequest) -> str:
    tools = "\n".join(f"- {t.name}: {t.description} Parameters: {to_json(t.parameters)}" for t in request.tools)
    head = [request.system, tools and f"Tools:\n{tools}", _FORM] if request.purpose == "step" else [request.system]
    return "\n\n".join(filter(None, [*head, *map(_rendered, request.messages)]))


def _rendered(message: Message) -> str:
    if message.role != "assistant":
        unseen = (
            "\n[An image or a PDF is left out: only text can be shown.]" if message.images or message.documents else ""
        )
        return f"{'User' if message.role == 'user' else 'Observation'}: {message.text}{unseen}"
    actions = (to_json({"thought": message.text, "action": c.name, "action_input": c.arguments}) for c in message.calls)
    return "Assistant: " + ("\n".join(actions) or (message.provider_data or {}).get("written", message.text))


def read_reply(text: str, tools: tuple[ToolSpec, ...]) -> ModelReply:
    """The first action in the text. What follows it was written without its result, and is ignored."""
    visible = text
    if not text.lstrip().startswith("{"):
        visible = re.sub(r"(?is)\A.*?</think(?:ing)?>|<think(?:ing)?>.*?(?:</think(?:ing)?>|\Z)", "", text)
    thought, action, given = _first_action(visible, any(tool.name == "submit_plan" for tool in tools))
    is_final = action and re.fullmatch(r"final[ _]?answer", action, re.I)
    if is_final and given in (None, "", {}):  # harnessloop's form has the answer in the thought
        given = thought.strip()
    if is_final and given != "":
        sole = next(iter(given.values())) if isinstance(given, dict) and given.keys() == {"answer"} else given
        return ModelReply(Message("assistant", as_text(sole), provider_data={"written": visible.strip()}), data=given)
    if not action or action.lower().startswith("final"):
        problem = f"Your reply was not understood. {_FORM}"
        return ModelReply(Message("assistant", visible.strip()), stop="unreadable", problem=problem)
    parameters = next((list(tool.parameters["properties"]) for tool in tools if tool.name == action), [])
    is_bare = given not in (None, "") and not isinstance(given, dict) and not str(given).lstrip().startswith("{")
    if is_bare and len(parameters) == 1:
        given = {parameters[0]: given}
    return ModelReply(Message("assistant", thought, calls=(ToolCall.parse(action, given),)))


def _first_action(text: str, may_plan: bool) -> tuple[str, str | None, Any]:
    labels = list(_LABEL.finditer(text))
    sections = [
        (label[1].lower().replace("_", " "), text[label.end() : following.start() if following else None].strip())
        for label, following in zip(labels, [*labels[1:], None], strict=False)
    ]
    first = next((index for index, (label, _) in enumerate(sections) if label in ("action", "final answer")), None)
    if first is not None and not any(_is_action(value) for value in json_values(text[: labels[first].start()])):
        label, body = sections[first]
        if label == "final answer":
            if any(later == "action input" for later, _ in sections[first:]):  # it had not finished after all
                return "", None, None
            return "", label, text[labels[first].end() :].strip()
        if name := re.fullmatch(r"[`\"'*\[]*([\w -]+?)[`\"'*\].]*", body):
            given = next((body for label, body in sections[first + 1 : first + 2] if label == "action input"), "")
            return sections[0][1] if first else "", name[1], _value(given)
    for value in json_values(text):
        action = value[0] if isinstance(value, list) and value else value
        if _is_action(action):
            return as_text(action.get("thought") or ""), action["action"].strip(), action.get("action_input")
        steps = value.get("steps", value.get("plan")) if isinstance(value, dict) else value
        if may_plan and isinstance(steps, list) and steps and all(isinstance(step, dict) for step in steps):
            return "", "submit_plan", {"steps": steps}
    return "", None, None


def _is_action(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("action"), str)):
        return False
    return value["action"] != "TOOL_NAME" and value.get("action_input") != "your answer"  # else it quotes the form


def _value(text: str) -> Any:
    bare = re.sub(r"\A```\w*|```\Z", "", text).strip("` \n")
    try:
        return from_json(bare)
    except (ValueError, RecursionError):
        return next(json_values(bare), bare) if bare.startswith("{") else bare
