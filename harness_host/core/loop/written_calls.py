"""Finds the tool calls that a model wrote into its text, because its server did not parse them."""

import ast
import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from harness_host.core.spec.messages import ToolCall

_NAME_KEYS = ("name", "tool", "tool_name", "function", "action")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "action_input", "tool_input")
_OTHER_KEYS = ("id", "call_id", "index", "type", "thought")
_ENVELOPES = ("tool_calls", "tool_call", "function_call")
_MOST_FAILURES = 1000  # each costs a pass over the text
_MOST_ENDS = 10
_PYTHON_START = r"[\[\s]*\{\s*'(?:name|type|tool|function)'"
_PYTHON_END = r"(?m)[}\]](?=[ \t]*(?:$|<|```))"

_WRAPPER = r"</?(?:\w+:)?(?:tool_calls?|function_calls?|tool_use|tools)>|\[TOOL_CALLS\]|<\|\w+\|>"
_OPENING = (
    r"(?P<fence>```)|(?P<quoted>`[^`\n]+`|^>.*)"
    r"|(?:<function=|<invoke name=\"|\[TOOL_CALLS\](?=[\w.-]+\[ARGS\])|<tool_call>\s*(?=[\w.-]+\s*<arg_key>))"
    r"(?P<name>[\w.-]+)(?:\"?>|\[ARGS\])?"
    r"|(?P<json>(?:\[\s*)?\{(?=\s*[\"']))"
)
_PARAMETER = (
    r"(?s)\s*(?:<parameter name=\"([^\">]+)\"[^>]*>|<parameter=([^>]+)>|<arg_key>([^<]+)</arg_key>\s*<arg_value>)"
    r"\n?(.*?)\n?</(?:parameter|arg_value)>"
)
_BETWEEN_CALLS = rf"[\s,;]|{_WRAPPER}|```\w*|</function>|</invoke>"
# Forms that are recognised and not read. TOOL stands for the name of an offered tool.
_IN_OTHER_TAGS = (
    r"<[^<>\n]{0,20}(?:tool.?(?:call|use|code)|function(?:_call|\b)|invoke|\|channel\|)"
    r"(?:\S|\s(?![a-z]+ )){0,100}?\bTOOL\b"
    r"|^<TOOL(?:>\s*[<{]| \w+=)|^Action: *TOOL\s+Action Input:"
)
_IN_PYTHON = r"(?:\A\s*\[|```tool_(?:code|call)\s+(?:print\()?(?:\w+\.)?)TOOL\((?:\w+ ?=|\))"

Tools = Mapping[str, Collection[str]]  # the offered tools, each with the names of its parameters


class Written(NamedTuple):
    """What a reply says before its calls, and the calls. With none, they could not be read."""

    text: str
    calls: tuple[ToolCall, ...] = ()


def written_calls(text: str, tools: Tools) -> Written | None:
    """The calls that `text` ends in, or `None` if it is an answer. An answer may quote a call and go on."""
    calls: list[ToolCall] = []
    start = position = failures = 0
    while failures < _MOST_FAILURES and (opening := re.compile(_OPENING, re.M).search(text, position)):
        if opening["fence"] or opening["quoted"]:
            position = opening.end()
            continue
        if not (calls and _only_markup(text, position, opening.start())):
            calls, start = [], opening.start()
        # Within a sentence, an object that only names a tool is no attempt at a call.
        meant = {} if re.search(r"\S \Z", text[max(start - 2, 0) : start]) else tools
        found, position = _read_tagged(text, opening) if opening["name"] else _read_json(text, opening.start(), meant)
        is_tagged = bool(opening["name"]) or text[max(start - 40, 0) : start].rstrip().endswith("<tool_call>")
        if found is None and (is_tagged or _names_a_tool(text, opening.start(), tools)) and _ends_in_it(text, position):
            return Written(text)
        if found:
            calls += found
        else:
            calls, failures = [], failures + (found is None)
        if calls and _only_markup(text, position, len(text), also=r'[}\]"]') and any(c.name in tools for c in calls):
            is_sound = _only_markup(text, position, len(text)) and all(c.name in tools and not c.problem for c in calls)
            return Written(_without_markup(text[:start]), tuple(calls)) if is_sound else Written(text)
    return Written(text) if _is_set_in_tags(text) or _ends_in_another_form(text, tools) else None


def _ends_in_another_form(text: str, tools: Tools) -> bool:
    """Whether the reply ends in a call to an offered tool, in a model's own markup that is not read here."""
    names, text = f"(?:{'|'.join(map(re.escape, tools))})", text.rstrip()
    if text.endswith((")]", ")\n```")) and re.search(_IN_PYTHON.replace("TOOL", names), text):
        return True
    unquoted = re.sub(r"(?ms)^```.*?(?:^```|\Z)|`[^`\n]+`|^>[^\n]*", " quoted ", text)
    return unquoted.endswith((">", "}")) and bool(re.search(_IN_OTHER_TAGS.replace("TOOL", names), unquoted, re.M))


def _is_set_in_tags(text: str) -> bool:
    """Whether the reply opens with a call's tag, or ends in a block of such tags, whatever is inside."""
    opens = re.match(r"\s*<tool_call>(?! +[a-z]+ )", text)
    closes = text.rstrip().endswith(("</tool_call>", "</function>", "</invoke>", "</function_calls>"))
    return bool(opens or (closes and re.search(r"(?m)^<(tool_call>|function=|invoke )", text)))


def _read_json(text: str, start: int, tools: Tools) -> tuple[list[ToolCall] | None, int]:
    """The calls in the JSON value at `start`, or `None` if it is broken; and where reading ended."""
    try:
        value, end = _decode(text, start)
    except json.JSONDecodeError as error:
        return None, max(error.pos, start + 1)
    except (ValueError, RecursionError):
        return None, len(text)
    value = next((value[key] for key in _ENVELOPES if key in value), value) if isinstance(value, dict) else value
    calls = [_as_call(each, tools) for each in (value if isinstance(value, list) else [value])]
    return [call for call in calls if call] if all(calls) else [], end


def _as_call(value: Any, tools: Tools) -> ToolCall | None:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):
        value = value["function"]
    if not isinstance(value, dict):
        return None
    if len(value) == 1 and (name := next(iter(value))) in tools and isinstance(value[name], dict):
        return (
            ToolCall(name, {}, problem="It is not in the form of a call.") if {*value[name]} <= {*tools[name]} else None
        )
    names, arguments = ([value[key] for key in keys if key in value] for keys in (_NAME_KEYS, _ARGUMENT_KEYS))
    if not (names and isinstance(names[0], str)):
        return None
    name, others = names[0].removeprefix("functions."), value.keys() - {*_NAME_KEYS, *_ARGUMENT_KEYS, *_OTHER_KEYS}
    if len(names) == len(arguments) == 1 and not others:
        return ToolCall.parse(name, arguments[0])
    if name in tools and all(key in tools[name] for key in others):
        return ToolCall(name, {}, problem="Its arguments are missing, or stand beside its name.")
    return None  # such as a tool's definition, which has a description


def _read_tagged(text: str, opening: re.Match[str]) -> tuple[list[ToolCall] | None, int]:
    """A name in a tag, and then one JSON object, or a tag for each parameter."""
    arguments, end = dict[str, Any](), opening.end()
    if brace := re.compile(r"\s*(?=\{)").match(text, end):
        try:
            arguments, end = _decode(text, brace.end())
        except (ValueError, RecursionError):
            return None, end
        return [ToolCall(opening["name"], arguments)], end
    while parameter := re.compile(_PARAMETER).match(text, end):
        arguments[parameter[1] or parameter[2] or parameter[3]], end = parameter[4], parameter.end()
    is_closed = re.compile(r"\s*</(function|invoke|tool_call)>").match(text, end)
    return [ToolCall(opening["name"], arguments)] if is_closed else None, end


def _decode(text: str, start: int) -> tuple[Any, int]:
    """The JSON value at `start`, and its end. A model whose tools were shown in Python's quotes may answer in them."""
    if re.compile(_PYTHON_START).match(text, start):
        for end in islice(re.compile(_PYTHON_END).finditer(text, start), _MOST_ENDS):
            with suppress(SyntaxError, ValueError, TypeError, MemoryError):
                return json.loads(json.dumps(ast.literal_eval(text[start : end.end()]), allow_nan=False)), end.end()
    return json.JSONDecoder(strict=False, parse_constant=lambda _: None).raw_decode(text, start)


def _names_a_tool(text: str, start: int, tools: Tools) -> bool:
    name_key, arguments_key = "|".join(_NAME_KEYS), "|".join(_ARGUMENT_KEYS)
    head = rf"[\[\s]*\{{\s*.(?:{name_key}).\s*:\s*.([\w.-]+).\s*,?\s*.(?:{arguments_key})\b"
    named = re.compile(head).match(text, start)
    return bool(named and named[1] in tools)


def _ends_in_it(text: str, position: int) -> bool:
    """Whether no prose follows a call that is broken at `position`: it closes the reply, or it never closes."""
    rest = text[position:].rstrip()
    return rest.endswith(("}", "]", ">", "```")) or not re.search(r"\}|</\w+>|[.!?]\Z", rest)


def _only_markup(text: str, start: int, end: int, also: str = r"\s") -> bool:
    return re.compile(rf"(?:{_BETWEEN_CALLS}|{also})*+").fullmatch(text, start, end) is not None


def _without_markup(prose: str) -> str:
    """Without the tags and the fence that opened the calls."""
    head, tail = prose[:-200], prose[-200:]
    return (head + re.sub(rf"(?:\s*(?:{_WRAPPER}|```\w*))+\s*\Z", "", tail)).strip()
