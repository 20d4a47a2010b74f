"""Finds the application's OpenTelemetry set-up or, for the command line, makes one from the `OTEL_*` variables."""

import logging
import os
import sys
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationInfo, field_validator

from harness_host import Options, Pass, SetupError, Verdict, Warn

log = logging.getLogger("harness_host")

_INSTALL = "Install opentelemetry-sdk and opentelemetry-exporter-otlp-proto-http, which are the host's extra `otel`."
_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


class Settings(Options):
    source_name: str = Field(default="harness_host", min_length=1, description="The name of the tracer and the meter.")
    capture_content: bool | None = Field(
        default=None,
        description="Put prompts, replies, arguments, results and error texts on spans. "
        "By default off, unless OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT asks for it.",
    )
    tracer_provider: Any = Field(default=None, exclude=True, description="In Python: one to use, if not the global.")
    meter_provider: Any = Field(default=None, exclude=True, description="In Python: one to use, if not the global.")

    @field_validator("tracer_provider", "meter_provider")
    @classmethod
    def _is_provider(cls, given: Any, field: ValidationInfo) -> Any:
        kind = "tracer" if field.field_name == "tracer_provider" else "meter"
        if given is not None and not hasattr(given, f"get_{kind}"):
            raise ValueError(f"this takes a {kind} provider, from Python. Elsewhere, use the OTEL_* variables")
        return given


def is_set_up(settings: Settings) -> bool:
    """Whoever has set a global provider has imported the API, so there is no need to import it to find out."""
    for name, getter in (("trace", "get_tracer_provider"), ("metrics", "get_meter_provider")):
        api = sys.modules.get(f"opentelemetry.{name}")
        if api and not type(getattr(api, getter)()).__module__.startswith(api.__name__):  # the API's own do nothing
            return True
    return bool(settings.tracer_provider or settings.meter_provider)


def _wanted(signal: str) -> list[str]:
    """The exporters that the variables ask for. Unlike the SDK, we send nothing to an address that nobody set."""
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    names = os.environ.get(f"OTEL_{signal}_EXPORTER") or ("otlp" if _otlp_setting(signal, "ENDPOINT") else "")
    return [name for each in names.split(",") if (name := each.strip().lower()) not in ("", "none")]


def _otlp_setting(signal: str, key: str) -> str:
    own, shared = f"OTEL_EXPORTER_OTLP_{signal}_{key}", f"OTEL_EXPORTER_OTLP_{key}"
    return (os.environ.get(own) or os.environ.get(shared, "")).strip()


def _exporter_class(signal: str, name: str) -> Any:
    from importlib.metadata import entry_points

    if name == "otlp":
        protocol = _otlp_setting(signal, "PROTOCOL").lower() or "http/protobuf"
        if protocol not in _OTLP:
            raise SetupError(f"The OTLP protocol {protocol!r} is not supported. Use {' or '.join(_OTLP)}.")
        name = _OTLP[protocol]
    for entry in entry_points(group=f"opentelemetry_{signal.lower()}_exporter", name=name):
        return entry.load()
    remedies = {"console": _INSTALL, "otlp_proto_http": _INSTALL}
    remedies["otlp_proto_grpc"] = "Install opentelemetry-exporter-otlp-proto-grpc."
    remedy = remedies.get(name, f"Install it, or set OTEL_{signal}_EXPORTER to otlp, console or none.")
    raise SetupError(f"There is no exporter {name!r} for {signal.lower()}. {remedy}")


def _exporters(signal: str) -> list[Any]:
    # Standard output is for the answer.
    return [_exporter_class(signal, n)(**({"out": sys.stderr} if n == "console" else {})) for n in _wanted(signal)]


@cache
def set_up_from_environment() -> None:
    """The SDK reads the other variables, and flushes when the process exits. A fault here never stops a run."""
    if not (_wanted("TRACES") or _wanted("METRICS")) or is_set_up(Settings()):
        return
    try:
        _install(_exporters("TRACES"), _exporters("METRICS"))
    except Exception as error:
        log.warning("No telemetry is sent. %s", error)


def _install(span_exporters: list[Any], metric_exporters: list[Any]) -> None:
    from opentelemetry import metrics, trace
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import MetricReader, PeriodicExportingMetricReader
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "harness"}))
    if span_exporters:
        tracer_provider = TracerProvider(resource=resource)
        for exporter in span_exporters:
            tracer_provider.add_span_processor(BatchSpanProcessor(exporter))
        trace.set_tracer_provider(tracer_provider)
    if metric_exporters:
        readers = [e if isinstance(e, MetricReader) else PeriodicExportingMetricReader(e) for e in metric_exporters]
        metrics.set_meter_provider(MeterProvider(readers, resource=resource))


def diagnose(workspace: Path) -> Verdict:
    wanted = [(signal, name) for signal in ("TRACES", "METRICS") for name in _wanted(signal)]
    try:
        for signal, name in wanted:
            _exporter_class(signal, name)
    except SetupError as error:
        return Warn(str(error))
    sent = ", ".join(f"{signal.lower()} to {name}" for signal, name in wanted)
    return Pass(sent or "off; OTEL_EXPORTER_OTLP_ENDPOINT turns it on")
