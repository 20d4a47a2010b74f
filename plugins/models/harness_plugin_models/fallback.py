"""Hands a turn to a second model once the first has failed for good."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TypedDict

from harness_host import (
    BaseAgent,
    ErrorCategory,
    EventType,
    Host,
    Key,
    Middleware,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    OrchestrationResult,
    Session,
    shorten,
)
from harness_plugin_models.options import check_options

_TURN = Key[tuple[AsyncExitStack, set[Model]]]("models.fallback")
_TookOver = TypedDict("_TookOver", {"from": str, "to": str, "notice": str})
_TOOK_OVER = EventType[_TookOver]("models.fallback")


class Fallback(Middleware):
    """Gives the rest of a turn to the model `spec`, once the agent's own has failed for good."""

    name = "fallback"

    def __init__(self, spec: str, host: Host) -> None:
        self._spec, self._host = spec, host
        self._spares: dict[str | None, Model] = {}

    def _spare(self, agent: BaseAgent, first: Model) -> Model:
        """With the same provider it has the agent's address, so that a private server's work stays there."""
        url = getattr(agent, "base_url", None) if first.provider == self._spec.partition(":")[0] else None
        if url not in self._spares:
            self._spares[url] = self._host.model(self._spec, url)
        return self._spares[url]

    def open(self, session: Session) -> None:
        for each in session.agents:
            if each.model:  # a missing key is reported now, and not in the middle of an outage
                check_options(session, each, self._spare(each.agent, each.model))

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        async with AsyncExitStack() as resources:
            failed: set[Model] = set()  # the next turn, or a resume, tries them again
            session.local[_TURN] = resources, failed
            try:
                return await call_next()
            finally:
                del session.local[_TURN]

    async def model(
        self, session: Session, request: ModelRequest, call_next: Callable[[ModelRequest], Awaitable[ModelReply]]
    ) -> ModelReply:
        if _TURN not in session.local:  # outside a turn
            return await call_next(request)
        resources, failed = session.local[_TURN]
        spare = self._spare(session.agent, request.model)
        if request.model not in failed:
            try:  # with another model at hand, an outage is not waited out
                limits = request.limits.model_copy(update={"model_retry_seconds": 0})
                return await call_next(replace(request, limits=limits))
            except ModelError as error:
                if error.category == ErrorCategory.CONTEXT_OVERFLOW:  # that is for compaction to mend
                    raise
                await resources.enter_async_context(spare)
                failed.add(request.model)
                first = f"{request.model.provider}:{request.model.name}"
                notice = f"{self._spec} takes over from {first}: {shorten(str(error), 200)}"
                session.append(_TOOK_OVER, _TookOver({"from": first, "to": self._spec, "notice": notice}))
        return await call_next(replace(request, model=spare))
