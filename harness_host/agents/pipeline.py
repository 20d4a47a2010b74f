"""The agent that needs no model: a fixed list of tools."""

from collections.abc import Iterable
from typing import Any, Literal, Unpack

from harness_host.agents.options import AgentOptions
from harness_host.agents.steps import Fallbacks, GivenSteps, Step
from harness_host.agents.templates import fill
from harness_host.core.spec.calls import CallRecord, Outcome, Strategy
from harness_host.core.spec.endings import TermReason
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.moves import Answer, Defeat, Move, PlannedCall
from harness_host.core.spec.rules import list_failures
from harness_host.core.spec.session import BaseAgent, Session, ToolLike
from harness_host.core.util.text import as_text


class Agent(BaseAgent):
    """A pipeline: each tool once, in order, given the keys of the context that it accepts.

    Those include `last_result`, the data of the tool before, and `task` for a tool that names it. If a tool fails,
    or its result fails a rule, its fallbacks are tried in order. A listed tool that is another's fallback is no step.
    """

    def __init__(
        self,
        name: str,
        tools: Iterable[Step | ToolLike],
        system_prompt: str = "",
        tool_fallbacks: Fallbacks | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        given = GivenSteps(tools, tool_fallbacks)
        self.fallbacks = given.fallbacks
        reserved = {spare.identity for key, each in self.fallbacks.items() for spare in each if spare.name != key}
        self.steps = [step for step in given.listed if step.identity not in reserved]
        # Not by number, so that a resume knows each step again after others were added or moved.
        identities = [step.identity for step in self.steps]
        self.positions = [f"{each}-{identities[:index].count(each)}" for index, each in enumerate(identities)]
        if not self.steps:
            raise SetupError(f"Pipeline {name} has no tool to run.")
        super().__init__(name, given.tools(), system_prompt, **options)
        self.fallback_names = given.fallback_names

    async def decide(self, session: Session) -> Move:
        last_success: CallRecord | None = None
        for position, step in zip(self.positions, self.steps, strict=True):
            tries = session.state.stage.plan_calls.get(position, [])
            if tries and tries[-1].outcome == Outcome.OK:
                last_success = tries[-1]
            elif move := await self._next_try(session, position, step, tries, last_success):
                return [move] if isinstance(move, PlannedCall) else move
        if last_success is None:
            return Answer("", None)
        shown_whole = last_success.whole_text is None and len(last_success.text) <= session.limits.result_characters
        text = last_success.text if shown_whole else last_success.whole_text or as_text(last_success.data)
        return Answer(text, last_success.data)

    async def _next_try(
        self, session: Session, position: str, step: Step, tries: list[CallRecord], before: CallRecord | None
    ) -> PlannedCall | Defeat | None:
        """The call that this step needs next, or `None` if a human has skipped it."""
        options = [step, *self._fallbacks_of(step.name)]

        def call(option: int, strategy: Strategy) -> PlannedCall:
            key = next((earlier.key for earlier in tries if earlier.option == option), None)
            try:
                arguments, problem = _arguments(session, options[option], before), None
            except LookupError as error:
                arguments, problem = {}, f"{error} Put it in the context (--set KEY=VALUE)."
            return PlannedCall(options[option].name, arguments, position, strategy, option, key, problem)

        if not tries:
            return call(0, Strategy.DIRECT)
        last = tries[-1]
        if last.outcome == Outcome.INTERRUPTED:
            return call(last.option, Strategy.RETRY_SAME)
        # After an unknown outcome, a fallback could do the same thing a second time.
        if last.outcome not in (Outcome.UNKNOWN, Outcome.DENIED) and last.option + 1 < len(options):
            return call(last.option + 1, Strategy.FALLBACK)
        choice = await _after_failure(session, tries)
        if choice == "retry":
            return call(last.option if last.outcome == Outcome.UNKNOWN else 0, Strategy.MANUAL)
        return choice if isinstance(choice, Defeat) else None

    def _fallbacks_of(self, name: str) -> list[Step]:
        """The step's fallbacks, and then theirs."""
        found, seen = list(self.fallbacks.get(name, ())), {name}
        for spare in found:
            if spare.name not in seen:
                seen.add(spare.name)
                found += (each for each in self.fallbacks.get(spare.name, ()) if each.name not in seen)
        return found


def _arguments(session: Session, step: Step, before: CallRecord | None) -> dict[str, Any]:
    parameters = session.tools[step.name].parameters
    context = session.state.stage.context | ({"last_result": before.data} if before else {})
    task = {"task": session.state.task}
    offered = task | context if "task" in parameters.named else context
    own: dict[str, Any] = fill(dict(step.arguments), task | context)
    return {key: value for key, value in offered.items() if parameters.accepts(key)} | own


async def _after_failure(session: Session, tries: list[CallRecord]) -> Literal["retry", "skip"] | Defeat:
    last = tries[-1]
    rejections = [finding for each in tries for finding in each.findings if finding.failed]
    if last.outcome in (Outcome.REJECTED, Outcome.BLOCKED) or (rejections and last.outcome == Outcome.INVALID):
        return Defeat(TermReason.VERIFICATION_FAILED, list_failures(rejections))
    choice = None if last.outcome in (Outcome.INVALID, Outcome.DENIED) else await session.ask_about_failure(last)
    return choice or Defeat(TermReason.TOOL_FAILED, f"{last.tool} did not succeed. {last.error}")
