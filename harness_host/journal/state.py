"""Everything that the loop knows, derived from a session's events one at a time.

A live run and a resumed one build their state with the same code, so resuming needs no code of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from harness_host.journal.calls import AttemptRecord, CallRecord, Outcome, Strategy
from harness_host.records.conditions import TermReason
from harness_host.records.config import LoopConfig
from harness_host.records.errors import SetupError
from harness_host.records.events import FORMAT, DeadLetter, Decision, Event, HITLRequest
from harness_host.records.messages import Image, Message, ToolSpec, Usage
from harness_host.records.rules import Finding
from harness_host.records.text import as_text, shorten

_FAILURES = (Outcome.INVALID, Outcome.FAILED, Outcome.UNKNOWN)


@dataclass
class Conversation:
    """One agent's exchange with its model, over all turns."""

    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    lean: bool = False
    messages: list[Message] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # the last text on each topic


@dataclass
class Stage:
    """One agent's part of a turn."""

    agent: str = ""
    context: dict[str, Any] = field(default_factory=dict)
    tools: list[str] = field(default_factory=list)
    fallbacks: dict[str, list[str]] = field(default_factory=dict)
    steps: int = 0
    calls: list[CallRecord] = field(default_factory=list)
    plan: list[dict[str, Any]] | None = None
    plan_calls: dict[str, list[CallRecord]] = field(default_factory=dict)  # by position, since the last plan
    plan_reported: bool = False
    proposal: dict[str, Any] | None = None  # an answer that the rules have yet to see
    output: dict[str, Any] | None = None  # the verified answer

    def plan_statuses(self) -> dict[str, str]:
        """For each step of the plan: pending, in_progress, done, failed, or skipped after another's failure."""
        names = {None: "in_progress", Outcome.OK: "done", Outcome.INTERRUPTED: "pending"}
        begun = {position: names.get(calls[-1].outcome, "failed") for position, calls in self.plan_calls.items()}
        rest = "skipped" if "failed" in begun.values() else "pending"
        return {str(step["step"]): begun.get(str(step["step"]), rest) for step in self.plan or ()}


class LoopState:
    """Read-only to plugins. Counts and lists are of the present turn, unless a comment says otherwise."""

    def __init__(self, session: str = "", config: LoopConfig | None = None) -> None:
        self.session = session
        self.config = config or LoopConfig()
        self.parent: LoopState | None = None
        self.steps_under_way = 0  # model calls that have yet to return, children's included; never stored
        # Over the whole session:
        self.header: dict[str, Any] = {}
        self.origin: dict[str, Any] | None = None
        self.manifest: dict[str, list[str]] = {}
        self.turn = 0
        self.events: defaultdict[str, list[Event]] = defaultdict(list)  # by type
        self.conversations: dict[str, Conversation] = {}
        self.all_calls: dict[str, CallRecord] = {}  # by id
        self.open_calls: list[CallRecord] = []  # those of the last step, until all are settled
        self.requests: dict[str, HITLRequest] = {}
        self.approvals: dict[tuple[str, str | None], list[HITLRequest]] = {}  # by asker and call
        self.decisions: dict[str, Decision] = {}
        self.pending: dict[str, HITLRequest] = {}
        self.dead_letters: dict[str, DeadLetter] = {}
        self.inbox: dict[str, dict[str, Any]] = {}
        self.status = "new"
        self._begin_turn("", {}, 0.0)

    def _begin_turn(self, task: str, context: dict[str, Any], time: float) -> None:
        self.task, self.context = task, context
        self.task_verified = False
        self.stages: list[Stage] = []
        self.stage = Stage()
        self.steps = 0  # child agents' steps and usage are included
        self.usage = Usage()
        self.calls: list[CallRecord] = []
        self.attempts: list[AttemptRecord] = []
        self.consecutive_failures = 0
        self.findings: list[Finding] = []
        self.unresolved: list[Finding] = []  # failures that bar completion
        self.corrections: dict[str, list[Finding]] = {}  # for each standing failure, the times it was sent back
        self.warned: dict[str, int] = {}  # the step at which each reason was warned of
        self.sources: dict[str, dict[str, str]] = {}
        self.children: dict[str, dict[str, Any]] = {}
        self.abort: str | None = None
        self.reason: str | None = None
        self.error: str | None = None
        self.elapsed_seconds, self._clock = 0.0, time

    @classmethod
    def replay(cls, events: Iterable[Event]) -> LoopState:
        state = cls()
        for event in events:
            state.apply(event)
        return state

    def apply(self, event: Event) -> None:
        self.events[event.type].append(event)
        if handler := _HANDLERS.get(event.type):
            if self.status == "running" and event.type not in _UNTIMED:
                self.elapsed_seconds += max(event.time - self._clock, 0)
                self._clock = event.time
            handler(self, event, event.data)

    @property
    def root(self) -> LoopState:
        """The state that holds the shared budget."""
        return self.parent.root if self.parent else self

    @property
    def conversation(self) -> Conversation:
        return self.conversations.get(self.stage.agent) or Conversation()

    @property
    def history(self) -> list[Message]:
        return self.conversation.messages

    def tried(self) -> list[str]:
        return list(dict.fromkeys(attempt.tool for attempt in self.attempts))

    def failed(self) -> list[AttemptRecord]:
        return [attempt for attempt in self.attempts if attempt.outcome != Outcome.OK]

    def next_strategy(self) -> tuple[Strategy, str]:
        """What to try after the last attempt, and a sentence that says so."""
        streak = []
        for attempt in reversed(self.attempts):
            if attempt.outcome == Outcome.OK:
                break
            streak.append(attempt)
        if not streak:
            return Strategy.DIRECT, ""
        last, failing = streak[0], {attempt.tool for attempt in streak}
        if last.outcome in (Outcome.UNKNOWN, Outcome.DENIED):
            return Strategy.MANUAL, "Do not repeat this call."
        if fallbacks := [name for name in self.stage.fallbacks.get(last.tool, ()) if name not in failing]:
            return Strategy.FALLBACK, f"Try {fallbacks[0]} instead."
        tries = dict.fromkeys(shorten(as_text(a.arguments), 80) for a in reversed(streak[:5]) if a.tool == last.tool)
        if len({attempt.step for attempt in streak if attempt.tool == last.tool}) == 1:
            return Strategy.RETRY_ADJUSTED, "Change the arguments, or take another approach."
        return Strategy.ALTERNATIVE, f"{last.tool} has now failed with {', '.join(tries)}. Take another approach."

    def _on_session_started(self, event: Event, data: dict[str, Any]) -> None:
        if data["format"] > FORMAT:
            raise SetupError(f"Session {event.session} has the newer format {data['format']}. Upgrade harness-host.")
        self.session, self.header = event.session, data

    def _on_turn_started(self, event: Event, data: dict[str, Any]) -> None:
        standing = [replace(old, step=0) for old in self.unresolved if data["follows_on"] and old.on != "answer"]
        self.turn += 1
        self._begin_turn(data["task"], data["context"], event.time)
        self.findings, self.unresolved = list(standing), standing
        self._on_resumed(event, data)

    def _on_resumed(self, event: Event, data: dict[str, Any]) -> None:
        if self.reason == TermReason.CONSECUTIVE_FAILURES:  # whoever resumes it wants another try
            self.consecutive_failures = 0
        self.status, self.reason, self.error, self._clock = "running", None, None, event.time
        self.config = LoopConfig(**data["config"])
        self.origin, self.manifest = data["origin"], data["manifest"]

    def _on_turn_ended(self, event: Event, data: dict[str, Any]) -> None:
        self.status, self.reason, self.error = data["status"], data["reason"], data["error"]

    def _on_prompt_fixed(self, event: Event, data: dict[str, Any]) -> None:
        tools = tuple(ToolSpec(**spec) for spec in data["tools"])
        self.conversations[data["agent"]] = Conversation(data["system"], tools, data["lean"])

    def _on_stage_started(self, event: Event, data: dict[str, Any]) -> None:
        context = dict(self.context)
        if self.stage.output:
            context["previous_agent_output"] = self.stage.output["data"]
        self.stage = Stage(data["agent"], context, data["tools"], data["fallbacks"])
        self.stages.append(self.stage)
        self.consecutive_failures, self.corrections = 0, {}

    def _on_stage_ended(self, event: Event, data: dict[str, Any]) -> None:
        self.stage.output, self.stage.proposal = self.stage.proposal, None

    def _on_message(self, event: Event, data: dict[str, Any]) -> None:
        self.history.append(Message("user", data["text"], source=data["source"]))
        self.stage.proposal = None
        self.inbox.pop(data.get("delivers", ""), None)
        self.stage.plan_reported |= data.get("reports_plan", False)
        self.consecutive_failures += data.get("failure", False)
        if "topic" in data:
            self.conversation.notes[data["topic"]] = data["digest"]
        if "warns" in data:
            self.warned[data["warns"]] = self.steps

    def _on_compacted(self, event: Event, data: dict[str, Any]) -> None:
        old = self.history
        self.conversation.messages = [old[m] if isinstance(m, int) else Message.from_dict(m) for m in data["messages"]]
        self.conversation.notes = {}

    def _on_model_replied(self, event: Event, data: dict[str, Any]) -> None:
        message = Message.from_dict(data["message"])
        self.history.append(message)
        self._on_spent(event, data)
        self.sources.update((source["url"], source) for source in data.get("sources", ()))
        self._open_step(
            {"id": call.id, "tool": call.name, "arguments": call.arguments, "problem": call.problem, **extra}
            for call, extra in zip(message.calls, data["calls"], strict=True)
        )

    def _on_calls_planned(self, event: Event, data: dict[str, Any]) -> None:
        self._open_step(data["calls"])

    def _open_step(self, calls: Iterable[dict[str, Any]]) -> None:
        self.steps += 1
        self.stage.steps += 1
        for fields in calls:
            call = CallRecord(**fields, step=self.steps, agent=self.stage.agent)
            call.strategy = Strategy(call.strategy)
            self.all_calls[call.id] = call
            for calls_so_far in (self.open_calls, self.calls, self.stage.calls):
                calls_so_far.append(call)
            if call.position is not None:
                self.stage.plan_calls.setdefault(call.position, []).append(call)

    def _on_plan_made(self, event: Event, data: dict[str, Any]) -> None:
        self.stage.plan, self.stage.plan_calls, self.stage.plan_reported = data["steps"], {}, False

    def _on_spent(self, event: Event, data: dict[str, Any]) -> None:
        self.steps += data.get("steps", 0)
        self.usage += Usage(**data["usage"])

    def _on_call_started(self, event: Event, data: dict[str, Any]) -> None:
        call = self.all_calls[data["id"]]
        call.attempts, call.in_flight, call.effects, call.paths = (
            call.attempts + 1,
            True,
            data["effects"],
            data["paths"],
        )
        for name in [name for name, times in self.corrections.items() if times[0].on == "tool_call"]:
            del self.corrections[name]

    def _on_attempt_failed(self, event: Event, data: dict[str, Any]) -> None:
        self._end_attempt(self.all_calls[data["id"]], Outcome.FAILED, data)

    def _on_call_finished(self, event: Event, data: dict[str, Any]) -> None:
        call = self.all_calls[data["id"]]
        call.outcome, call.data, call.error = Outcome(data["outcome"]), data.get("data"), data.get("error")
        call.text, call.whole_text = data["text"] if "text" in data else as_text(call.data), data.get("whole_text")
        call.images = tuple(Image(**image) for image in data.get("images", ()))
        self._end_attempt(call, call.outcome, data)

    def _end_attempt(self, call: CallRecord, outcome: Outcome, data: dict[str, Any]) -> None:
        latency = data.get("latency_ms", 0.0)
        call.in_flight, call.latency_ms = False, call.latency_ms + latency
        if self.config.enable_loop_state:
            strategy = Strategy.RETRY_SAME if call.attempts > 1 else call.strategy
            self.attempts.append(
                AttemptRecord(
                    call.step, call.agent, call.tool, call.arguments, strategy, outcome, data.get("error"), latency
                )
            )

    def _on_verified(self, event: Event, data: dict[str, Any]) -> None:
        findings = [Finding(**finding) for finding in data["findings"]]
        failures = [finding for finding in findings if finding.failed]
        if data["clears"]:
            self._clear(data["clears"])
        self.findings += findings
        for finding in failures:
            finding.resolved = finding.on == "tool_call" and finding.status == "fail"  # the call never ran
            if not finding.resolved:
                self.unresolved.append(finding)
            times = self.corrections.setdefault("answer" if data["on"] == "answer" else _name(finding), [])
            if not times or times[-1].step != finding.step:
                times.append(finding)
        if data["on"] == "task":
            self.task_verified = not failures
            if failures:
                self.inbox.pop(data["message"], None)
        elif call := self.all_calls.get(data.get("id", "")):
            call.findings += findings
            if failures and call.outcome == Outcome.OK:
                call.outcome, call.error = Outcome.REJECTED, "\n".join(map(str, failures))
                for attempt in self.attempts[-len(self.open_calls) :]:
                    if attempt.arguments is call.arguments and attempt.outcome == Outcome.OK:
                        attempt.outcome, attempt.error = call.outcome, call.error

    def _clear(self, cleared: list[list[Any]]) -> None:
        for finding in self.unresolved:
            if [finding.rule, finding.subject, finding.step] in cleared:
                finding.resolved = True
                self.corrections.pop(_name(finding), None)
        self.unresolved = [finding for finding in self.unresolved if not finding.resolved]

    def _on_call_settled(self, event: Event, data: dict[str, Any]) -> None:
        call = self.all_calls[data["id"]]
        call.settled, call.feedback = True, data.get("feedback", "")
        if all(each.settled for each in self.open_calls):
            step, self.open_calls = self.open_calls, []
            self.history.extend(each.to_message() for each in step if each.position is None)
            if any(each.outcome == Outcome.OK for each in step):
                self.consecutive_failures = 0
            elif any(each.outcome in _FAILURES and not each.option for each in step):  # fallbacks are one step
                self.consecutive_failures += 1

    def _on_answer_proposed(self, event: Event, data: dict[str, Any]) -> None:
        self.stage.proposal = data

    def _on_request(self, event: Event, data: dict[str, Any]) -> None:
        request = self.requests[data["id"]] = self.pending[data["id"]] = HITLRequest(**data)
        if request.kind == "approval":
            self.approvals.setdefault((request.asker, request.call), []).append(request)

    def _on_decision(self, event: Event, data: dict[str, Any]) -> None:
        decision = self.decisions[data["id"]] = Decision(data["choice"], data["note"], data["covers"], data["scope"])
        self.pending.pop(data["id"], None)
        if decision.choice == "abort":
            self.abort = decision.note or "A human aborted the run."
        elif decision.choice in ("retry", "skip"):
            self.consecutive_failures = 0

    def _on_abort_requested(self, event: Event, data: dict[str, Any]) -> None:
        self.abort = data["detail"]

    def _on_message_queued(self, event: Event, data: dict[str, Any]) -> None:
        self.inbox[data["id"]] = data

    def _on_dead_letter(self, event: Event, data: dict[str, Any]) -> None:
        self.dead_letters[data["id"]] = DeadLetter(**data)

    def _on_dead_letter_closed(self, event: Event, data: dict[str, Any]) -> None:
        self.dead_letters.pop(data["id"], None)

    def _on_child(self, event: Event, data: dict[str, Any]) -> None:
        self.children[data["session"]] = data
        closed = {each.ref for each in self.events.get("dead_letter_closed", ())}
        self.dead_letters |= {
            each["id"]: DeadLetter(**each) for each in data["dead_letters"] if each["id"] not in closed
        }


def _name(finding: Finding) -> str:
    return f"{finding.rule} {finding.subject}"


_HANDLERS = {name.removeprefix("_on_"): method for name, method in vars(LoopState).items() if name.startswith("_on_")}
# These can arrive while no process is running the turn.
_UNTIMED = {"resumed", "turn_started", "decision", "message_queued", "abort_requested", "dead_letter_closed"}
