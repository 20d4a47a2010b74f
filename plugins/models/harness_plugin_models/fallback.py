"""Hands a turn to a second model once the first has failed for good."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property

from harness_host import (
    ErrorCategory,
    Host,
    Middleware,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    OrchestrationResult,
    Session,
    shorten,
)


class Fallback(Middleware):
    name = "fallback"

    def __init__(self, spec: str, host: Host) -> None:
        self._spec, self._host = spec, host

    @cached_property
    def spare(self) -> Model:
        return self._host.model(self._spec)

    def open(self, session: Session) -> None:
        if any(each.model for each in session.team):
            _ = self.spare  # a missing key is reported now, and not in the middle of an outage

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        async with AsyncExitStack() as resources:
            failed: set[Model] = set()  # the next turn, or a resume, tries them again
            session.local[self] = resources, failed
            try:
                return await call_next()
            finally:
                del session.local[self]

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        if self not in session.local:  # outside a turn
            return await call_next(request)
        resources, failed = session.local[self]
        if request.model not in failed:
            try:
                return await call_next(request)
            except ModelError as error:
                if error.category == ErrorCategory.CONTEXT_OVERFLOW:  # that is for compaction to mend
                    raise
                await resources.enter_async_context(self.spare)
                failed.add(request.model)
                first = f"{request.model.provider}:{request.model.name}"
                notice = f"{self._spec} takes over from {first}: {shorten(str(error), 200)}"
                session.append("models.fallback", {"from": first, "to": self._spec, "notice": notice})
        return await call_next(replace(request, model=self.spare))
