"""Starts, resumes and ends the turns of a session that this process owns."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Generic

from harness_host.core.loop import binding, checking, children, human
from harness_host.core.loop.loop import plan_calls, run_loop
from harness_host.core.loop.outcomes import abandon_calls
from harness_host.core.loop.run import Run
from harness_host.core.loop.session import LiveSession
from harness_host.core.loop.tool_call import run_calls
from harness_host.core.loop.unknown_outcomes import close_letter
from harness_host.core.sessions.stalls import unless_stalled
from harness_host.core.sessions.terms import terms_of
from harness_host.core.spec import events
from harness_host.core.spec.attachments import Content, prepare
from harness_host.core.spec.calls import CallRecord, Outcome, Strategy
from harness_host.core.spec.endings import FINAL_REASONS, Halt, TermReason, Waiting
from harness_host.core.spec.errors import SessionWaiting, SetupError, StoreError, describe
from harness_host.core.spec.history import EarlierMessages, as_messages
from harness_host.core.spec.humans import DeadLetter, Decision, HITLRequest, Reply
from harness_host.core.spec.messages import unpaired
from harness_host.core.spec.moves import PlannedCall
from harness_host.core.spec.result import OrchestrationResult, Output
from harness_host.core.spec.session import BoundAgent, Session
from harness_host.core.spec.workspace import CHANGES
from harness_host.core.util import calling
from harness_host.core.util.text import plain, shorten

log = logging.getLogger("harness_host")


class OpenSession(Generic[Output]):
    """A session that this process owns, with its providers open, for any number of turns."""

    def __init__(self, run: Run, session: LiveSession, allow_changes: bool) -> None:
        self.session: Session = session
        self._live, self._run, self._state, self._allow_changes = session, run, run.state, allow_changes

    def result(self) -> OrchestrationResult[Output]:
        """The latest turn, as it stands."""
        result = OrchestrationResult.of(self._state)
        if result.answer is None:
            return result
        return replace(result, output=self._run.agents[-1].agent.output(result.answer))

    async def instructions(self, agent: BoundAgent) -> list[tuple[str, str]]:
        """The parts of the system prompt that one of `session.agents` would get, each with the name of its source."""
        running, self._run.bound = self._run.bound, agent
        try:
            return await binding.instructions(self._run)
        finally:
            self._run.bound = running

    def send(self, message: Content) -> None:
        """Queue a message that a person wrote, for the next model call."""
        self._live.queue(message, "user", by_plugin=False)

    async def run(
        self,
        task: Content,
        context: Mapping[str, Any] | None = None,
        *,
        history: EarlierMessages = (),
        user: str | None = None,
        key: str | None = None,
    ) -> OrchestrationResult[Output]:
        """Take a new turn. What failed a rule in the turn before must still be put right.

        Args:
            task: Text, or a list of texts and attachments.
            context: Values for the agents. They are stored, so they must be JSON.
            history: Earlier messages, for the session's first turn.
            user: Who the run is for. It holds for later turns too.
            key: Stored with the turn, so that a caller can tell whether it has begun.
        """
        run, state = self._run, self._state
        given = prepare("task", task, run.limits)
        if state.status == "waiting" and not state.abort:
            raise SessionWaiting(f"Session {run.id} is waiting. Answer it (`harness pending`), then resume it.")
        try:
            values = plain(dict(context or {}))
        except (ValueError, TypeError) as error:
            raise SetupError(f"The context is stored, so it must be JSON ({error}). Pass objects as `deps`.") from None
        terms = self._terms(may_differ=["agents", "steps"], is_new_turn=True)
        turn = events.TurnStarted(
            task=given.text,
            context=values,
            key=key,
            follows_on=True,
            config=terms["config"],
            manifest=terms["manifest"],
            origin=terms["origin"],
        )
        if earlier := self._earlier(history):
            turn["history"] = earlier
        if user is not None:
            turn["user"] = str(user)
        if given.names:
            turn["attachments"] = given.names
        await self._tidy("its process ended")
        run.bound = run.agents[0]
        if prompt := await self._slash_command(given.text):
            turn["prompt"] = prompt
        self._live.store_attachments(given)
        run.journal.add(events.TURN_STARTED, turn)
        return await self._drive()

    async def resume(self, message: Content | None = None) -> OrchestrationResult[Output]:
        """Continue the present turn. A message joins a turn that is unfinished, and otherwise starts a new one."""
        run, state = self._run, self._state
        if self._is_final or not state.turn:
            return self.result() if message is None else await self.run(message)
        terms = self._terms(may_differ=["agents"])
        if terms["manifest"]["agents"] != state.manifest["agents"]:
            agents = ", ".join(state.manifest["agents"])
            raise SetupError(f"Session {run.id} is in a turn of other agents ({agents}). Resume it with those.")
        if message is not None:
            if not any(each.model for each in run.agents[max(len(state.stages) - 1, 0) :]):
                raise SetupError(f"Session {run.id} has no model left to read a message. Resume it without one.")
            if state.status == "stopped" and len(run.agents) == 1:  # only a new turn has a new budget
                return await self.run(message, state.context)
            self.send(message)
        run.journal.add(events.RESUMED, terms)
        await children.recover_killed(run, run.journal)
        return await self._drive()

    async def retry(self, dead_letter: str) -> CallRecord:
        """Run a dead letter's call again, with its key. The rules still apply; asking for this is the approval."""
        run, state = self._run, self._state
        if not (letter := state.dead_letters.get(dead_letter)):
            raise SetupError(f"Session {run.id} has no open dead letter {dead_letter!r}.")
        self._terms(may_differ=["agents", "steps"])
        for request in state.pending.values():
            if request.kind == "failure" and (request.tool, request.arguments) == (letter.tool, letter.arguments):
                return await self._retry_in_pipeline(request)
        if state.open_calls and state.open_calls[0].position == "dead letter":
            await self._tidy("its process ended")
            await run.journal.commit()
            raise SetupError("An earlier retry was cut short, and is now on record. Check its effect before another.")
        if state.open_calls or not (self._is_final or run.bound.model):
            raise SetupError(f"Session {run.id} is in the middle of a turn. Resume it first.")
        return await self._retry_alone(letter)

    async def _retry_in_pipeline(self, request: HITLRequest) -> CallRecord:
        await human.decide(self._run, request, Decision("retry"))
        done = len(self._state.calls)
        result = await self.resume()
        if len(self._state.calls) == done:
            raise SetupError(f"Session {self._run.id} ended before the retry: {result.error}")
        return self._state.calls[done]

    async def _retry_alone(self, letter: DeadLetter) -> CallRecord:
        run = self._run
        bound, asked = run.bound, run.human

        async def approve_the_call(request: HITLRequest) -> Reply:
            """Whatever else is asked, such as about the new result, nobody has seen yet."""
            return "approve" if request.call else (asked and await calling.call(asked, request)) or "deny"

        run.bound, run.human = run.agent_named(letter.agent), approve_the_call
        try:
            planned = PlannedCall(letter.tool, letter.arguments, "dead letter", Strategy.MANUAL, key=letter.key)
            plan_calls(run, [planned])
            call = run.state.open_calls[0]
            await run_calls(run)
            if call.outcome in (Outcome.FAILED, Outcome.UNKNOWN) and letter.outcome == "failed":
                await close_letter(run, letter, "It failed again.")
            if run.bound.model and call.attempts:
                news = f"A human ran your call to {call.tool} again. {shorten(call.text, 2000)}"
                self.session.send(news, "the harness")
            await run.journal.commit()
        finally:
            run.bound, run.human = bound, asked
        return call

    @property
    def _is_final(self) -> bool:
        state = self._state
        return state.reason in FINAL_REASONS or bool(state.abort and state.abort.get("fails_as", "") == state.reason)

    def _terms(self, may_differ: Collection[str], is_new_turn: bool = False) -> events.Resumed:
        return terms_of(self._run, may_differ, is_new_turn, allow_changes=self._allow_changes)

    def _earlier(self, history: EarlierMessages) -> list[dict[str, Any]]:
        messages = as_messages(history)
        if messages and self._state.turn:
            raise SetupError(f"Session {self._run.id} has a history of its own. Give `history` only to a new session.")
        if problem := unpaired(messages):
            raise SetupError(f"The history cannot be sent to a model: {problem}.")
        return [message.to_dict() for message in messages]

    async def _slash_command(self, task: str) -> str | None:
        """The prompt that the task stands for, if it is a command that starts a turn."""
        name, *rest = task.split(None, 1)
        command = self.session.commands().get(name[1:]) if name.startswith("/") and not self._run.parent else None
        if not (command and command.starts_turn):
            return None
        prompt: str = await calling.resolved(command.run(self.session, "".join(rest).strip()))
        return prompt

    async def _drive(self) -> OrchestrationResult[Output]:
        run = self._run
        run.pausing = False
        try:
            await run.journal.commit()
            result: OrchestrationResult[Output] = await run.wrapped("run", self._until_ended)()
            return result
        except asyncio.CancelledError:
            if self._state.status == "running":
                ending = self._end(Halt("interrupted", "interrupted", "The run was interrupted."))
                await unless_stalled(run.setup.store, ending)
            raise
        except StoreError:
            await children.interrupt(run)
            raise
        except Halt as halt:  # from middleware
            return await self._end(halt)
        except Exception as error:
            log.debug("The turn failed", exc_info=True)
            return await self._end(Halt("failed", "plugin_error", describe(error)))

    async def _until_ended(self) -> OrchestrationResult[Output]:
        run = self._run
        try:
            await self._loop_within_time()
        except Halt as halt:
            if isinstance(halt, Waiting) or run.root.pausing:
                await children.let_finish(run)
            return await self._end(halt)
        if run.config.require_verified and not run.parent and not checking.is_verified(run):
            error = "No rule verified the outcome (require_verified). Add one, such as with --check COMMAND."
            return await self._end(Halt("failed", TermReason.UNVERIFIED, error))
        return await self._end(Halt("completed", TermReason.TASK_COMPLETE))

    async def _loop_within_time(self) -> None:
        run = self._run
        applying = run.host.conditions if run.config.enable_terminator and not run.parent else ()
        limit = min((each.max_seconds for each in applying if each.max_seconds), default=None)
        deadline = asyncio.timeout(None if limit is None else limit - run.state.elapsed_seconds)
        try:
            async with deadline:
                await run_loop(run)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise Halt("stopped", TermReason.BUDGET, f"The turn has used its {limit:g} s (max_seconds).") from None

    async def _end(self, halt: Halt) -> OrchestrationResult[Output]:
        run = self._run
        await children.interrupt(run)
        if not isinstance(halt, Waiting):
            await self._tidy("the run ended first")
        ending = events.TurnEnded(status=halt.status, reason=halt.reason, error=halt.error)
        if halt.status == "completed" and checking.is_verified(run):
            ending["verified"] = True
        if changes := await self._changes():
            ending["changes"] = changes
        run.journal.add(events.TURN_ENDED, ending)
        await run.journal.commit()
        return self.result()

    async def _changes(self) -> list[events.ChangedFile]:
        try:
            change_log = None if self._run.parent else self.session.service(CHANGES)
            changes = await change_log.since_completed() if change_log else ()
        except StoreError:
            raise
        except Exception as error:  # the turn must still end
            log.warning("The workspace's changes cannot be listed: %s", describe(error))
            return []
        return [{"path": change.path, "kind": change.kind} for change in changes]

    async def _tidy(self, cause: str) -> None:
        """Leave no call without a result, a child's included, and no request that nothing waits for."""
        run = self._run
        await children.recover_killed(run, run.journal)
        abandon_calls(run.journal, cause, run.limits)
        await human.withdraw(run, (r for r in run.root.state.pending.values() if not run.parent or r.asker == run.id))
