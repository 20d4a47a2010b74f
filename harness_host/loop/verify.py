"""Applies the rules to a task, a result, a written file or an answer, and records what follows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from harness_host.journal.calls import CallRecord
from harness_host.loop import human
from harness_host.loop.halt import Halt
from harness_host.loop.rules import RuleEngine
from harness_host.records.conditions import TermReason
from harness_host.records.rules import Check, Finding
from harness_host.records.text import as_text, plain
from harness_host.records.threads import in_thread
from harness_host.records.tools import Action

if TYPE_CHECKING:
    from harness_host.loop.session import Session

NO_HUMAN = "This needs a human's approval, and enable_hitl is off."
_PREVIEW_CHARACTERS = 4000
_LISTED = 20


def failed(findings: Iterable[Finding]) -> Halt:
    return Halt("failed", TermReason.VERIFICATION_FAILED, listing(findings))


def listing(findings: Iterable[Finding]) -> str:
    lines = list(dict.fromkeys(str(finding) for finding in findings if finding.failed))
    return "\n".join(lines[:_LISTED] + ([f"and {len(lines) - _LISTED} more"] if len(lines) > _LISTED else []))


def record(session: Session, on: str, findings: Sequence[Finding], clears: Iterable[Finding] = (), **more: Any) -> None:
    cleared = sorted({(finding.rule, finding.subject, finding.step) for finding in clears}, key=str)
    if findings or cleared or on == "task":
        session.journal.add("verified", {"on": on, "findings": [vars(f) for f in findings], "clears": cleared, **more})


async def verify_task(session: Session, text: str, message: str | None = None) -> None:
    """`text` is the turn's task, or that of the user's queued `message`, which is dropped if it fails."""
    rules = (rule for equipment in session.team for rule in equipment.rules.covering("task"))
    findings = await RuleEngine(rules, timeout=session.limits.tool_seconds).check(Check("task", text, session=session))
    await _put_to_human(session, findings, ("task", message or session.state.turn), text)
    record(session, "task", findings, message=message)
    if not session.state.task_verified:
        raise failed(findings)


async def verify_result(session: Session, call: CallRecord) -> list[Finding]:
    rules, findings = session.equipment.rules, []
    written = _watched(session, call.paths if "write" in call.effects else ())
    if written or rules.covering("tool_result", call.tool):
        await session.journal.commit()  # the result must not wait for slow rules
        action = Action(call.effects, call.paths)
        findings = await rules.check(
            Check("tool_result", call.data, call.tool, call.arguments, action, session=session)
        )
        findings += await _check_files(session, written)
        await _put_to_human(session, findings, ("result", call.id), as_text(call.data), call)
    clears = _put_right(session, call, findings, written) if session.state.unresolved else ()
    record(session, "tool_result", findings, clears, id=call.id)
    return findings


def _put_right(session: Session, call: CallRecord, findings: list[Finding], written: list[str]) -> list[Finding]:
    """The standing failures that this call makes good."""
    stage = session.state.stage
    failing = {(finding.rule, finding.subject) for finding in findings if finding.failed}
    passing = {(finding.rule, finding.subject) for finding in findings if finding.status == "pass"} - failing
    # A fallback stands in for the tool that failed.
    replaced = (
        [] if failing else [f for earlier in stage.plan_calls.get(call.position or "", ()) for f in earlier.findings]
    )

    def is_put_right(old: Finding) -> bool:
        if any(old is finding for finding in replaced):
            return True
        if old.on == "file":
            return old.subject in written and (old.rule, old.subject) not in failing
        if old.on != "tool_result" or old.step >= call.step or (call.position is not None and not stage.plan):
            return False
        is_alternative = call.tool in stage.fallbacks.get(old.tool or "", ())
        return (old.rule, call.tool if is_alternative and old.subject == old.tool else old.subject) in passing

    return [old for old in session.state.unresolved if old.status == "fail" and is_put_right(old)]


async def verify_answer(session: Session, proposal: dict[str, Any]) -> None:
    """End the stage if every rule passes and nothing stands unresolved; otherwise send the agent back."""
    state, text = session.state, proposal["answer"]
    await session.journal.commit()
    # Files are checked again, since a command may have mended or broken them.
    own = (path for call in state.stage.calls if "write" in call.effects for path in call.paths)
    faulty = (old.subject for old in state.unresolved if old.on == "file" and old.subject)
    written = _watched(session, (*own, *session.children.written(), *faulty))
    findings = [f for f in await _check_files(session, written) if f.failed]
    findings += await session.equipment.rules.check(
        Check("answer", text, data=plain(proposal["data"]), session=session)
    )
    standing = [f"{old.tool} has yet to pass {old}" for old in state.unresolved if old.on == "tool_result"]
    standing += [f"Child {child['session']} has not finished." for child in session.children.unfinished()]
    if standing:
        message = "Put this right first. " + " ".join(dict.fromkeys(standing[-_LISTED:]))
        findings.append(Finding("unresolved", "answer", "fail", message, step=state.steps))
    await _put_to_human(session, findings, ("answer", len(state.events["answer_proposed"])), text)
    failing = {(finding.rule, finding.subject) for finding in findings if finding.failed}
    clears = [
        old for old in state.unresolved if old.on in ("answer", "file") and (old.rule, old.subject) not in failing
    ]
    record(session, "answer", findings, clears)
    if not failing:
        await session.journal.commit()  # which brings in what was posted while the rules ran
        if not (state.abort or (state.inbox and session.equipment.model)):
            session.journal.add("stage_ended", {"agent": session.agent.name})
    elif session.equipment.model:
        feedback = f"Your answer was not accepted.\n{listing(findings)}\nFix this, then answer again."
        session.journal.add("message", {"source": "feedback", "text": session.bounded(feedback)})
    else:
        raise failed(findings)


def _watched(session: Session, paths: Iterable[str]) -> list[str]:
    return [path for path in dict.fromkeys(paths) if session.equipment.rules.covering("file", path) and session.files]


async def _check_files(session: Session, paths: Sequence[str]) -> list[Finding]:
    findings: list[Finding] = []
    for path in paths:
        assert session.files
        try:
            content = await in_thread(session.files.read, path)
        except (FileNotFoundError, IsADirectoryError):
            continue
        except OSError as error:
            findings.append(Finding("files", "file", "unchecked", str(error), subject=path, step=session.state.steps))
        else:
            findings += await session.equipment.rules.check(Check.of_file(path, content, session))
    return findings


async def _put_to_human(
    session: Session, findings: list[Finding], about: tuple[object, ...], preview: str, call: CallRecord | None = None
) -> None:
    """Turn each `Ask` into a pass or a failure. Nobody is asked about what has failed anyway."""
    for finding in [finding for finding in findings if finding.status == "ask"]:
        if any(each.failed for each in findings):
            findings.remove(finding)
        elif not session.config.enable_hitl:
            finding.status, finding.message = "fail", f"{finding.message} {NO_HUMAN}"
        else:
            decision = await human.ask(
                session,
                (*about, finding.rule, finding.subject, finding.message),
                kind="approval",
                message=finding.message,
                choices=choices(finding),
                rule=finding.rule,
                tool=call.tool if call else None,
                arguments=call.arguments if call else None,
                preview=preview[:_PREVIEW_CHARACTERS],
            )
            finding.status, word = ("pass", "approved") if decision.approved else ("fail", "refused")
            finding.message = f"{finding.message} A human {word} this. {decision.note}".strip()


def choices(finding: Finding) -> list[str]:
    return ["approve", *(["always"] if finding.remember else []), "deny", "abort"]
