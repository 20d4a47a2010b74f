"""Lets the user type while the agent works."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output

from harness_host import shorten
from harness_plugin_chat import render
from harness_plugin_chat.display import LiveDisplay

_ESCAPE_SECONDS = 0.1  # an arrow key starts with the same byte as Esc, and the rest of it comes within this time


class TypingAhead:
    """The keyboard while the agent works: what is typed is queued, and Esc or Ctrl-C interrupts."""

    def __init__(self, display: LiveDisplay) -> None:
        self._display = display
        self.lines: list[str] = []  # entered, and not yet acted on
        self.draft = ""

    @contextmanager
    def listening(self, interrupt: Callable[[], object]) -> Iterator[None]:
        """Read keys until the block ends."""
        keyboard, screen, loop = create_input(), create_output(), asyncio.get_running_loop()
        flush: asyncio.TimerHandle | None = None

        def read() -> None:
            nonlocal flush
            if flush:
                flush.cancel()
            self._press(keyboard.read_keys(), interrupt)
            flush = loop.call_later(_ESCAPE_SECONDS, lambda: self._press(keyboard.flush_keys(), interrupt))

        with keyboard.raw_mode(), keyboard.attach(read):
            screen.enable_bracketed_paste()  # so that a pasted text is one message, and not one for each line
            screen.flush()
            self._press(get_typeahead(keyboard), interrupt)
            try:
                yield
            finally:
                if flush:
                    flush.cancel()
                screen.disable_bracketed_paste()
                screen.flush()

    def hand_back(self, message: str) -> None:
        """Return a message that could not be sent to the prompt, to be edited."""
        self.draft = "\n".join(filter(None, [message, self.draft]))

    def take_messages(self) -> list[str]:
        """The entered lines, up to the first command."""
        messages = []
        while self.lines and not self.lines[0].startswith(("/", "!")):
            messages.append(self.lines.pop(0))
        self._show()
        return messages

    def _press(self, presses: list[KeyPress], interrupt: Callable[[], object]) -> None:
        for index, press in enumerate(presses):
            with_alt = index > 0 and presses[index - 1].key == Keys.Escape  # a terminal sends Alt as Esc and the key
            match press.key:
                case Keys.Escape if index + 1 < len(presses):
                    pass
                case Keys.ControlC | Keys.Escape:
                    # What was queued goes back to the prompt, so that stopping does not start the next turn.
                    self.draft, self.lines = "\n".join(filter(None, [*self.lines, self.draft])), []
                    interrupt()
                case Keys.ControlM | Keys.ControlJ if with_alt or self.draft.endswith("\\"):
                    self.draft = self.draft.removesuffix("\\") + "\n"
                case Keys.ControlM | Keys.ControlJ:
                    self.lines += filter(None, [self.draft.strip()])
                    self.draft = ""
                case Keys.Backspace:
                    self.draft = self.draft[:-1]
                case Keys.ControlU:
                    self.draft = ""
                case key if key == Keys.BracketedPaste or not isinstance(key, Keys):
                    self.draft += press.data.replace("\r\n", "\n").replace("\r", "\n")
        self._show()

    def _show(self) -> None:
        self._display.typing = [render.line(("❯ " + shorten(each), "dim"), ("  queued", "cyan")) for each in self.lines]
        if self.draft:
            self._display.typing.append(render.Marked("❯", "bold cyan", render.text(self.draft[-300:])))
