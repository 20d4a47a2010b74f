"""Termination conditions: they can stop a run, and never complete one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import overload

from harness_host.core.spec.records import record
from harness_host.core.spec.state import LoopState

_Function = Callable[[LoopState], "Stop | Awaitable[Stop | None] | None"]


@record(frozen=True)
class Stop:
    """A condition's reason to end the run. With a `warning`, the first one in a turn only warns the model."""

    reason: str
    detail: str = ""
    warning: str | None = None


class TerminationCondition:
    """Class form of `@termination`. It is asked before each step, on the event loop, so it must be quick."""

    name: str = ""
    priority: int = 1
    max_seconds: float | None = None  # a turn that has run this long is stopped at once, even within a call
    plugin: str = ""

    def check(self, state: LoopState) -> Stop | Awaitable[Stop | None] | None:
        raise NotImplementedError


@overload
def termination(function: _Function, /) -> TerminationCondition: ...
@overload
def termination(*, priority: int = 1, name: str | None = None) -> Callable[[_Function], TerminationCondition]: ...
def termination(
    function: _Function | None = None, /, *, priority: int = 1, name: str | None = None
) -> TerminationCondition | Callable[[_Function], TerminationCondition]:
    """Make a condition of a function from the `LoopState` to a `Stop` or `None`. The lowest priority goes first."""

    def wrap(function: _Function) -> TerminationCondition:
        condition = TerminationCondition()
        condition.name, condition.priority, condition.__doc__ = name or function.__name__, priority, function.__doc__
        vars(condition)["check"] = function
        return condition

    return wrap(function) if function else wrap
