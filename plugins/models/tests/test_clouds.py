"""Claude at the clouds, credential headers, and tokens from a command. No request leaves the process or loopback."""

import asyncio
import json
import os
import sys

import anthropic
import httpx2
import pytest

from harness_host import HarnessAgent, SetupError

CREDENTIALS = ("authorization", "x-api-key", "api-key")
VARIABLES = {
    "AWS_REGION": "eu-west-1",
    "AWS_BEARER_TOKEN_BEDROCK": "the-key",
    "CLOUD_ML_REGION": "us-east5",
    "ANTHROPIC_VERTEX_PROJECT_ID": "mine",
    "ANTHROPIC_FOUNDRY_RESOURCE": "mine",
    "ANTHROPIC_FOUNDRY_API_KEY": "the-key",
}
REFUSED = 401, {"error": {"message": "No."}}


@pytest.fixture(autouse=True)
def no_cloud_variables(monkeypatch):
    for name in (*VARIABLES, "AWS_DEFAULT_REGION", "GOOGLE_CLOUD_PROJECT"):
        monkeypatch.delenv(name, raising=False)


def credentials(request):
    return {name: request.headers[name] for name in CREDENTIALS if name in request.headers}


def recorder(requests):
    return httpx2.MockTransport(lambda request: requests.append(request) or httpx2.Response(400, json={}))


def sent_by_us(wire, spec):
    requests = []

    async def main():
        async with httpx2.AsyncClient(transport=recorder(requests)) as client:
            host = wire.harness.host(plugins={"models": {"http_client": client}}, context_window=99_000)
            await HarnessAgent(spec, host=host).arun("Hi.")

    asyncio.run(main())
    return requests[0]


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Stand-ins for the clouds' command-line programs, and no others."""
    for name in ("az", "gcloud"):
        (tmp_path / name).write_text("#!/bin/sh\necho the-key\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))


@pytest.mark.parametrize(
    ("cloud", "sdk", "options", "region"),
    [
        ("bedrock", anthropic.AnthropicBedrockMantle, {}, "global"),
        ("foundry", anthropic.AnthropicFoundry, {}, "global"),
        *(("vertex", anthropic.AnthropicVertex, {"access_token": "the-key"}, r) for r in ("global", "eu", "us-east5")),
    ],
)
def test_a_cloud_gets_the_request_that_anthropics_sdk_sends(wire, monkeypatch, programs, cloud, sdk, options, region):
    for name, value in (VARIABLES | {"CLOUD_ML_REGION": region}).items():
        monkeypatch.setenv(name, value)
    theirs, name = [], "claude-haiku-4-5@20251001"
    with (
        sdk(http_client=httpx2.Client(transport=recorder(theirs)), **options) as client,
        pytest.raises(anthropic.APIError),
    ):
        client.messages.create(model=name, max_tokens=9, messages=[], stream=True)

    ours = sent_by_us(wire, f"{cloud}:{name}")

    assert (ours.url.host, ours.url.path) == (theirs[0].url.host, theirs[0].url.path)
    assert len(credentials(ours)) == 1 and credentials(ours).items() <= credentials(theirs[0]).items()
    for field in ("model", "anthropic_version", "stream"):
        assert json.loads(ours.content).get(field) == json.loads(theirs[0].content).get(field)


def test_azure_signs_in_with_a_key_or_else_with_entra(wire, monkeypatch, programs):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com")
    assert credentials(sent_by_us(wire, "azure:m")) == {"authorization": "Bearer the-key"}
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "a-key")
    assert credentials(sent_by_us(wire, "azure:m")) == {"api-key": "a-key"}


def test_a_presets_token_goes_to_no_other_address(wire, programs):
    assert wire.model("azure", wire.serve().url).endpoint.token_command == []


@pytest.mark.parametrize(
    ("cloud", "variables", "saying"),
    [
        ("bedrock", {}, "needs AWS_REGION"),
        ("bedrock", {"AWS_REGION": "a.b/"}, "must be a plain name"),
        ("bedrock", {"AWS_REGION": "eu-west-1"}, "Set AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex", {"CLOUD_ML_REGION": "global"}, "install gcloud"),
        ("foundry", {"ANTHROPIC_FOUNDRY_RESOURCE": "mine"}, "install az"),
    ],
)
def test_a_cloud_that_is_not_set_up_names_what_is_missing(wire, monkeypatch, cloud, variables, saying):
    for name, value in (variables | {"PATH": os.devnull}).items():
        monkeypatch.setenv(name, value)

    with pytest.raises(SetupError, match=saying):
        wire.model(cloud)


def counting(tmp_path, **more):
    """Settings with a command that prints token-1, token-2 and so on."""
    code = "import sys; file = open(sys.argv[1], 'a'); file.write('x'); print(f'token-{file.tell()}')"
    return {"providers": {"vllm": {"token_command": [sys.executable, "-Ic", code, str(tmp_path / "runs")], **more}}}


def test_a_token_is_kept_until_it_is_refused_and_is_never_shown(wire, tmp_path):
    empty, quoting = wire.says("vllm", ""), (401, {"error": {"message": "Not token-2, nor token-3."}})
    service = wire.serve(empty, REFUSED, empty, REFUSED, quoting)

    error = wire.agent("vllm", service, counting(tmp_path)).run("Hi.").error

    assert [request.headers["Authorization"][-1] for request in service.requests] == list("11223")
    assert "Not [key], nor [key]" in error


def test_a_token_is_renewed_when_its_time_is_up(wire, tmp_path):
    service = wire.serve(wire.says("vllm", ""), wire.says("vllm", "Hi."))

    assert wire.agent("vllm", service, counting(tmp_path, token_seconds=1e-9)).run("Hi.").success
    assert len({request.headers["Authorization"] for request in service.requests}) == 2


@pytest.mark.parametrize(
    ("command", "saying"),
    [
        ("no-such-program", "not installed"),
        ("sh -c 'echo Log in first >&2; exit 3'", r"ended with 3 \(Log in first\)"),
        ("echo two words", "must print a token"),
        ("echo 'open", "cannot be read"),
    ],
)
def test_a_token_command_that_fails_stops_the_run_at_set_up(wire, command, saying):
    with pytest.raises(SetupError, match=saying):
        wire.agent("vllm", wire.serve(), {"providers": {"vllm": {"token_command": command}}}).run("Hi.")


def test_a_gateway_gets_one_credential_header_and_the_other_if_it_refuses_that(wire, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-key")
    service = wire.serve(REFUSED, wire.says("anthropic", ""), wire.says("anthropic", "Hi."))

    assert wire.agent("anthropic", service).run("Hi.").success
    assert [*map(credentials, service.requests)] == [
        {"authorization": "Bearer the-key"},
        *[{"x-api-key": "the-key"}] * 2,
    ]


@pytest.mark.parametrize("own", [{"key_header": "X-Api-Key"}, {"headers": {"X-Api-Key": "the-key"}}])
def test_the_user_can_choose_the_credential_header(wire, monkeypatch, own):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the-key")

    asked = wire.ask("anthropic", wire.says("anthropic", "Hi."), models={"providers": {"anthropic": own}})

    assert credentials(asked.request) == {"x-api-key": "the-key"}
