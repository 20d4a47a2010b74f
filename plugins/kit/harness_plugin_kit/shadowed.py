"""Records which rules on calls were only warning, since a session's manifest names just those that bind it."""

from collections.abc import Awaitable, Callable
from typing import TypedDict

from harness_host import EventType, Middleware, OrchestrationResult, Session


class Shadowed(TypedDict):
    """The rules on calls that only warn in this turn."""

    rules: list[str]


SHADOWED = EventType[Shadowed]("kit.shadowed")


class RecordShadowed(Middleware):
    """A call's passes are not journaled, so `harness rules` counts them from the rules that were in force."""

    name = "kit_shadowed"

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        rules = (rule for agent in session.agents for rule in agent.rules)
        if names := sorted({rule.name for rule in rules if rule.on == "tool_call" and rule.level == "warn"}):
            session.append(SHADOWED, Shadowed(rules=names))
        return await call_next()
