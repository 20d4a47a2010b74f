"""A conversation with a model, in no provider's dialect."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, Literal, Self

from harness_host.core.spec.config import Limits, ModelOptions
from harness_host.core.spec.records import record
from harness_host.core.util.text import from_json, to_json


@record(frozen=True, slots=True)
class Image:
    """A picture in a message or in a tool's result."""

    media_type: str
    base64: str


@record(frozen=True, slots=True)
class Document:
    """A PDF in a user's message."""

    name: str
    media_type: str
    base64: str


@record(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. A call with a `problem` is never run: the model is told the problem instead."""

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    id: str = ""  # the host replaces one that is empty, long or already used
    problem: str | None = None
    provider_data: dict[str, Any] | None = None

    @classmethod
    def parse(cls, name: str, arguments: Any, id: str = "", provider_data: dict[str, Any] | None = None) -> Self:
        """A call from arguments as services send them: JSON text, an object, or nothing."""
        try:
            value = from_json(arguments.strip() or "{}") if isinstance(arguments, str) else arguments
            if isinstance(value, str) and value.lstrip().startswith("{"):  # encoded twice
                value = from_json(value)
        except (ValueError, RecursionError) as error:
            return cls(name, {}, id, f"The arguments are not valid JSON ({error}).", provider_data)
        if value is not None and not isinstance(value, dict):
            return cls(name, {}, id, "The arguments must be a JSON object.", provider_data)
        return cls(name, value or {}, id, None, provider_data)


@record(frozen=True, slots=True)
class Message:
    """One entry of a conversation: what the user said, a reply with its calls, or the result of one call."""

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str | None = None
    is_error: bool = False
    images: tuple[Image, ...] = ()
    source: str | None = None  # of a user message: task, note, feedback, sent, earlier or summary
    provider_data: dict[str, Any] | None = None  # opaque; stored, and handed back unchanged
    documents: tuple[Document, ...] = ()
    # Messages never change, so a provider or plugin may keep its encoding or size here. It is not stored.
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    def to_dict(self) -> dict[str, Any]:
        data = _set_fields(self, "role", "text", "call_id", "is_error", "images", "source", "provider_data")
        if self.documents:
            data["documents"] = self.documents
        if self.calls:
            data["calls"] = [_set_fields(c, "id", "name", "arguments", "problem", "provider_data") for c in self.calls]
        return data

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        calls = tuple(ToolCall(**{"name": "", **call}) for call in data.get("calls", ()))
        images = tuple(Image(**image) for image in data.get("images", ()))
        documents = tuple(Document(**document) for document in data.get("documents", ()))
        return cls(**{**data, "calls": calls, "images": images, "documents": documents})


def _set_fields(owner: object, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(owner, name))}


def unpaired(messages: Sequence[Message]) -> str | None:
    """Say what is wrong, unless every call is directly followed by exactly one result."""
    waiting: set[str | None] = set()
    for message in messages:
        if message.role == "tool":
            if message.call_id not in waiting:
                return f"the result for {message.call_id} follows no open call"
            waiting.remove(message.call_id)
        elif waiting:
            break
        else:
            waiting = {call.id for call in message.calls}
    return f"call {waiting.pop()} has no result" if waiting else None


@record(frozen=True)
class Usage:
    """The tokens and the cost of model calls. Usages add up with `+`."""

    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0  # reasoning included
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None  # in US dollars, where the price is known

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        costs = [part.cost for part in (self, other) if part.total_tokens or part.cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            sum(filter(None, costs)) if costs and None not in costs else None,  # a part of it would mislead
        )


@record(frozen=True, slots=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]


@record(frozen=True, slots=True)
class ModelRequest:
    """All that one model call is given."""

    model: Model
    system: str
    messages: Sequence[Message]
    tools: tuple[ToolSpec, ...] = ()  # the same tuple at every step of a run, so its encoding can be kept
    options: ModelOptions = field(default_factory=ModelOptions)
    limits: Limits = field(default_factory=Limits)
    purpose: str = "step"  # anything else is a plugin's own call, outside the history
    on_delta: Callable[[Literal["text", "reasoning"], str], None] = lambda kind, text: None
    output_schema: dict[str, Any] | None = None  # JSON Schema of the final answer, for services that can enforce it


@record(frozen=True, slots=True)
class ModelReply:
    """What a model call returns. `stop` says how the reply ended.

    `end`: with an answer or with calls. `length`: cut off. `pause`: the service has work of its own to finish, so the
    next request adds nothing but the results of the reply's calls.
    `refusal`: declined or filtered. `unreadable`: not in the agreed form, which `problem` explains to the model.
    """

    message: Message
    usage: Usage = field(default_factory=Usage)
    stop: Literal["end", "length", "pause", "refusal", "unreadable"] = "end"
    problem: str | None = None
    data: Any = None  # a structured answer
    sources: Sequence[dict[str, str]] = ()  # each with `url` and `title`
    model: str | None = None  # as the service names it
    id: str | None = None


class Model:
    """One model at one service. It serves many runs at once, each inside `async with model`."""

    provider: str = ""
    name: str = ""
    context_window: int | None = None  # read after `__aenter__`
    parameters: int | None = None  # how many it has, if that is known; read after `__aenter__`
    price_rises_above: int | None = None  # the size of request, in tokens, past which each token costs more

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Make one attempt, and raise `ModelError` if it fails. The host retries."""
        raise NotImplementedError

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        return None


@record()
class ModelProvider:
    """Serves the model specs `NAME` and `NAME:MODEL`."""

    name: str
    create: Callable[[str, str | None], Model]  # given MODEL and the base URL; raises `SetupError`
    default: Callable[[], str | None] = lambda: None  # a whole spec to use when none is set, if a key allows one
    priority: int = 0  # the lowest is asked for its default first
    plugin: str = ""


def estimated_usage(request: ModelRequest, reply: Message) -> Usage:
    """For a service that reports none: a token for every four bytes."""
    prompt = len(request.system.encode(errors="replace")) + len(to_json(request.tools))
    return Usage((prompt + sum(map(_size, request.messages))) // 4, _size(reply) // 4 + 1)


def _size(message: Message) -> int:
    if (size := message.cache.get("bytes")) is None:
        size = message.cache["bytes"] = len(to_json([message.text, message.calls]).encode())
    return int(size)
