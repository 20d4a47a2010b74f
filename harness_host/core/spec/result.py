"""What every run returns."""

from __future__ import annotations

from dataclasses import field
from typing import Any, Generic

from typing_extensions import TypeVar

from harness_host.core.spec.calls import CallRecord, Outcome
from harness_host.core.spec.events import ChangedFile
from harness_host.core.spec.humans import DeadLetter, HITLRequest
from harness_host.core.spec.messages import Usage
from harness_host.core.spec.records import record
from harness_host.core.spec.rules import Finding
from harness_host.core.spec.state import LoopState
from harness_host.core.util.text import plain

Output = TypeVar("Output", default=Any, covariant=True)

_EXIT_CODES = {"completed": 0, "waiting": 3, "stopped": 4, "interrupted": 130}
_KEYS = (
    *("session", "task", "status", "success", "reason", "answer", "data", "error", "trace", "verification"),
    *("verified", "unverified_answer", "changes"),
    *("pending", "dead_letters", "sources", "usage", "total_steps", "elapsed_seconds"),
)


@record(frozen=True)
class OrchestrationResult(Generic[Output]):
    """How one turn went. `answer`, `data` and `output` are set only if it completed."""

    session: str
    task: str
    status: str  # completed, failed, waiting, stopped or interrupted; running, if read from a live session
    reason: str | None
    answer: str | None
    data: Any
    error: str | None
    trace: list[dict[str, Any]] = field(repr=False)
    verification: list[Finding] = field(repr=False)
    pending: list[HITLRequest]
    dead_letters: list[DeadLetter]
    sources: list[dict[str, str]]
    usage: Usage
    total_steps: int
    elapsed_seconds: float
    outputs: dict[str, Any] = field(repr=False)  # the data of each agent that finished
    state: LoopState = field(repr=False, compare=False)
    verified: bool = False  # it completed, a rule examined the outcome and passed, and none was left `unchecked`
    unverified_answer: str | None = None  # the last answer that was proposed, if the turn did not complete
    changes: list[ChangedFile] = field(default_factory=list)  # since the last completed turn
    output: Output | None = None  # the answer as an instance of `output_type`

    @staticmethod
    def of(state: LoopState) -> OrchestrationResult:
        final = state.stage.output if state.status == "completed" else None
        trace: list[dict[str, Any]] = []
        for stage in state.stages:
            trace += map(_traced, stage.calls)
            if stage.plan:
                statuses = stage.plan_statuses()
                steps = [{**step, "status": statuses[str(step["step"])]} for step in stage.plan]
                trace.append({"type": "plan", "agent": stage.agent, "tool": None, "steps": steps})
            if stage.output and (len(state.stages) > 1 or not final):
                trace.append({"type": "agent", "agent": stage.agent, "tool": None, **stage.output})
        trace += ({"type": "child", "tool": None, **child} for child in state.children.values())
        return OrchestrationResult(
            session=state.session,
            task=state.task,
            status=state.status,
            reason=state.reason,
            answer=final["answer"] if final else None,
            data=final["data"] if final else None,
            error=state.error,
            trace=trace,
            verification=list(state.findings),
            pending=list(state.pending.values()),
            dead_letters=list(state.dead_letters.values()),
            sources=list(state.sources.values()),
            usage=state.usage,
            total_steps=state.steps,
            elapsed_seconds=round(state.elapsed_seconds, 3),
            outputs={stage.agent: stage.output["data"] for stage in state.stages if stage.output},
            state=state,
            verified=state.verified,
            unverified_answer=None if final else state.last_answer,
            changes=state.changes,
        )

    @property
    def success(self) -> bool:
        return self.status == "completed"

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES.get(self.status, 1)

    def to_dict(self) -> dict[str, Any]:
        result: dict[str, Any] = plain({key: getattr(self, key) for key in _KEYS})
        return result


def _traced(call: CallRecord) -> dict[str, Any]:
    names = ("step", "agent", "tool", "arguments", "outcome", "data", "error", "strategy", "attempts", "latency_ms")
    return {"type": "call", "success": call.outcome == Outcome.OK, **{name: getattr(call, name) for name in names}}
