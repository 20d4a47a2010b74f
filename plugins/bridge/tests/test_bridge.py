"""The real pydantic-ai, against a scripted server."""

import json

import pytest
from pydantic import BaseModel

from harness_host import Attachment, Failure, HarnessAgent, SetupError, ToolCall, tool
from harness_host.testing import call

KEY = "sk-test-0123456789"
SPEC = "bridge:openai-chat:gpt-4.1"


@tool(effects=[])
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def bridged(harness, monkeypatch):
    def start(script, **options):
        server = harness.use("bridge", "retry").serve(script)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        return server, HarnessAgent(SPEC, host=harness.host(), **{"tools": [add], **options})

    return start


def test_a_run_with_calls_over_two_turns(bridged):
    long_id = "call_" + "Z" * 90
    script = [["Adding.", ToolCall("add", {"a": 1, "b": 2}, long_id), call("add", a="x")], "It is 3.", "Yes."]
    server, agent = bridged(script, model_options={"temperature": 0.5, "max_output_tokens": 99})
    events = []

    result = agent.run("Add.", session="s", listener=events.append)

    assert result.answer == "It is 3." and result.usage.output_tokens == 20 and result.usage.cost > 0
    assert "".join(event.data["text"] for event in events if event.type == "text_delta") == "Adding.It is 3."
    assert agent.run("Sure?", session="s").answer == "Yes."
    first, second, third = (request["messages"] for request in server.requests)
    assert [each["role"] for each in second] == ["system", "user", "assistant", "tool", "tool"]
    assert second[3] == {"role": "tool", "tool_call_id": long_id, "content": "3"}
    assert "Invalid arguments" in second[4]["content"]
    assert (second[: len(first)], third[: len(second)]) == (first, second)
    assert (server.requests[0]["temperature"], server.requests[0]["max_completion_tokens"]) == (0.5, 99)


def test_attachments_go_out(bridged):
    server, agent = bridged(["Seen."])

    agent.run(["Look.", Attachment("a.png", b"\x89PNG\r\n"), Attachment("a.pdf", b"%PDF-1")])

    assert [part["type"] for part in server.requests[0]["messages"][-1]["content"]] == ["text", "image_url", "file"]


def test_an_output_type_is_native_where_there_are_no_tools(bridged):
    class Sum(BaseModel):
        total: int

    server, agent = bridged(['{"total": 3}'], tools=[], output_type=Sum, context_window=8000)

    assert agent.run("Add.").output == Sum(total=3)
    assert server.requests[0]["response_format"]["type"] == "json_schema"


def test_only_the_host_retries_and_a_quoted_key_is_masked(bridged):
    server, agent = bridged([Failure(status=503, message="Busy."), Failure(status=401, message=f"Wrong key {KEY}")])

    result = agent.run("Hi.")

    failures = [event.data for event in result.state.events["model_failed"]]
    assert [each["category"] for each in failures] == ["transient", "permanent"] and len(server.requests) == 2
    assert "Wrong key [key]" in result.error and KEY not in json.dumps(failures)


@pytest.mark.parametrize(
    ("spec", "url", "saying"),
    [
        ("bridge:gpt-4.1", None, "Name pydantic-ai's provider"),
        ("bridge:nobody:m", None, "cannot serve nobody:m"),
        (SPEC, None, "OPENAI_API_KEY"),
        (SPEC, "http://127.0.0.1:1", "Drop --base-url"),
    ],
)
def test_a_bad_set_up_names_its_remedy(harness, spec, url, saying):
    with pytest.raises(SetupError, match=saying):
        harness.use("bridge").host().model(spec, url)
