"""A run as AG-UI events. Only what is named here is sent, so the system prompt and the plugins' notes never are."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import ag_ui.core as ag

from harness_host import (
    Event,
    HarnessError,
    HITLRequest,
    OrchestrationResult,
    SessionBusy,
    Story,
    StoryEntry,
    TermReason,
    events,
    to_json,
)

_REASONS = {"approval": "confirmation", "question": "input_required", "failure": "harness:failure"}


class Translation:
    """Give it a run's events, and then its result."""

    def __init__(self, session: str, given: ag.RunAgentInput, send: Callable[[ag.BaseEvent], None]) -> None:
        self._session, self._given, self._send, self._story = session, given, send, Story()
        self._message: str | None = None  # the id of the one that is being streamed
        self._reply = _new_id()  # of the last one, to which calls belong
        self._last_said = ""

    def add(self, event: Event) -> None:
        is_root = event.session == self._session
        if is_root and events.TEXT_DELTA.matches(event):
            self._say(event.data["text"])
        for entry in self._story.read(event):
            if is_root:
                self._of_root(entry)
            self._of_any(entry)

    def _say(self, text: str) -> None:
        if text and not self._message:
            self._message = _new_id()
            self._send(ag.TextMessageStartEvent(message_id=self._message, role="assistant"))
        if text and self._message:
            self._send(ag.TextMessageContentEvent(message_id=self._message, delta=text))

    def _end_message(self) -> None:
        if self._message:
            self._send(ag.TextMessageEndEvent(message_id=self._message))
        self._reply, self._message = self._message or _new_id(), None

    def _of_root(self, entry: StoryEntry) -> None:
        match entry.kind:
            case "reply" if entry.status != "aside":
                self._say("" if self._message else entry.text)
                self._end_message()
                self._last_said = entry.text
            case "retry" if not entry.call:
                self._end_message()
            case "call" if call := entry.call:
                self._send(
                    ag.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.name, parent_message_id=self._reply)
                )
                self._send(ag.ToolCallArgsEvent(tool_call_id=call.id, delta=to_json(call.arguments)))
                self._send(ag.ToolCallEndEvent(tool_call_id=call.id))
            case "result" if call := entry.call:
                self._send(
                    ag.ToolCallResultEvent(message_id=_new_id(), tool_call_id=call.id, content=entry.text, role="tool")
                )
            case "todos":
                state = self._given.state if isinstance(self._given.state, dict) else {}
                self._send(ag.StateSnapshotEvent(snapshot=state | {"todos": list(entry.items)}))

    def _of_any(self, entry: StoryEntry) -> None:
        value: dict[str, Any]
        match entry.kind:
            case "verdict" if entry.finding:
                value = {"rule": entry.finding.rule, "status": entry.status, "message": entry.finding.message}
            case "diff":
                value = {"path": entry.path, "diff": entry.text}
            case "child" if entry.child:
                value = {"agent": entry.child["agent"], "status": entry.status}
            case _:
                return
        self._send(ag.CustomEvent(name=f"harness.{entry.kind}", value=value))

    def refuse(self, error: HarnessError) -> None:
        """End a run that could not start, or lost its store."""
        is_busy = isinstance(error, SessionBusy)  # its own message names the server's process and machine
        message = "This thread has a run under way. Wait for its end." if is_busy else str(error)
        self._end_message()
        self._send(ag.RunErrorEvent(message=message, code="refused"))

    def finish(self, result: OrchestrationResult) -> None:
        """Only a turn that completed is a success."""
        self._end_message()
        ids: dict[str, Any] = {"thread_id": self._given.thread_id, "run_id": self._given.run_id}
        if result.status == "completed":
            if (answer := result.answer or "").strip() != self._last_said.strip():  # no model said it in this run
                self._say(answer)
                self._end_message()
            facts = {key: result.to_dict()[key] for key in ("answer", "data", "verified", "changes")}
            self._send(ag.RunFinishedEvent(**ids, result=facts, outcome=ag.RunFinishedSuccessOutcome()))
        elif result.status == "waiting" and result.pending:
            waits = ag.RunFinishedInterruptOutcome(interrupts=list(map(_interrupt, result.pending)))
            self._send(ag.RunFinishedEvent(**ids, outcome=waits))
        elif result.status == "interrupted" or result.reason == TermReason.EXPLICIT_ABORT:
            self._send(ag.RunFinishedEvent(**ids, outcome=ag.RunFinishedCancelledOutcome()))
        elif result.reason == TermReason.MODEL_ERROR:  # a service may quote the request in its error
            message = f"The model failed. The server has the cause: harness show {result.session}"
            self._send(ag.RunErrorEvent(message=message, code=result.reason))
        else:
            self._send(ag.RunErrorEvent(message=result.error or f"The run {result.status}.", code=result.reason))


def _interrupt(request: HITLRequest) -> ag.Interrupt:
    text, is_own_call = {"type": "string"}, request.call and request.asker == request.session
    schema: dict[str, Any] = {"type": "object", "properties": {"answer": text}, "required": ["answer"]}
    if request.kind != "question":
        choice = {"type": "string", "enum": request.choices}
        schema = {"type": "object", "properties": {"approved": {"type": "boolean"}, "choice": choice, "note": text}}
    details = {"tool": request.tool, "arguments": request.arguments, "preview": request.preview}
    return ag.Interrupt(
        id=request.id,
        reason="tool_call" if is_own_call else _REASONS[request.kind],
        message=request.message,
        tool_call_id=request.call if is_own_call else None,
        response_schema=schema,
        expires_at=datetime.fromtimestamp(request.deadline, UTC).isoformat() if request.deadline else None,
        metadata={key: value for key, value in (details | {"caution": caution_of(request)}).items() if value},
    )


def caution_of(request: HITLRequest) -> str:
    """What the tool says that a person should know before they approve its call."""
    return str((request.action or {}).get("caution", ""))


def _new_id() -> str:
    return os.urandom(8).hex()
