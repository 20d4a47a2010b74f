"""Live progress: finished things scroll up, and what is under way is redrawn below them."""

import asyncio
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live

from harness_host import Decision, Event, HITLRequest, Session, shorten
from harness_host.cli import Display
from harness_plugin_chat import render
from harness_plugin_chat.render import GAP, Marked, Safe
from harness_plugin_chat.transcript import Transcript

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_FRAME_SECONDS = 0.08
_TODOS_SHOWN = 8


class LiveDisplay(Display):
    """The display of `harness run` on a terminal and, with `conversation`, of the chat."""

    def __init__(self, *, conversation: bool = False) -> None:
        self.console = Console(file=sys.stdout if conversation else sys.stderr, markup=False, emoji=False)
        self.typing: list[RenderableType] = []  # the lines that the user has typed meanwhile
        self._conversation = conversation
        self._after_gap = False
        self._transcript: Transcript | None = None
        self._live: Live | None = None
        self._held: list[RenderableType] | None = None  # while a question is on the screen

    def attach(self, session: Session) -> Transcript:
        """Show this session from now on."""
        self._session, self._transcript = session, Transcript(session, conversation=self._conversation)
        return self._transcript

    def start(self, session: Session) -> None:
        if not self._transcript:
            self.attach(session)
        self._started = time.monotonic()
        self._begin_drawing()

    def stop(self) -> None:
        if live := self._live:
            self._live = None
            self._next_frame.cancel()
            live.stop()

    def show(self, event: Event) -> None:
        if self._transcript and (parts := list(self._transcript.add(event))):
            self.print(*parts)

    def print(self, *parts: RenderableType) -> None:
        """Put these on the screen for good, above what is being redrawn."""
        if self._held is not None:
            self._held += parts
            return
        kept = []
        for part in parts:
            if part is not GAP or not self._after_gap:
                kept.append(part)
            self._after_gap = part is GAP
        if self._live:  # or the old frame, with the text that is now final, would be drawn once more
            self._live.update(self._frame())
        self.console.print(Safe(Group(*kept)))

    async def ask(self, request: HITLRequest) -> Decision | None:
        from harness_plugin_chat.asking import ask

        self.print(GAP)
        with self._paused():
            return await ask(self.console, request)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        was_live, held = bool(self._live), list[RenderableType]()
        self.stop()
        self._held = held
        try:
            yield
        finally:
            self._held = None
            self._after_gap = False
            self.print(GAP, *held)
            if was_live:
                self._begin_drawing()

    def _begin_drawing(self) -> None:
        # Drawn from the event loop, and not from rich's thread, so that a frame never sees half an update.
        self._live = Live(console=self.console, auto_refresh=False, transient=True, redirect_stdout=self._conversation)
        self._live.start()
        self._next_frame = asyncio.get_running_loop().call_later(_FRAME_SECONDS, self._draw)

    def _draw(self) -> None:
        assert self._live
        started = time.monotonic()
        self._live.update(self._frame(), refresh=True)
        pause = max(_FRAME_SECONDS, 5 * (time.monotonic() - started))  # the run comes first
        self._next_frame = asyncio.get_running_loop().call_later(pause, self._draw)

    def _frame(self) -> RenderableType:
        transcript, now, state = self._transcript, time.monotonic(), self._session.state
        assert transcript
        spinner = _SPINNER[int(now / _FRAME_SECONDS) % len(_SPINNER)]
        parts: list[RenderableType] = []
        if said := "".join(transcript.said).strip():
            parts.append(Marked("•", "", render.markdown(render.ending_of(said))))
        elif thought := "".join(transcript.thought[-200:])[-1000:].strip():
            parts.append(Safe(Marked(" ", "", render.text(thought, "dim italic")), last_lines=3))
        for key, (call, since) in transcript.running.items():
            parts.append(Marked(spinner, "cyan", transcript.call_line(key[0], call, f"  {now - since:.0f} s")))
            parts += _output(transcript.output.get(key, ()))
        parts += _output(transcript.output.get((self._session.id, ""), ()))  # such as a rule's
        first_open = next((n for n, todo in enumerate(transcript.todos) if todo["status"] != "done"), 0)
        first = max(min(first_open - 1, len(transcript.todos) - _TODOS_SHOWN), 0)
        facts = [
            f"{now - self._started:.0f} s",
            *render.spending(state.usage),
            *statuses(self._session),
            "Esc stops" if self._conversation else "Ctrl-C stops",
        ]
        status = render.line((f"{spinner} {transcript.activity}", "cyan"), (" · " + " · ".join(facts), "dim"))
        if not self._after_gap and (said or not parts):
            parts.insert(0, GAP)
        if any(part is not GAP for part in parts):
            parts.append(GAP)
        parts += [status, render.todos(transcript.todos[first : first + _TODOS_SHOWN]), *self.typing]
        return Safe(Group(*parts), last_lines=max(self.console.height - 2, 1))


def _output(lines: Iterable[str]) -> list[RenderableType]:
    return [render.line((f"  │ {each[:400].expandtabs(4)}", "dim")) for each in lines]


def statuses(session: Session) -> list[str]:
    """What the session's providers have for a status line."""
    return [shorten(said, 60) for provider in session.providers if (said := provider.status(session))]
