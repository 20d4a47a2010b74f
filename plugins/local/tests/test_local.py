import asyncio
import json
import os
import shutil
import subprocess
import sys
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from harness_host import (
    ErrorCategory,
    Host,
    Message,
    ModelError,
    ModelOptions,
    ModelRequest,
    SetupError,
    run_sync,
    tool,
)

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Address(BaseModel):
    floor: Literal[1, 2]
    sides: set[Literal["left"]] = Field(max_length=1)  # `uniqueItems`, which the engine cannot enforce


@tool(effects=[])
def deliver(to: Address, speed: Literal["slow", "fast"]):
    """Deliver the parcel."""


@tool(effects=[])
def ring():
    """Ring the bell."""


def test_choosing_the_model_imports_no_engine():
    code = (
        "import sys; from harness_host import Host; print(Host(only=['local']).model('local').name);"
        "assert not {'mistralrs', 'huggingface_hub'} & {*sys.modules}"
    )
    assert "SmolLM2-1.7B-Instruct" in subprocess.check_output([sys.executable, "-c", code], text=True)


def test_a_missing_folder_or_an_address_is_refused(harness):
    host = harness.use("local").host()
    with pytest.raises(SetupError, match="is not a folder"):
        host.model("local:./nowhere")
    with pytest.raises(SetupError, match="has no address"):
        host.model("local", "http://127.0.0.1:1")


def test_a_folder_without_a_model_says_what_is_missing(harness, tmp_path):
    harness.write("weights/notes.txt", "")
    ended = harness.use("local").cli("run", "--model", "local:weights", "Hi", env={"HF_HOME": str(tmp_path / "hub")})
    assert ended.returncode == 2
    assert "it has no config.json" in ended.stderr and "Traceback" not in ended.stderr


@pytest.fixture(scope="module")
def model():
    host = Host({"plugins": {"local": {"quantization": "Q8_0"}}}, only=["local"])  # the quickest at this size
    return run_sync(host.model(f"local:{SMALLEST}").__aenter__())


@pytest.fixture(scope="module")
def snapshot():
    from huggingface_hub import snapshot_download

    return snapshot_download(SMALLEST, allow_patterns=["*.json", "*.safetensors"], ignore_patterns="*/*")


def ask(model, text, tools=(), on_delta=lambda kind, text: None, **options):
    options = ModelOptions(**{"max_output_tokens": 80, **options})
    specs = tuple(each.spec for each in tools)
    return model.complete(ModelRequest(model, "Be brief.", [Message("user", text)], specs, options, on_delta=on_delta))


@pytest.mark.local_model
class TestTheSmallestModel:
    def test_an_answer_is_streamed_and_counted(self, model):
        pieces = []
        reply = run_sync(ask(model, "What is the capital of France?", on_delta=lambda _, text: pieces.append(text)))
        assert "Paris" in reply.message.text
        assert len(pieces) > 1 and "".join(pieces) == reply.message.text
        assert reply.usage.input_tokens > 0 and reply.usage.output_tokens > 0
        assert model.context_window == 8192

    def test_the_grammar_holds_even_a_tiny_model_to_the_schema(self, model):
        pieces = []
        asked = ask(model, "Sing.", [ring, deliver], lambda _, text: pieces.append(text), tool_choice="deliver")
        (call,) = run_sync(asked).message.calls
        assert (call.name, call.problem, pieces) == ("deliver", None, [])
        assert deliver.parameters.validate(call.arguments)["speed"] in ("slow", "fast")

    def test_with_no_tool_allowed_it_answers(self, model):
        reply = run_sync(ask(model, "Call ring.", [ring, deliver], tool_choice="none", max_output_tokens=5))
        assert reply.message.text and not reply.message.calls

    def test_a_reply_that_is_cut_off_says_so(self, model):
        assert run_sync(ask(model, "Tell a long story.", max_output_tokens=3)).stop == "length"

    def test_a_prompt_past_the_window_is_an_overflow(self, model):
        with pytest.raises(ModelError) as raised:
            run_sync(ask(model, "word " * 9000))
        assert raised.value.category == ErrorCategory.CONTEXT_OVERFLOW

    def test_a_cancelled_call_frees_the_engine(self, model):
        async def cancel_and_ask():
            begun = asyncio.Event()
            story = ask(model, "Tell a long story.", on_delta=lambda *_: begun.set(), max_output_tokens=8000)
            task = asyncio.ensure_future(story)
            await begun.wait()
            task.cancel()
            return await asyncio.wait_for(ask(model, "What is the capital of France?"), 120)

        assert "Paris" in run_sync(cancel_and_ask()).message.text

    def test_the_prompt_cache_serves_until_it_is_full(self, model):
        run_sync(ask(model, "Say yes.", max_output_tokens=1))
        assert run_sync(ask(model, "Say no.", max_output_tokens=1)).usage.cached_tokens > 0
        host = Host({"plugins": {"local": {"quantization": "Q8_0", "cache_tokens": 0}}}, only=["local"])
        forgetful = run_sync(host.model(f"local:{SMALLEST}").__aenter__())
        assert run_sync(ask(forgetful, "Say maybe.", max_output_tokens=1)).usage.cached_tokens == 0

    def test_loading_it_leaves_the_environment_alone(self, model, monkeypatch):
        monkeypatch.setattr("harness_plugin_local.engine._loaded", {})
        monkeypatch.delenv("RUST_LOG", raising=False)
        monkeypatch.setattr(os.environ, "clear", lambda: pytest.fail("Another thread would see no variables."))
        host = Host({"plugins": {"local": {"quantization": "Q8_0"}}}, only=["local"])
        run_sync(host.model(f"local:{SMALLEST}").__aenter__())
        assert "RUST_LOG" not in os.environ

    def test_its_call_is_run_by_the_loop(self, model, harness):
        settings = {"model_options": {"tool_choice": "required"}, "loop": {"max_steps": 1}}
        rung = []
        bell = tool(effects=[], name="ring")(lambda: rung.append(True))
        harness.agent(model, tools=[bell], settings=settings).run("Ring the bell.")
        assert rung == [True]

    def test_a_folder_is_prepared_once(self, harness, tmp_path, snapshot):
        shutil.copytree(snapshot, harness.workspace / "weights")
        line = ("run", "--model", "local:weights", "--max-steps", "1", "Say yes.")
        variables = {"HF_HOME": str(tmp_path / "hub"), "HARNESS_MODEL_OPTIONS__MAX_OUTPUT_TOKENS": "2"}
        first, second = (harness.use("local").cli(*line, "--json", env=variables) for _ in range(2))
        assert "Quantising" in first.stderr and "Quantising" not in second.stderr
        assert json.loads(second.stdout)["usage"]["output_tokens"] > 0
        assert "mistralrs" not in second.stderr
