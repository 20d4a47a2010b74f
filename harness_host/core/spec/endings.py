"""The ways in which a turn ends."""

from enum import StrEnum


class TermReason(StrEnum):
    """The standard values of a result's `reason`. A plugin may use others."""

    TASK_COMPLETE = "task_complete"
    EXPLICIT_ABORT = "explicit_abort"
    MAX_STEPS = "max_steps"
    CONSECUTIVE_FAILURES = "consecutive_failures"
    LOOP_DETECTED = "loop_detected"
    ALL_TOOLS_EXHAUSTED = "all_tools_exhausted"
    BUDGET = "budget"
    VERIFICATION_FAILED = "verification_failed"
    UNVERIFIED = "unverified"
    GAVE_UP = "gave_up"
    TOOL_FAILED = "tool_failed"
    MODEL_ERROR = "model_error"
    AWAITING_HUMAN_DECISION = "awaiting_human_decision"


# A turn that ended for one of these reasons cannot be resumed.
FINAL_REASONS = (
    TermReason.TASK_COMPLETE,
    TermReason.EXPLICIT_ABORT,
    TermReason.VERIFICATION_FAILED,
    TermReason.UNVERIFIED,
    TermReason.GAVE_UP,
    TermReason.TOOL_FAILED,
)
UNFINISHED_STATUSES = ("running", "waiting", "interrupted")


class Halt(BaseException):
    """Ends the turn. It is no `Exception`, so that a tool's or a plugin's handler does not swallow it."""

    def __init__(self, status: str, reason: str, error: str | None = None) -> None:
        super().__init__(error)
        self.status, self.reason, self.error = status, reason, error


class Waiting(Halt):
    """A human must decide, and none is at hand. Open calls stay open."""

    def __init__(self, error: str | None = None) -> None:
        super().__init__("waiting", TermReason.AWAITING_HUMAN_DECISION, error)
