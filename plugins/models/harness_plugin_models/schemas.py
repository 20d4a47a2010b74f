"""JSON Schemas in the forms that services accept."""

import re
from dataclasses import replace
from typing import Any

from harness_host import ToolCall, ToolSpec, digest

_ENFORCED = ("type", "enum", "const", "description", "$ref")


class _TooOpen(Exception):
    """The schema allows values that a strict one could not describe."""


def strict(schema: dict[str, Any] | None) -> dict[str, Any] | None:
    """The schema for a service's structured output, or `None` if that would forbid answers that are right.

    Bounds and patterns are left out. The model is told the whole schema, and the host's rule checks it.
    """
    try:
        return _strict(schema) if schema and schema.get("type") == "object" else None
    except _TooOpen:
        return None


def _strict(schema: Any) -> dict[str, Any]:
    if not isinstance(schema, dict):
        raise _TooOpen
    if "$ref" in schema:  # nothing may stand beside it
        return {"$ref": schema["$ref"]}
    result = {key: schema[key] for key in _ENFORCED if key in schema}
    if "$defs" in schema:
        result["$defs"] = {name: _strict(each) for name, each in schema["$defs"].items()}
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        result["anyOf"] = [_strict(each) for each in choices]
    elif schema.get("type") == "object":
        if schema.get("additionalProperties") or not schema.get("properties"):
            raise _TooOpen
        fields = {name: _strict(each) for name, each in schema["properties"].items()}
        result |= {"properties": fields, "required": list(fields), "additionalProperties": False}
    elif schema.get("type") == "array":
        result["items"] = _strict(schema.get("items"))
    elif not result.keys() - {"description"}:
        raise _TooOpen
    return result


def plain_name(name: str) -> str:
    """A parameter's name as Claude accepts it. The digest keeps `$top` and `@top` apart."""
    if re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name):
        return name
    return f"{re.sub(r'[^a-zA-Z0-9_.-]+', '_', name).strip('_')[:56]}_{digest(name)[:6]}"


def with_plain_names(tool: ToolSpec) -> ToolSpec:
    """The tool, with each parameter under its plain name."""
    schema = tool.parameters | {"properties": {plain_name(k): v for k, v in _properties(tool).items()}}
    if isinstance(schema.get("required"), list):
        schema["required"] = [plain_name(name) for name in schema["required"]]
    return replace(tool, parameters=schema)


def with_real_names(call: ToolCall, tools: tuple[ToolSpec, ...]) -> ToolCall:
    """The call, with each argument under the name that its tool declared."""
    real = {plain_name(name): name for tool in tools if tool.name == call.name for name in _properties(tool)}
    return replace(call, arguments={real.get(name, name): value for name, value in call.arguments.items()})


def _properties(tool: ToolSpec) -> dict[str, Any]:
    return tool.parameters.get("properties") or {}
