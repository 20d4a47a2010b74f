"""Makes a span and a measurement of each run, model call, tool call and rule."""

import os
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Literal

from opentelemetry import metrics, propagate, trace
from opentelemetry.context import Context
from opentelemetry.metrics import Histogram
from opentelemetry.trace import Span, SpanKind, StatusCode

from harness_host import (
    Check,
    Finding,
    ModelError,
    ModelReply,
    ModelRequest,
    OrchestrationResult,
    Rule,
    Session,
    ToolCall,
    ToolResult,
    as_text,
    events,
    from_json,
    to_json,
)
from harness_plugin_otel import conventions as names
from harness_plugin_otel.conventions import Attributes
from harness_plugin_otel.providers import Settings


def _given(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


class _Operation:
    def __init__(self, session: Session, span: Span, attributes: Attributes, capture: bool) -> None:
        self.span, self._session, self._attributes = span, session, attributes
        self._capture, self._started = capture and span.is_recording(), time.perf_counter()

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._started

    @property
    def dimensions(self) -> Attributes:
        return {key: self._attributes[key] for key in names.DIMENSIONS if key in self._attributes}

    def set(self, attributes: Attributes) -> None:
        self._attributes |= (given := _given(attributes))
        self.span.set_attributes(given)

    def set_content(self, content: Callable[[], Attributes]) -> None:
        if self._capture:
            self.set({key: as_text(value) for key, value in self._cleaned(_given(content())).items()})

    def fail(self, kind: str, message: str | None) -> None:
        """An error's text is content too: it often quotes a file, a command or a prompt."""
        self.set({names.ERROR: kind})
        self.span.set_status(StatusCode.ERROR, self._cleaned({"text": message})["text"] if self._capture else None)

    def _cleaned(self, content: Attributes) -> Attributes:
        """What a plugin would keep out of the journal, such as a secret, stays out of a span."""
        return self._session.cleaned("otel.content", from_json(to_json(content)))


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self._tracer = trace.get_tracer(settings.source_name, tracer_provider=settings.tracer_provider)
        self._instruments = names.Instruments(
            metrics.get_meter(settings.source_name, meter_provider=settings.meter_provider)
        )
        asked = os.environ.get(names.CAPTURE_VARIABLE, "").strip().upper() in ("SPAN_ONLY", "SPAN_AND_EVENT")
        self._capture = asked if settings.capture_content is None else settings.capture_content

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        duration = self._instruments.workflow if len(session.agents) > 1 else self._instruments.agent
        with self._operation(session, *names.of_run(session), duration, parent=_caller(session)) as operation:
            result = await call_next()
            operation.set(names.of_result(result))
            operation.set_content(lambda: names.result_content(result))
            if result.status in ("failed", "stopped"):
                operation.fail(result.reason or result.status, result.error)
            return result

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        instruments, earlier_failures = self._instruments, len(session.events(events.MODEL_FAILED))
        name, attributes = names.of_request(session, request)
        with self._operation(session, name, attributes, instruments.model, SpanKind.CLIENT) as operation:
            first_chunk: float | None = None

            def on_delta(kind: Literal["text", "reasoning"], text: str) -> None:
                nonlocal first_chunk
                first_chunk = first_chunk or operation.seconds
                request.on_delta(kind, text)

            operation.set_content(lambda: names.request_content(request))
            try:
                reply = await call_next(replace(request, on_delta=on_delta))
            finally:
                for failure in session.events(events.MODEL_FAILED)[earlier_failures:]:
                    facts = _given(names.of_failed_attempt(failure.data))
                    operation.span.add_event(names.ATTEMPT_FAILED, facts, int(failure.time * 1e9))
            operation.set(names.of_reply(reply) | {names.FIRST_CHUNK: first_chunk})
            operation.set_content(lambda: names.reply_content(reply))
            instruments.count(reply.usage, operation.dimensions)
            if first_chunk:
                instruments.first_chunk.record(first_chunk, operation.dimensions)
            return reply

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        with self._operation(session, *names.of_call(session, call), self._instruments.tool) as operation:
            operation.set_content(lambda: {names.ARGUMENTS: call.arguments})
            result = await call_next(call)
            if result.success:
                operation.set_content(lambda: {names.RESULT: result.text or result.data})
            else:
                operation.fail(type(result.exception).__name__ if result.exception else "tool_error", result.error)
            return result

    async def rule(
        self, session: Session, rule: Rule, check: Check, call_next: Callable[[Rule, Check], Awaitable[list[Finding]]]
    ) -> list[Finding]:
        with self._operation(session, *names.of_rule(session, rule, check), self._instruments.rule) as operation:
            operation.set({names.VERDICT: "error"})  # unless it returns
            findings = await call_next(rule, check)
            operation.set({names.VERDICT: names.verdict(findings)})
            operation.set_content(lambda: {names.FINDINGS: [each.message for each in findings if each.message] or None})
            return findings

    @contextmanager
    def _operation(
        self,
        session: Session,
        name: str,
        attributes: Attributes,
        duration: Histogram,
        kind: SpanKind = SpanKind.INTERNAL,
        parent: Context | None = None,
    ) -> Iterator[_Operation]:
        attributes = _given(attributes)
        with self._tracer.start_as_current_span(
            name, parent, kind, attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            operation = _Operation(session, span, attributes, self._capture)
            try:
                yield operation
            except Exception as error:
                operation.fail(_kind_of(error), str(error))
                raise
            finally:
                duration.record(operation.seconds, operation.dimensions)


def _kind_of(error: Exception) -> str:
    failure = error.failure if isinstance(error, ModelError) else None
    return str((failure and (failure.status or failure.code)) or type(error).__name__)


def _caller(session: Session) -> Context | None:
    """The trace that a command was started in, as CI systems pass it on in TRACEPARENT."""
    if not session.is_standalone or trace.get_current_span().get_span_context().is_valid:
        return None
    return propagate.extract({key: os.environ.get(key.upper(), "") for key in ("traceparent", "tracestate")})
