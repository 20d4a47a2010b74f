"""The loop: decide, constrain, execute, verify, correct, converge.

Each pass does the one thing that the journal says is next. A new turn and a resumed one are the same to it.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from harness_host.loop import verify
from harness_host.loop.agent import Answer, PlannedCall
from harness_host.loop.dispatch import run_calls
from harness_host.loop.halt import Halt
from harness_host.loop.model_step import ask_model, deliver
from harness_host.loop.outcomes import unknown_twin
from harness_host.records.conditions import TermReason
from harness_host.records.text import digest, to_json

if TYPE_CHECKING:
    from harness_host.loop.session import Session


async def run_loop(session: Session) -> None:
    """Return when the last agent's answer has been verified. Every other ending is a `Halt`."""
    state = session.state
    while state.stage.output is None or len(state.stages) < len(session.team):
        _halt_if_due(session)
        if not state.task_verified:
            await verify.verify_task(session, state.task)
        elif state.open_calls:
            await run_calls(session)
        elif not state.stages or state.stage.output is not None:
            await _start_stage(session)
        elif state.stage.proposal is not None:
            await session.children.join()
            if state.inbox and session.equipment.model:
                await deliver(session)  # the answer was given without them
            else:
                await verify.verify_answer(session, state.stage.proposal)
        else:
            await _step(session)


def _halt_if_due(session: Session) -> None:
    for each in session.lineage:
        if each.state.abort:
            raise Halt("stopped", TermReason.EXPLICIT_ABORT, each.state.abort)
    if broken := [finding for finding in session.state.unresolved if finding.status == "error"]:
        raise verify.failed(broken)  # no agent can correct a broken rule
    if session.root.pausing and not session.state.open_calls:
        raise Halt("interrupted", "interrupted", "The run was paused.")


async def _start_stage(session: Session) -> None:
    state = session.state
    session.equipment = equipment = session.team[len(state.stages)]
    agent = equipment.agent
    if equipment.model and agent.name not in state.conversations:
        system = "\n\n".join(text for _, text in await equipment.instructions(session))
        tools = [tool.spec for tool in equipment.tools.values()]
        session.journal.add(
            "prompt_fixed", {"agent": agent.name, "system": system, "tools": tools, "lean": session.lean}
        )
    stage = {"agent": agent.name, "tools": list(equipment.tools), "fallbacks": agent.fallback_names}
    model = f"{equipment.model.provider}:{equipment.model.name}".strip(":") if equipment.model else None
    session.journal.add("stage_started", {**stage, "model": model})
    if equipment.model:
        text = state.events["turn_started"][-1].data.get("prompt") or state.task
        if state.stage.context:
            text += f"\n\nContext: {to_json(state.stage.context)}"
        session.journal.add("message", {"source": "task", "text": text})


async def _step(session: Session) -> None:
    if session.equipment.model:
        for times in session.state.corrections.values():
            if len(times) > session.config.max_corrections:
                raise verify.failed([f for f in session.state.unresolved if f.step == times[-1].step] or times[-1:])
    decision = await session.agent.decide(session)
    if isinstance(decision, Answer):
        session.journal.add("answer_proposed", {"answer": decision.text, "data": decision.data})
        return
    await _converge(session)
    if decision is None:
        await ask_model(session)
    else:
        plan_calls(session, decision)


async def _converge(session: Session) -> None:
    state, cap = session.state, session.agent.max_steps
    if cap is not None and state.stage.steps >= cap:
        raise Halt("stopped", TermReason.MAX_STEPS, f"Agent {session.agent.name} reached its limit of {cap} steps.")
    for stop in [stop async for stop in session.terminator.stops(state)]:
        if not (stop.warning and session.equipment.model) or state.warned.get(stop.reason, state.steps) < state.steps:
            raise Halt("stopped", stop.reason, stop.detail or None)
        if stop.reason not in state.warned:
            session.journal.add("message", {"source": "feedback", "text": stop.warning, "warns": stop.reason})


def plan_calls(session: Session, planned: Sequence[PlannedCall]) -> None:
    calls = []
    for index, call in enumerate(planned):
        key, twin = session.new_key(index), unknown_twin(session, call.tool, call.arguments)
        calls.append({**vars(call), "id": f"call_{digest(key)}", "key": call.key or (twin.key if twin else key)})
    session.journal.add("calls_planned", {"calls": calls})
