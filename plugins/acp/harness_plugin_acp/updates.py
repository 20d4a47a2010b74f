"""Turns a session's events into ACP updates."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

from acp import schema

from harness_host import Event, Session, Story, StoryEntry, ToolCall, events, shorten
from harness_plugin_acp.content import changes, fenced, literal, quoted, text_block

_KINDS: dict[str, Literal["execute", "edit", "fetch", "read"]] = {
    "exec": "execute",
    "write": "edit",
    "network": "fetch",
    "read": "read",
}
_PLAN_STATUSES: dict[str, Literal["pending", "in_progress", "completed"]] = {
    "pending": "pending",
    "in_progress": "in_progress",
    "done": "completed",
}
_VERDICTS = {"pass": "Rule passed", "warn": "Rule warns", "unchecked": "Rule could not check"}
_LIVE_OUTPUT = 2000  # characters


def call_id(session: str, call: str) -> str:
    """A child's calls are shown in its parent's thread, and may have the same ids."""
    return f"{session}:{call}"


def title_of(tool: str, arguments: Mapping[str, Any]) -> str:
    """The tool's name and its main argument."""
    subject = next((value for value in (arguments.get("path"), *arguments.values()) if isinstance(value, str)), "")
    return quoted(shorten(f"{tool} {subject}".strip(), 120))


def paragraph(markdown: str) -> schema.AgentMessageChunk:
    """Words of the harness, as a message of their own, so that markup which the model left open cannot hide them."""
    return _said(f"\n\n{markdown}\n\n", str(uuid4()))


def _said(markdown: str, message: str) -> schema.AgentMessageChunk:
    content = text_block(markdown)
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=content, message_id=message)


def _started(id: str, **fields: Any) -> schema.ToolCallStart:
    return schema.ToolCallStart(session_update="tool_call", tool_call_id=id, **fields)


def _changed(id: str, **fields: Any) -> schema.ToolCallProgress:
    return schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=id, **fields)


class Updates:
    """With `is_replay`, it gives the user's messages too, which a live client has shown by itself."""

    def __init__(self, session: Session, *, is_replay: bool = False) -> None:
        self._session, self._is_replay, self._story = session, is_replay, Story()
        self._folder = session.workspace or Path()
        self._streamed: str | None = None  # the message id of the reply that is coming in pieces
        self._calls: set[str] = set()  # those that the client knows
        self._diffs = defaultdict[str, list[Any]](list)
        self._output = defaultdict[str, str](str)
        self.continue_in: str | None = None  # the session that a plugin has asked to go on in

    def of(self, event: Event) -> Iterator[Any]:
        """The updates that this event makes."""
        is_root = event.session == self._session.id
        if is_root and events.TEXT_DELTA.matches(event):
            self._streamed = self._streamed or str(uuid4())
            yield _said(event.data["text"], self._streamed)
        elif is_root and events.REASONING_DELTA.matches(event):
            yield schema.AgentThoughtChunk(session_update="agent_thought_chunk", content=text_block(event.data["text"]))
        for entry in self._story.read(event):
            if is_root:
                yield from self._of_root(entry)
            yield from self._of_call(entry, entry.call) if entry.call else ()
            yield from self._of_any(entry)

    def _of_root(self, entry: StoryEntry) -> Iterator[Any]:
        match entry.kind:
            case "turn" | "message" if self._is_replay and entry.status in ("started", "user"):
                yield schema.UserMessageChunk(session_update="user_message_chunk", content=text_block(entry.text))
            case "reply" if entry.status != "aside":
                if entry.text and not self._streamed:
                    yield _said(entry.text, str(uuid4()))
                self._streamed = None
                if entry.usage and self._session.has_model:
                    used, size = entry.usage.total_tokens, self._session.context_window
                    yield schema.UsageUpdate(session_update="usage_update", used=used, size=size)
            case "answer" if not self._session.has_model:
                yield paragraph(fenced(entry.text))
            case "retry" if not entry.call:
                self._streamed = None
            case "todos" | "plan":
                entries = [
                    schema.PlanEntry(content=item["title"], priority="medium", status=_PLAN_STATUSES[item["status"]])
                    for item in entry.items
                    if item["status"] in _PLAN_STATUSES
                ]
                yield schema.AgentPlanUpdate(session_update="plan", entries=entries)
            case "switch":
                self.continue_in = entry.text
            case "ended":
                self._streamed = None
                yield from [] if entry.status == "waiting" else [paragraph(_ending(entry))]

    def _of_call(self, entry: StoryEntry, call: ToolCall) -> Iterator[Any]:
        id = call_id(entry.session, call.id)
        if id not in self._calls:  # it is new, or from before a resume
            self._calls.add(id)
            stored = self._session.state.all_calls.get(call.id) if entry.session == self._session.id else None
            yield self._announced(id, stored.tool if stored else call.name, (stored or call).arguments)
        match entry.kind:
            case "started":
                yield _changed(id, status="in_progress")
            case "progress":
                self._output[id] = f"{self._output[id]}{entry.text.rstrip()}\n"[-_LIVE_OUTPUT:]
                yield _changed(id, content=literal(self._output[id]))
            case "diff":
                self._diffs[id] += changes(entry.text, self._folder / entry.path)
                yield _changed(id, content=self._diffs[id])
            case "result":
                self._output.pop(id, None)
                content = [*self._diffs.pop(id, ()), *literal(entry.text)]
                yield _changed(id, status="completed" if entry.status == "ok" else "failed", content=content)

    def _announced(self, id: str, name: str, arguments: dict[str, Any]) -> schema.ToolCallStart:
        tool, path = self._session.tools.get(name), arguments.get("path")
        effects = (tool and tool.effects) or ()
        return _started(
            id,
            title=title_of(name, arguments),
            kind=next((kind for effect, kind in _KINDS.items() if effect in effects), "other"),
            status="pending",
            raw_input=arguments,
            locations=[schema.ToolCallLocation(path=str(self._folder / path))] if isinstance(path, str) else None,
        )

    def _of_any(self, entry: StoryEntry) -> Iterator[Any]:
        match entry.kind:
            case "verdict" if entry.finding and (entry.is_news or entry.finding.failed):
                yield _started(
                    f"verdict:{uuid4()}",
                    title=f"{_VERDICTS.get(entry.status, 'Rule failed')}: {quoted(shorten(entry.text, 160))}",
                    kind="other",
                    status="failed" if entry.finding.failed else "completed",
                    content=literal(entry.text),
                )
            case "child" if child := entry.child:
                id = f"child:{child['session']}:{child['key']}"
                if id not in self._calls:
                    self._calls.add(id)
                    yield _started(id, title=quoted(shorten(f"{child['agent']}: {child['task']}", 120)), kind="think")
                status = {"running": "in_progress", "waiting": "pending", "completed": "completed"}
                yield _changed(id, status=status.get(entry.status, "failed"), content=literal(entry.text))
            case "notice" | "restored" | "compaction" if entry.is_news:
                yield paragraph(quoted(f"{entry.label}: {entry.summary}"))
            case "retry" if entry.is_news:
                yield paragraph(f"Retrying {quoted(entry.summary)}")


def _ending(entry: StoryEntry) -> str:
    """ACP has no stop reason for a failed rule, so each turn's last words say how it ended."""
    if entry.status == "completed":
        return "✓ **Completed and verified**" if entry.tone == "good" else "○ Completed, not verified"
    headline = f"✗ **{entry.status.capitalize()}**" + (f": {entry.summary}" if entry.summary != entry.status else "")
    return f"{headline}\n\n{fenced(entry.text)}" if entry.text else headline
