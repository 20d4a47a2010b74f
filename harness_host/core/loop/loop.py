"""The loop. Each pass does the one phase that the journal says is next, so a new turn and a resumed one are alike."""

from collections.abc import Sequence

from harness_host.core.loop import binding, checking, children
from harness_host.core.loop.model_call import ask_model, deliver_messages
from harness_host.core.loop.run import Run
from harness_host.core.loop.tool_call import run_calls
from harness_host.core.loop.unknown_outcomes import same_call_with_unknown_outcome
from harness_host.core.spec import events
from harness_host.core.spec.endings import Halt, TermReason
from harness_host.core.spec.moves import Answer, Defeat, PlannedCall, PlanReport
from harness_host.core.spec.state import Phase
from harness_host.core.util.text import digest, to_json

_PHASES_WITH_RULES = (Phase.CHECK_TASK, Phase.RUN_CALLS, Phase.CHECK_ANSWER)


async def run_loop(run: Run) -> None:
    """Return when the last agent's answer has been accepted. Every other ending is a `Halt`."""
    while (phase := run.state.next_phase()) is not Phase.DONE:
        try:
            _halt_if_due(run)
            if phase in _PHASES_WITH_RULES:
                binding.refresh_rules(run)
            match phase:
                case Phase.CHECK_TASK:
                    await checking.check_task(run, run.state.task)
                case Phase.START_AGENT:
                    await _start_agent(run)
                case Phase.DECIDE:
                    await _decide(run)
                case Phase.RUN_CALLS:
                    await run_calls(run)
                case Phase.CHECK_ANSWER:
                    await _check_answer(run)
        except Halt as halt:
            if not await _start_afresh(run, halt):
                raise


def _halt_if_due(run: Run) -> None:
    for each in run.lineage:
        if abort := each.state.abort:
            if "fails_as" in abort and each is run:
                raise Halt("failed", abort["fails_as"], abort["detail"])
            raise Halt("stopped", TermReason.EXPLICIT_ABORT, abort["detail"])
    if broken := [finding for finding in run.state.unresolved if finding.status == "error"]:
        raise checking.failed(broken)  # no agent can correct a broken rule
    if run.root.pausing and not run.state.open_calls:
        raise Halt("interrupted", "interrupted", "The run was paused.")


async def _start_agent(run: Run) -> None:
    state = run.state
    run.bound = bound = run.agents[len(state.stages)]
    agent, model = bound.agent, bound.model
    if model:
        await binding.fix_prompt(run)
    started = events.StageStarted(
        agent=agent.name,
        tools=list(bound.tools),
        fallbacks=agent.fallback_names,
        model=f"{model.provider}:{model.name}".strip(":") if model else None,
    )
    run.journal.add(events.STAGE_STARTED, started)
    if model:
        turn = state.events_of(events.TURN_STARTED)[-1].data
        parts = [turn.get("prompt") or state.task, *state.restarts]
        if state.stage.context:
            parts.append(f"Context: {to_json(state.stage.context)}")
        task = events.MessageAdded(source="task", text="\n\n".join(parts))
        if "attachments" in turn:
            task["attachments"] = turn["attachments"]
        run.journal.add(events.MESSAGE, task)


async def _decide(run: Run) -> None:
    if run.bound.model:
        _halt_if_corrected_too_often(run)
    providers = run.bound.providers if run.bound.model else ()
    wanted = [call for provider in providers for call in provider.calls(run.session)]
    match wanted or await run.bound.agent.decide(run.session):
        case None:
            await _converge(run)
            await ask_model(run)
        case Answer(text, data):
            run.journal.add(events.ANSWER_PROPOSED, events.AnswerProposed(answer=text, data=data))
        case PlanReport(text):
            run.journal.add(events.MESSAGE, events.MessageAdded(source="feedback", text=text, reports_plan=True))
        case Defeat(reason, error):
            raise Halt("failed", reason, error)
        case calls:
            await _converge(run)
            plan_calls(run, calls)


def _halt_if_corrected_too_often(run: Run) -> None:
    for times in run.state.corrections.values():
        if len(times) > run.config.max_corrections:
            latest = [finding for finding in run.state.unresolved if finding.step == times[-1].step]
            raise checking.failed(latest or times[-1:])


async def _converge(run: Run) -> None:
    """Ask the termination conditions whether there may be another step."""
    state, agent = run.state, run.bound.agent
    if agent.max_steps is not None and state.stage.steps >= agent.max_steps:
        raise Halt("stopped", TermReason.MAX_STEPS, f"Agent {agent.name} reached its limit of {agent.max_steps} steps.")
    for stop in await run.terminator.stops(state):
        was_warned = state.warned.get(stop.reason, state.steps) < state.steps
        if was_warned or not stop.warning or not run.bound.model:
            raise Halt("stopped", stop.reason, stop.detail or None)
        if stop.reason not in state.warned:
            run.journal.add(
                events.MESSAGE, events.MessageAdded(source="feedback", text=stop.warning, warns=stop.reason)
            )


def plan_calls(run: Run, planned: Sequence[PlannedCall]) -> None:
    calls = []
    for index, call in enumerate(planned):
        key, same = run.new_key(index), same_call_with_unknown_outcome(run, call.tool, call.arguments)
        calls.append({**vars(call), "id": f"call_{digest(key)}", "key": call.key or (same.key if same else key)})
    run.journal.add(events.CALLS_PLANNED, events.CallsPlanned(calls=calls))


async def _check_answer(run: Run) -> None:
    await children.join(run)
    for provider in run.bound.providers:
        provider.before_answer(run.session)
    if run.state.inbox and run.bound.model:
        await deliver_messages(run)  # the answer was given without them
    else:
        await checking.check_answer(run)


async def _start_afresh(run: Run, halt: Halt) -> bool:
    """Offer middleware a turn that has failed its rules, and say whether it starts again."""
    state = run.state
    if halt.reason != TermReason.VERIFICATION_FAILED or not state.task_verified or state.open_calls:
        return False
    for try_again in run.middleware.methods["try_again"]:
        await children.interrupt(run)
        if feedback := await try_again(run.session, halt.reason, halt.error or ""):
            if run.bound.model:
                run.journal.add(events.COMPACTED, events.Compacted(messages=list(range(state.conversation.turn_start))))
            run.journal.add(events.TURN_RESTARTED, events.TurnRestarted(feedback=feedback))
            return True
    return False
