"""Events, the journal's unit, and the type of each one that the host writes.

An event's data is plain JSON. Its type is a `TypedDict`, so type checkers know the keys and a step pays nothing:

    if events.CALL_FINISHED.matches(event):
        print(event.data["outcome"])
"""

from typing import Any, Generic, Literal, NotRequired, TypedDict, TypeGuard

from typing_extensions import TypeVar

from harness_host.core.spec.records import record

FORMAT = 1

Data = TypeVar("Data", default=Any)
Json = dict[str, Any]


@record(slots=True)
class Event(Generic[Data]):
    """One fact about a session. `data` is plain JSON, and read-only."""

    session: str
    type: str
    data: Data
    time: float
    ref: str | None = None  # a session holds at most one event for each type and ref
    seq: int = 0  # from 1, set by the store; an event that is never stored keeps 0


@record(frozen=True)
class EventType(Generic[Data]):
    """The name of a kind of event, with the type of its data: `SAVED = EventType[Saved]("notes.saved")`."""

    name: str

    def matches(self, event: Event) -> TypeGuard[Event[Data]]:
        """Whether the event is of this kind. If so, type checkers know its data."""
        return event.type == self.name


# A session and its turns


class SessionStarted(TypedDict):
    format: int
    uid: str
    parent: str | None
    task: NotRequired[str]  # for a listing, if the session is stored before its first turn
    continued_by: NotRequired[str]  # who resumes it, if that is not `harness resume`
    forked_from: NotRequired[str]


class AttachmentName(TypedDict):
    name: str
    digest: str


class AttachmentStored(TypedDict):
    digest: str
    media_type: str
    base64: NotRequired[str]
    text: NotRequired[str]


class Resumed(TypedDict):
    config: Json  # the `LoopConfig`, without its defaults
    manifest: dict[str, list[str]]  # the agents, tools, rules and so on that a resume must still have
    origin: Json | None  # the `Profile` that can build the agents again


class TurnStarted(Resumed):
    task: str
    context: Json
    key: str | None
    follows_on: bool  # failures from the turn before still bar completion; false only in journals of 0.1.0
    prompt: NotRequired[str]  # what the model is given, if the task is a slash command
    attachments: NotRequired[list[AttachmentName]]
    history: NotRequired[list[Json]]  # earlier messages, from outside the session
    user: NotRequired[str]


class TurnRestarted(TypedDict):
    feedback: str


class ChangedFile(TypedDict):
    path: str
    kind: Literal["added", "modified", "deleted"]


class TurnEnded(TypedDict):
    status: str
    reason: str | None
    error: str | None
    verified: NotRequired[bool]
    changes: NotRequired[list[ChangedFile]]


class AbortRequested(TypedDict):
    detail: str
    fails_as: NotRequired[str]  # a reason, if the turn is to end as `failed` and not as `stopped`


SESSION_STARTED = EventType[SessionStarted]("session_started")
ATTACHMENT_STORED = EventType[AttachmentStored]("attachment_stored")
TURN_STARTED = EventType[TurnStarted]("turn_started")
RESUMED = EventType[Resumed]("resumed")
TURN_RESTARTED = EventType[TurnRestarted]("turn_restarted")
TURN_ENDED = EventType[TurnEnded]("turn_ended")
ABORT_REQUESTED = EventType[AbortRequested]("abort_requested")


# An agent and its model


class PromptFixed(TypedDict):
    agent: str
    system: str
    tools: list[Json]  # the fields of each `ToolSpec`
    lean: bool
    for_turn: NotRequired[list[str]]  # the tools among them that were given for one run


class StageStarted(TypedDict):
    agent: str
    tools: list[str]
    fallbacks: dict[str, list[str]]
    model: str | None


class StageEnded(TypedDict):
    agent: str


class MessageAdded(TypedDict):
    source: str  # task, note, feedback or sent
    text: str
    attachments: NotRequired[list[AttachmentName]]
    topic: NotRequired[str]  # of a note, with the digest of its text
    digest: NotRequired[str]
    delivers: NotRequired[str]  # the id of a queued message
    warns: NotRequired[str]  # the reason for which the run will be stopped
    failure: NotRequired[bool]  # the reply before it counts as a failed step
    reports_plan: NotRequired[bool]


MessageQueued = TypedDict(
    "MessageQueued",
    {
        "id": str,
        "text": str,
        "from": str,
        "by_plugin": NotRequired[bool],
        "attachments": NotRequired[list[AttachmentName]],
    },
)


class Compacted(TypedDict):
    messages: list[int | Json]  # each is an index into the old history, or a new message
    tokens_before: NotRequired[int]
    tokens_after: NotRequired[int]


class ModelReplied(TypedDict):
    message: Json
    calls: list[Json]  # for each call of the message, its key and strategy
    usage: Json
    model: str
    stop: str
    latency_ms: float
    sources: NotRequired[list[dict[str, str]]]
    estimated: NotRequired[bool]  # the service reported no usage


class ModelFailed(TypedDict):
    error: str
    category: str
    delay: float | None  # seconds until the next try, or `None` if there is none


class Spent(TypedDict):
    usage: Json
    purpose: NotRequired[str]  # of a plugin's own model call
    child: NotRequired[str]  # or the child that spent it, with its steps
    steps: NotRequired[int]


class CallsPlanned(TypedDict):
    calls: list[Json]  # the first fields of each `CallRecord`


class PlanMade(TypedDict):
    steps: list[Json]  # the fields of each `PlanStep`


class AnswerProposed(TypedDict):
    answer: str
    data: Any


PROMPT_FIXED = EventType[PromptFixed]("prompt_fixed")
STAGE_STARTED = EventType[StageStarted]("stage_started")
STAGE_ENDED = EventType[StageEnded]("stage_ended")
MESSAGE = EventType[MessageAdded]("message")
MESSAGE_QUEUED = EventType[MessageQueued]("message_queued")
COMPACTED = EventType[Compacted]("compacted")
MODEL_REPLIED = EventType[ModelReplied]("model_replied")
MODEL_FAILED = EventType[ModelFailed]("model_failed")
SPENT = EventType[Spent]("spent")
CALLS_PLANNED = EventType[CallsPlanned]("calls_planned")
PLAN_MADE = EventType[PlanMade]("plan_made")
ANSWER_PROPOSED = EventType[AnswerProposed]("answer_proposed")


# Calls and rules


class CallStarted(TypedDict):
    """The intent to run a call. It also has the other fields of its `Action` that are set."""

    id: str
    tool: str
    effects: list[str]
    paths: list[str]
    subjects: NotRequired[list[str]]
    repeatable: NotRequired[bool]


class AttemptFailed(TypedDict):
    id: str
    tool: str
    error: str
    category: str
    latency_ms: float
    delay: float


class CallFinished(TypedDict):
    id: str
    tool: str
    outcome: str
    latency_ms: float
    data: NotRequired[Any]
    error: NotRequired[str]
    images: NotRequired[list[Json]]
    text: NotRequired[str]  # what the model reads, if that is not the data
    whole_text: NotRequired[str]  # the tool's own text, if it was cut for the model


class CallSettled(TypedDict):
    id: str
    feedback: NotRequired[str]


class Verified(TypedDict):
    on: str
    findings: list[Json]  # the fields of each `Finding`
    clears: list[list[Any]]  # the rule, subject and step of each failure that is now put right
    id: NotRequired[str]  # of the call
    message: NotRequired[str | None]  # the id of the queued message


class Granted(TypedDict):
    rule: str  # such as "shell(git status*)"
    source: NotRequired[str]


CALL_STARTED = EventType[CallStarted]("call_started")
ATTEMPT_FAILED = EventType[AttemptFailed]("attempt_failed")
CALL_FINISHED = EventType[CallFinished]("call_finished")
CALL_SETTLED = EventType[CallSettled]("call_settled")
VERIFIED = EventType[Verified]("verified")
GRANTED = EventType[Granted]("granted")


# Humans and children


class Decided(TypedDict):
    id: str
    choice: str
    note: str
    covers: str
    scope: Literal["session", "workspace"]
    request: NotRequired[Json]  # with `always`, for an observer that makes a grant of it


class DeadLetterClosed(TypedDict):
    id: str
    note: str


class ChildReport(TypedDict):
    """How a child session stands. It has `reason`, `answer`, `data` and `error` once it has ended."""

    session: str
    agent: str
    task: str
    key: str
    status: str
    seconds: float
    dead_letters: list[Json]
    written: list[str]  # the files that it and its descendants wrote
    children: list[Json]  # how those descendants ended
    reason: NotRequired[str | None]
    answer: NotRequired[str | None]
    data: NotRequired[Any]
    error: NotRequired[str | None]


REQUEST = EventType[Json]("request")  # the fields of a `HITLRequest`
DECISION = EventType[Decided]("decision")
DEAD_LETTER = EventType[Json]("dead_letter")  # the fields of a `DeadLetter`
DEAD_LETTER_CLOSED = EventType[DeadLetterClosed]("dead_letter_closed")
CHILD = EventType[ChildReport]("child")


# Never stored. A run's listener gets the first five, and observers get the last two.


class Delta(TypedDict):
    text: str


class Progress(TypedDict):
    text: str
    call: str | None


class SessionDeleted(TypedDict):
    uid: str


class SessionForked(TypedDict):
    uid: str
    source: str  # the name of the session that was copied
    source_uid: str


MODEL_CALLED = EventType[Json]("model_called")
TEXT_DELTA = EventType[Delta]("text_delta")
REASONING_DELTA = EventType[Delta]("reasoning_delta")
PROGRESS = EventType[Progress]("progress")
RESULT = EventType[Json]("result")  # `OrchestrationResult.to_dict()`, at the end of a stream
SESSION_DELETED = EventType[SessionDeleted]("session_deleted")
SESSION_FORKED = EventType[SessionForked]("session_forked")
