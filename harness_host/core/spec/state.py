"""Everything that the loop knows of a session. `journal/state.py` derives it from the session's events."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import field
from enum import Enum, auto
from typing import Any, NamedTuple

from harness_host.core.spec import events
from harness_host.core.spec.calls import AttemptRecord, CallRecord, Outcome, Strategy
from harness_host.core.spec.config import LoopConfig
from harness_host.core.spec.events import Data, Event, EventType
from harness_host.core.spec.humans import DeadLetter, Decision, HITLRequest
from harness_host.core.spec.messages import Message, ToolSpec, Usage
from harness_host.core.spec.records import record
from harness_host.core.spec.rules import Finding
from harness_host.core.util.text import as_text, shorten


class Phase(Enum):
    """What the loop does next."""

    CHECK_TASK = auto()
    START_AGENT = auto()
    DECIDE = auto()
    RUN_CALLS = auto()
    CHECK_ANSWER = auto()
    DONE = auto()


@record()
class Conversation:
    """One agent's exchange with its model, over all turns."""

    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    lean: bool = False
    for_turn: Sequence[str] = ()  # the tools that were given for one run
    messages: list[Message] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)  # the digest of the last text on each topic
    turn_start: int = 0  # how many of the messages are from before the present turn


@record()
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
    proposal: events.AnswerProposed | None = None  # an answer that the rules have yet to see
    output: events.AnswerProposed | None = None  # the accepted answer

    def plan_statuses(self) -> dict[str, str]:
        """For each step of the plan: pending, in_progress, done, failed, or skipped after another's failure."""
        names = {None: "in_progress", Outcome.OK: "done", Outcome.INTERRUPTED: "pending"}
        begun = {position: names.get(calls[-1].outcome, "failed") for position, calls in self.plan_calls.items()}
        rest = "skipped" if "failed" in begun.values() else "pending"
        return {str(step["step"]): begun.get(str(step["step"]), rest) for step in self.plan or ()}


class TimedMessage(NamedTuple):
    time: float
    message: Message


class LoopState:
    """A session as it stands. Read-only. Counts and lists are of the present turn, unless a comment says otherwise."""

    def __init__(self, session: str = "", config: LoopConfig | None = None) -> None:
        self.session = session
        self.config = config or LoopConfig()
        self.parent: LoopState | None = None
        self.steps_under_way = 0  # model calls that have yet to return, children's included; never stored
        self.status = "new"
        # Over the whole session:
        self.header: events.SessionStarted = {"format": events.FORMAT, "uid": "", "parent": None}
        self.origin: dict[str, Any] | None = None
        self.manifest: dict[str, list[str]] = {}
        self.turn = 0
        self.user: str | None = None
        self.events: defaultdict[str, list[Event]] = defaultdict(list)  # by type
        self.conversations: dict[str, Conversation] = {}
        self.transcript: list[TimedMessage] = []  # every message, whatever was compacted
        self.earlier: list[Message] = []  # those given as `history=`
        self.last_user_message = ""
        self.attachments: dict[str, events.AttachmentStored] = {}  # by digest
        self.all_calls: dict[str, CallRecord] = {}  # by id
        self.open_calls: list[CallRecord] = []  # those of the last step, until all are settled
        self.written: dict[str, None] = {}  # the files that tools and children wrote since the last completed turn
        self.requests: dict[str, HITLRequest] = {}
        self.approvals: dict[tuple[str, str | None], list[HITLRequest]] = {}  # by asker and call
        self.decisions: dict[str, Decision] = {}
        self.pending: dict[str, HITLRequest] = {}
        self.dead_letters: dict[str, DeadLetter] = {}
        self.inbox: dict[str, events.MessageQueued] = {}
        self._begin_turn("", {})

    def _begin_turn(self, task: str, context: dict[str, Any]) -> None:
        self.task, self.context = task, context
        self.task_verified = False
        self.steps = 0  # child agents' steps and usage are included
        self.usage = Usage()
        self.elapsed_seconds = 0.0
        self.calls: list[CallRecord] = []
        self.findings: list[Finding] = []
        self.unresolved: list[Finding] = []  # failures that bar completion
        self.sources: dict[str, dict[str, str]] = {}
        self.children: dict[str, events.ChildReport] = {}
        self.restarts: list[str] = []  # what the agents were told each time that the turn started afresh
        self.last_answer: str | None = None  # proposed, and perhaps not accepted
        self.abort: events.AbortRequested | None = None
        self.reason: str | None = None
        self.error: str | None = None
        self.verified = False
        self.changes: list[events.ChangedFile] = []
        self._begin_attempt()

    def _begin_attempt(self) -> None:
        self.stages: list[Stage] = []
        self.stage = Stage()
        self.attempts: list[AttemptRecord] = []
        self.consecutive_failures = 0
        self.corrections: dict[str, list[Finding]] = {}  # for each standing failure, the times it was sent back
        self.warned: dict[str, int] = {}  # the step at which each reason was warned of
        self.findings_before_attempt = len(self.findings)

    def next_phase(self) -> Phase:
        if not self.task_verified:
            return Phase.CHECK_TASK
        if self.open_calls:
            return Phase.RUN_CALLS
        if not self.stages or self.stage.output is not None:
            return Phase.START_AGENT if len(self.stages) < len(self.manifest["agents"]) else Phase.DONE
        return Phase.DECIDE if self.stage.proposal is None else Phase.CHECK_ANSWER

    def events_of(self, type: EventType[Data]) -> Sequence[Event[Data]]:
        """The events of one type, over all turns, oldest first. It costs no search."""
        return self.events.get(type.name, ())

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
