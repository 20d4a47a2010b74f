"""Walks through a stored session, and asks rules and conditions what they would have said at each point."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from harness_host import (
    Action,
    Check,
    Event,
    Host,
    LoopState,
    Outcome,
    ReplayedState,
    Rule,
    RuleEngine,
    Terminator,
    as_text,
    resolved,
    shorten,
    to_json,
)

_STEPS = ("model_replied", "calls_planned")


@dataclass(frozen=True)
class Objection:
    session: str
    turn: int
    step: int  # 0 for the task; a condition stops the run before this step
    rule: str  # or the condition's name
    on: str
    status: str  # fail, ask, warn, error or stop
    message: str
    place: str | None
    what: str  # the call, the task or the answer
    new: bool  # whether the run itself did not hear it


class Replay:
    """The history stays as it was: after an objection the walk goes on, though the run would have gone otherwise."""

    def __init__(self, host: Host, rules: Sequence[Rule], *, with_conditions: bool) -> None:
        self.checks = 0
        self.not_replayable = {rule.name: reason for rule in rules if (reason := _why_not_replayable(rule))}
        self._rules = [rule for rule in rules if rule.name not in self.not_replayable]
        self._config, self._seconds = host.settings.loop, host.settings.limits.tool_seconds
        installed = host.conditions if self._config.enable_terminator else []
        self._conditions = Terminator(installed).conditions if with_conditions else []  # with the step cap

    async def objections(self, events: Sequence[Event]) -> AsyncIterator[Objection]:
        state, heard, stopped = ReplayedState(), _heard(events), set[int]()
        is_child = bool(events[0].data["parent"])
        engine = RuleEngine((rule for rule in self._rules if not (is_child and rule.root_only)), timeout=self._seconds)
        started = (event.data for event in events if event.type == "call_started")
        actions: dict[str, Action] = {each["id"]: Action.from_dict(each) for each in started}
        for index, event in enumerate(events):
            if event.type in _STEPS and state.turn not in stopped and (stop := await self._stop(state)):
                stopped.add(state.turn)
                yield stop
            state.apply(event)
            if event.type == "answer_proposed" and not _is_last_agent(events, index):
                continue
            for check, step, what in _checks(state, event, actions):
                for finding in await engine.check(check):
                    self.checks += 1
                    if finding.status not in ("pass", "unchecked"):
                        said = finding.rule, finding.on, finding.status, finding.message, finding.place
                        is_new = (state.turn, step, finding.rule) not in heard
                        yield Objection(event.session, state.turn, step, *said, shorten(what), is_new)

    async def _stop(self, state: LoopState) -> Objection | None:
        """Why the step that comes next would not have been taken, under today's limits."""
        state.config = self._config
        self.checks += bool(self._conditions)
        for condition in self._conditions:
            try:
                stop = await resolved(condition.check(state))
            except Exception as error:
                status, message = "error", f"The condition raised {error!r}"
            else:
                # As in a run, a stop with a warning counts only once the model has had a step to heed it.
                if not stop or (stop.warning and state.history and _warn(state, stop.reason) >= state.steps):
                    continue
                status, message = "stop", stop.detail or stop.reason
            place = state.session, state.turn, state.steps + 1
            return Objection(*place, condition.name, "step", status, message, None, "the next step", True)
        return None


def _why_not_replayable(rule: Rule) -> str | None:
    if rule.on == "file":
        return "it needs the workspace's files; try `harness check`"
    return "it needs the live session or workspace" if rule.live or rule.needs or rule.takes_session else None


def _warn(state: LoopState, reason: str) -> int:
    return state.warned.setdefault(reason, state.steps)


def _heard(events: Sequence[Event]) -> set[tuple[int, int, str]]:
    """The turn, the step and the rule of each objection that the run met."""
    heard, state = set[tuple[int, int, str]](), ReplayedState()
    for event in events:
        state.apply(event)
        if event.type == "verified":
            heard |= {(state.turn, f["step"], f["rule"]) for f in event.data["findings"] if f["status"] != "pass"}
        elif event.type == "request" and event.data["asker"] == state.session:
            heard.add((state.turn, state.steps, event.data["rule"]))
    return heard


def _is_last_agent(events: Sequence[Event], index: int) -> bool:
    """Installed rules judge only the run's own answer, which in a flow is the last agent's."""
    later = (events[i].type for i in range(index, len(events)))
    return next((type for type in later if type in ("stage_started", "turn_started")), None) != "stage_started"


def _checks(state: LoopState, event: Event, actions: dict[str, Action]) -> Iterator[tuple[Check, int, str]]:
    """What the rules would be shown once `event` has happened, with its step and a description."""
    data: dict[str, Any] = event.data
    if event.type == "turn_started":
        yield Check("task", state.task), 0, state.task
    elif event.type == "answer_proposed":
        yield Check("answer", data["answer"], data=data["data"]), state.steps, as_text(data["answer"])
    elif event.type in _STEPS:
        for call in state.open_calls:
            if call.id in actions:
                check = Check("tool_call", call.arguments, call.tool, call.arguments, actions[call.id])
                yield check, call.step, f"{call.tool} {to_json(call.arguments)}"
    elif event.type == "call_finished" and (call := state.all_calls[data["id"]]).outcome == Outcome.OK:
        check = Check("tool_result", call.data, call.tool, call.arguments, actions.get(call.id))
        yield check, call.step, f"{call.tool} {to_json(call.arguments)}"
