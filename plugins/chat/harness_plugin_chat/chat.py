"""The conversation: turns, slash commands, interruptions, and moves from one session to another."""

import asyncio
import re
import shlex
import signal
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rich.table import Table

from harness_host import (
    Attachment,
    Command,
    Event,
    HarnessError,
    OrchestrationResult,
    Session,
    SetupError,
    StoreError,
    ToolError,
    counted,
    events,
    resolved,
    shorten,
    suggest,
)
from harness_host.cli import Launch
from harness_plugin_chat import own_command, render
from harness_plugin_chat.display import LiveDisplay
from harness_plugin_chat.mentions import mentioned
from harness_plugin_chat.prompt import Prompt
from harness_plugin_chat.sessions import recent, stored
from harness_plugin_chat.transcript import user_message
from harness_plugin_chat.typing_ahead import TypingAhead
from harness_plugin_chat.usage import describe_usage

_REPLAYED_TURNS = 3
_REPLAYED_STEPS = 40
_KEYS = {
    "@FILE": "Send a file of the workspace with the message. Tab completes it.",
    "!COMMAND": "Run it in your own shell. The output goes with your next message; with !!, it does not.",
    "Alt-Enter, or \\ Enter": "Start a new line.",
    "Up, Ctrl-R": "Go through the history, or search it.",
    "Ctrl-X Ctrl-E": "Write the message in your editor.",
    "Esc, Ctrl-C": "Stop the agent, and keep the session.",
    "Typing while it works": "The agent gets the message at its next step.",
}


@dataclass(frozen=True)
class _Place:
    """A session to chat in, which is a new one if it has no name, and the options to open it with."""

    launch: Launch
    name: str | None
    is_on_screen: bool = False  # its last turns need not be shown again


class Chat:
    """One conversation at the terminal. It has one session open at a time."""

    def __init__(self, launch: Launch, allow_changes: bool) -> None:
        self._launch, self._allow_changes, self._display = launch, allow_changes, LiveDisplay(conversation=True)
        self._typed = TypingAhead(self._display)
        self._attachments: list[Attachment] = []  # for the next message
        self._is_open = False
        self._following: _Place | None = None
        self._work: asyncio.Future[None] | None = None
        self._cancelled_at = 0.0
        own = (
            Command("help", "Show the commands and keys.", self._help),
            Command("usage", "Show the tokens and cost so far.", describe_usage),
            Command("model", "Show the model, or go on with another.", self._model, hint="[SPEC [URL]]"),
            Command("attach", "Send an image, PDF or text file with the next message.", self._attach, hint="[FILE]"),
            Command("continue", "Take up a turn that was stopped or is waiting.", self._continue),
            Command("resume", "List this workspace's sessions, or switch to one.", self._resume, hint="[SESSION]"),
            Command("new", "Start a new session.", lambda session, _: self._leave(_Place(self._launch, None))),
            Command("exit", "Leave. The session is kept.", lambda session, _: self._leave(None)),
        )
        self._own = {command.name: command for command in own}

    async def run(self, name: str | None, first: str | None) -> None:
        """Chat until the user leaves. If a move to another session or model fails, the chat stays where it was."""
        self._typed.lines += [first] if first else []
        place: _Place | None = _Place(self._launch, name)
        previous = None
        while place:
            try:
                await self._chat_in(place)
            except SetupError as error:
                if not previous:
                    raise
                self._display.print(render.Marked("✗", "red", render.text(error)))
                place, previous = previous, None
            else:
                place, previous = self._following, _Place(self._launch, self._opened.session.id, is_on_screen=True)

    async def _chat_in(self, place: _Place) -> None:
        runner, loop = place.launch.runner(self._display.ask), asyncio.get_running_loop()
        async with runner.open(place.name, listener=self._listen, allow_changes=self._allow_changes) as opened:
            self._opened, session = opened, opened.session
            self._launch, self._is_open, self._following = place.launch, True, None
            self._transcript = self._display.attach(session)
            await self._greet(session, replay=not place.is_on_screen)
            prompt = Prompt(session, self._commands)
            before = signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(self._interrupt))
            try:
                while self._is_open:
                    if not self._typed.lines:
                        draft, self._typed.draft = self._typed.draft, ""
                        self._typed.lines.append(await prompt.read(draft) or "/exit")
                    await self._attend(self._typed.lines.pop(0))
            finally:
                self._is_open = False
                signal.signal(signal.SIGINT, before)
                if session.state.turn and not (self._following and self._following.name == session.id):
                    back = f"To come back: harness chat --session {shlex.quote(session.id)}"
                    self._display.print(render.text(back, "dim"))

    def _commands(self) -> dict[str, Command]:
        session = self._opened.session
        offered = session.commands() | self._own
        return dict(sorted(offered.items(), key=lambda item: (item[1].starts_turn, item[0])))

    async def _greet(self, session: Session, replay: bool) -> None:
        folder = _from_home(session.workspace or Path())
        self._display.print(
            render.line(("harness", "bold cyan"), f"  {_model_name(session)}", (f"  {folder}", "dim")),
            render.line((f"Session {session.id} · /help shows the commands and keys", "dim")),
        )
        if not (replay and (turns := session.events(events.TURN_STARTED))):
            return
        if earlier := len(turns[:-_REPLAYED_TURNS]):
            self._display.print(render.text(f"… {counted(earlier, 'earlier turn')}", "dim"))
        start = turns[earlier].seq
        steps = [each.seq for each in session.events(events.MODEL_REPLIED) if each.seq > start]
        if skipped := len(steps[:-_REPLAYED_STEPS]):
            self._display.print(render.text(f"… {counted(skipped, 'earlier step')}", "dim"))
            start = steps[skipped]
        for event in await session.store.read(session.id, start - 1):
            self._display.show(event)
        if session.state.status == "running":
            self._display.print(render.text("This turn was cut short. /continue takes it up again.", "yellow"))
        else:
            self._display.print(render.outcome(self._opened.result()))

    def _listen(self, event: Event) -> None:
        self._display.show(event)
        # A model call is sure to follow. At any other time a message might come too late, so it waits to be a turn.
        is_call = events.CALL_STARTED.matches(event) or events.CALL_FINISHED.matches(event)
        if is_call and self._is_open and event.session == self._opened.session.id:
            for message in self._typed.take_messages():
                try:
                    self._opened.send(self._with_files(message))
                except SetupError as error:
                    self._typed.hand_back(message)
                    self._display.print(render.Marked("✗", "red", render.text(error)))

    def _with_files(self, message: str) -> list[str | Attachment]:
        files, withheld = mentioned(self._opened.session, message)
        for path in withheld:
            note = f"{path} is not attached, since it is secret or denied. To send it anyway, use /attach."
            self._display.print(render.Marked("!", "yellow", render.text(note, "yellow")))
        return [message, *files]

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
        if message.startswith("!") and message.strip("! "):
            return await self._run_own_command(message)
        if not (match := re.fullmatch(r"/([^\s/]+)(\s.*)?", message, re.S)):
            return await self._send(message)
        (name, arguments), commands = match.groups(""), self._commands()
        command = commands.get(name) or commands.get("exit" if name == "quit" else name.lower())
        if command and command.starts_turn:
            return await self._send(f"/{command.name}{arguments}", as_new_turn=True)
        if not (command and command.name == "exit"):
            self._display.print(*user_message(message))
        if not command:
            raise SetupError(f"There is no command /{name}. {shorten(suggest(name, commands), 300)}")
        return await self._run_command(command, arguments.strip())

    async def _run_command(self, command: Command, arguments: str) -> None:
        session, transcript, notices = self._opened.session, self._transcript, list[str]()
        # A plugin's command says what it did, and its notices would say so again.
        transcript.continue_in, transcript.held_notices = None, None if command.name in self._own else notices
        try:
            said = await resolved(command.run(session, arguments))
            if session.state.turn:
                await session.commit()
        finally:
            transcript.held_notices = None
        if said := said or "\n".join(notices):
            is_diff = said.startswith(("diff --git ", "--- "))
            self._display.print(render.Marked(" ", "", render.diff(said) if is_diff else render.text(said)))
        if name := transcript.continue_in:
            self._leave(_Place(self._launch, name))

    async def _run_own_command(self, message: str) -> None:
        self._display.print(*user_message(message))
        command = message.removeprefix("!").removeprefix("!").strip()
        folder = self._opened.session.workspace
        code, output = await own_command.run(command, folder, lambda lines: self._display.print(render.text(lines)))
        note = f"Exit code {code}."
        if not message.startswith("!!"):
            output = self._opened.session.host.cleaned("chat.command", {"output": output})["output"]
            told = f"The user ran this command:\n$ {command}\n{output}\n{note}"
            self._attachments.append(Attachment("command output", told.encode(errors="replace")))
            note += " The output goes with your next message."
        self._display.print(render.text(note, "red" if code else "dim"))

    async def _send(self, message: str, as_new_turn: bool = False) -> None:
        content, opened = [*self._with_files(message), *self._attachments], self._opened
        joins = opened.session.state.status == "waiting" and not as_new_turn
        try:
            await self._turn(opened.resume(content) if joins else opened.run(content))
        except SetupError as error:  # nothing was sent
            self._typed.hand_back(message)
            raise SetupError(f"{error} /attach alone drops what is attached." if self._attachments else error) from None
        self._attachments = []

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
        return self._leave(_Place(await stored(self._launch, name), name))

    def _model(self, session: Session, arguments: str) -> str:
        if not (words := arguments.split()):
            return f"The model is {_model_name(session)}. Switch with /model SPEC, as for --model."
        if words[2:]:
            raise SetupError("Give a model, and perhaps its address: /model SPEC [URL].")
        is_same_service = session.has_model and words[0].startswith(f"{session.model.provider}:")
        if self._launch.settings.base_url and not (is_same_service or words[1:]):
            # The other service's key would go to this one's address.
            raise SetupError(f"The present model has a base URL, so give the new one's too: /model {words[0]} URL")
        flags = self._launch.flags | dict(zip(("model", "base_url"), words, strict=False))
        launch = replace(self._launch, flags=flags)
        launch.store = self._launch.store
        return self._leave(_Place(launch, session.id, is_on_screen=True))

    def _attach(self, session: Session, name: str) -> str:
        if not name:
            dropped, self._attachments = len(self._attachments), []
            return f"Dropped {counted(dropped, 'attachment')}. Add one with /attach FILE."
        folder, names = session.workspace or Path(), [name]
        with suppress(ValueError):  # a file that is dragged into a terminal arrives quoted or escaped
            names += shlex.split(name)[:1]
        if not (file := next(filter(Path.is_file, (folder / Path(each).expanduser() for each in names)), None)):
            raise SetupError(f"There is no file {name}.")
        self._attachments.append(Attachment(file))
        return f"{file.name} goes with your next message. /attach alone drops it."

    def _leave(self, following: _Place | None) -> str:
        self._is_open, self._following = False, following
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


def _model_name(session: Session) -> str:
    return f"{session.model.provider}:{session.model.name}" if session.has_model else session.agent.name


def _from_home(path: Path) -> Path:
    return "~" / path.relative_to(Path.home()) if path.is_relative_to(Path.home()) else path
