"""The gate that every call passes before it runs: its arguments, the rules and, if one asks, a human."""

from __future__ import annotations

import asyncio
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from harness_host.journal.calls import CallRecord, Outcome
from harness_host.loop import human, verify
from harness_host.loop.outcomes import finish, unknown_twin
from harness_host.records import calling
from harness_host.records.errors import describe
from harness_host.records.events import HITLRequest
from harness_host.records.messages import ToolCall
from harness_host.records.rules import Check, Finding
from harness_host.records.text import plain
from harness_host.records.tools import Action, Tool

if TYPE_CHECKING:
    from harness_host.loop.session import Session


class _Refused(Exception):
    def __init__(self, outcome: Outcome, message: str) -> None:
        self.outcome, self.message = outcome, message


def validated(tool: Tool, arguments: dict[str, Any], *, from_model: bool) -> dict[str, Any]:
    """A pipeline may also fill parameters that the schema does not show; a model may not."""
    arguments = plain(arguments)  # the tool's own copy
    hidden = () if from_model else arguments.keys() - tool.spec.parameters["properties"].keys()
    passed = {key: arguments.pop(key) for key in hidden if tool.parameters.accepts(key)}
    return passed | tool.parameters.validate(arguments)


async def admit(session: Session, call: CallRecord) -> Action | None:
    """What the call will do, if it may run. If not, it has been given its result."""
    try:
        while True:  # a human takes time, so everything is looked at again after each answer
            action = await _describe(session, call)
            findings = await _apply_rules(session, call, action)
            asks = {_about(call, each): each for each in findings if each.status == "ask"}
            await _honour_earlier_requests(session, call, action, {human.request_id(session, key) for key in asks})
            undecided = [key for key in asks if human.request_id(session, key) not in session.root.state.decisions]
            if not undecided:
                verify.record(session, "tool_call", [f for f in findings if f.status != "ask"], id=call.id)
                return action
            await _ask(session, call, action, asks[undecided[0]])
    except _Refused as refusal:
        finish(session, call, refusal.outcome, refusal.message)
        for request in _requests(session, call):
            if request.id in session.root.state.pending:
                await human.decide(session.root, request, human.WITHDRAWN)
        return None


async def _describe(session: Session, call: CallRecord) -> Action:
    if call.problem:
        raise _Refused(Outcome.INVALID, call.problem)
    if not (tool := session.tools.get(call.tool)):
        known = ", ".join(session.tools) or "none"
        raise _Refused(Outcome.INVALID, f"There is no tool named {call.tool!r}. The tools are: {known}.")
    try:
        described = session.host.wrapped(session, "describe", partial(_ask_tool, session, tool))
        action: Action = await described(ToolCall(call.tool, call.arguments, call.id))
    except Exception as error:
        raise _Refused(Outcome.INVALID, describe(error)) from None
    return action


async def _ask_tool(session: Session, tool: Tool, given: ToolCall) -> Action:
    arguments = validated(tool, given.arguments, from_model=session.equipment.model is not None)
    if getattr(tool.describe, "__func__", None) is Tool.describe:
        return Action(tool.declared_effects)
    async with asyncio.timeout(session.limits.tool_seconds):
        action: Action = await calling.call(tool.describe, arguments, session)
    return action


async def _apply_rules(session: Session, call: CallRecord, action: Action) -> list[Finding]:
    check = Check("tool_call", call.arguments, call.tool, call.arguments, action, session=session)
    findings = [finding for finding in await session.equipment.rules.check(check) if finding.status != "pass"]
    # A pipeline repeats such a call only on a human's word; nothing but a human can allow a model to.
    if call.repeats_unknown or (session.equipment.model and unknown_twin(session, call.tool, call.arguments)):
        message = f"This call to {call.tool} was made before, and may have taken effect. Run it again?"
        findings.append(Finding("outcome_unknown", "tool_call", "ask", message, step=call.step, tool=call.tool))
    for finding in findings:
        if finding.status == "ask" and not session.config.enable_hitl:
            finding.status, finding.message = "fail", f"{finding.message} {verify.NO_HUMAN}"
    if any(finding.failed for finding in findings):
        verify.record(session, "tool_call", [f for f in findings if f.status != "ask"], id=call.id)
        raise _Refused(Outcome.BLOCKED, f"The call was refused.\n{verify.listing(findings)}")
    return findings


def _about(call: CallRecord, finding: Finding) -> tuple[object, ...]:
    return "call", call.id, finding.rule, finding.subject, finding.message


def _requests(session: Session, call: CallRecord) -> list[HITLRequest]:
    return session.root.state.approvals.get((session.id, call.id), [])


async def _honour_earlier_requests(session: Session, call: CallRecord, action: Action, wanted: set[str]) -> None:
    """A denial holds even if no rule asks any longer, and an approval holds only for what was shown."""
    for request in _requests(session, call):
        if request.id in session.root.state.pending and request.id not in wanted:
            await human.decide(session.root, request, human.WITHDRAWN)
        decision = session.root.state.decisions.get(request.id)
        if decision and decision.choice in ("deny", "abort"):
            raise _Refused(Outcome.DENIED, f"A human denied this call. {decision.note}".strip())
        if decision and decision.approved and (request.action or {}).get("fingerprint") != action.fingerprint:
            raise _Refused(Outcome.INVALID, "What this call touches has changed since it was approved. Look again.")


async def _ask(session: Session, call: CallRecord, action: Action, finding: Finding) -> None:
    await human.ask(
        session,
        _about(call, finding),
        kind="approval",
        message=finding.message,
        choices=verify.choices(finding),
        rule=finding.rule,
        call=call.id,
        tool=call.tool,
        arguments=call.arguments,
        action={**asdict(action), "effects": sorted(action.effects), "preview": ""},
        preview=action.preview,
    )


def notes_from_humans(session: Session, call: CallRecord) -> list[str]:
    decisions = (session.root.state.decisions.get(request.id) for request in _requests(session, call))
    return [f"The human who approved this call said: {d.note}" for d in decisions if d and d.approved and d.note]
