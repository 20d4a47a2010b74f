"""One thread of an editor: a session that is kept open, with its turns, commands and modes."""

import asyncio
import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Literal

import acp
from acp import schema

from harness_host import (
    Attachment,
    Command,
    Decision,
    Event,
    HITLRequest,
    OpenSession,
    Profile,
    Session,
    SetupError,
    TermReason,
    events,
    resolved,
    shorten,
    suggest,
)
from harness_plugin_acp import asking
from harness_plugin_acp.content import fenced, quoted
from harness_plugin_acp.updates import Updates, paragraph

log = logging.getLogger("harness_host")

_STOP_REASONS: dict[str | None, Literal["max_turn_requests", "max_tokens"]] = {
    TermReason.MAX_STEPS: "max_turn_requests",
    TermReason.BUDGET: "max_tokens",
}


class Conversation:
    """`id` is the name that the client knows. After a rewind, the session behind it is a fork."""

    id = ""
    first_words = ""  # said before the next turn
    _opened: OpenSession
    _updates: Updates | None = None

    def __init__(self, client: acp.Client, profile: Profile) -> None:
        self._client, self._runner = client, profile.runner(self._ask)
        self._outbox: asyncio.Queue[Any] = asyncio.Queue()
        self._work: asyncio.Task[bool] | None = None
        self._offered: list[schema.AvailableCommand] = []
        self._shown_mode: str | None = None

    @property
    def _session(self) -> Session:
        return self._opened.session

    async def open(self, name: str | None) -> None:
        """Own a stored session, or else a new one."""
        self._holder = await self._hold(name)
        self.id = self._session.id
        self._sender = asyncio.create_task(self._send_updates())

    async def _hold(self, name: str | None) -> asyncio.Task[None]:
        """A task that keeps the session open until it is cancelled. Providers close in the task that opened them."""
        is_open = asyncio.get_running_loop().create_future()

        async def hold() -> None:
            async with self._runner.open(name, listener=self._listen) as opened:
                self._opened, self._updates = opened, Updates(opened.session)
                is_open.set_result(None)
                with suppress(asyncio.CancelledError):
                    await asyncio.Future()

        holder = asyncio.create_task(hold())
        try:
            await asyncio.wait([holder, is_open], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            holder.cancel()
            raise
        if holder.done():
            holder.result()
        return holder

    async def close(self) -> None:
        """Interrupt its turn, and let go of the session."""
        self.cancel()
        if self._work:
            await asyncio.wait([self._work])
        await _ended(self._holder)
        await self._outbox.join()
        await _ended(self._sender)
        self._runner.store.close()

    # To the client

    async def _send_updates(self) -> None:
        while True:
            update = await self._outbox.get()
            try:
                await self._client.session_update(session_id=self.id, update=update)
            except ConnectionError:  # the client has left
                pass
            except Exception as error:  # the turn waits for this queue, so it must go on
                log.warning("An update was not sent to the editor: %r", error)
            finally:
                self._outbox.task_done()

    def _say(self, markdown: str) -> None:
        self._outbox.put_nowait(paragraph(markdown))

    def _listen(self, event: Event) -> None:
        if not self._updates:
            return
        for update in self._updates.of(event):
            self._outbox.put_nowait(update)
        if "." in event.type:  # only a plugin's event can change the mode
            self._show_mode()

    async def replay(self) -> None:
        """Send the conversation so far."""
        updates = Updates(self._session, is_replay=True)
        for event in await self._runner.store.read(self._session.id):
            for update in updates.of(event):
                self._outbox.put_nowait(update)
        if not self._work:
            self._say_what_waits()
        await self._outbox.join()

    def _say_what_waits(self) -> None:
        if question := _question(self._session.state.pending.values()):
            self._say(f"**A question for you.** Your next message answers it.\n\n{fenced(question.message)}")
        elif self._session.state.status in ("waiting", "running"):
            self._say("This turn is unfinished. `/continue` takes it up again.")

    async def _ask(self, request: HITLRequest) -> Decision | None:
        if request.kind == "question":  # a permission has no room for words, so the turn ends and waits
            return None
        await self._outbox.join()
        try:
            decision = await asking.ask(self._client, self.id, request)
        except (acp.RequestError, ConnectionError):  # the request stays open, for `harness decide`
            return None
        if not decision:
            self.cancel()
            await asyncio.Future()
        if not request.call:
            status: Any = "completed" if decision and decision.approved else "failed"
            self._outbox.put_nowait(
                schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=request.id, status=status)
            )
        return decision

    # Modes and commands

    def modes(self) -> schema.SessionModeState | None:
        """The choices of the `/mode` command, if the session has one. Its provider's status is the present mode."""
        command = self._session.commands().get("mode")
        self._shown_mode = self._mode()
        if not (command and self._shown_mode):
            return None
        modes = [schema.SessionMode(id=name, name=name.capitalize()) for name in command.hint.split("|")]
        return schema.SessionModeState(current_mode_id=self._shown_mode, available_modes=modes)

    def _mode(self) -> str | None:
        return next((each.status(self._session) for each in self._session.providers if each.name == "mode"), None)

    def _show_mode(self) -> None:
        if (mode := self._mode()) and mode != self._shown_mode:
            self._shown_mode = mode
            self._outbox.put_nowait(
                schema.CurrentModeUpdate(session_update="current_mode_update", current_mode_id=mode)
            )

    async def set_mode(self, name: str) -> None:
        """Switch at once, even within a turn."""
        if not (command := self._session.commands().get("mode")):
            raise SetupError("This session has no modes. They need the plugin `mode`.")
        await resolved(command.run(self._session, name))

    def _commands(self) -> dict[str, Command]:
        own = Command("continue", "Take up a turn that was stopped or is waiting.", self._continue)
        return self._session.commands() | {own.name: own}

    def offer_commands(self, *, if_changed: bool = False) -> None:
        """Tell the client of the slash commands. Skills come and go while a session is open."""
        commands = [
            schema.AvailableCommand.model_validate(
                {
                    "name": each.name,
                    "description": each.description,
                    "input": {"hint": each.hint} if each.hint else None,
                }
            )
            for each in self._commands().values()
        ]
        if not (if_changed and commands == self._offered):
            self._offered = commands
            self._outbox.put_nowait(
                schema.AvailableCommandsUpdate(session_update="available_commands_update", available_commands=commands)
            )

    # Turns

    async def prompt(self, content: tuple[str, list[Attachment]]) -> schema.PromptResponse:
        """Act on a message, and return once the client has every update of it."""
        if self._work:
            raise SetupError("A turn is running. Cancel it, or wait for its end.")
        if self.first_words:
            self._say(self.first_words)
            self.first_words = ""
        turns, work = self._turns_ended(), asyncio.create_task(self._act(*content))
        self._work = work
        work.add_done_callback(lambda _: setattr(self, "_work", None))
        try:
            await asyncio.wait([work])
        except asyncio.CancelledError:
            self.cancel()
            raise
        self.offer_commands(if_changed=True)
        await self._outbox.join()
        if work.cancelled():
            return schema.PromptResponse(stop_reason="cancelled")
        if not work.result() or turns == self._turns_ended():
            return schema.PromptResponse(stop_reason="end_turn")
        result = self._opened.result()
        facts = {"status": result.status, "reason": result.reason, "verified": result.verified}
        stop: Any = _STOP_REASONS.get(result.reason, "end_turn")
        return schema.PromptResponse(stop_reason=stop, field_meta={"harness": facts})

    def _turns_ended(self) -> int:
        return len(self._session.events(events.TURN_ENDED))

    def cancel(self) -> None:
        """Interrupt the turn. A second cancel must not cut short the tidying up after the first."""
        if self._work and not self._work.cancelling():
            self._work.cancel()

    async def _act(self, text: str, files: list[Attachment]) -> bool:
        """Returns whether the same session is still open."""
        match, commands = re.fullmatch(r"/([^\s/]+)(\s.*)?", text, re.S), self._commands()
        if match and (command := commands.get(match[1])):
            if not command.starts_turn:
                return await self._run_command(command, (match[2] or "").strip())
            await self._opened.run([text, *files])
        elif text and (question := _question(await self._runner.sessions.apending(self._session.id))):
            await self._runner.sessions.adecide(question.id, "approve", text)  # which may be a path, such as /srv
            await self._opened.resume(files or None)
        elif match:
            raise SetupError(f"There is no command /{match[1]}. {shorten(suggest(match[1], commands), 300)}")
        elif self._session.state.status == "waiting":
            await self._opened.resume([text, *files])
        else:
            await self._opened.run([text, *files])
        self._say_what_waits()
        return True

    async def _run_command(self, command: Command, arguments: str) -> bool:
        if reply := await resolved(command.run(self._session, arguments)):
            self._say(fenced(reply))
        if self._session.state.turn:
            await self._session.commit()
        if not (self._updates and (fork := self._updates.continue_in)):
            return True
        self._updates.continue_in = None
        earlier, self._holder = self._holder, await self._hold(fork)
        await _ended(earlier)
        self._say(f"This thread goes on in the session {quoted(fork)}. Load that one to come back to it.")
        self._show_mode()
        return False

    async def _continue(self, session: Session, arguments: str) -> str:
        turns = self._turns_ended()
        await self._opened.resume()
        self._say_what_waits()
        return "There is nothing to continue." if turns == self._turns_ended() else ""


def _question(pending: Iterable[HITLRequest]) -> HITLRequest | None:
    return next((each for each in pending if each.kind == "question"), None)


async def _ended(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])
