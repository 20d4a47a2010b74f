"""A run's progress as plain lines on stderr, and the prompt for a human at a terminal."""

import asyncio
import os
import sys
import time
from contextlib import suppress
from functools import cached_property

import click

from harness_host.cli.output import say
from harness_host.core.journal.story import Story, StoryEntry
from harness_host.core.spec.events import Event
from harness_host.core.spec.humans import Decision, HITLRequest
from harness_host.core.spec.session import Session
from harness_host.core.util.text import to_json
from harness_host.core.util.threads import in_thread

_COUNTDOWN_SECONDS = 15  # between lines, so that a log shows a long wait to be a wait and not a hang
_KEYS = {"approve": "y", "always": "a", "deny": "n", "retry": "r", "skip": "s", "abort": "q"}


def at_terminal() -> bool:
    """Whether a human can be prompted."""
    return bool(sys.stdin and sys.stdin.isatty() and sys.stderr.isatty())


class Display:
    """Shows a run's progress. A plugin can offer a subclass for terminals, in the group `harness_host.displays`."""

    def start(self, session: Session) -> None:
        """The session is open, and about to run."""

    def stop(self) -> None:
        """The run has ended, in whatever way."""
        while self._countdowns:
            self._countdowns.popitem()[1].cancel()

    def show(self, event: Event) -> None:
        """Called for each event, of child sessions too."""
        for entry in self.story.read(event):
            if entry.is_news:
                say(entry.line, err=True)
            if entry.kind in ("retry", "reply", "ended") and (earlier := self._countdowns.pop(entry.session, None)):
                earlier.cancel()
            if entry.kind == "retry":
                self._count_down(entry, is_first=True)

    def _count_down(self, retry: StoryEntry, is_first: bool = False) -> None:
        left = retry.time + (retry.seconds or 0) - time.time()
        if not is_first:
            say(f"{retry.label:>9}  in {max(left, 0):.0f} s", err=True)
        if left > _COUNTDOWN_SECONDS * 1.1:
            with suppress(RuntimeError):  # no event loop runs, so nothing is waiting here
                loop = asyncio.get_running_loop()
                self._countdowns[retry.session] = loop.call_later(_COUNTDOWN_SECONDS, self._count_down, retry)

    @cached_property
    def _countdowns(self) -> dict[str, asyncio.TimerHandle]:
        return {}

    @cached_property
    def story(self) -> Story:
        """Reads the events that `show` is given."""
        return Story()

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
