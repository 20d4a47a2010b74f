"""Makes a `Check` of one of a rule's examples: a bare value, or a short conversation."""

import re
from collections.abc import Iterator
from typing import Any

from harness_host import Check, History, Message, Rule, SetupError, ToolCall, as_text, refuse_unknown
from harness_plugin_kit.declared import is_conversation

_KEYS = ("user", "agent", "call", "args", "result", "ok")
_LAST_TURN = {"task": "user", "answer": "agent", "tool_call": "call", "tool_result": "call"}


def check_of(rule: Rule, example: Any) -> Check:
    """What the rule is shown. Raises `SetupError` for a conversation that is malformed."""
    if isinstance(example, Check):
        return example
    return _of_conversation(rule, example) if is_conversation(example) else _of_value(rule, example)


def _of_value(rule: Rule, value: Any) -> Check:
    """A bare value is shown to the rule as coming from the first tool or file in its scope."""
    scope = next(iter((rule.files if rule.on == "file" else rule.tools) or ()), "*")
    name = re.sub(r"\[(.)[^\]]*\]|\{([^,}]*)[^}]*\}|\*+|\?", lambda glob: glob[1] or glob[2] or "x", scope)
    if rule.on == "file":
        path = f"{name}x" if name.endswith("/") else name
        return Check.of_file(path.removeprefix("/"), value if isinstance(value, bytes) else as_text(value).encode())
    if rule.on in ("task", "answer"):
        return Check(rule.on, as_text(value), data=value)
    return Check(rule.on, value, name, value if rule.on == "tool_call" else {})


def _of_conversation(rule: Rule, turns: list[dict[str, Any]]) -> Check:
    """The last turn is judged, and the others are its history."""
    for turn in turns:
        refuse_unknown("A turn of a conversation has no key", turn, _KEYS)
    *earlier, last = turns
    if (wanted := _LAST_TURN.get(rule.on)) not in last:
        raise SetupError(
            f"A conversation for a rule on {rule.on} " + (f"ends with `{wanted}`." if wanted else "is of no use.")
        )
    history = History.from_messages(_messages(turns if rule.on == "task" else earlier))
    if wanted != "call":
        return Check(rule.on, as_text(last[wanted]), data=last[wanted], history=history)
    arguments = last.get("args", {})
    value = arguments if rule.on == "tool_call" else last.get("result")
    return Check(rule.on, value, last["call"], arguments, history=history)


def _messages(turns: list[dict[str, Any]]) -> Iterator[Message]:
    for number, turn in enumerate(turns):
        if "user" in turn:
            yield Message("user", turn["user"])
        if "agent" in turn:
            yield Message("assistant", turn["agent"])
        if "call" in turn:
            yield Message("assistant", "", (ToolCall(turn["call"], turn.get("args", {}), str(number)),))
            yield Message(
                "tool", as_text(turn.get("result", "")), call_id=str(number), is_error=not turn.get("ok", True)
            )
