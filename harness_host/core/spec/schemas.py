"""A tool's parameters: the JSON Schema that the model sees, and the validation of a call against it."""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Annotated, Any, NotRequired

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from harness_host.core.spec.errors import SetupError, ToolError
from harness_host.core.util.spelling import suggest
from harness_host.core.util.text import shorten

_SECTIONS = {"REST": r"^:\w", "EPYDOC": r"^@\w", "NUMPYDOC": r"^-{3}", "GOOGLE": r"^[\w ]+:$"}  # by style
_TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (str, int, float, bool, list, dict)},
    **{"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict, "any": Any},
}


def wants_session(function: Callable[..., Any]) -> bool:
    """Whether a parameter `session` is ours. One annotated as anything else is an ordinary parameter."""
    parameter = inspect.signature(function).parameters.get("session")
    if parameter is None or parameter.annotation is parameter.empty:
        return parameter is not None
    if not isinstance(written := parameter.annotation, str):
        return any(map(_is_our_session, (written, *typing.get_args(written))))
    # A name that is not defined was imported for type checkers alone.
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    is_named = re.search(r"(?<![\w.])(harness_host\.)?Session\b", written)
    return bool(is_named) and ("Session" not in namespace or _is_our_session(namespace["Session"]))


def _is_our_session(kind: Any) -> bool:
    return getattr(kind, "__name__", "") == "Session" and kind.__module__.startswith("harness_host.")


class Parameters:
    def __init__(self, tool: str, function: Callable[..., Any], declared: Any) -> None:
        self._tool, self._function, self._declared = tool, function, declared
        try:
            signature = inspect.signature(function).parameters
        except ValueError:
            raise SetupError(f"Tool {tool} does not say what parameters it has. Wrap it in a function.") from None
        self.takes_session = "session" in signature and wants_session(function)
        self.takes_any = any(p.kind is p.VAR_KEYWORD for p in signature.values())
        self.named = {
            name: p
            for name, p in signature.items()
            if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) and not (name == "session" and self.takes_session)
        }
        self._is_json_schema = isinstance(declared, Mapping) and (
            isinstance(declared.get("properties"), Mapping)
            or "$schema" in declared
            or (declared.get("type") == "object" and "type" not in self.named)
        )

    @cached_property
    def schema(self) -> dict[str, Any]:
        if self._is_json_schema:
            return {"type": "object", "properties": {}, **self._declared}
        try:
            schema: dict[str, Any] = _compact(self._adapter.json_schema())
        except (PydanticUserError, NameError) as error:
            cause = str(error).partition(". ")[0]
            raise SetupError(f"Tool {self._tool} has a parameter whose type JSON cannot carry: {cause}") from None
        schema.pop("description", None)
        if schema.get("additionalProperties") is False:
            del schema["additionalProperties"]  # enforced by `validate`; some services reject the keyword
        return schema

    def accepts(self, name: str) -> bool:
        return self.takes_any or name in self.named or name in self.schema["properties"]

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments for the function. Raises `ToolError` with each bad field and the reason."""
        if self._is_json_schema:
            problems = [(e.absolute_path, e.message) for e in self._validator.iter_errors(arguments)]
            problems += [([name], self._unknown(name)) for name in arguments if not self.accepts(name)]
            if not problems:
                return arguments
        else:
            try:
                return dict(self._adapter.validate_python(arguments))
            except ValidationError as error:
                problems = [
                    (e["loc"], self._unknown(str(e["loc"][0])) if _is_unknown_key(e) else e["msg"])
                    for e in error.errors()
                ]
        lines = (f"{'.'.join(map(str, place)) or 'arguments'}: {shorten(why, 300)}" for place, why in problems[:10])
        raise ToolError(f"Invalid arguments for {self._tool}. " + "; ".join(lines))

    def as_received(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments as the function would have them, defaults included."""
        try:
            return {name: each.default for name, each in self.named.items()} | self.validate(arguments)
        except ToolError:
            return arguments

    def _unknown(self, name: str) -> str:
        return f"no such parameter. {suggest(name, self.schema['properties'])}"

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        # The empty registry keeps a `$ref` from fetching a URL.
        return validators.validator_for(self.schema, Draft202012Validator)(self.schema, registry=Registry())

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        if isinstance(self._declared, type) and issubclass(self._declared, BaseModel):
            return TypeAdapter(self._declared)
        notes = _read_docstring(self._function.__doc__ or "")[1]
        fields: dict[str, Any] = {}
        for name, kind in self._types().items():
            default = self.named[name].default if name in self.named else inspect.Parameter.empty
            extras: dict[str, Any] = {"description": notes[name]} if name in notes else {}
            if isinstance(default, str | int | float) and default != "":
                extras["json_schema_extra"] = {"default": default}
            kind = Annotated[kind, Field(**extras)] if extras else kind
            fields[name] = kind if default is inspect.Parameter.empty else NotRequired[kind]
        config = ConfigDict(extra="allow" if self.takes_any and not self._declared else "forbid")
        return TypeAdapter(with_config(config)(TypedDict("Arguments", fields)))  # type: ignore[operator]

    def _types(self) -> dict[str, Any]:
        if self._declared:
            return {name: self._named_type(name, kind) for name, kind in self._declared.items()}
        # Only the model's parameters are resolved: `Session` may be imported for type checkers alone.
        hints = {name: Any if p.annotation is p.empty else p.annotation for name, p in self.named.items()}
        namespace = getattr(inspect.unwrap(self._function), "__globals__", {})
        return typing.get_type_hints(type("Hints", (), {"__annotations__": hints}), namespace, {}, include_extras=True)

    def _named_type(self, name: str, kind: Any) -> Any:
        if not isinstance(kind, str):
            return kind
        outer, _, item = kind.strip().lower().removesuffix("]").partition("[")
        if outer not in _TYPES:
            raise SetupError(f"Tool {self._tool}: {name} has the unknown type {kind!r}. {suggest(outer, _TYPES)}")
        return list[_TYPES[item]] if outer == "list" and item in _TYPES else _TYPES[outer]  # type: ignore[valid-type]


def _is_unknown_key(error: Any) -> bool:
    return bool(error["type"] == "extra_forbidden" and len(error["loc"]) == 1)


def summary(documented: object) -> str:
    """A docstring without its sections on parameters and results."""
    return _read_docstring(documented.__doc__ or "")[0]


@lru_cache(maxsize=256)
def _read_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """The description, and the note on each parameter."""
    text = inspect.cleandoc(docstring)
    if not (styles := [style for style, start in _SECTIONS.items() if re.search(start, text, re.M)]):
        return text.strip(), {}
    from docstring_parser import DocstringStyle, ParseError, parse

    try:
        parsed = parse(text, DocstringStyle["AUTO" if styles[1:] else styles[0]])  # AUTO tries all four
    except ParseError:
        return text.strip(), {}
    notes = {each.arg_name: " ".join(each.description.split()) for each in parsed.params if each.description}
    return (parsed.description or "").strip(), notes


def _compact(schema: Any) -> Any:
    """Drop what costs tokens and tells the model nothing: titles, and `null` beside an optional value's type."""
    if isinstance(schema, list):
        return [_compact(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    result = {key: value for key, value in schema.items() if key != "title"}
    for key in {"items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties"} & result.keys():
        result[key] = _compact(result[key])
    for key in {"properties", "$defs"} & result.keys():
        result[key] = {name: _compact(value) for name, value in result[key].items()}
    for name, field in result.get("properties", {}).items():
        choices = field.get("anyOf", ())
        if name not in result.get("required", ()) and len(choices) == 2 and choices[1] == {"type": "null"}:
            field.update(field.pop("anyOf")[0])
    return result
