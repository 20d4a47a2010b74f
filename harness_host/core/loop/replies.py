"""Mends what any model's reply may have: reasoning or calls in its text, and arguments of the wrong type."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from types import NoneType
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from harness_host.core.loop.written_calls import written_calls
from harness_host.core.spec.messages import ModelReply, ModelRequest, ToolCall
from harness_host.core.util.text import from_json, json_values

_MALFORMED = "Your reply looks like a tool call, but it could not be read, so nothing was run. Make the call again."
_JSON_TYPES = {dict: "object", list: "array", bool: "boolean", int: "integer", float: "number", NoneType: "null"}
_SCALARS = {
    "integer": SchemaValidator(core_schema.int_schema()),
    "number": SchemaValidator(core_schema.float_schema(allow_inf_nan=False)),
    "boolean": SchemaValidator(core_schema.bool_schema()),
}
_DEEPEST = 8  # levels of a schema that are followed; a `$ref` can lead in a circle


def mended(request: ModelRequest, reply: ModelReply) -> ModelReply:
    """The reply as the model meant it. Rules and approvals then see the calls that will really run."""
    text, calls = reply.message.text, reply.message.calls
    if reply.data is not None:  # the provider has read the answer itself
        return reply
    text = _without_reasoning(text)
    if not calls and _may_hold_calls(request, reply, text) and (written := written_calls(text, _parameters(request))):
        text, calls = written.text, written.calls
        reply = replace(reply, stop="end" if calls else "unreadable", problem=None if calls else _MALFORMED)
    elif text == reply.message.text and all(_is_plainly_typed(call, request) for call in calls):
        return reply
    calls = tuple(_with_decoded_arguments(call, request) for call in calls)
    return replace(reply, message=replace(reply.message, text=text, calls=calls))


def _parameters(request: ModelRequest) -> dict[str, Collection[str]]:
    return {tool.name: tool.parameters.get("properties", ()) for tool in request.tools}


def _may_hold_calls(request: ModelRequest, reply: ModelReply, text: str) -> bool:
    is_offered = bool(request.tools) and request.options.tool_choice != "none"
    return is_offered and reply.stop in ("end", "unreadable") and not _is_structured_answer(request, text)


def _is_structured_answer(request: ModelRequest, text: str) -> bool:
    """An answer's own schema may have keys such as `name` and `arguments`."""
    keys = (request.output_schema or {}).get("properties")
    if not keys or text.rstrip().endswith(">"):
        return False
    return any(isinstance(value, dict) and value.keys() <= keys.keys() for value in json_values(text))


def _without_reasoning(text: str) -> str:
    """A server with no reasoning parser leaves the thoughts in the text, and its template may have opened the tag."""
    before, tag, after = text.partition("</think>")
    if before.lstrip().startswith("<think>"):
        return after.lstrip()
    if not tag or "<think>" in before or before.count("```") % 2:
        return text
    if re.match(r" *\r?\n\s*\n", after):  # as chat templates end it
        return after.lstrip()
    line = before.rpartition("\n")[2]
    is_in_quotes = line.count("`") % 2 or (line.count('"') - line.count('\\"')) % 2
    is_in_a_sentence = line.strip() and line.endswith((" ", "'", "(")) and not re.match(r" *\r?\n", after)
    return text if is_in_quotes or is_in_a_sentence else after.lstrip()


def _schema_for(call: ToolCall, request: ModelRequest) -> dict[str, Any]:
    return next((tool.parameters for tool in request.tools if tool.name == call.name), {})


def _is_plainly_typed(call: ToolCall, request: ModelRequest) -> bool:
    """Whether each argument is a single value of just the type that its parameter has, as most are."""
    parameters = _schema_for(call, request).get("properties")
    return isinstance(parameters, dict) and all(
        not isinstance(value, dict | list)
        and isinstance(schema := parameters.get(name), dict)
        and schema.get("type") == _JSON_TYPES.get(type(value), "string")
        for name, value in call.arguments.items()
    )


def _with_decoded_arguments(call: ToolCall, request: ModelRequest) -> ToolCall:
    schema = _schema_for(call, request)
    return replace(call, arguments=_decoded(call.arguments, schema, schema, _DEEPEST)) if schema else call


def _decoded(value: Any, schema: Any, root: dict[str, Any], depth: int) -> Any:
    """`value`, with each part that is not of its schema's type converted to it, where that can be done."""
    if not depth or value is None:
        return value
    choices = list(_choices(schema, root, _DEEPEST))
    types = {kind for each in choices for kind in _types(each)}
    if not _is_of(value, types):
        value = _converted(value, types)
    if isinstance(value, dict):
        return {key: _decoded(item, _schema_of(key, choices), root, depth - 1) for key, item in value.items()}
    if isinstance(value, list) and (items := [each["items"] for each in choices if "items" in each]):
        return [_decoded(item, {"anyOf": items}, root, depth - 1) for item in value]
    return value


def _schema_of(key: str, objects: list[dict[str, Any]]) -> dict[str, Any]:
    """What any of the objects' schemas allows under that key."""
    named: list[dict[str, Any]]
    named = [each["properties"] if isinstance(each.get("properties"), dict) else {} for each in objects]
    schemas = (known.get(key, each.get("additionalProperties")) for known, each in zip(named, objects, strict=True))
    return {"anyOf": [each for each in schemas if each]}


def _is_of(value: Any, types: set[str]) -> bool:
    kind = _JSON_TYPES.get(type(value), "string")
    return "any" in types or kind in types or (kind == "integer" and "number" in types)


def _converted(value: Any, types: set[str]) -> Any:
    """A tool's validation takes "True" or 1 for true, and "5_00" for 500. A rule must see what the tool will get."""
    with suppress(ValueError, RecursionError):
        if isinstance(value, str) and _is_of(parsed := from_json(value), types):
            return parsed
    for kind in filter(types.__contains__, _SCALARS):
        with suppress(ValueError):
            return _SCALARS[kind].validate_python(value)
    return value


def _choices(schema: Any, root: dict[str, Any], depth: int) -> Iterator[dict[str, Any]]:
    """The plain schemas behind references and unions."""
    if not depth or not isinstance(schema, dict):
        yield {}
    elif isinstance(reference := schema.get("$ref"), str):
        target: Any = root
        for part in reference.split("/")[1:]:
            target = target.get(part) if isinstance(target, dict) else None
        yield from _choices(target, root, depth - 1)
    elif "type" not in schema and (key := next(filter(schema.__contains__, ("anyOf", "oneOf", "allOf")), None)):
        for each in schema[key] if isinstance(schema[key], list) else ():
            yield from _choices(each, root, depth - 1)
    else:
        yield schema


def _types(schema: dict[str, Any]) -> list[str]:
    kind = schema.get("type", "object" if "properties" in schema else "any")
    return [str(each) for each in kind] if isinstance(kind, list) else [str(kind)]
