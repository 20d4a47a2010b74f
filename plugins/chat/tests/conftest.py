import os
import sys
import time

import pexpect
import pyte
import pytest


class Terminal:
    """`harness ARGUMENTS` in a real pseudo-terminal, whose output an emulator turns into a screen."""

    def __init__(self, arguments, folder, env, size):
        self.raw = ""
        self._screen = pyte.HistoryScreen(size[1], size[0], history=10_000)
        self._stream = pyte.Stream(self._screen)
        inherited = {key: value for key, value in os.environ.items() if key not in ("NO_COLOR", "COLUMNS", "LINES")}
        self.process = pexpect.spawn(
            sys.executable,
            ["-P", "-m", "harness_host", *map(str, arguments)],
            cwd=folder,
            env={**inherited, "TERM": "xterm-256color", **env},
            dimensions=size,
            encoding="utf-8",
        )
        self.process.delaybeforesend = None
        self._screen.write_process_input = self.type  # answers the question of where the cursor is

    @property
    def text(self):
        """The scrollback and the screen."""
        rows = [*self._screen.history.top, *(self._screen.buffer[y] for y in range(self._screen.lines))]
        return "\n".join("".join(row[x].data for x in range(self._screen.columns)).rstrip() for row in rows).rstrip()

    def type(self, keys):
        self.process.send(keys)

    def until(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            assert time.monotonic() < deadline and not self.process.flag_eof, self.text
            try:
                self.raw += (output := self.process.read_nonblocking(65536, 0.05))
                self._stream.feed(output)
            except (pexpect.TIMEOUT, pexpect.EOF):
                pass
        return self

    def see(self, phrase, times=1):
        return self.until(lambda: self.text.count(phrase) >= times)

    def ready(self):
        """Wait for the chat's prompt."""
        return self.see("Alt-Enter for a new line")

    def say(self, message, expect):
        """Enter a message, and wait for one more `expect` and then for the prompt."""
        before = self.ready().text.count(expect)
        self.type(message + "\r")
        self.until(lambda: self.text.count(expect) > before and "Ask anything" in self.text)
        return self.ready()

    def exit_code(self):
        self.until(lambda: self.process.flag_eof)
        return self.process.wait()


@pytest.fixture
def terminal(harness):
    opened = []

    def start(*arguments, env=None, size=(30, 100)):
        opened.append(Terminal(arguments, harness.workspace, env or {}, size))
        return opened[-1]

    yield start
    for each in opened:
        each.process.close(force=True)
