"""Plan first, then run the steps: the tool that takes a plan, the rules that insist on one, and its progress."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from typing import Any

from pydantic import AliasChoices, Field
from pydantic.json_schema import SkipJsonSchema

from harness_host.agents.templates import fill, names_in
from harness_host.core.spec import events
from harness_host.core.spec.calls import Outcome
from harness_host.core.spec.checks import Check, rule
from harness_host.core.spec.errors import ToolError
from harness_host.core.spec.moves import PlannedCall, PlanReport
from harness_host.core.spec.options import Options
from harness_host.core.spec.rules import Fail, Rule
from harness_host.core.spec.session import ContextProvider, Session
from harness_host.core.spec.tools import Tool, tool
from harness_host.core.util.spelling import suggest


class PlanStep(Options, extra="ignore"):
    """One step of a plan: a tool, its arguments, and the steps that must come first."""

    step: int = Field(default=0, validation_alias=AliasChoices("step", "id"), description="Its number, from 1.")
    tool_name: str = Field(validation_alias=AliasChoices("tool_name", "tool"))
    params: dict[str, Any] = Field(default={}, validation_alias=AliasChoices("params", "arguments", "args"))
    depends_on: list[int] = []
    purpose: str = ""
    status: SkipJsonSchema[str] = "pending"


@tool(effects=[])
async def submit_plan(steps: list[PlanStep], session: Session) -> str:
    """Submit the plan, which is then run. In params, "{{1}}" is step 1's result and "{{1.key}}" a part of it."""
    if not steps and "failed" in session.state.stage.plan_statuses().values():
        raise ToolError("The last plan failed, so the new one needs a step that makes up for it.")
    checked = [_checked(session, step, step.step or index) for index, step in enumerate(steps, 1)]
    needs = {step["step"]: step["depends_on"] for step in checked}
    if len(needs) < len(checked):
        raise ToolError("Two steps have the same number.")
    for number, others in needs.items():
        if missing := set(others) - needs.keys():
            raise ToolError(f"Step {number} depends on step {min(missing)}, which is not in the plan.")
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        raise ToolError(f"These steps depend on each other in a circle: {error.args[1]}.") from None
    session.append(events.PLAN_MADE, events.PlanMade(steps=checked))
    return "The plan is accepted."


def _checked(session: Session, step: PlanStep, number: int) -> dict[str, Any]:
    usable = session.tools.keys() - {"submit_plan"}
    if step.tool_name not in usable:
        raise ToolError(f"Step {number}: there is no tool {step.tool_name!r}. {suggest(step.tool_name, usable)}")
    used = {int(name) for name in names_in(step.params) if name.isdecimal()}
    if not used:  # other steps' arguments are checked once they are known
        try:
            session.tools[step.tool_name].parameters.validate(step.params)
        except ToolError as error:
            raise ToolError(f"Step {number}: {error}") from None
    return step.model_dump(exclude={"status"}) | {"step": number, "depends_on": sorted({*step.depends_on, *used})}


@rule(on="tool_call")
async def plan_first(check: Check, session: Session) -> Fail | None:
    """No tool runs before there is a plan."""
    in_charge = PLANNING in session.providers and session.call.position is None
    if in_charge and check.tool != "submit_plan" and session.state.stage.plan is None:
        return Fail("Call submit_plan first.")
    return None


@rule(on="answer", verifies=False)
async def plan_done(check: Check, session: Session) -> Fail | None:
    """The answer comes after a plan whose steps all succeeded."""
    if session.state.stage.plan is None:
        return Fail("Call submit_plan first; with no steps, if the task needs no tool.")
    if set(session.state.stage.plan_statuses().values()) - {"done"}:
        return Fail("The plan did not succeed. Submit a new one for what is left.")
    return None


class _Planning(ContextProvider):
    name, inherited = "planning", False

    def instructions(self, session: Session) -> str:
        return (
            "First call submit_plan with every step that the task needs. You then get the results. "
            "If a step failed, submit a new plan for what is left; otherwise give your answer."
        )

    def tools(self, session: Session) -> Iterable[Tool]:
        return [submit_plan]

    def rules(self, session: Session) -> Iterable[Rule]:
        return [plan_first, plan_done]


PLANNING = _Planning()


def advance(session: Session) -> list[PlannedCall] | PlanReport | None:
    """The calls whose turn has come. When there are none, the model is told how the plan went."""
    stage = session.state.stage
    if not stage.plan or stage.plan_reported:
        return None
    statuses = stage.plan_statuses()
    results = {at: calls[-1].data for at, calls in stage.plan_calls.items() if calls[-1].outcome == Outcome.OK}
    ready = [
        _call(step, results, next((call.key for call in stage.plan_calls.get(str(step["step"]), ())), None))
        for step in stage.plan
        if statuses[str(step["step"])] == "pending" and all(str(other) in results for other in step["depends_on"])
    ]
    if ready:
        return ready
    lines = ["The plan has run."]
    for step in stage.plan:
        at = str(step["step"])
        result = stage.plan_calls[at][-1].to_message().text if at in stage.plan_calls else ""
        lines.append(f"Step {at} ({step['tool_name']}) {statuses[at]}: {result}".removesuffix(": "))
    return PlanReport("\n".join(lines))


def _call(step: dict[str, Any], results: dict[str, Any], key: str | None) -> PlannedCall:
    try:
        return PlannedCall(step["tool_name"], fill(step["params"], results, strict=False), str(step["step"]), key=key)
    except LookupError as error:
        return PlannedCall(step["tool_name"], step["params"], str(step["step"]), problem=str(error))
