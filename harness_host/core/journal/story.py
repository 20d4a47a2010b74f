"""Reads events as a story for people. The command line, the chat and the report each show these entries."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from harness_host.core.spec import events
from harness_host.core.spec.events import Event
from harness_host.core.spec.humans import HITLRequest
from harness_host.core.spec.messages import Message, ToolCall, Usage
from harness_host.core.spec.rules import Finding
from harness_host.core.util.text import as_text, counted, shorten, to_json

Kind = Literal[
    "turn", "agent", "reply", "call", "started", "progress", "result", "retry", "verdict", "message", "answer",
    "request", "decision", "compaction", "plan", "child", "diff", "restored", "todos", "notice", "switch",
    "ended",
]  # fmt: skip
Tone = Literal["plain", "good", "warn", "bad"]

_STATUS_TONES: dict[str, Tone] = {"completed": "good", "failed": "bad", "running": "plain"}
_OUTCOME_TONES: dict[str, Tone] = {"ok": "good", "interrupted": "warn", "unknown": "warn", "denied": "warn"}
_VERDICT_TONES: dict[str, Tone] = {"pass": "good", "warn": "warn", "unchecked": "warn"}


@dataclass
class StoryEntry:
    """One thing that happened. `label` and `summary` make a line; the other fields are for richer views.

    Its texts come from models and tools, and are not yet safe to print.
    """

    kind: Kind
    label: str
    summary: str
    text: str = ""  # in full
    tone: Tone = "plain"
    status: str = ""  # of a turn or a child; a call's outcome; a verdict; a choice; a message's source
    is_news: bool = True  # if not, a brief view leaves it out
    session: str = ""
    time: float = 0.0
    seconds: float | None = None  # that it took, or that a retry waits
    call: ToolCall | None = None
    finding: Finding | None = None
    request: HITLRequest | None = None
    usage: Usage | None = None
    model: str = ""  # that gave a reply
    path: str = ""  # of a diff
    paths: Sequence[str] = ()  # the files that were restored, or attached to a task or a message
    changes: Sequence[events.ChangedFile] = ()  # of a turn that has ended
    items: Sequence[Mapping[str, str]] = ()  # of a todo list or a plan, each with `title` and `status`
    child: events.ChildReport | None = None

    @property
    def line(self) -> str:
        """The entry as one line of a plain log."""
        return f"{self.label:>9}  {self.summary}"


class Story:
    """Give it the events of a session and its children in order, from any point on.

    A plugin's event needs no code here. It is told by its keys: `notice`, a sentence; `diff` with `path`, `call` and
    perhaps `kind`, a change to a file; `restored`, paths that were put back; `todos`, a list of items, with the
    titles that were `dropped`; and `continue_in`, the session in which a conversation is to go on.
    """

    def __init__(self) -> None:
        self._session = ""
        self._calls: dict[tuple[str, str], ToolCall] = {}  # those that are not settled, by session and id
        self._senders: dict[str, str] = {}  # of queued messages
        self._requests: dict[str, HITLRequest] = {}  # those that are not decided

    def read(self, event: Event) -> list[StoryEntry]:
        """The entries that this event adds. Most add one, and many none."""
        self._session = event.session
        handler: Callable[[Any], Iterator[StoryEntry] | None] | None = getattr(self, f"_on_{event.type}", None)
        told = self._from_plugin(event) if "." in event.type else handler(event.data) if handler else None
        entries = list(told or ())
        for entry in entries:
            entry.session, entry.time = event.session, event.time
        return entries

    def _from_plugin(self, event: Event) -> Iterator[StoryEntry]:
        """A plugin may use one of these keys for something else, so a value of another shape is passed over."""
        data, plugin = event.data if isinstance(event.data, dict) else {}, event.type.partition(".")[0]
        match data:
            case {"notice": str(notice)} if notice:
                yield StoryEntry("notice", plugin, shorten(notice, 400), notice)
        match data:
            case {"diff": str(diff), "path": str(path), "call": str(id)}:
                call = self._call(id)
                status = str(data.get("kind", "changed"))
                yield StoryEntry("diff", plugin, path, diff, status=status, is_news=False, call=call, path=path)
            case {"restored": list(restored)}:
                paths = [str(path) for path in restored]
                summary = f"Restored {shorten(', '.join(paths), 200) or 'nothing'}"
                yield StoryEntry("restored", plugin, summary, is_news="notice" not in data, paths=paths)
            case {"todos": list(todos)} if all(map(_is_item, todos)):
                dropped = [{"title": str(title), "status": "dropped"} for title in data.get("dropped") or ()]
                yield StoryEntry("todos", plugin, counted(len(todos), "item"), is_news=False, items=todos + dropped)
        match data:
            case {"continue_in": str(session)}:
                yield StoryEntry("switch", plugin, f"Continued in {session}", session, is_news=False)

    def _call(self, id: str, tool: str = "") -> ToolCall:
        return self._calls.get((self._session, id)) or ToolCall(tool, {}, id)

    def _on_session_started(self, data: events.SessionStarted) -> Iterator[StoryEntry]:
        if source := data.get("forked_from"):
            yield StoryEntry("notice", "fork", f"Forked from {source}.", f"Forked from {source}.")

    def _on_turn_started(self, data: events.TurnStarted) -> Iterator[StoryEntry]:
        yield StoryEntry("turn", "session", self._session, data["task"], status="started", paths=_attached(data))

    def _on_resumed(self, data: events.Resumed) -> Iterator[StoryEntry]:
        yield StoryEntry("turn", "session", f"{self._session} (resumed)", status="resumed")

    def _on_turn_restarted(self, data: events.TurnRestarted) -> Iterator[StoryEntry]:
        yield StoryEntry("notice", "attempt", "Starting afresh.", f"Starting afresh.\n{data['feedback']}", "warn")

    def _on_turn_ended(self, data: events.TurnEnded) -> Iterator[StoryEntry]:
        status, tone = data["status"], _STATUS_TONES.get(data["status"], "warn")
        summary, text = (data["reason"] or "").replace("_", " "), data["error"] or ""
        if status == "completed":
            summary, tone = ("verified", "good") if data.get("verified") else ("not verified", "warn")
        yield StoryEntry("ended", status, summary, text, tone, status, is_news=False, changes=data.get("changes", ()))

    def _on_stage_started(self, data: events.StageStarted) -> Iterator[StoryEntry]:
        summary = f"{data['agent']} on {data['model']}" if data["model"] else data["agent"]
        yield StoryEntry("agent", "agent", summary, ", ".join(data["tools"]))

    def _on_model_replied(self, data: events.ModelReplied) -> Iterator[StoryEntry]:
        message = Message.from_dict(data["message"])
        yield StoryEntry(
            "reply",
            "think",
            shorten(message.text, 300),
            message.text,
            "plain" if data["stop"] == "end" else "warn",
            status="calls" if message.calls and data["stop"] == "end" else data["stop"],
            is_news=bool(message.text and message.calls),  # an answer is shown once the rules have accepted it
            seconds=data["latency_ms"] / 1000,
            usage=Usage(**data["usage"]),
            model=data["model"],
        )
        yield from (self._decided(call, "direct") for call in message.calls)

    def _on_spent(self, data: events.Spent) -> Iterator[StoryEntry]:
        if purpose := data.get("purpose"):
            yield StoryEntry("reply", purpose, "", status="aside", is_news=False, usage=Usage(**data["usage"]))

    def _on_calls_planned(self, data: events.CallsPlanned) -> Iterator[StoryEntry]:
        for call in data["calls"]:
            yield self._decided(ToolCall(call["tool"], call["arguments"], call["id"]), call["strategy"])

    def _decided(self, call: ToolCall, strategy: str) -> StoryEntry:
        self._calls[self._session, call.id] = call
        arguments = ", ".join(f"{key}={to_json(value)}" for key, value in call.arguments.items())
        written = f"{call.name}({shorten(arguments, 140)})"
        if strategy == "direct":
            return StoryEntry("call", "decide", written, status=strategy, call=call)
        return StoryEntry("call", "correct", f"{strategy.replace('_', ' ')}: {written}", status=strategy, call=call)

    def _on_call_started(self, data: events.CallStarted) -> Iterator[StoryEntry]:
        yield StoryEntry("started", "execute", data["tool"], is_news=False, call=self._call(data["id"], data["tool"]))

    def _on_progress(self, data: events.Progress) -> Iterator[StoryEntry]:
        call = self._call(data["call"]) if data["call"] else None
        yield StoryEntry("progress", "progress", shorten(data["text"]), data["text"], is_news=False, call=call)

    def _on_call_finished(self, data: events.CallFinished) -> Iterator[StoryEntry]:
        tool, outcome = data["tool"], data["outcome"]
        text = data["text"] if "text" in data else as_text(data.get("data"))
        if outcome == "ok":
            summary = f"{tool} ok in {data['latency_ms']:.0f} ms: {shorten(text, 70)}"
        else:
            summary = f"{tool} {outcome}: {shorten(data.get('error', ''), 400)}"
        label = "constrain" if outcome in ("blocked", "denied") else "execute"
        tone, call = _OUTCOME_TONES.get(outcome, "bad"), self._call(data["id"], tool)
        yield StoryEntry("result", label, summary, text, tone, outcome, seconds=data["latency_ms"] / 1000, call=call)

    def _on_call_settled(self, data: events.CallSettled) -> None:
        self._calls.pop((self._session, data["id"]), None)

    def _on_attempt_failed(self, data: events.AttemptFailed) -> Iterator[StoryEntry]:
        yield _retry(data["tool"], data["error"], data["category"], data["delay"], self._call(data["id"], data["tool"]))

    def _on_model_failed(self, data: events.ModelFailed) -> Iterator[StoryEntry]:
        yield _retry("the model", data["error"], data["category"], data["delay"])

    def _on_verified(self, data: events.Verified) -> Iterator[StoryEntry]:
        call = self._call(data["id"]) if "id" in data else None
        for finding in (Finding(**each) for each in data["findings"]):
            says_something = finding.status != "pass" or bool(finding.message) or finding.on == "answer"
            yield StoryEntry(
                "verdict",
                "verify",
                f"{finding.status.upper()} {shorten(str(finding), 400)}",
                str(finding),
                _VERDICT_TONES.get(finding.status, "bad"),
                finding.status,
                is_news=says_something and not (finding.on == "tool_call" and finding.failed),  # its result says so
                call=call,
                finding=finding,
            )

    def _on_answer_proposed(self, data: events.AnswerProposed) -> Iterator[StoryEntry]:
        yield StoryEntry("answer", "answer", shorten(data["answer"], 200), data["answer"], is_news=False)

    def _on_message_queued(self, data: events.MessageQueued) -> None:
        self._senders[data["id"]] = data["from"]

    def _on_message(self, data: events.MessageAdded) -> Iterator[StoryEntry]:
        source, text = data["source"], data["text"]
        if self._senders.pop(data.get("delivers", ""), None) == "user":
            source = "user"
        if source != "task":
            label = "correct" if source == "feedback" else "message"
            is_news, paths = source != "note", _attached(data)
            yield StoryEntry("message", label, shorten(text), text, status=source, is_news=is_news, paths=paths)

    def _on_request(self, data: events.Json) -> Iterator[StoryEntry]:
        asked = self._requests[data["id"]] = HITLRequest(**data)
        yield StoryEntry("request", "ask", shorten(asked.message), asked.message, "warn", is_news=False, request=asked)

    def _on_decision(self, data: events.Decided) -> Iterator[StoryEntry]:
        choice, note = data["choice"], data["note"]
        tone: Tone = "good" if choice in ("approve", "always") else "warn"
        summary, request = f"{choice} {note}".strip(), self._requests.pop(data["id"], None)
        yield StoryEntry("decision", "human", summary, note, tone, choice, choice != "withdrawn", request=request)

    def _on_compacted(self, data: events.Compacted) -> Iterator[StoryEntry]:
        new = (each for each in data["messages"] if isinstance(each, dict) and each.get("source") == "summary")
        summary = f"the history now has {counted(len(data['messages']), 'message')}"
        if "tokens_before" in data and "tokens_after" in data:
            summary += f": about {data['tokens_after']:,} tokens, down from {data['tokens_before']:,}"
        yield StoryEntry("compaction", "compact", summary, "\n".join(each["text"] for each in new))

    def _on_plan_made(self, data: events.PlanMade) -> Iterator[StoryEntry]:
        items = [{"title": f"{step['tool_name']}  {step['purpose']}", "status": "pending"} for step in data["steps"]]
        yield StoryEntry("plan", "plan", counted(len(items), "step"), is_news=False, items=items)

    def _on_child(self, data: events.ChildReport) -> Iterator[StoryEntry]:
        status, text = data["status"], data.get("answer") or data.get("error") or ""
        summary = f"{data['session']} ({data['agent']}) {status}"
        yield StoryEntry("child", "child", summary, text, _STATUS_TONES.get(status, "warn"), status, child=data)


def _is_item(item: object) -> bool:
    return isinstance(item, dict) and all(isinstance(item.get(key), str) for key in ("title", "status"))


def _attached(data: events.TurnStarted | events.MessageAdded) -> list[str]:
    return [each["name"] for each in data.get("attachments", ())]


def _retry(what: str, error: str, category: str, delay: float | None, call: ToolCall | None = None) -> StoryEntry:
    if delay is None:  # the turn's ending tells of it
        return StoryEntry("retry", "retry", f"{what} failed: {shorten(error, 200)}", error, "bad", category, False)
    summary = f"{what} in {delay:.1f} s: {shorten(error, 200)}"
    return StoryEntry("retry", "retry", summary, error, "warn", category, seconds=delay, call=call)
