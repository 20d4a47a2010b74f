import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from harness_host import (
    Agent,
    Ask,
    Fail,
    Failure,
    Message,
    Middleware,
    ModelReply,
    Orchestrator,
    SetupError,
    Usage,
    hookimpl,
    rule,
    tool,
)
from harness_host.testing import call


@tool(effects=["read"])
def balance(account: str) -> str:
    if account == "PRIVATE-none":
        raise KeyError(account)
    return "PRIVATE-balance"


@rule(on="answer")
def has_figure(check):
    return None if "42" in check.value else Fail("PRIVATE-advice")


class Sdk:
    def __init__(self):
        self.exporter, self.reader, self.tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
        self.tracing.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.settings = {"tracer_provider": self.tracing, "meter_provider": MeterProvider([self.reader])}

    def spans(self, name=""):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(name)]

    def points(self):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: list(metric.data.data_points) for metric in scope.metrics}

    def everything(self):
        return "".join(span.to_json() for span in self.spans()) + self.reader.get_metrics_data().to_json()


@pytest.fixture
def sdk(harness):
    sdk = Sdk()
    harness.use("otel", "retry").configure(plugins={"otel": sdk.settings})
    return sdk


def eventful_run(harness, **options):
    script = [
        Failure("openai", 503, message="PRIVATE-outage"),
        [call("balance", account="PRIVATE-account"), call("balance", account="PRIVATE-none")],
        "PRIVATE-guess",
        ModelReply(Message("assistant", "PRIVATE-42"), Usage(100, 20, 60, 30, 5, 0.25), model="big-1", id="reply-7"),
    ]
    agent = {"tools": [balance], "rules": [has_figure], "instructions": "PRIVATE-instructions", "name": "teller"}
    return harness.run(script, "PRIVATE-task", session="s", **agent, **options).assert_completed()


def test_a_run_is_one_trace_inside_the_applications(harness, sdk):
    with sdk.tracing.get_tracer("app").start_as_current_span("request") as outer:
        eventful_run(harness, id="teller-7", description="Tells.", model_options={"temperature": 0, "stop": ["END"]})
    [run], chats = sdk.spans("invoke_agent teller"), sdk.spans("chat model")
    assert run.parent.span_id == outer.get_span_context().span_id and run.kind == SpanKind.INTERNAL
    assert {span.parent.span_id for span in sdk.spans() if span.name not in ("request", run.name)} == {
        run.context.span_id
    }
    expected = {"gen_ai.agent.id": "teller-7", "gen_ai.agent.description": "Tells.", "harness.status": "completed"}
    assert expected.items() <= run.attributes.items() and run.status.status_code == StatusCode.UNSET
    assert run.instrumentation_scope.name == "harness_host" and chats[2].kind == SpanKind.CLIENT
    assert {key: value for key, value in chats[2].attributes.items() if "first_chunk" not in key} == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "scripted",
        "gen_ai.conversation.id": "s",
        "gen_ai.agent.name": "teller",
        "gen_ai.request.model": "model",
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.stop_sequences": ("END",),
        "gen_ai.response.id": "reply-7",
        "gen_ai.response.model": "big-1",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_write.input_tokens": 30,
        "gen_ai.usage.reasoning.output_tokens": 5,
        "harness.cost": 0.25,
        "harness.purpose": "step",
    }
    assert [event.attributes["error.type"] for event in chats[0].events] == ["transient"]
    tools = sdk.spans("execute_tool balance")
    assert {span.attributes.get("error.type") for span in tools} == {None, "KeyError"}
    assert len({span.attributes["gen_ai.tool.call.id"] for span in tools}) == 2
    assert [span.attributes["harness.rule.verdict"] for span in sdk.spans("verify has_figure")] == ["fail", "pass"]


def test_metrics_add_up_and_name_no_session(harness, sdk):
    usage = eventful_run(harness).result.usage
    points = sdk.points()
    assert sum(point.value for point in points["gen_ai.client.inference.usage.input_tokens"]) == usage.input_tokens
    assert [point.value for point in points["gen_ai.client.inference.usage.cache_read.input_tokens"]] == [60]
    counts = {name: sum(point.count for point in each) for name, each in points.items() if "usage" not in name}
    assert counts == {
        "gen_ai.invoke_agent.duration": 1,
        "gen_ai.client.inference.duration": 3,
        "gen_ai.client.inference.time_to_first_chunk": 2,
        "gen_ai.execute_tool.duration": len(sdk.spans("execute_tool")),
        "harness.rule.duration": 2,
    }
    assert not [key for each in points.values() for point in each for key in point.attributes if key.endswith(".id")]


def test_no_content_leaves_by_default(harness, sdk):
    eventful_run(harness)
    harness.run([Failure("openai", 401, message="PRIVATE-key")])
    assert "PRIVATE" not in sdk.everything()


@pytest.mark.parametrize("by", ["setting", "variable"])
def test_content_is_captured_on_request(harness, sdk, monkeypatch, by):
    if by == "variable":
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "span_only")
    eventful_run(harness, plugins={"otel": {"capture_content": True} if by == "setting" else {}})
    for what in ("task", "instructions", "account", "balance", "none", "guess", "advice", "42"):
        assert f"PRIVATE-{what}" in sdk.everything()
    messages = json.loads(sdk.spans("chat")[1].attributes["gen_ai.input.messages"])
    assert [each["parts"][0]["type"] for each in messages] == ["text", "tool_call", *["tool_call_response"] * 2]


def test_the_setting_overrules_the_variable(harness, sdk, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    eventful_run(harness, plugins={"otel": {"capture_content": False, "source_name": "bank"}})
    assert "PRIVATE" not in sdk.everything() and {each.instrumentation_scope.name for each in sdk.spans()} == {"bank"}


def test_what_is_kept_from_the_journal_is_kept_from_spans(harness, sdk):
    class Redact(Middleware):
        def record(self, session, type, data):
            return json.loads(json.dumps(data).replace("PRIVATE", "hidden"))

    class Plugin:
        @hookimpl
        def harness_middleware(self):
            return [Redact()]

    eventful_run(harness.use(redact=Plugin()), plugins={"otel": {"capture_content": True}})
    assert "hidden-balance" in sdk.everything() and "PRIVATE" not in sdk.everything()


def test_a_key_that_the_secrets_plugin_hides_is_not_captured(harness, sdk):
    key = "ghp_" + "aB3dE5fG7hJ9kL1mN2pQ4rS6tU8vW0xY1zC3"
    script = [call("balance", account=key), f"It is {key}."]
    harness.use("secrets").run(script, f"Use {key}.", tools=[balance], plugins={"otel": {"capture_content": True}})
    assert "It is" in sdk.everything() and key not in sdk.everything()


def test_failures_are_errors_and_a_wait_is_not(harness, sdk):
    harness.run([Failure("openai", 401)])
    harness.run(["Hello."], rules=[rule(on="answer", name="broken")(lambda check: 1 / 0)])
    harness.run(["Hello."], rules=[rule(on="answer", name="asks")(lambda check: Ask("Send it?"))])
    assert [(span.name, span.attributes["error.type"]) for span in sdk.spans() if not span.status.is_ok] == [
        ("chat model", "401"),
        ("invoke_agent harness", "model_error"),
        ("verify broken", "ZeroDivisionError"),
        ("invoke_agent harness", "verification_failed"),
    ]
    assert sdk.spans()[-1].attributes["harness.status"] == "waiting"


def test_children_and_a_tools_own_spans_nest(harness, sdk):
    @tool(effects=["read"])
    def query() -> None:
        sdk.tracing.get_tracer("db").start_span("SELECT").end()

    script = [[call("start_agent", task="Look."), call("manage_agents", action="wait")], call("query"), "Seen.", "Ok"]
    harness.use("subagents").run(script, tools=[query]).assert_completed()
    by_id, [span], chain = {each.context.span_id: each for each in sdk.spans()}, sdk.spans("SELECT"), []
    while span.parent:
        chain.append((span := by_id[span.parent.span_id]).name)
    assert chain == ["execute_tool query", "invoke_agent general", "execute_tool start_agent", "invoke_agent harness"]


def test_several_agents_are_a_workflow(harness, sdk):
    agents = [Agent("first", [balance]), Agent("second", [balance])]
    assert Orchestrator(agents, host=harness.host()).run("Go.", {"account": "a"}).success
    assert [span.attributes["gen_ai.agent.name"] for span in sdk.spans("execute_tool")] == ["first", "second"]
    assert sdk.spans()[-1].name == "invoke_workflow first, second"


def test_a_provider_in_a_file_is_refused(harness):
    with pytest.raises(SetupError, match="OTEL_"):
        harness.use("otel").run([], plugins={"otel": {"tracer_provider": "jaeger"}})
    with pytest.raises(SetupError, match="takes a meter provider"):
        harness.run([], plugins={"otel": {"meter_provider": TracerProvider()}})


def test_an_application_pays_no_import_until_it_sets_a_global_provider(harness):
    program = """
import sys
from harness_host import HarnessAgent, Host
agent = HarnessAgent(llm_call=lambda prompt: "Final Answer: Hi", host=Host(only=["otel"]))
assert agent.run("Hello").success
assert not [name for name in sys.modules if name.startswith(("opentelemetry", "harness_plugin_otel.recorder"))]
from opentelemetry import metrics, trace
assert agent.run("Hello").success and "harness_plugin_otel.recorder" not in sys.modules
from opentelemetry.sdk.trace import TracerProvider, export
trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(export.SimpleSpanProcessor(export.ConsoleSpanExporter(formatter=lambda s: s.name + ";")))
agent.run("Hello")
"""
    environment = {**os.environ, "OTEL_TRACES_EXPORTER": "console"}  # the library leaves these to the application
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, env=environment)
    assert (done.stderr, done.stdout) == ("", "chat <lambda>;invoke_agent harness;")


@pytest.fixture
def collector():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.append((self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(server.status)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        server.url, server.received, server.status = f"http://127.0.0.1:{server.server_port}", received, 200
        yield server
        server.shutdown()


def cli(harness, **variables):
    done = harness.use("otel", "models").cli("run", "PRIVATE-task", *harness.serve(["Hi."]).flags, env=variables)
    assert (done.returncode, done.stdout) == (0, "Hi.\n") and "Traceback" not in done.stderr
    return done.stderr


def test_the_command_line_follows_the_standard_variables(harness, collector):
    cli(
        harness,
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.url,
        OTEL_EXPORTER_OTLP_HEADERS="x-team=agents",
        OTEL_SERVICE_NAME="nightly",
        TRACEPARENT=f"00-{'ab' * 16}-{'cd' * 8}-01",
    )
    bodies = {path: body for path, _, body in collector.received}
    [traces] = ExportTraceServiceRequest.FromString(bodies["/v1/traces"]).resource_spans
    spans = traces.scope_spans[0].spans
    assert [span.name for span in spans] == ["chat scripted", "invoke_agent harness"]
    assert (spans[1].trace_id.hex(), spans[1].parent_span_id.hex()) == ("ab" * 16, "cd" * 8)
    assert {each.key: each.value.string_value for each in traces.resource.attributes}["service.name"] == "nightly"
    assert {each.key: each.value.string_value for each in spans[0].attributes}["gen_ai.provider.name"] == "openai"
    [measured] = ExportMetricsServiceRequest.FromString(bodies["/v1/metrics"]).resource_metrics
    assert "gen_ai.client.inference.usage.input_tokens" in {each.name for each in measured.scope_metrics[0].metrics}
    assert all(headers["x-team"] == "agents" and b"PRIVATE" not in body for _, headers, body in collector.received)


def test_one_signal_alone_and_a_collector_that_refuses(harness, collector):
    collector.status = 401
    assert "401" in cli(harness, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT=f"{collector.url}/spans")
    assert {path for path, _, _ in collector.received} == {"/spans"}


def test_the_console_exporter_leaves_the_answer_alone(harness):
    assert '"name": "invoke_agent harness"' in cli(harness, OTEL_TRACES_EXPORTER="console")


def test_an_unknown_exporter_is_a_warning_with_the_remedy(harness):
    assert "set OTEL_TRACES_EXPORTER to otlp" in cli(harness, OTEL_TRACES_EXPORTER="jeager")


def test_the_command_line_imports_nothing_when_it_is_off(harness, collector):
    for off in ({}, {"OTEL_SDK_DISABLED": "TRUE", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}):
        imports = cli(harness, PYTHONPROFILEIMPORTTIME="1", **off)
        assert "harness_plugin_otel" in imports and "opentelemetry" not in imports and not collector.received
