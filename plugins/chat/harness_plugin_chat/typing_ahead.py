"""Lets the user type while the agent works."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from prompt_toolkit.input import create_input
from prompt_toolkit.input.typeahead import get_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output

from harness_host import shorten
from harness_plugin_chat import render
from harness_plugin_chat.display import LiveDisplay


class TypingAhead:
    def __init__(self, display: LiveDisplay) -> None:
        self._display = display
        self.lines: list[str] = []  # entered, and not yet acted on
        self.draft = ""

    @contextmanager
    def listening(self, interrupt: Callable[[], object]) -> Iterator[None]:
        keyboard, screen = create_input(), create_output()
        with keyboard.raw_mode(), keyboard.attach(lambda: self._press(keyboard.read_keys(), interrupt)):
            screen.enable_bracketed_paste()  # so that a pasted text is one message, and not one for each line
            screen.flush()
            self._press(get_typeahead(keyboard), interrupt)
            try:
                yield
            finally:
                screen.disable_bracketed_paste()
                screen.flush()

    def take_messages(self) -> list[str]:
        """The entered lines, up to the first command."""
        messages = []
        while self.lines and not self.lines[0].startswith("/"):
            messages.append(self.lines.pop(0))
        self._show()
        return messages

    def _press(self, presses: Iterable[KeyPress], interrupt: Callable[[], object]) -> None:
        for press in presses:
            match press.key:
                case Keys.ControlC:
                    # What was queued goes back to the prompt, so that stopping does not start the next turn.
                    self.draft, self.lines = "\n".join(filter(None, [*self.lines, self.draft])), []
                    interrupt()
                case Keys.ControlM | Keys.ControlJ if self.draft.endswith("\\"):
                    self.draft = self.draft[:-1] + "\n"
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
