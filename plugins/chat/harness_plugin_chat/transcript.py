"""Turns a session's events into what stays on the screen, and knows what is still under way."""

import time
from collections.abc import Iterator
from typing import Any

from rich.console import Group, RenderableType

from harness_host import Event, Finding, Session, Story, as_text, shorten
from harness_plugin_chat import render
from harness_plugin_chat.render import GAP, Marked, text

_VERDICTS = {"pass": ("✓", "green"), "warn": ("!", "yellow"), "unchecked": ("?", "yellow")}
_DIFF_LINES = 20
_Key = tuple[str, str]  # a session and a call's id


class Transcript:
    """With `conversation`, it shows the user's messages and the final answer too, which `harness run` prints itself."""

    def __init__(self, session: Session, *, conversation: bool) -> None:
        self._session, self._conversation = session, conversation
        self.streamed: dict[str, list[str]] = {"text_delta": [], "reasoning_delta": []}
        self.running: dict[_Key, float] = {}  # since when
        self.todos: list[dict[str, str]] = []
        self.activity = "Working"
        self._calls = {(session.id, call.id): (call.tool, call.arguments) for call in session.state.open_calls}
        self._agents: dict[str, str] = {}  # of child sessions
        self._diffs: dict[_Key, str] = {}
        self._previewed: set[_Key] = set()
        self._held_answer = ""

    def call_line(self, key: _Key, tool: str = "", after: str = "") -> RenderableType:
        tool, arguments = self._calls.get(key, (tool, {}))
        if isinstance(path := arguments.get("path"), str):
            arguments = {**arguments, "path": path.removeprefix(f"{self._session.workspace}/")}
        return render.call(tool, arguments, self._agents.get(key[0], ""), after)

    def add(self, event: Event) -> Iterator[RenderableType]:
        data, is_root = event.data, event.session == self._session.id
        key = (event.session, str(data.get("id")))
        if is_root:
            yield from self._of_root(event)
        match event.type:
            case "model_replied":
                for call in data["message"].get("calls", ()):
                    self._calls[event.session, call["id"]] = call.get("name", ""), call.get("arguments", {})
            case "calls_planned":
                self._calls |= {
                    (event.session, call["id"]): (call["tool"], call["arguments"]) for call in data["calls"]
                }
            case "call_started":
                self.running[key] = time.monotonic()
            case "request" if data["preview"]:
                self._previewed.add((data["asker"], data["call"]))
            case "files.changed":
                self._diffs[event.session, data.get("call", "")] = data["diff"]
            case "call_finished":
                yield self._finished(key, data)
            case "verified":
                yield from map(_verdict, filter(_is_news, (Finding(**each) for each in data["findings"])))
            case "child":
                self._agents[data["session"]] = data["agent"]
                detail = data["task"] if data["status"] == "running" else data.get("error") or ""
                title = render.line((data["agent"], "magenta"), f" {data['status']} ", (shorten(detail, 200), "dim"))
                yield Marked("◆", "magenta", title)
            case "models.fallback":
                yield Marked("↻", "yellow", text(data["notice"], "yellow"))
            case "attempt_failed" | "model_failed":
                yield from (
                    Marked("↻", "yellow", text(f"Retrying {e.summary}", "dim"))
                    for e in Story().read(event)
                    if e.is_news
                )

    def _of_root(self, event: Event) -> Iterator[RenderableType]:
        data = event.data
        if event.type in ("model_called", "model_replied", "model_failed", "turn_ended"):
            for pieces in self.streamed.values():
                pieces.clear()
            self.activity = "Thinking" if event.type == "model_called" else "Working"
        is_rejection = event.type == "verified" and any(Finding(**each).failed for each in data["findings"])
        if self._held_answer and (is_rejection or event.type == "model_called"):  # it was not the last word after all
            yield from _said(self._held_answer)
            self._held_answer = ""
        match event.type:
            case "text_delta" | "reasoning_delta":
                self.streamed[event.type].append(data["text"])
            case "turn_started" | "resumed" if not self._conversation:
                yield text(f"Session {event.session}{' (resumed)' * (event.type == 'resumed')}", "dim")
            case "turn_started":
                yield from user_message(data["task"])
            case "stage_started" if not self._conversation:
                yield text(f"Agent {data['agent']}" + (f" on {data['model']}" if data["model"] else ""), "dim")
            case "model_replied" if said := data["message"].get("text", "").strip():
                if self._conversation or data["message"].get("calls"):
                    yield from _said(said)
                else:
                    self._held_answer = said
            case "answer_proposed":
                self.activity = "Checking the answer"
            case "plan_made":
                titles = (f"{step['tool_name']}  {step['purpose']}" for step in data["steps"])
                yield Marked("≡", "cyan", text("Plan", "bold"))
                yield render.todos([{"title": title, "status": "pending"} for title in titles])
            case "message" if data["source"] == "sent" and self._is_from_user(data):
                yield from user_message(data["text"])
            case "message" if data["source"] == "feedback":
                yield Marked("↻", "yellow", text(shorten(data["text"].partition("\n")[0], 200), "dim"))
            case "compacted":
                yield Marked(
                    "≡", "dim", text(f"Compacted to {render.counted(len(data['messages']), 'message')}.", "dim")
                )
            case "todo.updated":
                self.todos = data["todos"]
            case "turn_ended":
                if self.todos:
                    yield render.todos(self.todos)
                self.todos, self._held_answer = [], ""
                self.running.clear()

    def _is_from_user(self, message: dict[str, Any]) -> bool:
        queued = (event.data for event in reversed(self._session.events("message_queued")))
        return next((each["from"] == "user" for each in queued if each["id"] == message["delivers"]), False)

    def _finished(self, key: _Key, data: dict[str, Any]) -> RenderableType:
        seconds, changes, is_ok = data["latency_ms"] / 1000, self._diffs.pop(key, ""), data["outcome"] == "ok"
        title = self.call_line(key, data["tool"], f"  {seconds:.1f} s" * (seconds >= 1))
        detail: RenderableType
        if not is_ok:
            detail = text(shorten(data.get("error") or data["outcome"], 600), "red")
        elif changes and key not in self._previewed:
            detail = render.diff(changes[changes.find("\n@@") + 1 :], _DIFF_LINES)
        else:
            detail = render.excerpt(data["text"] if "text" in data else as_text(data.get("data")))
        self.running.pop(key, None)
        self._calls.pop(key, None)
        self._previewed.discard(key)
        return Group(Marked("●" if is_ok else "✗", "green" if is_ok else "red", title), Marked("  └", "dim", detail))


def user_message(message: str) -> list[RenderableType]:
    shown = message if len(message) < 4000 else f"{message[:2000]}\n… {len(message) - 2000:,} more characters"
    return [GAP, Marked("❯", "bold cyan", text(shown, "bold")), GAP]


def _said(reply: str) -> list[RenderableType]:
    return [GAP, Marked("•", "", render.markdown(reply)), GAP]


def _is_news(finding: Finding) -> bool:
    if finding.on == "tool_call" and finding.failed:  # the call's own line says so
        return False
    return finding.status != "pass" or bool(finding.message) or finding.on == "answer"


def _verdict(finding: Finding) -> RenderableType:
    mark, style = _VERDICTS.get(finding.status, ("✗", "red"))
    first, _, rest = str(finding).partition("\n")
    title = text(f"{finding.status} {shorten(first, 600)}", style)
    return Marked(mark, style, Group(title, render.excerpt(rest, 8)) if rest.strip() else title)
