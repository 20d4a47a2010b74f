"""A run's progress as plain lines on stderr, and the prompt for a human at a terminal."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from harness_host.cli.output import say
from harness_host.records.events import Decision, Event, HITLRequest
from harness_host.records.rules import Finding
from harness_host.records.text import as_text, shorten, to_json
from harness_host.records.threads import in_thread

if TYPE_CHECKING:
    from harness_host.loop.session import Session

_KEYS = {"approve": "y", "always": "a", "deny": "n", "retry": "r", "skip": "s", "abort": "q"}


def at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


class Display:
    """A plugin can offer a subclass for terminals, in the entry-point group `harness_host.displays`."""

    def start(self, session: Session) -> None:
        """The session is open, and about to run."""

    def stop(self) -> None:
        """The run has ended, in whatever way."""

    def show(self, event: Event) -> None:
        """Called for each event, of child sessions too."""
        for label, text in self.lines(event):
            say(f"{label:>9}  " + text.replace("\n", "\n" + " " * 11), err=True)

    @staticmethod
    def lines(event: Event) -> Iterator[tuple[str, str]]:
        """What the event means to a reader, as labels and texts that are not yet safe to print."""
        data = event.data
        match event.type:
            case "turn_started" | "resumed":
                yield "session", event.session + (" (resumed)" if event.type == "resumed" else "")
            case "stage_started":
                yield "agent", data["agent"] + (f" on {data['model']}" if data["model"] else "")
            case "model_replied" if calls := data["message"].get("calls"):
                if text := data["message"].get("text"):
                    yield "think", shorten(text, 300)
                yield from (("decide", _call(call.get("name", ""), call.get("arguments", {}))) for call in calls)
            case "calls_planned":
                for call in data["calls"]:
                    how = "" if call["strategy"] == "direct" else f"{call['strategy'].replace('_', ' ')}: "
                    yield "correct" if how else "decide", how + _call(call["tool"], call["arguments"])
            case "call_finished" if data["outcome"] == "ok":
                text = data["text"] if "text" in data else as_text(data.get("data"))
                yield "execute", f"{data['tool']} ok in {data['latency_ms']:.0f} ms: {shorten(text, 70)}"
            case "call_finished":
                label = "constrain" if data["outcome"] in ("blocked", "denied") else "execute"
                yield label, f"{data['tool']} {data['outcome']}: {shorten(data['error'], 400)}"
            case "attempt_failed" | "model_failed" if data["delay"] is not None:
                yield (
                    "retry",
                    f"{data.get('tool', 'the model')} in {data['delay']:.1f} s: {shorten(data['error'], 200)}",
                )
            case "verified":
                for finding in (Finding(**each) for each in data["findings"]):
                    is_news = finding.status != "pass" or finding.message or finding.on == "answer"
                    if is_news and not (finding.on == "tool_call" and finding.failed):
                        yield "verify", f"{finding.status.upper()} {shorten(str(finding), 400)}"
            case "message" if data["source"] in ("feedback", "sent"):
                yield "correct" if data["source"] == "feedback" else "message", shorten(data["text"])
            case "decision" if data["choice"] != "withdrawn":
                yield "human", f"{data['choice']} {data['note']}".strip()
            case "compacted":
                yield "compact", f"the history now has {len(data['messages'])} messages"
            case "child":
                yield "child", f"{data['session']} ({data['agent']}) {data['status']}"
            case _ if "." in event.type and "notice" in data:
                yield event.type.partition(".")[0], shorten(str(data["notice"]), 400)

    async def ask(self, request: HITLRequest) -> Decision | None:
        """Prompt at the terminal. At the end of input there is no decision, and the run waits."""
        say("\n" + self.described(request), err=True)
        menu = ", ".join(f"[{_KEYS[choice]}] {choice}" for choice in request.choices)
        while True:
            is_question = request.kind == "question"
            click.echo("Your answer: " if is_question else f"{menu} (a note may follow): ", nl=False, err=True)
            # Not `input`: a thread left inside it would hold stdin's lock when the process exits.
            if not (line := (await in_thread(os.read, sys.stdin.fileno(), 65536)).decode(errors="replace")):
                return None
            if is_question and line.strip():
                return Decision("approve", line.strip())
            word, _, note = line.strip().partition(" ")
            word = {"yes": "y", "no": "n"}.get(word.lower(), word.lower())
            if choice := next((each for each in request.choices if word in (each, _KEYS[each])), None):
                return Decision(choice, note.strip())

    @staticmethod
    def described(request: HITLRequest) -> str:
        """All that a human needs in order to decide. Nothing is cut: the decision covers all of it."""
        call = f"{request.tool} {to_json(request.arguments)}" if request.call else ""
        return "\n".join(
            filter(None, [request.message, request.preview or call, (request.action or {}).get("caution")])
        )


def _call(tool: str, arguments: dict[str, Any]) -> str:
    return f"{tool}({shorten(', '.join(f'{key}={to_json(value)}' for key, value in arguments.items()), 140)})"
