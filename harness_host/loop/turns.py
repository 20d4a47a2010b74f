"""Starts, resumes and ends the turns of a session that this process owns."""

import asyncio
import logging
from collections.abc import Collection, Mapping
from typing import Any

from harness_host.journal.calls import CallRecord, Outcome, Strategy
from harness_host.journal.result import OrchestrationResult
from harness_host.loop import human
from harness_host.loop.agent import PlannedCall
from harness_host.loop.desk import check_size
from harness_host.loop.dispatch import abandon_calls, run_calls
from harness_host.loop.halt import Halt, Waiting
from harness_host.loop.loop import plan_calls, run_loop
from harness_host.loop.outcomes import close_letter
from harness_host.loop.session import Session
from harness_host.records import calling
from harness_host.records.conditions import TermReason
from harness_host.records.errors import SessionWaiting, SetupError, StoreError, describe
from harness_host.records.events import Decision, HITLRequest
from harness_host.records.text import plain, shorten

log = logging.getLogger("harness_host")

_FINAL = (TermReason.TASK_COMPLETE, TermReason.EXPLICIT_ABORT, TermReason.VERIFICATION_FAILED, TermReason.TOOL_FAILED)


class OpenSession:
    def __init__(self, session: Session, allow_changes: bool) -> None:
        self.session, self._state, self._allow_changes = session, session.state, allow_changes

    def result(self) -> OrchestrationResult:
        return OrchestrationResult.of(self._state)

    async def run(
        self, task: str, context: Mapping[str, Any] | None = None, *, key: str | None = None, follows_on: bool = False
    ) -> OrchestrationResult:
        """Take a new turn. `key` is stored with it, so that a caller can tell whether it has begun.

        One that `follows_on` must still put right what failed a rule in the turn before.
        """
        session, state = self.session, self._state
        check_size("task", task, session.limits)
        if state.status == "waiting" and not state.abort:
            raise SessionWaiting(f"Session {session.id} is waiting. Answer it (`harness pending`), then resume it.")
        try:
            turn = {"task": task, "context": plain(dict(context or {})), "key": key, "follows_on": follows_on}
        except (ValueError, TypeError) as error:
            raise SetupError(f"The context is stored, so it must be JSON ({error}). Pass objects as `deps`.") from None
        turn |= self._terms(may_differ=["agents", "steps"])
        await self._tidy("its process ended", resumable=False)
        session.equipment = session.team[0]
        name, *rest = task.split(None, 1)
        command = session.equipment.commands(session).get(name[1:]) if name.startswith("/") else None
        if command and command.starts_turn and not session.parent:
            turn["prompt"] = await calling.resolved(command.run(session, "".join(rest).strip()))
        session.journal.add("turn_started", turn)
        return await self._drive()

    async def resume(self, message: str | None = None) -> OrchestrationResult:
        """Continue the present turn. A message joins a turn that is unfinished, and otherwise starts a new one."""
        session, state = self.session, self._state
        if state.reason in _FINAL or not state.turn:
            return self.result() if message is None else await self.run(message)
        terms = self._terms(may_differ=["agents"])
        if terms["manifest"]["agents"] != state.manifest["agents"]:
            agents = ", ".join(state.manifest["agents"])
            raise SetupError(f"Session {session.id} is in a turn of other agents ({agents}). Resume it with those.")
        if message is not None:
            if not any(each.model for each in session.team[max(len(state.stages) - 1, 0) :]):
                raise SetupError(f"Session {session.id} has no model left to read a message. Resume it without one.")
            if state.status == "stopped" and len(session.team) == 1:  # only a new turn has a new budget
                return await self.run(message, state.context, follows_on=True)
            session.send(message)
        session.journal.add("resumed", terms)
        return await self._drive()

    async def retry(self, dead_letter: str) -> CallRecord:
        """Run a dead letter's call again, with its key. The rules still apply; asking for this is the approval."""
        session, state = self.session, self._state
        if not (letter := state.dead_letters.get(dead_letter)):
            raise SetupError(f"Session {session.id} has no open dead letter {dead_letter!r}.")
        self._terms(may_differ=["agents", "steps"])
        for request in state.pending.values():
            if request.kind == "failure" and (request.tool, request.arguments) == (letter.tool, letter.arguments):
                await human.decide(session, request, Decision("retry"))  # a pipeline retries it in its place
                done = len(state.calls)
                result = await self.resume()
                if len(state.calls) == done:
                    raise SetupError(f"Session {session.id} ended before the retry: {result.error}")
                return state.calls[done]
        if state.open_calls and state.open_calls[0].position == "dead letter":
            await self._tidy("its process ended", resumable=False)
            await session.journal.commit()
            raise SetupError("An earlier retry was cut short, and is now on record. Check its effect before another.")
        if state.open_calls or (state.reason not in _FINAL and not session.equipment.model):
            raise SetupError(f"Session {session.id} is in the middle of a turn. Resume it first.")
        equipment, asked = session.equipment, session.human
        session.equipment = next((each for each in session.team if each.agent.name == letter.agent), equipment)

        async def approve_the_call(request: HITLRequest) -> human.Reply:
            """Whatever else is asked, such as about the new result, nobody has seen yet."""
            return "approve" if request.call else (asked and await calling.call(asked, request)) or "deny"

        session.human = approve_the_call
        try:
            plan_calls(
                session, [PlannedCall(letter.tool, letter.arguments, "dead letter", Strategy.MANUAL, key=letter.key)]
            )
            call = state.open_calls[0]
            await run_calls(session)
            if call.outcome in (Outcome.FAILED, Outcome.UNKNOWN) and letter.outcome == "failed":
                await close_letter(session, letter, "It failed again.")
            if session.equipment.model and call.attempts:
                session.send(f"A human ran your call to {call.tool} again. {shorten(call.text, 2000)}", "the harness")
            await session.journal.commit()
        finally:
            session.equipment, session.human = equipment, asked
        return call

    def _terms(self, may_differ: Collection[str]) -> dict[str, Any]:
        """What the turn runs under. Nothing that the session began with may be missing, unless the user allows it."""
        session = self.session
        binding = [rule for each in session.team for rule in each.rules if rule.level == "fail"]
        manifest = {
            "agents": [each.agent.name for each in session.team],
            "workspace": [str(session.workspace)] if session.workspace else [],
            "tools": sorted({name for each in session.team for name in each.tools}),
            "steps": [f"{each.agent.name}.{step}" for each in session.team for step in each.agent.positions],
            "rules": sorted({f"{rule.name} {term}".strip() for rule in binding for term in rule.terms or [""]}),
            "conditions": sorted({condition.name for condition in session.host.conditions}),
        }
        lost = {kind: sorted({*names} - {*manifest[kind]}) for kind, names in self._state.manifest.items()}
        missing = "; ".join(
            f"{kind}: {', '.join(lost[kind])}" for kind in lost if lost[kind] and kind not in may_differ
        )
        if missing and not (self._allow_changes or session.root is not session):
            raise SetupError(
                f"Session {session.id} began with what is now missing ({missing}). Restore that, "
                "or go on without it by --allow-changes (`allow_changes=True` in Python)."
            )
        config = session.config.model_dump(exclude_defaults=True)
        return {"config": config, "manifest": manifest, "origin": None if session.parent else session.runtime.origin}

    async def _drive(self) -> OrchestrationResult:
        session = self.session
        session.pausing = False
        try:
            await session.journal.commit()
            result: OrchestrationResult = await session.host.wrapped(session, "run", self._until_ended)()
            return result
        except asyncio.CancelledError:
            if self._state.status == "running":
                await self._end(Halt("interrupted", "interrupted", "The run was interrupted."))
            raise
        except StoreError:
            await session.children.interrupt()
            raise
        except Halt as halt:  # from middleware
            return await self._end(halt)
        except Exception as error:
            log.debug("The turn failed", exc_info=True)
            return await self._end(Halt("failed", "plugin_error", describe(error)))

    async def _until_ended(self) -> OrchestrationResult:
        try:
            await run_loop(self.session)
        except Halt as halt:
            if isinstance(halt, Waiting) or self.session.root.pausing:
                await self.session.children.settle()
            return await self._end(halt)
        return await self._end(Halt("completed", TermReason.TASK_COMPLETE))

    async def _end(self, ending: Halt) -> OrchestrationResult:
        session = self.session
        await session.children.interrupt()
        if not isinstance(ending, Waiting):
            await self._tidy("the run ended first", resumable=ending.reason not in _FINAL)
        session.journal.add("turn_ended", {"status": ending.status, "reason": ending.reason, "error": ending.error})
        await session.journal.commit()
        return self.result()

    async def _tidy(self, cause: str, *, resumable: bool) -> None:
        """Leave no call without a result, and no request that nothing waits for."""
        session = self.session
        abandon_calls(session, cause, resumable=resumable)
        for request in list(session.root.state.pending.values()):
            if not session.parent or request.asker == session.id:
                await human.decide(session.root, request, human.WITHDRAWN)
