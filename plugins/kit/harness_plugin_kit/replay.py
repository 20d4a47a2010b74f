"""Walks through a stored session or a transcript, and asks the rules what they would have said at each point."""

import heapq
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from harness_host import (
    CallRecord,
    Check,
    Event,
    Finding,
    History,
    LoopState,
    Message,
    Outcome,
    PastCall,
    ReplayedState,
    Rule,
    RuleEngine,
    SessionHistory,
    Terminator,
    Verifier,
    events,
    resolved,
    shorten,
    to_json,
)
from harness_plugin_kit.limits import UserLimitRule
from harness_plugin_kit.transcripts import CHILD, Transcript

_STEPS = (events.MODEL_REPLIED.name, events.CALLS_PLANNED.name)


@dataclass(frozen=True)
class Objection:
    """What a rule or a condition would have said against one point of a run."""

    session: str
    turn: int
    step: int  # 0 for the task; a condition stops the run before this step
    rule: str  # or the condition's name
    on: str
    status: str  # fail, ask, warn, error or stop
    message: str
    place: str | None
    what: str  # the call, the task or the answer
    new: bool  # whether the run itself met no such objection there


class _StoredHistory(SessionHistory):
    """Also knows when the session's user made the calls that each limit per user counts."""

    now: float
    times_of_uses: Mapping[str, list[float]]

    def ages_of_uses(self, rule: str) -> list[float]:
        return [self.now - time for time in self.times_of_uses.get(rule, ()) if time <= self.now]


class Replay:
    """The history stays as it was: after an objection the walk goes on, though the run would have gone otherwise."""

    def __init__(self, verifier: Verifier, *, with_conditions: bool) -> None:
        settings = verifier.host.settings
        self.checks = 0
        self.not_replayable = {rule.name: reason for rule in verifier if (reason := _why_not_replayable(rule))}
        self.rules = [rule for rule in verifier if rule.name not in self.not_replayable]
        self._verifier, self._config = verifier, settings.loop
        self._of_root = RuleEngine(self.rules, timeout=settings.limits.tool_seconds)
        self._of_child = RuleEngine((r for r in self.rules if not r.root_only), timeout=settings.limits.tool_seconds)
        installed = verifier.host.conditions if self._config.enable_terminator else []
        self._conditions = Terminator(installed).conditions if with_conditions else []  # with the step cap
        self._uses: defaultdict[str | None, dict[str, list[float]]] = defaultdict(dict)  # by user, and then by rule

    async def _objecting(self, check: Check, is_child: bool) -> list[Finding]:
        engine = self._of_child if is_child else self._of_root
        self.checks += len(engine.covering(check.on, check.tool))
        return [each for each in await engine.check(check) if each.status not in ("pass", "unchecked")]

    async def of_transcript(self, run: Transcript) -> AsyncIterator[Objection]:
        """The objections to another harness's run."""
        for check, is_child, turn, step in _checks_of_transcript(run):
            with_action = replace(check, action=self._verifier.action_of(check.tool)) if check.tool else check
            for finding in await self._objecting(with_action, is_child):
                yield _objection(run.name, turn, step, finding, check, is_new=True)

    async def of_session(self, family: Mapping[str, Sequence[Event]]) -> AsyncIterator[Objection]:
        """The objections to a stored session, which is the first of `family`, and to its children."""
        states = {name: ReplayedState() for name in family}
        root, *children = states.values()
        heard: set[tuple[object, ...]] | None = None  # it takes a replay of its own, and most sessions need none
        of_last_agents = {(name, seq) for name, stored in family.items() for seq in _final_answers(stored)}
        stopped = set[tuple[str, int]]()
        for event in heapq.merge(*family.values(), key=lambda event: event.time):
            state = states[event.session]
            if (
                event.type in _STEPS
                and (state.session, state.turn) not in stopped
                and (stop := await self._stop(state))
            ):
                stopped.add((state.session, state.turn))
                yield stop
            state.apply(event)
            if events.ANSWER_PROPOSED.matches(event) and (event.session, event.seq) not in of_last_agents:
                continue
            for check, call in self._checks_of_event(state, event):
                history = _StoredHistory(root, children, call)
                history.now, history.times_of_uses = event.time, self._uses[root.user]
                check = replace(check, history=history)
                step = call.step if call else 0 if check.on == "task" else state.steps
                point = state.session, check.on, call.id if call else (state.turn, step)
                was_refused = call is not None and not call.started
                for finding in await self._objecting(check, state is not root):
                    if heard is None:
                        heard = {each for stored in family.values() for each in _heard(stored)}
                    is_new = not was_refused and (*point, finding.rule, finding.status) not in heard
                    yield _objection(state.session, state.turn, step, finding, check, is_new)
                if events.CALL_STARTED.matches(event):
                    self._count(check, root.user, event.time)

    def _count(self, check: Check, user: str | None, time: float) -> None:
        for rule in self._of_root.covering("tool_call", check.tool):
            if isinstance(rule, UserLimitRule) and rule.fits(check):
                self._uses[user].setdefault(rule.name, []).append(time)

    def _checks_of_event(self, state: LoopState, event: Event) -> Iterator[tuple[Check, CallRecord | None]]:
        """What the rules were shown when `event` happened, and the call that it was about."""
        if events.TURN_STARTED.matches(event):
            yield Check("task", state.task), None
        elif events.MESSAGE_QUEUED.matches(event) and event.data["from"] == "user" and not event.data.get("by_plugin"):
            yield Check("task", event.data["text"]), None
        elif events.ANSWER_PROPOSED.matches(event):
            yield Check("answer", event.data["answer"], data=event.data["data"]), None
        elif events.CALL_STARTED.matches(event) or events.CALL_FINISHED.matches(event):
            call = state.all_calls[event.data["id"]]
            action = call.action or self._verifier.action_of(call.tool)
            if call.outcome == Outcome.OK:
                yield Check("tool_result", call.data, call.tool, call.arguments, action), call
            elif call.outcome in (Outcome.BLOCKED, Outcome.DENIED) or (not call.outcome and call.attempts == 1):
                yield Check("tool_call", call.arguments, call.tool, call.arguments, action), call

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


def _objection(session: str, turn: int, step: int, finding: Finding, check: Check, is_new: bool) -> Objection:
    what = f"{check.tool} {to_json(check.arguments)}" if check.tool else check.value
    said = finding.rule, finding.on, finding.status, finding.message, finding.place
    return Objection(session, turn, step, *said, shorten(what), is_new)


def _why_not_replayable(rule: Rule) -> str | None:
    if rule.on == "file":
        return "it needs the workspace's files; try `harness check`"
    return "it needs the live session or workspace" if rule.needs_session else None


def _warn(state: LoopState, reason: str) -> int:
    return state.warned.setdefault(reason, state.steps)


def _heard(stored: Sequence[Event]) -> Iterator[tuple[object, ...]]:
    """Each objection that the run met: the session, the subject, the call or the step, the rule and the status."""
    state = ReplayedState()
    for event in stored:
        state.apply(event)
        if events.VERIFIED.matches(event):
            for each in event.data["findings"]:
                point = event.data.get("id") or (state.turn, each["step"])
                yield state.session, each["on"], point, each["rule"], each["status"]
        elif events.REQUEST.matches(event):
            point = event.data["call"] or (state.turn, state.steps)
            on = "tool_call" if event.data["call"] else "answer" if state.steps else "task"
            yield event.data["asker"], on, point, event.data["rule"], "ask"


def _final_answers(stored: Sequence[Event]) -> Iterator[int]:
    """The `seq` of each answer that installed rules judge. In a flow, those are only the last agent's."""
    is_last_agent = True
    for event in reversed(stored):
        if event.type in (events.STAGE_STARTED.name, events.TURN_STARTED.name, events.TURN_RESTARTED.name):
            is_last_agent = not events.STAGE_STARTED.matches(event)
        elif is_last_agent and events.ANSWER_PROPOSED.matches(event):
            yield event.seq


def _checks_of_transcript(run: Transcript) -> Iterator[tuple[Check, bool, int, int]]:
    """Each check, with whether it is a child's, its turn and its step. A step's calls are taken to run in order."""
    with_results = iter(History.from_messages(run.messages).calls())
    calls, messages = list[PastCall](), list[Message]()
    said, turn, step = "", 0, 0
    for message, following in zip(run.messages, [*run.messages[1:], None], strict=True):
        is_child = message.source == CHILD
        if message.role == "user" and not message.source:
            said, turn, step = message.text, turn + 1, 0
        history = History(calls, messages, said)
        if message.role == "user" and (is_child or not message.source):
            yield Check("task", message.text, history=history), is_child, turn, step
        messages.append(message)
        if message.role != "assistant":
            continue
        # Some clients log a reply's text and its calls as two messages.
        goes_on = following is not None and following.role == "assistant" and following.source == message.source
        if not message.calls and goes_on:
            continue
        step += 1
        if not message.calls:
            yield Check("answer", message.text, data=message.text, history=history), is_child, turn, step
        for made, call in zip(message.calls, with_results, strict=False):
            if made.problem:  # such a call reaches no rule
                continue
            check = Check("tool_call", call.arguments, call.tool, call.arguments, history=history)
            yield check, is_child, turn, step
            if call.ok:
                yield replace(check, on="tool_result", value=call.result), is_child, turn, step
            if made.id not in run.refused:
                calls.append(call)
