"""A `Model` that makes each request through pydantic-ai's direct API."""

import asyncio
import os
import re
from collections import Counter
from typing import Any, Literal, Self, cast

from pydantic_ai import exceptions
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model as LibraryModel
from pydantic_ai.models import ModelRequestParameters, infer_model
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from harness_host import (
    ErrorCategory,
    Failure,
    Model,
    ModelError,
    ModelOptions,
    ModelReply,
    ModelRequest,
    SetupError,
    Usage,
    shorten,
)
from harness_plugin_bridge.history import to_history, to_message

_STOPS: dict[str | None, Literal["end", "length", "refusal"]] = {
    "stop": "end",
    "tool_call": "end",
    "length": "length",
    "content_filter": "refusal",
}


class BridgedModel(Model):
    """`name` is pydantic-ai's own `PROVIDER:MODEL`."""

    provider = "bridge"

    def __init__(self, name: str) -> None:
        self.name, self._spec = name, f"bridge:{name}"
        self.context_window = self._new_model().context_window  # a missing key or package is reported now
        # A provider's connections belong to one event loop.
        self._models: dict[asyncio.AbstractEventLoop, LibraryModel[Any]] = {}
        self._users: Counter[asyncio.AbstractEventLoop] = Counter()

    def _new_model(self) -> LibraryModel[Any]:
        try:
            return infer_model(self.name)
        except (exceptions.UserError, ImportError, ValueError) as error:
            raise SetupError(f"pydantic-ai cannot serve {self.name}: {_scrubbed(str(error))}") from None

    async def __aenter__(self) -> Self:
        loop = asyncio.get_running_loop()
        if loop not in self._models:
            self._models[loop] = self._new_model()
        self._users[loop] += 1
        await self._models[loop].__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        loop = asyncio.get_running_loop()
        model = self._models[loop]
        self._users[loop] -= 1
        if not self._users[loop]:
            del self._users[loop], self._models[loop]
        await model.__aexit__(None, None, None)

    async def complete(self, request: ModelRequest) -> ModelReply:
        try:
            async with self:
                response = await self._stream(self._models[asyncio.get_running_loop()], request)
        except (exceptions.AgentRunError, exceptions.UserError) as error:
            raise self._failure(error) from None
        if not (stop := _STOPS.get(response.finish_reason)):
            message = f"The reply did not end as it should (its finish reason is {response.finish_reason})."
            raise ModelError(Failure(self.name, message=message), ErrorCategory.UNKNOWN)
        said, usage = to_message(response, self._spec), _usage(response)
        if (
            response.finish_reason == "tool_call" and not said.calls
        ):  # the server dropped a call that it could not parse
            return ModelReply(said, usage, "unreadable", "Your tool call was malformed. Make the call again.")
        return ModelReply(said, usage, stop, model=response.model_name, id=response.provider_response_id)

    async def _stream(self, model: LibraryModel[Any], request: ModelRequest) -> ai.ModelResponse:
        history, size = to_history(request.system, request.messages, self._spec), 0
        async with model_request_stream(
            model,
            history,
            model_settings=_settings(request.options),
            model_request_parameters=_parameters(model, request),
        ) as stream:
            async for event in stream:
                kind, text = _delta(event)
                if (size := size + len(text)) > request.limits.reply_bytes:
                    problem = f"The reply is larger than {request.limits.reply_bytes:,} bytes (limits.reply_bytes)."
                    raise ModelError(Failure(self.name, message=problem), ErrorCategory.PERMANENT)
                if text and kind and (kind == "text" or request.options.reasoning_output != "none"):
                    request.on_delta(kind, text)
            return stream.get()

    def _failure(self, error: Exception) -> ModelError:
        """Without the exception, which may hold the request's headers."""
        failure = Failure(
            self.name.partition(":")[0],
            getattr(error, "status_code", None),
            getattr(error, "provider_error_code", None) or type(error).__name__,
            shorten(_scrubbed(str(error)), 1500),
            retry_after=getattr(error, "retry_after", None),
            should_retry=getattr(error, "provider_retry_hint", None),
        )
        if isinstance(error, exceptions.ModelContextWindowExceededError):
            return ModelError(failure, ErrorCategory.CONTEXT_OVERFLOW)
        return ModelError(failure, ErrorCategory.PERMANENT if isinstance(error, exceptions.UserError) else None)


def _settings(options: ModelOptions) -> ModelSettings:
    same = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
    choice, effort = options.tool_choice, options.reasoning_effort
    settings = {name: getattr(options, name) for name in same} | {
        "max_tokens": options.max_output_tokens,
        "stop_sequences": list(options.stop) if options.stop else None,
        "parallel_tool_calls": options.parallel_calls,
        "tool_choice": choice if choice in (None, "auto", "none", "required") else [choice],
        "thinking": False if effort == "none" else effort,
        "max_retries": 0,  # the host retries
    }
    return cast(ModelSettings, {name: value for name, value in settings.items() if value is not None})


def _parameters(model: LibraryModel[Any], request: ModelRequest) -> ModelRequestParameters:
    tools = [
        ToolDefinition(name=tool.name, description=tool.description, parameters_json_schema=tool.parameters)
        for tool in request.tools
    ]
    schema = request.output_schema or {}
    # Many services cannot call tools while they enforce a schema. The host's rule checks the answer anyway.
    if not tools and schema.get("type") == "object" and model.profile.get("supports_json_schema_output"):
        return ModelRequestParameters(output_mode="native", output_object=OutputObjectDefinition(schema, "answer"))
    return ModelRequestParameters(function_tools=tools)


def _delta(event: ai.ModelResponseStreamEvent) -> tuple[Literal["text", "reasoning"] | None, str]:
    """What the event adds to the reply, and how that is shown."""
    match event.part if isinstance(event, ai.PartStartEvent) else getattr(event, "delta", None):
        case ai.TextPart(content=text) | ai.TextPartDelta(content_delta=text):
            return "text", text
        case ai.ThinkingPart(content=thought) | ai.ThinkingPartDelta(content_delta=str(thought)):
            return "reasoning", thought
        case ai.ToolCallPart(args=str(arguments)) | ai.ToolCallPartDelta(args_delta=str(arguments)):
            return None, arguments
    return None, ""


def _usage(response: ai.ModelResponse) -> Usage:
    used = response.usage
    try:
        cost = float(response.cost().total_price) if response.model_name and used.input_tokens else None
    except (LookupError, ValueError):
        cost = None
    counts = used.input_tokens, used.output_tokens, used.cache_read_tokens, used.cache_write_tokens
    return Usage(*counts, used.output_reasoning_tokens, cost)


def _scrubbed(text: str) -> str:
    """Services quote the key that they refuse, and pydantic-ai's providers read their keys from variables."""
    for name, value in os.environ.items():
        if len(value := value.strip()) >= 8 and re.search("KEY|TOKEN|SECRET", name):
            text = text.replace(value, "[key]")
    return text
