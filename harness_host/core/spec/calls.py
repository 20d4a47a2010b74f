"""What the journal knows of one call and of its attempts."""

from collections.abc import Collection, Sequence
from dataclasses import field
from enum import StrEnum
from typing import Any

from harness_host.core.spec.messages import Image, Message
from harness_host.core.spec.records import record
from harness_host.core.spec.rules import Finding
from harness_host.core.spec.tools import Action


class Strategy(StrEnum):
    """How a call relates to a failure just before it. `direct` means that there was none."""

    DIRECT = "direct"
    RETRY_SAME = "retry_same"
    RETRY_ADJUSTED = "retry_adjusted"
    FALLBACK = "fallback"
    ALTERNATIVE = "alternative"
    MANUAL = "manual"


class Outcome(StrEnum):
    """How a call ended."""

    OK = "ok"
    INVALID = "invalid"  # no such tool, bad arguments, or the tool's own `ToolError`
    BLOCKED = "blocked"  # by a rule, before it ran
    DENIED = "denied"  # by a human
    FAILED = "failed"
    UNKNOWN = "unknown"  # it may or may not have taken effect
    INTERRUPTED = "interrupted"  # it did not run, or is safe to run again
    REJECTED = "rejected"  # it ran, and its result failed a rule


@record(slots=True)
class AttemptRecord:
    """One try of a call. A call that is retried has several."""

    step: int
    agent: str
    tool: str
    arguments: dict[str, Any]
    strategy: Strategy
    outcome: Outcome
    error: str | None
    latency_ms: float


@record(slots=True)
class CallRecord:
    """One tool call, from the decision to make it to its checked result."""

    id: str
    key: str  # the same across retries, resumes and a human's retry: pass it on as an idempotency key
    tool: str
    arguments: dict[str, Any]
    step: int
    agent: str
    strategy: Strategy = Strategy.DIRECT
    problem: str | None = None
    position: str | None = None  # in a pipeline or a plan; such calls are not part of the model's history
    option: int = 0  # in a pipeline: 0 for the step's own tool, then its fallbacks
    repeats_unknown: bool = False  # the model made it while the outcome of the same call was unknown
    attempts: int = 0
    in_flight: bool = False
    started: float | None = None  # when the rules let it run, in seconds since the epoch
    action: Action | None = None  # set from then on
    repeatable: bool = False  # whether it is safe to run again
    outcome: Outcome | None = None
    data: Any = None
    error: str | None = None
    text: str = ""  # the result, within the limit for the model
    whole_text: str | None = None  # the tool's own text, if that was cut
    images: tuple[Image, ...] = ()
    latency_ms: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    feedback: str = ""
    settled: bool = False  # its result has been through the rules

    @property
    def effects(self) -> Collection[str]:
        return self.action.effects if self.action else ()

    @property
    def paths(self) -> Sequence[str]:
        return self.action.paths if self.action else ()

    def same_as(self, tool: str, arguments: dict[str, Any]) -> bool:
        return self.tool == tool and self.arguments == arguments

    def to_message(self) -> Message:
        text = f"{self.text}\n\n{self.feedback}" if self.feedback else self.text
        return Message("tool", text, call_id=self.id, is_error=self.outcome != Outcome.OK, images=self.images)
