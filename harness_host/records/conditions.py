"""Termination conditions: they can stop a run, and never complete one."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, overload

if TYPE_CHECKING:
    from harness_host.journal.state import LoopState

    _Function = Callable[[LoopState], "Stop | Awaitable[Stop | None] | None"]


class TermReason(StrEnum):
    TASK_COMPLETE = "task_complete"
    EXPLICIT_ABORT = "explicit_abort"
    MAX_STEPS = "max_steps"
    CONSECUTIVE_FAILURES = "consecutive_failures"
    LOOP_DETECTED = "loop_detected"
    ALL_TOOLS_EXHAUSTED = "all_tools_exhausted"
    BUDGET = "budget"
    VERIFICATION_FAILED = "verification_failed"
    TOOL_FAILED = "tool_failed"
    MODEL_ERROR = "model_error"
    AWAITING_HUMAN_DECISION = "awaiting_human_decision"


@dataclass(frozen=True)
class Stop:
    """With a `warning`, the first such stop in a turn only sends that text to the model."""

    reason: str
    detail: str = ""
    warning: str | None = None


class TerminationCondition:
    """Class form of `@termination`. It is asked before each step, on the event loop, so it must be quick."""

    name: str = ""
    priority: int = 1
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
