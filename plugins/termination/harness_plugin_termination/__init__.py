"""Stops a run that keeps failing, goes in circles or overspends."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from harness_host import (
    ContextProvider,
    Flag,
    LoopState,
    Options,
    Session,
    Stop,
    TerminationCondition,
    TermReason,
    hookimpl,
    termination,
)
from harness_plugin_termination.progress import all_tools_exhausted, consecutive_failures, loop_detected


class Settings(Options):
    """The `[plugins.termination]` table."""

    max_tokens: Annotated[int | None, Flag("--max-tokens", "N")] = Field(
        default=None, ge=1, description="Stop once a turn has used this many tokens."
    )
    max_seconds: Annotated[float | None, Flag("--max-seconds", "N")] = Field(
        default=None, gt=0, description="Stop once a turn has run this long."
    )
    max_cost: Annotated[float | None, Flag("--max-cost", "USD")] = Field(
        default=None, gt=0, description="Stop once a turn has cost this many US dollars."
    )
    remind_every: int | None = Field(
        default=None, ge=1, description="Ask for a report after this many calls without one."
    )


def _budgets(settings: Settings) -> Iterator[TerminationCondition]:
    """A child spends its root's budget. Each budget has its own name, so that a resume notices if one is dropped."""

    @termination(priority=1)
    def token_budget(state: LoopState) -> Stop | None:
        used, limit = state.root.usage.total_tokens, settings.max_tokens or 0
        return (
            Stop(TermReason.BUDGET, f"{used:,} tokens were used of {limit:,} (max_tokens).") if used >= limit else None
        )

    @termination(priority=1)
    def time_budget(state: LoopState) -> Stop | None:
        used, limit = state.root.elapsed_seconds, settings.max_seconds or 0
        return Stop(TermReason.BUDGET, f"{used:.1f} s were used of {limit:g} (max_seconds).") if used >= limit else None

    @termination(priority=1)
    def cost_budget(state: LoopState) -> Stop | None:
        usage, limit = state.root.usage, settings.max_cost or 0
        if usage.cost is None and usage.total_tokens:
            return Stop(
                TermReason.BUDGET, "The model's price is not known, so max_cost cannot be kept. Use max_tokens."
            )
        used = usage.cost or 0
        return Stop(TermReason.BUDGET, f"${used:.4f} was spent of ${limit:g} (max_cost).") if used >= limit else None

    time_budget.max_seconds = settings.max_seconds
    limits = (
        (settings.max_tokens, token_budget),
        (settings.max_seconds, time_budget),
        (settings.max_cost, cost_budget),
    )
    return (condition for limit, condition in limits if limit)


class Reminder(ContextProvider):
    """Asks a model that calls tools in silence what it has learned."""

    name = "reminder"

    def __init__(self, every: int) -> None:
        self._every = every

    def note(self, session: Session) -> str | None:
        silent = 0
        for message in reversed(session.state.history):
            spoke = message.role == "assistant" and message.text.strip()
            if spoke or message.source == "task" or message.text.startswith("Reminder, at step"):
                break
            silent += len(message.calls)
        if silent < self._every:
            return None
        return f"Reminder, at step {session.state.steps}: say briefly what you have learned, and what comes next."


@hookimpl
def harness_termination_conditions(settings: Settings) -> list[TerminationCondition]:
    return [consecutive_failures, *_budgets(settings), loop_detected, all_tools_exhausted]


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Reminder(settings.remind_every)] if settings.remind_every else []
