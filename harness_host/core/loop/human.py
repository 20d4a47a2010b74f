"""A run's side of a human decision: record the request, then wait for a callback or end the turn.

Either way the decision is posted to the journal and read back from it, so it is taken once.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Any

from harness_host.core.journal.posting import decided
from harness_host.core.loop.clock import off_the_clock
from harness_host.core.loop.run import Run
from harness_host.core.spec import events
from harness_host.core.spec.calls import CallRecord, Outcome
from harness_host.core.spec.endings import Halt, TermReason, Waiting
from harness_host.core.spec.humans import TIMED_OUT, WITHDRAWN, Decision, HITLRequest, check_choice
from harness_host.core.spec.rules import Finding
from harness_host.core.spec.tools import Action
from harness_host.core.util import calling
from harness_host.core.util.text import digest

# What a request is about. The same question gets the same id after a resume.
About = tuple[object, ...]


async def ask(run: Run, about: About, **fields: Any) -> Decision:
    """The decision on a request that has these fields. Raises `Waiting` if there is none yet."""
    root, id = run.root, request_id(run, about)
    if id not in root.state.requests:
        seconds, workspace = run.config.hitl_timeout_seconds, run.setup.workspace
        request = HITLRequest(
            id,
            root.id,
            asker=run.id,
            agent=run.bound.agent.name,
            workspace=str(workspace) if workspace else None,
            deadline=time.time() + seconds if seconds else None,
            **fields,
        )
        root.journal.add(events.REQUEST, vars(request), ref=id)
        await run.journal.commit()
    if id not in root.state.decisions:
        with off_the_clock():
            async with root.one_question:
                await root.journal.refresh()
                if pending := root.state.pending.get(id):
                    await decide(root, pending, await _consult(root, pending))
    decision = root.state.decisions[id]
    if decision.choice == "abort":
        raise Halt("stopped", TermReason.EXPLICIT_ABORT, decision.note or "A human aborted the run.")
    return decision


def request_id(run: Run, about: About) -> str:
    """A request that was withdrawn is asked anew, under another id."""
    id = digest(run.state.header["uid"], *about)
    while run.root.state.decisions.get(id) == WITHDRAWN:
        id = digest(id)
    return id


async def _consult(root: Run, request: HITLRequest) -> Decision:
    left = request.deadline - time.time() if request.deadline else None
    if left is not None and left <= 0:
        return TIMED_OUT
    try:
        async with asyncio.timeout(left) as deadline:
            reply = await calling.call(root.human, request) if root.human else None
    except TimeoutError:
        if deadline.expired():
            return TIMED_OUT
        raise
    match reply:
        case None:
            raise Waiting(request.message if request.kind == "failure" else None)
        case True:
            decision = Decision(request.choices[0])
        case False:
            decision = Decision("deny" if "deny" in request.choices else "abort")
        case str() if request.kind == "question" and reply not in request.choices:
            decision = Decision("approve", reply)
        case str():
            decision = Decision(reply)
        case _:
            decision = reply
    check_choice(request, decision)
    return decision


async def decide(root: Run, request: HITLRequest, decision: Decision) -> None:
    await root.post(events.DECISION, decided(request, decision), request.id)


async def withdraw(run: Run, requests: Iterable[HITLRequest]) -> None:
    """Withdraw those that are still open, since nothing waits for them any longer."""
    for request in list(requests):
        if request.id in run.root.state.pending:
            await decide(run.root, request, WITHDRAWN)


# A rule's `Ask`


async def ask_for_rule(run: Run, about: About, finding: Finding, **fields: Any) -> Decision:
    choices = ["approve", "always", "deny", "abort"] if finding.remember else ["approve", "deny", "abort"]
    about = _about_finding(about, finding)
    return await ask(run, about, kind="approval", message=finding.message, choices=choices, rule=finding.rule, **fields)


def _about_finding(about: About, finding: Finding) -> About:
    return *about, finding.rule, finding.subject, finding.message


def fail_if_nobody_may_be_asked(run: Run, findings: Iterable[Finding]) -> None:
    for finding in findings:
        if finding.status == "ask" and not run.config.enable_hitl:
            finding.status = "fail"
            finding.message += " This needs a human's approval, and enable_hitl is off."


async def ask_about_call(run: Run, call: CallRecord, action: Action, finding: Finding) -> None:
    await ask_for_rule(
        run,
        ("call", call.id),
        finding,
        call=call.id,
        tool=call.tool,
        arguments=call.arguments,
        action={**asdict(action), "effects": sorted(action.effects), "preview": ""},
        preview=action.preview,
    )


def requests_about(run: Run, call: CallRecord) -> list[HITLRequest]:
    return run.root.state.approvals.get((run.id, call.id), [])


def undecided(run: Run, call: CallRecord, asks: Sequence[Finding]) -> list[Finding]:
    return [ask for ask in asks if _id_for(run, call, ask) not in run.root.state.decisions]


def _id_for(run: Run, call: CallRecord, finding: Finding) -> str:
    return request_id(run, _about_finding(("call", call.id), finding))


async def earlier_refusal(
    run: Run, call: CallRecord, action: Action, asks: Sequence[Finding]
) -> tuple[Outcome, str] | None:
    """A denial holds even if no rule asks any longer, and an approval holds only for what was shown."""
    if not (requests := requests_about(run, call)):
        return None
    wanted = {_id_for(run, call, ask) for ask in asks}
    await withdraw(run, (request for request in requests if request.id not in wanted))
    for request in requests:
        decision = run.root.state.decisions.get(request.id)
        if decision and decision.choice in ("deny", "abort"):
            return Outcome.DENIED, f"A human denied this call. {decision.note}".strip()
        if decision and decision.approved and (request.action or {}).get("fingerprint") != action.fingerprint:
            return Outcome.INVALID, "What this call touches has changed since it was approved. Look again."
    return None


def notes_on(run: Run, call: CallRecord) -> list[str]:
    decisions = (run.root.state.decisions.get(request.id) for request in requests_about(run, call))
    return [f"The human who approved this call said: {d.note}" for d in decisions if d and d.approved and d.note]
