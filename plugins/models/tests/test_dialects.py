"""Options that fit the model, structured output, attachments, and what each service refuses."""

import asyncio
import json
import re
import threading
from typing import Literal

import httpx2
import pytest
from harness_plugin_models.schemas import strict
from pydantic import BaseModel, Field, TypeAdapter

from harness_host import Attachment, ContextProvider, Message, ModelError, SetupError, tool

ADD = ("call_1", "add", {"a": 1, "b": 2})
PDF = Attachment("a.pdf", b"%PDF-1")


class Part(BaseModel):
    kind: Literal["a", "b"]


class Sum(BaseModel):
    total: int = Field(ge=0)
    parts: list[Part] = []
    note: str | None = None


@pytest.mark.parametrize(
    ("spec", "options", "remedy"),
    [
        ("anthropic:claude-sonnet-5-6", {"reasoning_effort": "none"}, 'to "low"'),
        ("openrouter:anthropic/claude-sonnet-5.6", {"reasoning_effort": "none"}, 'to "low"'),
        ("openai:gpt-6.2-sol", {"reasoning_effort": "none"}, 'to "low"'),
        ("anthropic:claude-opus-5-6", {"tool_choice": "add"}, "name the tool in the task"),
        ("azure-chat:gpt-6.2-sol", {}, "Use azure:gpt-6.2-sol"),
        ("azure-chat:gpt-6-luna", {"reasoning_effort": "low"}, "Use azure:gpt-6-luna"),
    ],
)
def test_options_that_a_model_refuses_stop_the_run_at_set_up(wire, spec, options, remedy):
    service = wire.serve()

    with pytest.raises(SetupError, match=remedy):
        wire.agent(spec, service, settings={"context_window": 99_000}, model_options=options).run("Hi.")
    assert not service.requests


@pytest.mark.parametrize(
    ("spec", "options", "field", "value"),
    [
        (
            "anthropic:claude-haiku-4-5",
            {"reasoning_effort": "low"},
            "thinking",
            {"type": "enabled", "budget_tokens": 2048},
        ),
        ("anthropic:claude-haiku-4-5", {"reasoning_effort": "low"}, "output_config", None),
        ("anthropic:claude-sonnet-4-6", {"reasoning_effort": "xhigh"}, "output_config", {"effort": "high"}),
        ("openai:gpt-6.2-sol", {"reasoning_effort": "minimal"}, "reasoning", {"effort": "low"}),
        ("openai:gpt-6.2-sol", {"temperature": 0}, "temperature", None),
        ("openai:gpt-6-luna", {"temperature": 0, "reasoning_effort": "none"}, "temperature", 0),
        ("openai-chat:gpt-6.2-sol", {}, "reasoning_effort", None),
        ("openrouter:~anthropic/claude-sonnet-latest", {}, "cache_control", {"type": "ephemeral", "ttl": "5m"}),
    ],
)
def test_options_are_fitted_to_the_model(wire, spec, options, field, value):
    assert wire.ask(spec, wire.says(spec, "Hi."), **options).body.get(field) == value


def test_the_system_prompt_leads_the_input_of_responses(wire):
    body = wire.ask("openai:gpt-6.2-sol", wire.says("openai", "Hi.")).body

    assert "instructions" not in body and (body["input"][0]["role"], body["input"][0]["content"]) == (
        "developer",
        "Be brief.",
    )


@pytest.mark.parametrize(
    ("spec", "is_native"),
    [("openai", True), ("anthropic", True), ("azure-chat", True), ("deepseek", False), ("vllm", False)],
)
def test_an_output_type_is_enforced_by_the_service_where_it_can_be_and_is_checked_anyway(wire, spec, is_native):
    service = wire.serve(wire.says(spec, '{"total": -1}'), wire.says(spec, '{"total": 3}'))

    assert wire.agent(spec, service, output_type=Sum).run("Add.").output == Sum(total=3)
    assert ('"type": "json_schema"' in json.dumps(service.bodies[0])) == is_native


def test_a_refused_output_schema_is_left_out(wire):
    refusal = 400, {"error": {"message": "output_config.format: not supported"}}
    service = wire.serve(refusal, wire.says("anthropic", '{"total": 3}'))

    assert wire.agent("anthropic", service, output_type=Sum).run("Add.").success
    assert "output_config" not in service.bodies[1]


def test_a_strict_schema_is_made_only_where_it_forbids_no_right_answer():
    class Open(BaseModel):
        counts: dict[str, int]

    schema = strict(Sum.model_json_schema())

    assert schema["required"] == ["total", "parts", "note"] and schema["properties"]["total"] == {"type": "integer"}
    assert schema["additionalProperties"] is schema["$defs"]["Part"]["additionalProperties"] is False
    assert [strict(TypeAdapter(each).json_schema()) for each in (Open, list[Sum], dict, int)] == [None] * 4


def test_a_service_without_pdfs_refuses_a_new_one_and_the_session_goes_on(wire):
    service = wire.serve(wire.says("vllm", "Hi."))
    agent = wire.agent("vllm", service)

    assert "cannot read a.pdf" in agent.run(["Read it.", PDF], session="s").error and not service.requests
    assert agent.run("Then say hello.", session="s").success and "A PDF is left out" in json.dumps(service.bodies)


def test_openrouter_is_asked_for_no_more_than_the_credit_covers(wire):
    def short(tokens):
        return 402, {"error": {"code": 402, "message": f"This requires more credits. You can only afford {tokens}."}}

    service = wire.serve(short(40_000), wire.says("openrouter", "", ADD), short(12))

    assert "more credits" in wire.agent("openrouter", service).run("Go.").error
    assert [body.get("max_tokens") for body in service.bodies] == [None, 30_000, 30_000]


def test_sessions_that_are_refused_together_all_go_on(wire):
    both = threading.Barrier(2)

    def refuse(handler):
        both.wait(60)
        return 400, {"error": {"message": "Unknown field: stream_options"}}

    agent = wire.agent("vllm", wire.serve(refuse, refuse, *[wire.says("vllm", "Hi.")] * 2))

    async def main():
        return await asyncio.gather(agent.arun("Hi."), agent.arun("Hi."))

    assert all(result.success for result in asyncio.run(main()))


def test_openrouter_is_asked_for_a_window_that_the_tables_lack(wire):
    def answer(request):
        return httpx2.Response(200, json={"data": [{"id": "~new/model", "context_length": 77_000}]})

    async def main():
        async with httpx2.AsyncClient(transport=httpx2.MockTransport(answer)) as client:
            settings = {"http_client": client, "providers": {"openrouter": {"api_key": "the-key"}}}
            async with wire.model("openrouter:~new/model", **settings) as model:
                return model.context_window

    assert asyncio.run(main()) == 77_000


def test_odd_parameter_names_are_mapped_for_claude_and_back(wire):
    got, names = [], ["$top", "@top", "ids[]", "x" * 70, "plain"]
    schema = {"type": "object", "properties": {name: {} for name in names}, "required": ["$top"]}
    odd = tool(name="odd", description="Odd.", input_schema=schema, effects=[])(lambda **given: got.append(given))

    def use_all(handler):
        offered = next(each for each in service.bodies[0]["tools"] if each["name"] == "odd")["input_schema"]
        assert all(re.fullmatch(r"[\w.-]{1,64}", name) for name in [*offered["properties"], *offered["required"]])
        return wire.says("anthropic", "", ("c1", "odd", dict.fromkeys(offered["properties"], 1)))

    service = wire.serve(use_all, wire.says("anthropic", "Done."))

    assert wire.agent("anthropic", service).run("Go.", tools=[odd]).success
    assert got == [dict.fromkeys(names, 1)] and "$top" not in json.dumps(service.bodies[1])


def test_a_long_call_id_goes_back_to_the_model_that_made_it_and_to_no_other(wire, provider, tmp_path):
    id, store = "call_9__thought__" + "Zk" * 600, f"sqlite:///{tmp_path}/journal.db"
    service = wire.serve(wire.says(provider, "", (id, *ADD[1:])), *[wire.says(provider, "Done.")] * 3)

    for spec in (provider, provider, f"{provider}:other"):
        wire.agent(spec, service, store=store).run("Go.", session="s")

    assert [json.dumps(body).count(id) for body in service.bodies] == [0, 2, 2, 0]


def pending_search(wire):
    stream = wire.says("anthropic", "", ADD, search=True)
    return [event for event in stream if event.get("index") != 1]  # without the search's result


def test_notes_wait_while_a_hosted_search_is_pending(wire):
    class Steps(ContextProvider):
        def note(self, session):
            return f"Step {session.state.steps}."

    script = [pending_search(wire), wire.says("anthropic", "", ("c2", *ADD[1:])), wire.says("anthropic", "Done.")]
    service = wire.serve(*script)

    assert wire.agent("anthropic", service, {"web_search": True}, providers=[Steps()]).run("Go.").success

    last = [[block["type"] for block in body["messages"][-1]["content"]] for body in service.bodies[1:]]
    assert last == [["tool_result"], ["tool_result", "text"]]


def test_a_pending_search_is_dropped_if_a_new_task_must_follow_it(wire):
    refusal = 400, {"error": {"message": "tool use with id `srvtoolu_1` was found without a corresponding block"}}
    service = wire.serve(pending_search(wire), (403, "No."), refusal, wire.says("anthropic", "Done."))
    agent = wire.agent("anthropic", service, {"web_search": True})

    assert not agent.run("Go.", session="s").success and agent.run("Go on.", session="s").success
    assert "srvtoolu_1" not in json.dumps(service.bodies[-1])


def test_a_reply_with_an_unknown_ending_is_no_answer(wire, provider):
    text = re.sub(r'"(stop|end_turn|completed)"', '"cancelled"', json.dumps(wire.says(provider, "The answer is")))

    with pytest.raises(ModelError, match="with the reason 'cancelled'"):
        wire.ask(provider, json.loads(text), [Message("user", "Hi.")])


def test_the_size_at_which_a_price_rises_is_known(wire):
    agent = wire.agent("openai:gpt-6.2-sol", wire.serve(wire.says("openai", "Hi.")))

    assert agent.run("Hi.").success and agent.choose_model(agent.host).price_rises_above == 272_000


@pytest.mark.parametrize(
    ("provider", "ending", "in_calls"), [("openai-chat", "stop", "tool_calls"), ("anthropic", "end_turn", "tool_use")]
)
def test_the_text_before_a_call_that_the_server_dropped_is_no_answer(wire, provider, ending, in_calls):
    dropped = json.loads(json.dumps(wire.says(provider, "Let me add.")).replace(f'"{ending}"', f'"{in_calls}"'))

    assert wire.agent(f"{provider}:m", wire.serve(dropped, wire.says(provider, "Three."))).run("Go.").answer == "Three."
