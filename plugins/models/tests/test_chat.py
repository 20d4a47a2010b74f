"""Chat Completions, as servers really speak it."""

import json

import jsonschema
import pytest

from harness_host import Image, Message, ModelError, ToolCall, Usage

A, B = '{"a": 1}', '{"a": 2}'


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def piece(index=None, id=None, name=None, arguments=None, **more):
    call = {"id": id, "function": {"name": name, "arguments": arguments}, **more}
    return delta(tool_calls=[call if index is None else call | {"index": index}])


STOP = delta("stop")
TWO_CALLS = {
    "interleaved": [piece(0, "x", "add", A[:3]), piece(1, "y", "add", B), piece(0, arguments=A[3:])],
    "no index": [piece(None, "x", "add", A[:3]), piece(arguments=A[3:]), piece(None, "y", "add", B)],
    "no index, by id": [piece(None, "x", "add"), piece(None, "y", "add", B), piece(None, "x", arguments=A)],
    "all at index 0": [piece(0, "x", "add", A), piece(0, "y", "add", B)],
    "empty id and name": [piece(0, "x", "add", ""), piece(0, "", "", A), piece(1, "y", "add"), piece(1, "", "", B)],
    "id and name repeated": [piece(0, "x", "add", A[:3]), piece(0, "x", "add", A[3:]), piece(1, "y", "add", B)],
    "no id": [piece(0, "", "add", A), piece(1, "", "add", B)],
    "no id or index": [piece(None, "", "add", A), piece(None, "", "add", B)],
    "one id": [piece(0, "x", "add", A), piece(1, "x", "add", B)],
    "one id and index": [piece(0, "x", "add", A), piece(0, "x", "add", B)],
    "objects": [piece(0, "x", "add", {"a": 1}), piece(1, "y", "add", {"a": 2})],
    "idle chunks": [{"choices": []}, {"choices": [{}]}, piece(1, "x", "add", A), {}, piece(2, "y", "add", B)],
}


@pytest.mark.parametrize("pieces", TWO_CALLS.values(), ids=TWO_CALLS)
def test_calls_are_told_apart(wire, pieces):
    reply = wire.ask("openai-chat", [*pieces, STOP]).reply  # and `stop`, despite the calls

    assert [(c.name, c.arguments, c.problem) for c in reply.message.calls] == [("add", {"a": n}, None) for n in (1, 2)]
    assert reply.stop == "end"


def test_empty_and_reused_ids_and_bad_arguments_are_never_replayed(wire):
    sum_of = json.dumps({"a": 1, "b": 2})
    first = [piece(0, "", "add", sum_of), piece(1, "x", "add", sum_of), piece(2, "x", "draw", ""), STOP]
    second = [piece(0, "x", "add", '{"a": 1,'), piece(1, "y" * 60, "no such", "{}"), STOP]
    service = wire.serve(first, second, wire.says("openai-chat", "Done."))

    assert wire.agent("openai-chat", service).run("Go.").answer == "Done."

    messages = service.bodies[2]["messages"]
    calls = [call for message in messages for call in message.get("tool_calls", ())]
    results = {each["tool_call_id"]: each["content"] for each in messages if each["role"] == "tool"}
    assert [call["id"] for call in calls] == list(results) and all(results)
    assert [call["function"]["arguments"] for call in calls[2:]] == ["{}"] * 3
    assert calls[4]["function"]["name"] == "no_such"
    assert list(results.values())[:3] == ["3", "3", "A chart."] and "not valid JSON" in results[calls[3]["id"]]


@pytest.mark.parametrize("finish", ["length", "tool_calls"])
def test_a_call_cut_at_the_cap_is_not_run_whatever_the_label(wire, finish):
    cut = [piece(0, "x", "draw", ""), delta(finish), {"choices": [], "usage": {"completion_tokens": 50}}]
    service = wire.serve(cut, wire.says("openai-chat", "Done."))

    wire.agent("openai-chat", service, model_options={"max_output_tokens": 50}).run("Go.")

    assert "cut off" in service.bodies[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("chunk", "usage"),
    [
        ({"choices": [{"usage": {"prompt_tokens": 9, "completion_tokens": 2}}]}, Usage(9, 2)),
        ({"usage": {"prompt_tokens": 9, "prompt_cache_hit_tokens": 4, "prompt_tokens_details": None}}, Usage(9, 0, 4)),
        ({"usage": {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 20}}, Usage(9, 11, reasoning_tokens=9)),
        ({"usage": {"prompt_tokens": 9, "prompt_tokens_details": {"cache_write_tokens": 5}}}, Usage(9, 0, 0, 5)),
    ],
)
def test_usage_after_the_finish_reason(wire, chunk, usage):
    assert wire.ask("openai-chat", [delta(content="Hi."), STOP, chunk, "[DONE]"]).reply.usage == usage


@pytest.mark.parametrize(
    ("chunks", "text", "stop"),
    [
        ([delta(content="\ud83d"), delta(content="\ude00"), STOP], "😀", "end"),
        ([delta(content="Yes."), delta("EOS")], "Yes.", "end"),
        ([delta(content="So"), delta("function_call_filter: MALFORMED_FUNCTION_CALL")], "So", "unreadable"),
        ([delta(content="So"), delta("content_filter: OTHER")], "So", "refusal"),
        ([delta(content=[{"type": "thinking"}, {"type": "text", "text": "Yes."}]), STOP], "Yes.", "end"),
        ([delta(refusal="No."), STOP], "No.", "refusal"),
        ([delta("content_filter")], "", "refusal"),
    ],
)
def test_text_and_endings(wire, chunks, text, stop):
    reply = wire.ask("openai-chat", chunks).reply

    assert (reply.message.text, reply.stop) == (text, stop)


def test_a_server_that_does_not_stream(wire):
    calls = [{"id": "", "function": {"name": "add", "arguments": each}} for each in (A, B)]
    whole = {"choices": [{"message": {"content": "Hi.", "tool_calls": calls}, "finish_reason": "tool_calls"}]}

    message = wire.ask("openai-chat", (200, whole)).reply.message

    assert (message.text, [call.arguments for call in message.calls]) == ("Hi.", [{"a": 1}, {"a": 2}])


@pytest.mark.parametrize(
    "ending",
    [
        [],
        ["[DONE]"],
        [delta("error")],
        [delta("network_error")],
        [{"error": {"code": 502, "message": "Upstream died"}, "choices": [{"finish_reason": "error"}]}],
        [{"choices": [{"error": {"message": "Upstream died"}, "finish_reason": "stop"}]}],
        ["{not json"],
        ["[" * 5000],
        [{"choices": "none"}],
    ],
)
def test_a_broken_stream_is_never_an_answer(wire, ending):
    with pytest.raises(ModelError):
        wire.ask("openai-chat", [delta(content="The answer is"), *ending])


def replayed(wire, provider, *chunks, then=None):
    message = wire.ask(provider, [*chunks, STOP]).reply.message
    history = [Message("user", "Go."), Message.from_dict(message.to_dict()), Message("tool", "3", call_id="x")]
    return wire.ask(then or provider, [STOP], history).body["messages"][2]


def test_deepseek_gets_its_reasoning_back_even_when_there_was_none(wire):
    call = piece(0, "x", "add", A)
    thoughts = delta(reasoning_content="One, "), delta(reasoning_content="two.")

    assert replayed(wire, "deepseek", *thoughts, call)["reasoning_content"] == "One, two."
    assert replayed(wire, "deepseek", call)["reasoning_content"] == ""
    assert replayed(wire, "vllm", *thoughts, call, then="deepseek")["reasoning_content"] == ""
    assert "reasoning_content" not in replayed(wire, "deepseek", *thoughts, call, then="gemini")


def test_reasoning_sent_twice_is_taken_once(wire):
    assert wire.ask("vllm", [delta(reasoning="Hm.", reasoning_content="Hm."), STOP]).deltas == [("reasoning", "Hm.")]
    assert wire.ask("ollama", [delta(reasoning="Hm."), STOP], reasoning_output="none").deltas == []


def test_gemini_gets_its_signature_back_or_the_marker_for_none(wire):
    signed = {"google": {"thought_signature": "sealed"}}
    chunks = piece(None, "x", "add", A), piece(extra_content=signed), piece(None, "y", "add", B)

    own = replayed(wire, "gemini", *chunks)["tool_calls"]
    foreign = replayed(wire, "vllm", *chunks, then="gemini")["tool_calls"]

    assert [call.get("extra_content") for call in own] == [signed, None]
    assert foreign[0]["extra_content"]["google"]["thought_signature"] == "skip_thought_signature_validator"
    assert "extra_content" not in replayed(wire, "gemini", *chunks, then="vllm")["tool_calls"][0]


def test_openrouter_gets_its_reasoning_details_back_whole(wire):
    text, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "z", "index": 1}
    details = [text | {"text": "One, ", "signature": ""}, text | {"text": "two."}, text | {"signature": "s"}, sealed]

    message = replayed(wire, "openrouter", *(delta(reasoning="…", reasoning_details=[each]) for each in details))

    assert message["reasoning_details"] == [text | {"text": "One, two.", "signature": "s"}, sealed]
    assert "reasoning" not in message


HISTORY = [
    Message("user", "Task."),
    Message("user", "Note."),
    Message("assistant", calls=(ToolCall("draw", id="call_1"), ToolCall("add", id="call_2"))),
    Message("tool", "A chart.", call_id="call_1", images=(Image("image/png", "aGk="),)),
    Message("tool", "3", call_id="call_2"),
    Message("user", "Another note."),
]


def test_one_system_message_alternating_roles_and_images_after_the_results(wire):
    messages = wire.ask("ollama", [STOP], HISTORY).body["messages"]

    assert [each["role"] for each in messages] == ["system", "user", "assistant", "tool", "tool", "user"]
    assert messages[1]["content"] == "Task.\n\nNote."
    assert messages[5]["content"][1] == {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}}


def test_mistral_gets_no_user_message_after_a_result_and_ids_of_nine_characters(wire):
    messages = wire.ask("vllm:Devstral-Small", [STOP], HISTORY).body["messages"]

    assert [each["role"] for each in messages[-3:]] == ["tool", "assistant", "user"]
    assert len(messages[3]["tool_call_id"]) == 9 and messages[3]["tool_call_id"] == messages[2]["tool_calls"][0]["id"]


@pytest.mark.parametrize(
    ("spec", "options", "fields"),
    [
        ("gemini", {"top_k": 3}, {}),
        ("azure-chat", {"max_output_tokens": 9}, {"max_completion_tokens": 9}),
        ("deepseek", {"max_output_tokens": 9}, {"max_tokens": 9}),
        ("deepseek", {"reasoning_effort": "none"}, {"thinking": {"type": "disabled"}}),
        ("vllm", {"top_k": 3, "seed": 0, "temperature": 0}, {"top_k": 3, "seed": 0, "temperature": 0}),
        ("ollama", {"reasoning_effort": "low", "stop": ["x"]}, {"reasoning_effort": "low", "stop": ["x"]}),
        ("dashscope", {"reasoning_effort": "low"}, {"enable_thinking": True}),
        ("openrouter", {"reasoning_effort": "low"}, {"reasoning": {"effort": "low"}}),
        ("openrouter:anthropic/claude", {}, {"cache_control": {"type": "ephemeral", "ttl": "5m"}}),
        ("openai-chat:gpt-6-luna", {}, {"reasoning_effort": "none"}),
    ],
)
def test_each_dialect_gets_a_minimal_body(wire, spec, options, fields):
    body = wire.ask(spec, [STOP], **options).body

    always = ("model", "messages", "tools", "stream", "stream_options")
    assert {key: value for key, value in body.items() if key not in always} == fields


def test_a_refused_field_is_changed_once_and_for_all(wire):
    refusals = ["Unknown field: stream_options", "'max_tokens' is not supported. Use 'max_completion_tokens' instead."]
    script = [*((400, {"error": {"message": each}}) for each in refusals), *[wire.says("vllm", "Hi.")] * 2]
    service = wire.serve(*script)
    agent = wire.agent("openai-chat", service, model_options={"max_output_tokens": 99})

    assert agent.run("Hi.").success and agent.run("Hi.").success
    assert service.bodies[3]["max_completion_tokens"] == 99
    assert not service.bodies[3].keys() & {"stream_options", "max_tokens"}


def test_a_server_of_ones_own_is_forced_to_call_by_a_schema(wire):
    written = json.dumps({"name": "add", "arguments": {"a": 1, "b": 2}})
    service = wire.serve(wire.says("vllm", written), wire.says("vllm", "Three."))

    result = wire.agent("vllm", service, model_options={"tool_choice": "add"}).run("Add them.")

    forced, free = service.bodies
    schema = forced["response_format"]["json_schema"]["schema"]
    jsonschema.validate(json.loads(written), schema)
    assert not jsonschema.Draft202012Validator(schema).is_valid({"name": "draw", "arguments": {}})
    assert forced["tools"] == free["tools"] and "tool_choice" not in forced and "response_format" not in free
    assert [step["tool"] for step in result.trace] == ["add"] and result.answer == "Three."
