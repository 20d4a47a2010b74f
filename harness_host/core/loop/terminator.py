"""Decides whether a run may take another step."""

from collections.abc import Iterable

from harness_host.core.plugins.host import Host
from harness_host.core.spec.conditions import Stop, TerminationCondition, termination
from harness_host.core.spec.endings import TermReason
from harness_host.core.spec.state import LoopState
from harness_host.core.util.calling import resolved, run_sync


@termination(priority=1)
def max_steps(state: LoopState) -> Stop | None:
    """The host's own cap. A child's steps count against each of its ancestors too."""
    if state.steps + state.steps_under_way >= state.config.max_steps:
        return Stop(TermReason.MAX_STEPS, f"The limit of {state.config.max_steps} steps was reached (max_steps).")
    return max_steps.check(state.parent) if state.parent else None  # type: ignore[return-value]


class Terminator:
    """The step cap, and the given conditions or else the installed ones, by priority."""

    def __init__(self, conditions: Iterable[TerminationCondition] | None = None) -> None:
        given = Host().conditions if conditions is None else conditions
        self.conditions = sorted([max_steps, *given], key=lambda condition: condition.priority)

    async def stops(self, state: LoopState) -> list[Stop]:
        stops = []
        for condition in self.conditions if state.config.enable_terminator else [max_steps]:
            stop = await resolved(condition.check(state))
            if isinstance(stop, Stop):
                stops.append(stop)
            elif stop is not None:
                raise TypeError(f"condition {condition.name} returned {stop!r}; it must return a Stop or None")
        return stops

    def check(self, state: LoopState) -> Stop | None:
        return next(iter(run_sync(self.stops(state))), None)
