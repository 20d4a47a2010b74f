"""Derives a session's state from its events, one at a time.

A live run and a resumed one build their state with this same code, so resuming needs no code of its own.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

from harness_host.core.spec import events
from harness_host.core.spec.calls import AttemptRecord, CallRecord, Outcome, Strategy
from harness_host.core.spec.config import LoopConfig
from harness_host.core.spec.endings import TermReason
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.events import FORMAT, Event
from harness_host.core.spec.humans import DeadLetter, Decision, HITLRequest
from harness_host.core.spec.messages import Document, Image, Message, ToolSpec, Usage
from harness_host.core.spec.rules import Finding
from harness_host.core.spec.state import Conversation, LoopState, Stage, TimedMessage
from harness_host.core.spec.tools import Action
from harness_host.core.util.text import as_text

_FAILURES = (Outcome.INVALID, Outcome.FAILED, Outcome.UNKNOWN)
# These can arrive while no process is running the turn.
_UNTIMED = {"resumed", "turn_started", "decision", "message_queued", "abort_requested", "dead_letter_closed"}


class ReplayedState(LoopState):
    """A `LoopState` that is built by applying events. The method `_on_TYPE` handles the events of that type."""

    _now = 0.0  # the time of the event that is being applied
    _clock = 0.0  # up to which `elapsed_seconds` has been counted

    @classmethod
    def replay(cls, history: Iterable[Event]) -> Self:
        """The state after these events, which are all of one session's from its first."""
        state = cls()
        for event in history:
            state.apply(event)
        return state

    def apply(self, event: Event) -> None:
        self.events[event.type].append(event)
        if handler := _HANDLERS.get(event.type):
            self.session, self._now = event.session, event.time
            if self.status == "running" and event.type not in _UNTIMED:
                self.elapsed_seconds += max(event.time - self._clock, 0)
                self._clock = event.time
            handler(self, event.data)

    # Turns

    def _on_session_started(self, data: events.SessionStarted) -> None:
        if data["format"] > FORMAT:
            raise SetupError(f"Session {self.session} has the newer format {data['format']}. Upgrade harness-host.")
        self.header = data

    def _on_attachment_stored(self, data: events.AttachmentStored) -> None:
        self.attachments[data["digest"]] = data

    def _on_turn_started(self, data: events.TurnStarted) -> None:
        # A rule that broke on a result or a file gets another try; until it passes, it counts as a failure.
        stand = [old for old in self.unresolved if data["follows_on"] and old.on in ("tool_result", "file")]
        self.turn += 1
        self._begin_turn(data["task"], data["context"])
        self.unresolved = [replace(old, step=0, status="fail") for old in stand]
        self.findings = list(self.unresolved)
        for call in self.open_calls:  # results that the last turn left unchecked come before this turn's first step
            call.step = 0
        if earlier := data.get("history"):
            self.earlier = [Message.from_dict(each) for each in earlier]
        self.user, self.last_user_message = data.get("user", self.user), data["task"]
        self._on_resumed(data)

    def _on_resumed(self, data: events.Resumed) -> None:
        if self.reason == TermReason.CONSECUTIVE_FAILURES:  # whoever resumes it wants another try
            self.consecutive_failures = 0
        self.status, self.reason, self.error, self._clock = "running", None, None, self._now
        self.config = LoopConfig(**data["config"])
        self.origin, self.manifest = data["origin"], data["manifest"]

    def _on_turn_restarted(self, data: events.TurnRestarted) -> None:
        self.restarts.append(data["feedback"])
        self._clear([[old.rule, old.subject, old.step] for old in self.unresolved if old.step or old.on == "answer"])
        self._begin_attempt()

    def _on_turn_ended(self, data: events.TurnEnded) -> None:
        self.status, self.reason, self.error = data["status"], data["reason"], data["error"]
        self.verified, self.changes = data.get("verified", False), data.get("changes", [])
        if self.status == "completed":
            self.written = {}

    def _on_abort_requested(self, data: events.AbortRequested) -> None:
        self.abort = data

    # An agent and its model

    def _on_prompt_fixed(self, data: events.PromptFixed) -> None:
        tools = tuple(ToolSpec(**spec) for spec in data["tools"])
        conversation = Conversation(data["system"], tools, data["lean"], data.get("for_turn", ()), list(self.earlier))
        if before := self.conversations.get(data["agent"]):  # a service may have signed replies with the old tools
            conversation.messages = [replace(each, provider_data=None) for each in before.messages]
            conversation.notes = before.notes
        self.conversations[data["agent"]] = conversation

    def _on_stage_started(self, data: events.StageStarted) -> None:
        context = dict(self.context)
        if self.stage.output:
            context["previous_agent_output"] = self.stage.output["data"]
        self.stage = Stage(data["agent"], context, data["tools"], data["fallbacks"])
        self.stages.append(self.stage)
        self.consecutive_failures, self.corrections = 0, {}
        self.conversation.turn_start = len(self.history)

    def _on_stage_ended(self, data: events.StageEnded) -> None:
        self.stage.output, self.stage.proposal = self.stage.proposal, None

    def _on_message(self, data: events.MessageAdded) -> None:
        self._say(self._user_message(data), self.conversation)
        self.stage.proposal = None
        queued = self.inbox.pop(data.get("delivers", ""), None)
        if queued and queued["from"] == "user" and not queued.get("by_plugin"):
            self.last_user_message = queued["text"]
        self.stage.plan_reported |= data.get("reports_plan", False)
        self.consecutive_failures += data.get("failure", False)
        if "topic" in data:
            self.conversation.notes[data["topic"]] = data["digest"]
        if "warns" in data:
            self.warned[data["warns"]] = self.steps

    def _user_message(self, data: events.MessageAdded) -> Message:
        text, images, documents = data["text"], [], []
        for attached in data.get("attachments", ()):
            stored = self.attachments[attached["digest"]]
            if "text" in stored:
                text += f"\n\nThe attached file {attached['name']}:\n{stored['text']}"
            elif stored["media_type"].startswith("image/"):
                images.append(Image(stored["media_type"], stored["base64"]))
            else:
                documents.append(Document(attached["name"], stored["media_type"], stored["base64"]))
        return Message("user", text, images=tuple(images), source=data["source"], documents=tuple(documents))

    def _say(self, message: Message, conversation: Conversation) -> None:
        conversation.messages.append(message)
        self.transcript.append(TimedMessage(self._now, message))

    def _on_message_queued(self, data: events.MessageQueued) -> None:
        self.inbox[data["id"]] = data

    def _on_compacted(self, data: events.Compacted) -> None:
        conversation, old = self.conversation, self.history
        conversation.messages = [old[m] if isinstance(m, int) else Message.from_dict(m) for m in data["messages"]]
        conversation.notes, conversation.turn_start = {}, 0

    def _on_model_replied(self, data: events.ModelReplied) -> None:
        message = Message.from_dict(data["message"])
        self._say(message, self.conversation)
        self.usage += Usage(**data["usage"])
        self.sources.update((source["url"], source) for source in data.get("sources", ()))
        self._open_step(
            {"id": call.id, "tool": call.name, "arguments": call.arguments, "problem": call.problem, **extra}
            for call, extra in zip(message.calls, data["calls"], strict=True)
        )

    def _on_spent(self, data: events.Spent) -> None:
        self.steps += data.get("steps", 0)
        self.usage += Usage(**data["usage"])

    def _on_plan_made(self, data: events.PlanMade) -> None:
        self.stage.plan, self.stage.plan_calls, self.stage.plan_reported = data["steps"], {}, False

    def _on_answer_proposed(self, data: events.AnswerProposed) -> None:
        self.stage.proposal, self.last_answer = data, data["answer"]

    # Calls

    def _on_calls_planned(self, data: events.CallsPlanned) -> None:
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

    def _on_call_started(self, data: events.CallStarted) -> None:
        call = self.all_calls[data["id"]]
        call.attempts, call.in_flight, call.started = call.attempts + 1, True, call.started or self._now
        call.action = Action.from_dict(data)
        call.repeatable = data.get("repeatable", set(data["effects"]) <= {"read"})
        if "write" in call.effects:
            self.written |= dict.fromkeys(call.paths)
        for name in [name for name, times in self.corrections.items() if times[0].on == "tool_call"]:
            del self.corrections[name]

    def _on_attempt_failed(self, data: events.AttemptFailed) -> None:
        self._end_attempt(self.all_calls[data["id"]], Outcome.FAILED, data["error"], data["latency_ms"])

    def _on_call_finished(self, data: events.CallFinished) -> None:
        call = self.all_calls[data["id"]]
        call.outcome, call.data, call.error = Outcome(data["outcome"]), data.get("data"), data.get("error")
        call.text, call.whole_text = data["text"] if "text" in data else as_text(call.data), data.get("whole_text")
        call.images = tuple(Image(**image) for image in data.get("images", ()))
        self._end_attempt(call, call.outcome, call.error, data.get("latency_ms", 0.0))

    def _end_attempt(self, call: CallRecord, outcome: Outcome, error: str | None, latency_ms: float) -> None:
        call.in_flight, call.latency_ms = False, call.latency_ms + latency_ms
        if self.config.enable_loop_state:
            strategy = Strategy.RETRY_SAME if call.attempts > 1 else call.strategy
            self.attempts.append(
                AttemptRecord(call.step, call.agent, call.tool, call.arguments, strategy, outcome, error, latency_ms)
            )

    def _on_call_settled(self, data: events.CallSettled) -> None:
        call = self.all_calls[data["id"]]
        call.settled, call.feedback = True, data.get("feedback", "")
        if not all(each.settled for each in self.open_calls):
            return
        step, self.open_calls = self.open_calls, []
        for each in step:
            if each.position is None:
                self._say(each.to_message(), self.conversations[each.agent])
        if any(each.outcome == Outcome.OK for each in step):
            self.consecutive_failures = 0
        elif any(each.outcome in _FAILURES and not each.option for each in step):  # fallbacks are one step
            self.consecutive_failures += 1

    # Rules

    def _on_verified(self, data: events.Verified) -> None:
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
                self.inbox.pop(data.get("message") or "", None)
        elif call := self.all_calls.get(data.get("id", "")):
            call.findings += findings
            if failures and call.outcome == Outcome.OK:
                self._reject(call, failures)

    def _reject(self, call: CallRecord, failures: Sequence[Finding]) -> None:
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

    # Humans and children

    def _on_request(self, data: events.Json) -> None:
        request = self.requests[data["id"]] = self.pending[data["id"]] = HITLRequest(**data)
        if request.kind == "approval":
            self.approvals.setdefault((request.asker, request.call), []).append(request)

    def _on_decision(self, data: events.Decided) -> None:
        decision = self.decisions[data["id"]] = Decision(data["choice"], data["note"], data["covers"], data["scope"])
        request = self.pending.pop(data["id"], None)
        if decision.choice == "abort":
            self.abort = {"detail": decision.note or "A human aborted the run."}
        elif decision.choice in ("retry", "skip"):
            self.consecutive_failures = 0
        elif request and request.kind == "question" and decision.choice != "withdrawn":
            self.last_user_message = decision.note

    def _on_dead_letter(self, data: events.Json) -> None:
        self.dead_letters[data["id"]] = DeadLetter(**data)

    def _on_dead_letter_closed(self, data: events.DeadLetterClosed) -> None:
        self.dead_letters.pop(data["id"], None)

    def _on_child(self, data: events.ChildReport) -> None:
        self.children[data["session"]] = data
        self.written |= dict.fromkeys(data["written"])
        closed = {each.data["id"] for each in self.events_of(events.DEAD_LETTER_CLOSED)}
        self.dead_letters |= {
            each["id"]: DeadLetter(**each) for each in data["dead_letters"] if each["id"] not in closed
        }


def _name(finding: Finding) -> str:
    return f"{finding.rule} {finding.subject}"


_HANDLERS: dict[str, Callable[[ReplayedState, Any], None]] = {
    name.removeprefix("_on_"): method for name, method in vars(ReplayedState).items() if name.startswith("_on_")
}
