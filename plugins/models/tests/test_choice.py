"""Which model, at which address, with which key, window and price; and what takes over from it."""

import json
import subprocess
import sys

import pytest

from harness_host import Failure, SetupError
from harness_host.testing import ScriptedModel

KEY = "sk-test-0123456789"
ADD = ("call_1", "add", {"a": 1, "b": 2})
DOWN = (503, {"error": {"message": "Down."}})
KEYS = {
    "anthropic": ("ANTHROPIC_API_KEY", "https://api.anthropic.com/v1"),
    "openai": ("OPENAI_API_KEY", "https://api.openai.com/v1"),
    "gemini": ("GEMINI_API_KEY", "https://generativelanguage.googleapis.com/v1beta/openai"),
    "deepseek": ("DEEPSEEK_API_KEY", "https://api.deepseek.com"),
    "dashscope": ("DASHSCOPE_API_KEY", "https://dashscope-intl.aliyuncs.com/compatible-mode/v1"),
    "openrouter": ("OPENROUTER_API_KEY", "https://openrouter.ai/api/v1"),
}


def test_the_keys_choose_a_model_and_each_goes_to_its_own_service(wire, monkeypatch):
    for name, (variable, _) in KEYS.items():
        monkeypatch.setenv(variable, f" key-of-{name}\n")
    assert wire.model("ollama").endpoint.key is None
    assert wire.model("openai-chat", wire.serve().url).endpoint.key == "key-of-openai"
    assert wire.model("openai-chat", KEYS["deepseek"][1]).endpoint.key == "key-of-deepseek"

    for name, (variable, url) in KEYS.items():
        model = wire.harness.host().model()
        assert (model.provider, str(model.endpoint)) == (name, url)
        assert model.endpoint.key == f"key-of-{name}"
        assert name == "dashscope" or model._listing.sizes(wire.harness.home)[0] > 100_000  # a known model
        monkeypatch.delenv(variable)
        with pytest.raises(SetupError, match=f"needs a key. Set {variable}"):
            wire.model(name)
    with pytest.raises(SetupError, match="No model is set"):
        wire.harness.host().model()


def test_the_command_line_says_which_model_it_chose(wire):
    service = wire.serve(wire.says("anthropic", "Hello."))

    done = wire.harness.cli("run", "Hi.", env={"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": service.url[:-3]})

    assert done.stdout.strip() == "Hello." and "anthropic:claude-sonnet-5-6" in done.stderr and "$0.00" in done.stderr
    assert (
        service.requests[0].path == "/v1/messages" and service.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    )


@pytest.mark.parametrize(
    ("provider", "variable", "value", "url"),
    [
        (
            "azure",
            "AZURE_OPENAI_ENDPOINT",
            "https://a.openai.azure.com/",
            "https://a.openai.azure.com/openai/v1/responses",
        ),
        ("ollama", "OLLAMA_HOST", "0.0.0.0:9", "http://127.0.0.1:9/v1/chat/completions"),
        ("ollama", "OLLAMA_HOST", "box", "http://box:11434/v1/chat/completions"),
        ("openai-chat", "OPENAI_BASE_URL", " http://box/v1/chat/completions?v=1", "http://box/v1/chat/completions?v=1"),
        ("anthropic", "ANTHROPIC_BASE_URL", "http://box/gateway/", "http://box/gateway/v1/messages"),
    ],
)
def test_addresses_as_people_write_them(wire, monkeypatch, provider, variable, value, url):
    monkeypatch.setenv(variable, value)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)

    model = wire.model(provider)

    assert model.endpoint.url(model.path) == url


@pytest.mark.parametrize(
    ("spec", "url", "settings", "saying"),
    [
        ("ollama:", None, {}, "Name the model too"),
        ("azure", None, {}, "set AZURE_OPENAI_ENDPOINT"),
        ("vllm", "me:hunter2@localhost:8080/v1", {}, "^'localhost:8080/v1' is not a model service's address"),
        ("vllm", "http://localhost:port", {}, "not a model service's address"),
        ("vllm", None, {"vllm": {"api_key": "two words"}}, "^The key in the setting api_key has a space"),
        ("vllm", None, {"vllm": {"key_variable": "UNSET_KEY"}}, "Set UNSET_KEY"),
        ("vllm", None, {"vllm": {"headers": {"a": "b\r\nc: d"}}}, "header 'a' cannot be sent"),
    ],
)
def test_a_bad_set_up_names_its_remedy(wire, spec, url, settings, saying):
    with pytest.raises(SetupError, match=saying):
        wire.model(spec, url, providers=settings)


def test_a_misspelt_provider_table_is_refused(wire):
    with pytest.raises(SetupError, match="Did you mean 'openai'"):
        wire.harness.host(plugins={"models": {"providers": {"opnai": {"key_variable": "K"}}}}).check()


@pytest.mark.parametrize("like", [None, "openai", "anthropic"])
def test_a_provider_of_the_users_own_gets_only_its_own_key(wire, monkeypatch, like):
    for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, KEY)
    service = wire.serve(*[wire.says(like or "chat", "Hi.")] * 2)
    headers = {"X-Team": "a", "Connection": "close"}
    own = {"like": like, "base_url": service.url, "headers": headers, "extra_body": {"min_p": 0.1}}

    for keyed in ({}, {"api_key": "mine"}):
        assert wire.agent("mine", service, {"providers": {"mine": own | keyed}}).run("Hi.").success

    assert [request.headers["Authorization"] for request in service.requests] == [None, "Bearer mine"]
    assert KEY not in str(service.requests[0].headers)
    assert {name: service.requests[0].headers[name] for name in headers} == headers
    assert service.bodies[0]["min_p"] == 0.1


def test_a_key_that_a_service_quotes_reaches_no_journal_or_message(wire, provider):
    service = wire.serve(*[(401, {"error": {"code": KEY, "message": f"Incorrect API key: {KEY}"}})] * 2)
    keys = {"OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}

    done = wire.harness.cli("run", "Hi.", "--model", f"{provider}:m", "--base-url", service.url, "--json", env=keys)

    assert service.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert done.returncode == 1 and "Incorrect API key: [key] (Check the key in " in json.loads(done.stdout)["error"]
    stored = b"".join(file.read_bytes() for file in wire.harness.home.rglob("*") if file.is_file())
    assert b"Incorrect API key" in stored and KEY.encode() not in stored and KEY not in done.stdout + done.stderr


def test_credentials_in_the_address_are_used_and_never_shown(wire, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    service = wire.serve((404, "Nothing at ?key=query-secret for hunter2"))
    service.url = service.url.replace("//", "//me:hunter2@") + "?key=query-secret"

    error = wire.agent("vllm", service).run("Hi.").error

    assert service.requests[0].headers["Authorization"] == "Basic bWU6aHVudGVyMg=="
    assert "Nothing at" in error and "hunter2" not in error and "query-secret" not in error


def test_a_resume_on_another_provider_leaves_the_first_ones_address_behind(wire):
    first, second = wire.serve(DOWN), wire.serve(wire.says("anthropic", "Here."))
    assert (
        wire.harness.cli("run", "Hi.", "--model", "vllm:m", "--base-url", first.url, "--session", "s").returncode == 1
    )

    done = wire.harness.cli(
        "resume", "s", "--model", "anthropic:m", env={"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": second.url}
    )

    assert done.stdout.strip() == "Here.", done.stderr
    assert not any(KEY in str(request.headers) for request in first.requests)


@pytest.mark.parametrize(
    ("spec", "pages", "window"),
    [
        ("vllm", {"/v1/models": {"data": [{"id": "x", "max_model_len": 1}, {"id": "m", "max_model_len": 9000}]}}, 9000),
        ("anthropic", {"/v1/models": {"data": [{"id": "any", "meta": {"n_ctx": 8192, "n_ctx_train": 99999}}]}}, 8192),
        (
            "openai-chat",
            {
                "/v1/models": {"data": [{"owned_by": "llamacpp"}]},
                "/props": {"default_generation_settings": {"n_ctx": 512}},
            },
            512,
        ),
        ("ollama", {"/api/ps": {"models": [{"name": "m:latest", "context_length": 32768}]}}, 32768),
        ("ollama", {}, 4096),
        ("openai-chat:gpt-4", {}, 8192),
        ("openai-chat", {"/v1/models": {"data": "none"}}, 128_000),
    ],
)
def test_the_window_decides_on_the_lean_tool_set(wire, spec, pages, window):
    service = wire.serve(wire.says(spec, "Hi."))
    service.pages = pages
    agent = wire.agent(spec, service)

    assert agent.run("Hi.").success

    assert (agent.choose_model(agent.host).context_window or 128_000) == window
    assert ("read_result" in json.dumps(service.bodies[0])) == (window > 16_000)


def test_ollama_loads_the_model_to_tell_its_window(wire):
    def load(handler):
        service.pages["/api/ps"] = {"models": [{"name": "m:latest", "context_length": 65536}]}
        return 200, {"done": True}

    service = wire.serve(load, wire.says("ollama", "Hi."))
    service.pages["/api/ps"] = {"models": []}
    agent = wire.agent("ollama", service)

    assert agent.run("Hi.").success and agent.choose_model(agent.host).context_window == 65536
    assert service.requests[0].path == "/api/generate"


@pytest.mark.parametrize("spec", ["anthropic:claude-sonnet-5-6", "openai:gpt-5.5", "deepseek:deepseek-flash"])
def test_cost_counts_cached_tokens_and_searches(wire, spec):
    from genai_prices import Usage, calc_price

    provider, name = spec.split(":")
    searches = provider != "deepseek"
    used = Usage(input_tokens=1000, cache_read_tokens=600, output_tokens=20, web_searches=int(searches))

    cost = wire.ask(spec, wire.says(spec, "Hi.", search=searches)).reply.usage.cost

    assert cost == pytest.approx(float(calc_price(used, name, provider_id=provider).total_price)) and cost > 0


def test_cost_is_the_services_own_or_unknown(wire):
    billed = wire.says("openrouter", "Hi.")
    billed[-2]["usage"]["cost"] = 0.5

    assert wire.ask("openrouter", billed).reply.usage.cost == 0.5
    assert wire.ask("ollama:gpt-4", billed).reply.usage.cost is None
    assert wire.ask("openai-chat:gpt-0-unheard-of", billed).reply.usage.cost is None


def test_a_cost_budget_stops_the_run(wire):
    wire.harness.use("termination").configure(plugins={"termination": {"max_cost": 0.0001}})
    service = wire.serve(wire.says("openai", "", ADD))

    assert wire.agent("openai:gpt-5.5", service).run("Go.").reason == "budget"


def test_heavy_libraries_wait_until_they_are_needed(wire):
    wire.harness.home.mkdir()
    program = """
import asyncio, sys
from harness_host import Host
host = Host(only=["models"])
assert "httpx2" not in sys.modules
async def main():
    async with host.model(*sys.argv[1:]) as model:
        print(model.context_window, "genai_prices" in sys.modules)
asyncio.run(main())
"""

    def start(spec):
        return subprocess.check_output([sys.executable, "-c", program, spec, wire.serve().url], text=True).strip()

    assert start("openai-chat:llama") == "None False"
    assert [start("openai:gpt-4"), start("openai:gpt-4")] == ["8192 True", "8192 False"]


def test_the_fallback_takes_over_for_the_rest_of_the_turn(wire, monkeypatch):
    first = wire.serve(wire.says("openai", "", ADD, thought="Hm."), *[DOWN] * 4, wire.says("openai", "Back."))
    spare = wire.serve(wire.says("anthropic", "", ("call_2", *ADD[1:])), wire.says("anthropic", "It is 3."))
    monkeypatch.setenv("ANTHROPIC_BASE_URL", spare.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    agent, events = wire.agent("openai", first, {"fallback": "anthropic:spare"}), []

    assert agent.run("Add.", session="s", listener=events.append).answer == "It is 3."
    assert agent.run("Again.", session="s").answer == "Back."

    (switch,) = (event.data for event in events if event.type == "models.fallback")
    assert "anthropic:spare takes over from openai:m" in switch["notice"]
    assert spare.bodies[0]["messages"][2]["content"][0]["content"] == "3"
    assert KEY not in str(spare.requests[0].headers)


def test_the_fallback_is_checked_first_and_is_not_for_a_full_context(wire, monkeypatch):
    settings = {"models": {"fallback": "anthropic:spare"}}
    with pytest.raises(SetupError, match="ANTHROPIC_API_KEY"):
        wire.harness.agent(ScriptedModel([]), plugins=settings).run("Hi.")

    spare = wire.serve()
    monkeypatch.setenv("ANTHROPIC_BASE_URL", spare.url)
    run = wire.harness.run([Failure(status=400, message="prompt is too long")], plugins=settings)

    assert run.result.reason == "model_error" and not spare.requests


def test_a_deployment_is_priced_as_the_model_that_it_serves(wire):
    stream = wire.says("azure", "Hi.")
    stream[-1]["response"]["model"] = "gpt-4.1"

    assert wire.ask("azure:production", stream).reply.usage.cost > 0


def test_a_fallback_of_the_same_provider_stays_at_the_agents_address(wire):
    service = wire.serve(*[DOWN] * 4, wire.says("openai-chat", "Here."))

    assert wire.agent("openai-chat:big", service, {"fallback": "openai-chat:small"}).run("Hi.").answer == "Here."
    assert service.bodies[-1]["model"] == "small"


@pytest.mark.parametrize("usage", [{}, {"completion_tokens": 9}])
def test_a_cost_budget_stops_a_run_whose_cost_cannot_be_known(wire, usage):
    wire.harness.use("termination").configure(plugins={"termination": {"max_cost": 100}})
    reply = wire.says("openai-chat", "", ADD)
    reply[-2]["usage"] = usage

    result = wire.agent("openai-chat:gpt-5.5", wire.serve(reply)).run("Go.")

    assert result.reason == "budget" and "cannot be kept" in result.error


@pytest.mark.parametrize(
    ("spec", "pages", "is_small"),
    [
        ("openai-chat", {"/v1/models": {"data": [{"meta": {"n_ctx": 32768, "n_params": 3_075_098_624}}]}}, True),
        (
            "ollama",
            {"/api/ps": {"models": [{"name": "m", "context_length": 32768, "details": {"parameter_size": "494.03M"}}]}},
            True,
        ),
        ("openai-chat:Llama-3.2-3B-Instruct", {}, True),
        ("openai-chat:qwen3-30b-a3b", {}, False),
        ("openai-chat:mixtral-8x4b", {}, False),
        ("openai-chat:qwen2.5-14b-instruct-1m", {}, False),
    ],
)
def test_so_does_the_number_of_parameters(wire, spec, pages, is_small):
    service = wire.serve(wire.says(spec, "Hi."))
    service.pages = pages
    assert wire.agent(spec, service).run("Hi.").success
    assert ("read_result" not in json.dumps(service.bodies[0])) == is_small
