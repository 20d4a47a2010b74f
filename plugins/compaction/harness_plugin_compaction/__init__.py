"""Keeps a conversation within the model's window: old tool output goes first, then the model writes a summary."""

from collections.abc import Iterable

from harness_host import Command, ContextProvider, Middleware, Session, hookimpl
from harness_plugin_compaction.compactor import Compactor, Settings
from harness_plugin_compaction.meter import Meter

__all__ = ["Settings"]


class Compaction(ContextProvider):
    """Gives the user `/compact` and a gauge. It adds nothing to the prompt."""

    name = "compaction"

    def __init__(self, compactor: Compactor) -> None:
        self._compactor = compactor

    def commands(self, session: Session) -> Iterable[Command]:
        return [Command("compact", "Summarise the conversation to make room.", self._compact, hint="[what to keep]")]

    def status(self, session: Session) -> str | None:
        if not session.state.history:
            return None
        meter = Meter.of(session)
        return f"context {meter.tokens / meter.window:.0%}"

    async def _compact(self, session: Session, focus: str) -> str:
        state = session.state
        if state.open_calls or state.stage.proposal or state.pending:
            return "The turn is in the middle of a step. Let it finish, then compact."
        if not state.history or not await self._compactor.compact(session, "manual", focus):
            return "The conversation is too short to gain from compaction."
        facts = session.events("compacted")[-1].data
        return f"Compacted from about {facts['tokens_before']:,} tokens to about {facts['tokens_after']:,}."


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Compactor(settings)]


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Compaction(Compactor(settings))]
