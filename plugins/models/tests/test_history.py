"""What is sent back: reasoning, searches, images and cache marks, on the same model and on another."""

import gc
import json
import random
import re
import weakref

import pytest

from harness_host import Message, ModelError, ModelRequest, SetupError, ToolCall, run_sync
from harness_host.testing import ScriptedModel

ADD = ("call_1", "add", {"a": 1, "b": 2})
PAGE = {"url": "https://example.com/tides", "title": "Tides"}
THINKING = [
    {"type": "thinking", "thinking": "Hm.", "signature": "sealed"},
    {"type": "redacted_thinking", "data": "hidden"},
]


def history(body):
    """Without the cache marks, which may move."""
    text = json.dumps(body.get("input") or body["messages"])
    return json.loads(re.sub(r', "cache_control": \{[^}]*\}', "", text))


def ending(stream, reason):
    stream[-2]["delta"]["stop_reason"] = reason
    return stream


def test_each_request_extends_the_last_even_in_a_new_process(wire, provider, tmp_path):
    steps = [wire.says(provider, "So.", (f"c{n}", "add", {"a": n, "b": 1}), thought="Hm.") for n in range(3)]
    service = wire.serve(*steps, wire.says(provider, "Done.", thought="Hm."), wire.says(provider, "Again."))
    store = f"sqlite:///{tmp_path}/journal.db"

    wire.agent(provider, service, store=store).run("Go.", session="s")
    wire.agent(provider, service, store=store).run("More.", session="s")

    for before, after in zip(service.bodies, service.bodies[1:], strict=False):
        assert history(after)[: len(history(before))] == history(before)
        assert {**after, "input": 0, "messages": 0} == {**before, "input": 0, "messages": 0}
    assert json.dumps(service.bodies[4]).count("Hm.") == 4


def test_responses_replays_finished_items_in_order(wire):
    service = wire.serve(wire.says("openai", "Adding.", ADD, thought="Hm."), wire.says("openai", "Done."))

    wire.agent("openai", service).run("Go.")

    _, _, reasoning, said, called, result = service.bodies[1]["input"]
    assert reasoning["encrypted_content"] == "sealed" and reasoning["id"] == "rs_1"
    assert said == {"type": "message", "role": "assistant", "content": "Adding.", "phase": "commentary"}
    assert called == {"type": "function_call", "call_id": "call_1", "name": "add", "arguments": '{"a":1,"b":2}'}
    assert result == {"type": "function_call_output", "call_id": "call_1", "output": "3"}
    assert service.bodies[1]["store"] is False and service.bodies[1]["tools"][0]["strict"] is False


def test_responses_drops_reasoning_that_cannot_be_replayed(wire):
    unsealed = json.loads(json.dumps(wire.says("openai", "", ADD, thought="Hm.")).replace("sealed", ""))
    cut = wire.says("openai", thought="Hm.")
    cut[-1]["type"] = "response.incomplete"
    cut[-1]["response"]["incomplete_details"] = {"reason": "max_output_tokens"}
    service = wire.serve(unsealed, cut, wire.says("openai", "Done."))

    wire.agent("openai", service).run("Go.")

    assert "reasoning" not in {item["type"] for item in service.bodies[2]["input"]}
    assert "cut off" in service.bodies[2]["input"][-1]["content"]


def test_messages_replays_thinking_and_marks_the_cache(wire):
    second = wire.says("anthropic", "", ("c2", "add", {"a": "x"}), ("c3", "draw", {}))
    service = wire.serve(wire.says("anthropic", "", ADD, thought="Hm."), second, wire.says("anthropic", "Done."))

    wire.agent("anthropic", service).run("Go.")

    body = service.bodies[2]
    messages = body["messages"]
    assert messages[1]["content"] == [*THINKING, {"type": "tool_use", "id": "call_1", "name": "add", "input": ADD[2]}]
    assert [(b["tool_use_id"], b["is_error"]) for b in messages[4]["content"]] == [("c2", True), ("c3", False)]
    assert messages[4]["content"][1]["content"][1]["source"]["data"] == "aGk="
    marked = body["system"][-1], messages[2]["content"][-1], messages[4]["content"][-1]
    assert [block["cache_control"] for block in marked] == [{"type": "ephemeral"}] * 3
    assert json.dumps(body).count("cache_control") == 3
    assert "cache_control" not in json.dumps(wire.ask("anthropic", second, models={"cache": "off"}).body)


def test_thinking_is_dropped_once_what_came_before_it_has_changed(wire):
    task, done = Message("user", "Go."), wire.says("anthropic", "Done.")
    thought = wire.ask("anthropic", wire.says("anthropic", "", ADD, thought="Hm."), [task]).reply.message
    rest = [thought, Message("tool", "3", call_id="call_1")]

    assert "sealed" in json.dumps(wire.ask("anthropic", done, [task, *rest]).body)
    assert "sealed" not in json.dumps(wire.ask("anthropic", done, [Message("user", "A summary."), *rest]).body)
    assert "sealed" not in json.dumps(wire.ask("anthropic", done, [task, *rest], {"web_search": True}).body)


@pytest.mark.parametrize(
    ("provider", "complaint"),
    [("anthropic", "thinking block is bound to a different conversation"), ("openai", "invalid_encrypted_content")],
)
def test_refused_reasoning_is_left_out_from_then_on(wire, provider, complaint):
    script = [wire.says(provider, "", ADD, thought="Hm."), (400, {"error": {"message": complaint}})]
    service = wire.serve(*script, wire.says(provider, "", ("c2", *ADD[1:])), wire.says(provider, "Done."))

    assert wire.agent(provider, service).run("Go.").success
    assert ["sealed" in json.dumps(body) for body in service.bodies] == [False, True, False, False]


def test_a_refused_image_is_replaced_by_a_note_in_that_session_only(wire, provider):
    drawing, done = wire.says(provider, "", ("c1", "draw", {})), wire.says(provider, "Done.")
    service = wire.serve(drawing, (400, {"error": {"message": "image input is not supported"}}), done, drawing, done)
    agent = wire.agent(provider, service)

    assert agent.run("Go.").success and agent.run("Go.").success
    assert ["aGk=" in json.dumps(body) for body in service.bodies] == [False, True, False, False, True]
    assert "An image is left out" in json.dumps(service.bodies[2])


@pytest.mark.parametrize("second", ["openai-chat:other", "openai:other", "anthropic:other"])
def test_a_session_continues_on_another_model(wire, provider, second, tmp_path):
    odd_call = ("functions.add:0", *ADD[1:])
    before = wire.serve(wire.says(provider, "Adding.", odd_call, thought="Hm."), wire.says(provider, "It is 3."))
    after, store = wire.serve(wire.says(second, "Yes.")), f"sqlite:///{tmp_path}/journal.db"
    wire.agent(provider, before, store=store).run("Add.", session="s")

    assert wire.agent(second, after, store=store).run("Sure?", session="s").answer == "Yes."

    sent = json.dumps(history(after.bodies[0]))
    assert "Adding." in sent and "It is 3." in sent and not re.search("Hm|sealed|hidden", sent)
    assert sent.count("functions.add:0") == (0 if second.startswith("anthropic") else 2)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "openrouter"])
def test_web_search_is_off_unless_asked_for_and_gives_sources(wire, provider):
    service = wire.serve(wire.says(provider, "Hi."), wire.says(provider, "At noon.", search=True))

    wire.agent(provider, service).run("Hi.")
    result = wire.agent(provider, service, {"web_search": True, "web_search_domains": ["example.com"]}).run("Tide?")

    assert "web_search" not in json.dumps(service.bodies[0])
    assert re.search(r'web_search.*"allowed_domains": \["example.com"\]', json.dumps(service.bodies[1]["tools"][-1]))
    assert result.to_dict()["sources"] == [PAGE]


def test_a_model_without_web_search_is_refused_before_any_request(wire):
    service = wire.serve()

    with pytest.raises(SetupError, match="ollama:m has no web search"):
        wire.agent("ollama", service, {"web_search": True}).run("Tide?")
    with pytest.raises(SetupError, match="scripted:model has no web search"):
        wire.harness.agent(ScriptedModel([]), plugins={"models": {"web_search": True}}).run("Tide?")
    assert not service.requests


def test_a_paused_search_is_resumed_as_it_stands_but_not_for_ever(wire):
    paused = ending(wire.says("anthropic", search=True), "pause_turn")
    service = wire.serve(*[paused] * 11, wire.says("anthropic", "At noon."))

    assert wire.agent("anthropic", service, {"web_search": True}).run("Tide?").answer == "At noon."

    last = service.bodies[1]["messages"][-1]
    assert last["role"] == "assistant" and last["content"][0]["input"] == {"query": "tides"}
    assert last["content"][1]["content"][0]["encrypted_content"] == "page"
    assert "long enough" in service.bodies[11]["messages"][-1]["content"][0]["text"]


def test_a_failed_search_is_no_source(wire):
    stream = wire.says("anthropic", search=True)
    result = next(e["content_block"] for e in stream if "tool_use_id" in e.get("content_block", ()))
    result["content"] = {"type": "web_search_tool_result_error", "error_code": "max_uses_exceeded"}

    assert wire.ask("anthropic", stream).reply.sources == []


@pytest.mark.parametrize(
    ("reason", "stop", "calls"),
    [
        ("max_tokens", "length", 1),
        ("model_context_window_exceeded", "length", 1),
        ("refusal", "refusal", 1),
        ("schema_enforcement_failed", "unreadable", 0),
    ],
)
def test_a_reply_that_broke_off_is_not_replayed_as_blocks(wire, reason, stop, calls):
    reply = wire.ask("anthropic", ending(wire.says("anthropic", "So", ADD, thought="Hm."), reason)).reply

    assert (reply.stop, len(reply.message.calls), reply.message.provider_data) == (stop, calls, None)


def test_a_stream_cut_anywhere_before_its_end_is_a_failure(wire, provider):
    stream = wire.says(provider, "Adding.", ADD)
    last = next(
        n for n, event in enumerate(stream) if re.search('finish_reason|stop_reason|"response.comp', json.dumps(event))
    )

    for length in range(last + 1):
        with pytest.raises(ModelError, match="ended early"):
            wire.ask(provider, stream[:length])


def test_sampling_goes_to_anthropic_only_under_the_older_version(wire, caplog):
    done, older = wire.says("anthropic", "Hi."), {"anthropic": {"headers": {"Anthropic-Version": "2023-06-01"}}}

    new, old = (wire.ask("anthropic", done, models={"providers": each}, top_k=3) for each in ({}, older))

    assert "top_k" not in new.body and "model_options.top_k is not sent" in caplog.text
    assert (old.body["top_k"], old.request.headers["anthropic-version"]) == (3, "2023-06-01")


@pytest.mark.parametrize("seed", range(3))
def test_the_kept_encoding_is_always_that_of_a_fresh_one(wire, provider, seed):
    chance, service = random.Random(seed), wire.serve(*[wire.says(provider, "Hi.")] * 50)
    model, messages = wire.model(provider, service.url), [Message("user", "Go.")]

    async def send(messages, system):
        await model.complete(ModelRequest(model, system, list(messages)))

    for step in range(25):
        called = [
            Message("assistant", calls=(ToolCall("add", id=f"c{step}"),)),
            Message("tool", '"}]}', call_id=f"c{step}"),
        ]
        said = [Message("assistant", chance.choice(["", "é"]))]
        messages += chance.choice([called, called, said, [Message("user", f"Note {step}.")]])
        if chance.random() < 0.2:  # a compaction
            messages = messages[: chance.choice([i for i, each in enumerate(messages, 1) if not each.calls])]
        system = chance.choice(["Be brief."] * 9 + [""])
        run_sync(send(messages, system))
        run_sync(send([Message.from_dict(each.to_dict()) for each in messages], system))
        assert service.bodies[-2] == service.bodies[-1]


def test_a_step_encodes_only_what_is_new_and_the_encoding_goes_with_the_history(wire, provider, monkeypatch):
    service = wire.serve(*[wire.says(provider, "Hi.")] * 20)
    model, messages, encoded = wire.model(provider, service.url), [Message("user", "Go.")], []
    encode = model._encode
    monkeypatch.setattr(model, "_encode", lambda turn, *rest: encoded.extend(turn) or encode(turn, *rest))
    for _ in range(20):
        messages += [Message("assistant", "So."), Message("user", "More.")]
        run_sync(model.complete(ModelRequest(model, "", list(messages))))

    assert len(encoded) == len(messages)
    kept = weakref.ref(messages[0].cache[model])
    messages.clear()
    encoded.clear()
    gc.collect()
    assert kept() is None


def test_what_was_left_out_in_vain_is_sent_again(wire):
    refusal = 400, {"error": {"message": "Unsupported value: reasoning.effort"}}
    service = wire.serve(wire.says("openai", "", ADD, thought="Hm."), refusal, refusal, wire.says("openai", "Done."))

    async def fail_then_resume():
        async with wire.agent("openai", service).open() as opened:
            return [(await opened.run("Go.")).status, (await opened.resume()).status]

    assert run_sync(fail_then_resume()) == ["failed", "completed"]
    assert ["sealed" in json.dumps(body) for body in service.bodies] == [False, True, False, True]
