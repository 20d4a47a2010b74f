"""What an agent can decide without asking its model."""

from collections.abc import Sequence
from typing import Any

from harness_host.core.spec.calls import Strategy
from harness_host.core.spec.records import record


@record()
class Answer:
    """Propose this answer to the rules."""

    text: str
    data: Any


@record(frozen=True)
class PlannedCall:
    """Run this call. It is not part of the model's history."""

    tool: str
    arguments: dict[str, Any]
    position: str  # names the step of the pipeline or the plan
    strategy: Strategy = Strategy.DIRECT
    option: int = 0  # 0 for the step's own tool, then its fallbacks
    key: str | None = None  # an earlier call's, if this is that call again
    problem: str | None = None  # why it cannot run


@record()
class PlanReport:
    """Tell the model how its plan went."""

    text: str


@record()
class Defeat:
    """End the turn as `failed`."""

    reason: str
    error: str


Move = Answer | Sequence[PlannedCall] | PlanReport | Defeat
