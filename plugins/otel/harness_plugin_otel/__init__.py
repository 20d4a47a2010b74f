"""OpenTelemetry spans and metrics for runs, model calls, tools and rules. With no set-up it imports nothing."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from harness_host import (
    Check,
    Diagnostic,
    Finding,
    Middleware,
    ModelReply,
    ModelRequest,
    OrchestrationResult,
    Rule,
    Session,
    ToolCall,
    ToolResult,
    hookimpl,
)
from harness_plugin_otel.providers import Settings, diagnose, is_set_up, set_up_from_environment

if TYPE_CHECKING:
    from harness_plugin_otel.recorder import Recorder

__all__ = ["Settings"]


class Telemetry(Middleware):
    """Passes everything through until a run finds OpenTelemetry set up, which may be after the agent was built."""

    name = "otel"
    priority = -900  # outside the others, so that it times them and sees results as they leave them

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._recorder: Recorder | None = None

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        if not self._recorder:
            if session.is_standalone:  # the process is ours, and not an application's
                set_up_from_environment()
            if not is_set_up(self._settings):
                return await call_next()
            from harness_plugin_otel.recorder import Recorder

            self._recorder = Recorder(self._settings)
        return await self._recorder.run(session, call_next)

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        return await (self._recorder.model(session, request, call_next) if self._recorder else call_next(request))

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        return await (self._recorder.tool(session, call, call_next) if self._recorder else call_next(call))

    async def rule(
        self, session: Session, rule: Rule, check: Check, call_next: Callable[[Rule, Check], Awaitable[list[Finding]]]
    ) -> list[Finding]:
        recorder = self._recorder
        return await (recorder.rule(session, rule, check, call_next) if recorder else call_next(rule, check))


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Telemetry(settings)]


@hookimpl
def harness_diagnostics() -> list[Diagnostic]:
    return [Diagnostic("telemetry", diagnose)]
