"""Tools, their effects and their results."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, overload

from harness_host.core.spec.errors import SetupError, refuse_unknown
from harness_host.core.spec.messages import Image, ToolSpec
from harness_host.core.spec.records import record
from harness_host.core.spec.schemas import Parameters, summary

EFFECTS = frozenset({"read", "write", "exec", "network"})


@record(frozen=True)
class Action:
    """What one call would do. Approval and modes read this, and so know nothing of particular tools."""

    effects: Collection[str]
    paths: Sequence[str] = ()  # resolved; relative to the workspace when inside it, else absolute
    subjects: Sequence[str] = ()  # what a pattern such as `shell(git *)` is matched against; `…` is unknown text
    opaque: bool = False  # the subjects may not show all that the call does, so no pattern can allow it
    permissions: Sequence[str] = ()  # powers beyond its effects, which only `--allow NAME` or a human grants
    preview: str = ""  # the command or the diff, for a human
    caution: str = ""  # what else that human should know
    fingerprint: str = ""  # of what the preview assumes; an approval lapses if it changes
    harmless: Sequence[str] = ()  # the subjects that would need no approval alone, and so need no allow pattern

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, as the journal keeps them."""
        given = {name: value for name, value in vars(self).items() if value}
        return given | {"effects": sorted(self.effects), "paths": self.paths}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{name: data[name] for name in cls.__dataclass_fields__ if name in data})


@record(frozen=True)
class ToolResult:
    """A tool may return one of these, or just its data."""

    success: bool = True
    data: Any = None  # anything that converts to JSON
    error: str | None = None
    text: str | None = None  # what the model reads, if not the data
    images: Sequence[Image] = ()
    exception: BaseException | None = None  # set by the host if the tool raised


class Tool:
    """Class form of `@tool`: set the attributes and write `execute`, sync or async."""

    name: str = ""
    description: str = ""
    input_schema: Any = None  # `{"city": "str"}`, JSON Schema or a pydantic model; by default, from `execute`
    effects: Collection[str] | None = None  # undeclared means all of them; empty, that only the session is touched
    idempotent: bool = False
    timeout: float | None = None  # seconds; `math.inf` for a tool that keeps its own time
    needs: Collection[str] = ()  # services, such as "files"; a `HarnessAgent` without them is not offered the tool
    lean: bool = True  # whether a plugin's tool is offered under the `lean` setting too
    # Optional parameters that a weak model would misuse. Under `lean`, neither they nor the sentences of the
    # description that name them are shown. They are still accepted.
    advanced: Collection[str] = ()
    # Globs for parameters that do not change what a call does. Calls that differ only in these are the same call.
    incidental: Collection[str] = ("*timeout*",)
    plugin: str = ""

    execute: Callable[..., Any]

    def describe(self, arguments: dict[str, Any], session: Any) -> Action | Awaitable[Action]:
        """Say what a call with these validated arguments would do, without doing it. May raise `ToolError`."""
        return Action(self.declared_effects)

    @cached_property
    def declared_effects(self) -> frozenset[str]:
        return EFFECTS if self.effects is None else frozenset(self.effects)

    @property
    def read_only(self) -> bool:
        return self.declared_effects <= {"read"}

    @property
    def repeatable(self) -> bool:
        return self.read_only or self.idempotent

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters(self.name, self.execute, self.input_schema)

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description or summary(self), self.parameters.schema)

    @property
    def lean_spec(self) -> ToolSpec:
        if not self.advanced:
            return self.spec
        sentences = re.split(r"(?<=\.) ", self.spec.description)
        description = " ".join(each for each in sentences if not {*re.findall(r"\w+", each)} & {*self.advanced})
        shown = {name: each for name, each in self.spec.parameters["properties"].items() if name not in self.advanced}
        return ToolSpec(self.name, description, {**self.spec.parameters, "properties": shown})

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.execute(*arguments, **keywords)

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """`@tool` on a method: each instance gets a tool of its own, bound to it."""
        function = vars(self).get("execute")
        is_method = inspect.isfunction(function) and next(iter(inspect.signature(function).parameters), "") == "self"
        if instance is None or not is_method:
            return self
        bound = copy.copy(self)
        for cached in ("parameters", "spec"):
            vars(bound).pop(cached, None)
        bound.execute = function.__get__(instance)  # type: ignore[union-attr]
        getattr(instance, "__dict__", {})[self._attribute] = bound
        return bound


@overload
def tool(function: Callable[..., Any], /) -> Tool: ...
@overload
def tool(
    *,
    effects: Collection[str] | None = None,
    idempotent: bool = False,
    timeout: float | None = None,
    name: str | None = None,
    describe: Callable[[dict[str, Any], Any], Action | Awaitable[Action]] | None = None,
    needs: Collection[str] = (),
    lean: bool = True,
    advanced: Collection[str] = (),
    incidental: Collection[str] | None = None,
) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **attributes: Any) -> Any:
    """Make a tool of a function, described by its type hints and docstring. The options are those of `Tool`."""

    def wrap(function: Callable[..., Any]) -> Tool:
        made = Tool()
        refuse_unknown("@tool has no option", attributes, {*Tool.__annotations__, "describe"})
        vars(made).update(name=getattr(function, "__name__", ""), execute=function, __doc__=function.__doc__)
        vars(made).update({key: value for key, value in attributes.items() if value is not None})
        return as_tool(made)

    return wrap(function) if function else wrap


def as_tool(given: Tool | Callable[..., Any]) -> Tool:
    """Accept a tool, its class or a plain function, and check what it declares."""
    if isinstance(given, type) and issubclass(given, Tool):
        given = given()
    if not isinstance(given, Tool):
        if not callable(given):
            raise SetupError(f"{given!r} is not a tool. Use a function, `@tool` or a subclass of `Tool`.")
        return tool(given)
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", given.name):
        raise SetupError(f"{given.name!r} cannot name a tool: use 1 to 64 letters, digits, '_' or '-'.")
    if not hasattr(given, "execute"):
        raise SetupError(f"Tool {given.name} has no `execute` method.")
    for option in ("effects", "needs", "advanced", "incidental"):
        if isinstance(value := getattr(given, option), str):
            raise SetupError(f"Tool {given.name}: `{option}` takes a list, as in {option}=[{value!r}].")
    refuse_unknown(f"Tool {given.name} declares the unknown effect", given.declared_effects, EFFECTS)
    return given


@record()
class ToolAdapter:
    """Lets users pass another framework's tools in `tools=`. `adapt` returns `None` for an object that is not its."""

    name: str
    adapt: Callable[[Any], Tool | None]
    plugin: str = ""


class ToolRegistry:
    """Tools by name. It can stand wherever a list of tools does."""

    def __init__(self, tools: Iterable[Tool | Callable[..., Any]] = ()) -> None:
        self._tools: dict[str, Tool] = {}
        for each in tools:
            self.register(each)

    def register(self, given: Tool | Callable[..., Any]) -> Tool:
        new = as_tool(given)
        if self._tools.setdefault(new.name, new) is not new:
            raise SetupError(f"Two tools are named {new.name}. Rename one with `name=`.")
        return new

    def get(self, name: str) -> Tool | None:
        return self._tools.get(name)

    def list_all(self) -> list[Tool]:
        return list(self._tools.values())

    def __iter__(self) -> Iterator[Tool]:
        return iter(self._tools.values())
