"""The conversation in one open session: turns, slash commands and Ctrl-C."""

import asyncio
import re
import shlex
import signal
import time
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

from rich.table import Table

from harness_host import (
    Command,
    Event,
    HarnessError,
    OrchestrationResult,
    Session,
    SetupError,
    StoreError,
    ToolError,
    Usage,
    resolved,
    shorten,
    suggest,
)
from harness_host.cli import Launch
from harness_plugin_chat import render
from harness_plugin_chat.display import LiveDisplay
from harness_plugin_chat.prompt import Prompt
from harness_plugin_chat.sessions import recent, stored
from harness_plugin_chat.transcript import user_message
from harness_plugin_chat.typing_ahead import TypingAhead

_REPLAYED_TURNS = 3
_KEYS = {
    "Alt-Enter, or \\ Enter": "Start a new line.",
    "Up, Ctrl-R": "Go through the history, or search it.",
    "Ctrl-X Ctrl-E": "Write the message in your editor.",
    "Ctrl-C": "Stop the agent, and keep the session.",
    "Typing while it works": "The agent gets the message at its next step.",
}


class Chat:
    def __init__(self, launch: Launch) -> None:
        self._launch, self._display = launch, LiveDisplay(conversation=True)
        self._typed = TypingAhead(self._display)
        self._is_over = False
        self._following: tuple[Launch, str | None] | None = None
        self._work: asyncio.Future[None] | None = None
        self._cancelled_at = 0.0
        own = (
            Command("help", "Show the commands and keys.", self._help),
            Command("usage", "Show the tokens and cost so far.", _usage),
            Command("continue", "Take up a turn that was stopped or is waiting.", self._continue),
            Command("resume", "List this workspace's sessions, or switch to one.", self._resume, hint="[SESSION]"),
            Command("new", "Start a new session.", lambda session, _: self._leave((launch, None))),
            Command("exit", "Leave. The session is kept.", lambda session, _: self._leave(None)),
        )
        self._own = {command.name: command for command in own}

    async def run(self, name: str | None, first: str | None, allow_changes: bool) -> tuple[Launch, str | None] | None:
        """Chat until the user leaves. Returns the session that they switch to, if any."""
        runner, loop = self._launch.runner(self._display.ask), asyncio.get_running_loop()
        async with runner.open(name, listener=self._listen, allow_changes=allow_changes) as self._opened:
            session = self._opened.session
            self._display.attach(session)
            self._greet(session)
            prompt = Prompt(session, self._commands)
            self._typed.lines += [first] if first else []
            before = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(self._interrupt))
            try:
                while not self._is_over:
                    if not self._typed.lines:
                        draft, self._typed.draft = self._typed.draft, ""
                        self._typed.lines.append(await prompt.read(draft) or "/exit")
                    await self._attend(self._typed.lines.pop(0))
            finally:
                signal.signal(signal.SIGINT, before)
                if session.state.turn:
                    self._display.print(
                        render.text(f"To come back: harness chat --session {shlex.quote(session.id)}", "dim")
                    )
        return self._following

    def _commands(self) -> dict[str, Command]:
        session = self._opened.session
        offered = session.commands() | self._own
        return dict(sorted(offered.items(), key=lambda item: (item[1].starts_turn, item[0])))

    def _greet(self, session: Session) -> None:
        model, turns = session.model if session.has_model else None, session.events("turn_started")
        about = f"{model.provider}:{model.name}" if model else session.agent.name
        self._display.print(
            render.line(
                ("harness", "bold cyan"), f"  {about}", (f"  {_from_home(session.workspace or Path())}", "dim")
            ),
            render.line((f"Session {session.id} · /help shows the commands and keys", "dim")),
        )
        if earlier := len(turns[:-_REPLAYED_TURNS]):
            self._display.print(render.text(f"… {render.counted(earlier, 'earlier turn')}", "dim"))
        if turns:
            events = (event for kind in session.state.events.values() for event in kind)
            for event in sorted((e for e in events if e.seq >= turns[earlier].seq), key=lambda event: event.seq):
                self._display.show(event)
            if session.state.status == "running":
                self._display.print(render.text("This turn was cut short. /continue takes it up again.", "yellow"))
            else:
                self._display.print(render.outcome(self._opened.result()))

    def _listen(self, event: Event) -> None:
        self._display.show(event)
        # A model call is sure to follow. At any other time a message might come too late, so it waits to be a turn.
        if event.type in ("call_started", "call_finished") and event.session == self._opened.session.id:
            for message in self._typed.take_messages():
                self._opened.send(message)

    async def _attend(self, message: str) -> None:
        work = asyncio.ensure_future(self._act(message))
        self._work, self._cancelled_at = work, 0.0
        self._display.start(self._opened.session)
        try:
            with self._typed.listening(self._interrupt), suppress(asyncio.CancelledError):
                await work
        except StoreError:
            raise
        except Exception as error:  # a plugin's command may fail, and the session is none the worse
            cause = error if isinstance(error, HarnessError | ToolError) else f"{type(error).__name__}: {error}"
            self._display.print(render.Marked("✗", "red", render.text(cause)))
        finally:
            self._display.stop()
        if (task := asyncio.current_task()) and task.cancelling():  # not the turn but the process is being ended
            raise asyncio.CancelledError

    def _interrupt(self) -> None:
        # A second Ctrl-C in haste must not cut short the tidying up after the first.
        if self._work and time.monotonic() - self._cancelled_at > 2:
            self._cancelled_at = time.monotonic()
            self._work.cancel()

    async def _act(self, message: str) -> None:
        opened, session = self._opened, self._opened.session
        name, arguments = match.groups("") if (match := re.fullmatch(r"/([^\s/]+)(\s.*)?", message, re.S)) else ("", "")
        commands = self._commands() if name else {}
        command = commands.get(name) or commands.get("exit" if name == "quit" else name.lower())
        if command and command.starts_turn:
            await self._turn(opened.run(f"/{command.name}{arguments}"))
        elif name:
            if not (command and command.name == "exit"):
                self._display.print(*user_message(message))
            if not command:
                raise SetupError(f"There is no command /{name}. {shorten(suggest(name, commands), 300)}")
            if said := await resolved(command.run(session, arguments.strip())):
                self._display.print(render.Marked(" ", "", render.text(said)))
            if session.state.turn:
                await session.commit()
        else:
            await self._turn(opened.resume(message) if session.state.status == "waiting" else opened.run(message))

    async def _turn(self, turn: Awaitable[OrchestrationResult]) -> None:
        with suppress(asyncio.CancelledError):  # the session has recorded it
            await turn
        result = self._opened.result()
        if result.answer and not self._opened.session.has_model:
            self._display.print(render.text(result.answer))
        self._display.print(render.outcome(result))

    async def _continue(self, session: Session, arguments: str) -> str:
        if not session.state.turn or session.state.status == "completed":
            return "There is nothing to continue."
        await self._turn(self._opened.resume())
        return ""

    async def _resume(self, session: Session, name: str) -> str:
        if not name:
            lines = [line async for _, line in recent(self._launch, 15)]
            return (
                "\n".join([*lines, "Switch with /resume SESSION."]) if lines else "This workspace has no sessions yet."
            )
        if name == session.id:
            return "This is that session."
        return self._leave((await stored(self._launch, name), name))

    def _leave(self, following: tuple[Launch, str | None] | None) -> str:
        self._is_over, self._following = True, following
        return ""

    def _help(self, session: Session, arguments: str) -> str:
        commands = self._commands().values()
        rows = {f"/{each.name} {each.hint}": each.description for each in commands if not each.starts_turn}
        if any(each.starts_turn for each in commands):
            rows["/NAME [ARGUMENTS]"] = "Start a skill."
        table = Table.grid(padding=(0, 2))
        for label, meaning in (rows | {"": ""} | _KEYS).items():
            table.add_row(render.text(label, "cyan"), render.text(meaning))
        self._display.print(render.Marked(" ", "", table))
        return ""


def _from_home(path: Path) -> Path:
    return "~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path


def _usage(session: Session, arguments: str) -> str:
    spent = (Usage(**event.data["usage"]) for kind in ("model_replied", "spent") for event in session.events(kind))
    lines = []
    for title, usage in (("Last turn", session.state.usage), ("Session", sum(spent, Usage()))):
        cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
        lines.append(
            f"{title:10} {usage.input_tokens:,} tokens in ({usage.cached_tokens:,} cached), "
            f"{usage.output_tokens:,} out{cost}"
        )
    for event in session.events("model_replied")[-1:]:
        used = Usage(**event.data["usage"]).total_tokens
        lines.append(f"{'Window':10} {used:,} of {session.context_window:,} tokens at the last step")
    return "\n".join(lines)
