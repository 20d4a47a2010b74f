"""The vendors' SDKs check both sides: the streams that the tests use, and the requests that we send."""

import collections.abc
import json
import types
import typing
from typing import Required

import anthropic
import openai
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from pydantic import BaseModel
from typing_extensions import get_type_hints, is_typeddict

from harness_host import Attachment, ToolCall

PARAMETERS = {
    "openai-chat": CompletionCreateParamsStreaming,
    "openai": ResponseCreateParamsStreaming,
    "anthropic": MessageCreateParamsStreaming,
}
ADD = ("call_1", "add", {"a": 1, "b": 2})


def fits(value, kind):
    """Stricter than pydantic, which ignores unknown keys and leaves an `Iterable` unchecked."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if is_typeddict(kind):
        hints = get_type_hints(kind, include_extras=True)
        required = {key for key, hint in hints.items() if typing.get_origin(hint) is Required}
        has_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_keys and all(fits(each, hints[key]) for key, each in value.items())
    if origin in (Required, typing.Annotated):
        return fits(value, inner[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in inner)
    if origin is typing.Literal:
        return value in inner
    if origin is dict:
        return isinstance(value, dict) and all(fits(each, inner[1]) for each in value.values())
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        return isinstance(value, list) and all(fits(each, inner[0]) for each in value)
    return isinstance(value, (int, float) if kind is float else origin or kind)


def read_by_sdk(provider, url):
    """The text, the calls, and the input and output tokens."""
    options = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
    said = [{"role": "user", "content": "Hi."}]
    if provider == "anthropic":
        with (
            anthropic.Anthropic(base_url=url.removesuffix("/v1"), **options) as client,
            client.messages.stream(model="m", max_tokens=9, messages=said) as stream,
        ):
            final, text = stream.get_final_message(), stream.get_final_text()
        calls = [(each.id, each.name, each.input) for each in final.content if each.type == "tool_use"]
        return text, calls, final.usage.input_tokens + final.usage.cache_read_input_tokens, final.usage.output_tokens
    with openai.OpenAI(base_url=url, **options) as client:
        if provider == "openai":
            with client.responses.stream(model="m", input=said) as stream:
                final = stream.get_final_response()
            calls = [(c.call_id, c.name, json.loads(c.arguments)) for c in final.output if c.type == "function_call"]
            return final.output_text, calls, final.usage.input_tokens, final.usage.output_tokens
        with client.chat.completions.stream(model="m", messages=said) as stream:
            final = stream.get_final_completion()
    message = final.choices[0].message
    calls = [(each.id, each.function.name, json.loads(each.function.arguments)) for each in message.tool_calls]
    return message.content, calls, final.usage.prompt_tokens, final.usage.completion_tokens


def test_we_read_a_stream_as_the_sdk_does(wire, provider):
    stream = wire.says(
        provider, "Ünïcode.", ADD, ("call_2", "draw", {}), thought="Hm.", search=provider != "openai-chat"
    )
    service = wire.serve(stream)

    asked = wire.ask(provider, stream)

    message, usage = asked.reply.message, asked.reply.usage
    calls = [(each.id, each.name, each.arguments) for each in message.calls]
    assert (message.text, calls, usage.input_tokens, usage.output_tokens) == read_by_sdk(provider, service.url)
    assert calls[0] == ADD and usage.cached_tokens == 600
    assert asked.request.path == service.requests[0].path
    assert asked.deltas[0] == ("reasoning", "Hm.")
    assert "".join(text for kind, text in asked.deltas if kind == "text") == "Ünïcode."


def test_attachments_and_an_output_type_fit_the_sdks_types(wire, provider):
    class Count(BaseModel):
        pages: int

    service = wire.serve(wire.says(provider, '{"pages": 1}'))
    task = ["Count.", Attachment("a.png", b"\x89PNG\r\n"), Attachment("a.pdf", b"%PDF-1")]

    assert wire.agent(f"{provider}:gpt-0", service, output_type=Count).run(task).success

    assert fits(service.bodies[0], PARAMETERS[provider])
    assert all(each in json.dumps(service.bodies[0]) for each in ("iVBORw0K", "JVBERi0x", '"json_schema"'))


def test_the_test_kits_server_is_read_by_the_sdk(harness):
    server = harness.serve([["Adding.", ToolCall("add", {"a": 1, "b": 2}, "call_1")]])

    assert read_by_sdk("openai-chat", server.url)[:2] == ("Adding.", [ADD])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.5, "top_p": 0.9, "frequency_penalty": 0.1, "presence_penalty": 0.1, "seed": 1, "stop": ["x"]},
        {"max_output_tokens": 99, "reasoning_effort": "minimal", "reasoning_output": "full", "tool_choice": "add"},
        {"reasoning_effort": "none", "tool_choice": "required", "parallel_calls": False},
        {"reasoning_output": "summary", "tool_choice": "none", "parallel_calls": False},
    ],
)
def test_our_requests_fit_the_sdks_types(wire, provider, options):
    hosted = provider != "openai-chat"  # that protocol's own types know of no reasoning text or search
    first = wire.says(provider, "Adding.", ADD, ("call_2", "draw", {}), thought="Hm." * hosted, search=hosted)
    service = wire.serve(first, wire.says(provider, "", ("call_3", "no such", "{bad")), wire.says(provider, "Done."))
    models = {"web_search": hosted, "web_search_domains": ["example.com"], "cache": "1h"}

    result = wire.agent(provider, service, models, model_options=options).run("Go.")

    assert result.answer == "Done."
    for body in service.bodies:
        assert fits(body, PARAMETERS[provider]), json.dumps(body, indent=1)
    history = "input" if provider == "openai" else "messages"
    assert not fits(body | {history: [{**body[history][-1], "unknown": 1}]}, PARAMETERS[provider])
