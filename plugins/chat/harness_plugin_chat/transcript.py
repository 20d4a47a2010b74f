"""Turns a session's story into what stays on the screen, and knows what is still under way."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

from rich.console import Group, RenderableType

from harness_host import Event, Session, Story, StoryEntry, ToolCall, events, shorten
from harness_plugin_chat import render
from harness_plugin_chat.render import GAP, Marked, text

_VERDICT_MARKS = {"pass": "✓", "warn": "!", "unchecked": "?"}
_COLOURS = {"plain": "dim", "good": "green", "warn": "yellow", "bad": "red"}
_DIFF_LINES = 20
_OUTPUT_LINES = 5
_Key = tuple[str, str]  # a session and a call's id, which is empty for what belongs to no call


class Transcript:
    """With `conversation`, it shows the user's messages and the final answer too, which `harness run` prints itself."""

    def __init__(self, session: Session, *, conversation: bool) -> None:
        self._session, self._conversation, self._story = session, conversation, Story()
        self.said: list[str] = []  # the pieces of the reply that is being streamed
        self.thought: list[str] = []
        self.running: dict[_Key, tuple[ToolCall, float]] = {}  # with the time at which each began
        self.output = defaultdict[_Key, deque[str]](lambda: deque(maxlen=_OUTPUT_LINES))  # the latest lines of each
        self.todos: Sequence[Mapping[str, str]] = ()
        self.continue_in: str | None = None  # the session that a plugin has last asked to go on in
        self.held_notices: list[str] | None = None  # while this is a list, notices go here and not to the screen
        self._activity, self._retry_at = "Working", 0.0
        self._agents: dict[str, str] = {}  # of child sessions
        self._diffs = defaultdict[_Key, list[str]](list)
        self._previewed: set[_Key] = set()
        self._held_answer = ""

    @property
    def activity(self) -> str:
        """What the run is doing now, in a few words."""
        left = self._retry_at - time.time()
        return f"Retrying in {left:.0f} s" if left >= 1 else self._activity

    def call_line(self, session: str, call: ToolCall, after: str = "") -> RenderableType:
        """A call on one line, with the name of the child agent that made it."""
        # A call from before a resume is in the state, and not in the story that this has read.
        known = self._session.state.all_calls.get(call.id) if session == self._session.id else None
        arguments = call.arguments or (known.arguments if known else {})
        if isinstance(path := arguments.get("path"), str):
            arguments = {**arguments, "path": path.removeprefix(f"{self._session.workspace}/")}
        return render.call(call.name, arguments, self._agents.get(session, ""), after)

    def add(self, event: Event) -> Iterator[RenderableType]:
        """What this event leaves on the screen for good."""
        is_root = event.session == self._session.id
        if is_root:
            yield from self._streamed(event)
        for entry in self._story.read(event):
            if is_root:
                yield from self._of_root(entry)
            yield from self._of_any(entry)

    def _streamed(self, event: Event) -> Iterator[RenderableType]:
        if events.TEXT_DELTA.matches(event):
            self.said.append(event.data["text"])
        elif events.REASONING_DELTA.matches(event):
            self.thought.append(event.data["text"])
        elif events.MODEL_CALLED.matches(event):
            self._begin("Thinking")
            yield from self._release_answer()

    def _begin(self, activity: str) -> None:
        self.said, self.thought, self._activity = [], [], activity
        self.output.pop((self._session.id, ""), None)

    def _release_answer(self) -> list[RenderableType]:
        """An answer that `harness run` was going to print was not the last word after all."""
        answer, self._held_answer = self._held_answer, ""
        return _said(answer) if answer else []

    def _of_root(self, entry: StoryEntry) -> Iterator[RenderableType]:
        match entry.kind:
            case "turn" | "agent" if not self._conversation:
                yield text(f"{entry.label.capitalize()} {entry.summary}", "dim")
            case "turn" if entry.status == "started":
                yield from user_message(entry.text, entry.paths)
            case "reply" if entry.status != "aside":
                self._begin("Working")
                if (said := entry.text.strip()) and (self._conversation or entry.is_news):
                    yield from _said(said)
                else:
                    self._held_answer = said
            case "retry" if not entry.call:
                self._begin("Thinking")
            case "answer":
                self._activity = "Checking the answer"
            case "verdict" if entry.tone == "bad":
                yield from self._release_answer()
            case "plan":
                yield Marked("≡", "cyan", text("Plan", "bold"))
                yield render.todos(entry.items)
            case "message" if entry.status == "user":
                yield from user_message(entry.text, entry.paths)
            case "message" if entry.status == "feedback":
                yield Marked("↻", "yellow", text(shorten(entry.text.partition("\n")[0], 200), "dim"))
            case "compaction":
                yield Marked("≡", "dim", text(f"Compacted: {entry.summary}.", "dim"))
            case "todos":
                self.todos = [item for item in entry.items if item["status"] != "dropped"]
            case "switch":
                self.continue_in = entry.text
            case "ended":
                if self.todos:
                    yield render.todos(self.todos)
                self._begin("Working")
                self.todos, self._held_answer, self._retry_at = (), "", 0.0
                for unfinished in (self.running, self.output, self._diffs, self._previewed):
                    unfinished.clear()

    def _of_any(self, entry: StoryEntry) -> Iterator[RenderableType]:
        key = (entry.session, entry.call.id if entry.call else "")
        match entry.kind:
            case "started" if entry.call:
                self.running[key] = entry.call, time.monotonic()
            case "progress":
                self.output[key].extend(entry.text[-2000:].splitlines())
            case "request" if entry.request and entry.request.preview and entry.request.call:
                self._previewed.add((entry.request.asker, entry.request.call))
            case "diff" if key in self.running:
                self._diffs[key].append(entry.text)
            case "result" if entry.call:
                yield self._finished(key, entry.call, entry)
            case "verdict" if entry.is_news:
                yield _verdict(entry)
            case "child" if child := entry.child:
                self._agents[child["session"]] = child["agent"]
                detail = child["task"] if entry.status == "running" else child.get("error") or ""
                title = render.line((child["agent"], "magenta"), f" {entry.status} ", (shorten(detail, 200), "dim"))
                yield Marked("◆", "magenta", title)
            case "retry" if entry.is_news:
                self._retry_at = entry.time + (entry.seconds or 0)
                yield Marked("↻", "yellow", text(f"Retrying {entry.summary}", "dim"))
            case "notice" | "restored" if entry.is_news and self.held_notices is not None:
                self.held_notices.append(entry.summary)
            case "notice" | "restored" if entry.is_news:
                yield Marked("›", "yellow", text(entry.summary, _COLOURS[entry.tone]))

    def _finished(self, key: _Key, call: ToolCall, result: StoryEntry) -> RenderableType:
        seconds, diffs, is_ok = result.seconds or 0, self._diffs.pop(key, []), result.status == "ok"
        title = self.call_line(result.session, call, f"  {seconds:.1f} s" if seconds >= 1 else "")
        detail: RenderableType
        if not is_ok:
            detail = text(result.summary.removeprefix(f"{call.name} "), "red")
        elif len(diffs) == 1 and "path" in call.arguments and key not in self._previewed:  # an edit, not a command
            detail = render.diff(diffs[0][diffs[0].find("\n@@") + 1 :], _DIFF_LINES)
        else:
            detail = render.excerpt(result.text)
        self.running.pop(key, None)
        self.output.pop(key, None)
        self._previewed.discard(key)
        return Group(Marked("●" if is_ok else "✗", "green" if is_ok else "red", title), Marked("  └", "dim", detail))


def user_message(message: str, attached: Sequence[str] = ()) -> list[RenderableType]:
    """What the user typed, with the names of the files that went with it."""
    shown = message if len(message) < 4000 else f"{message[:2000]}\n… {len(message) - 2000:,} more characters"
    files = [text(f"Attached: {', '.join(attached)}", "dim")] if attached else []
    return [GAP, Marked("❯", "bold cyan", Group(text(shown, "bold"), *files)), GAP]


def _said(reply: str) -> list[RenderableType]:
    return [GAP, Marked("•", "", render.markdown(reply)), GAP]


def _verdict(entry: StoryEntry) -> RenderableType:
    mark, colour = _VERDICT_MARKS.get(entry.status, "✗"), _COLOURS[entry.tone]
    first, _, rest = entry.text.partition("\n")
    title = text(f"{entry.status} {shorten(first, 600)}", colour)
    return Marked(mark, colour, Group(title, render.excerpt(rest, 8)) if rest.strip() else title)
