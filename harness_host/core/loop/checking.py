"""Shows a task, a result, a written file or an answer to the verifier, and records what follows."""

from collections.abc import Iterable, Sequence
from typing import TypedDict

from harness_host.core.loop import human
from harness_host.core.loop.run import Run
from harness_host.core.spec import events
from harness_host.core.spec.calls import CallRecord, Outcome
from harness_host.core.spec.checks import Check
from harness_host.core.spec.endings import UNFINISHED_STATUSES, Halt, TermReason
from harness_host.core.spec.history import History
from harness_host.core.spec.rules import Finding, Rule, list_failures
from harness_host.core.spec.session import Session
from harness_host.core.spec.workspace import CHANGES, Change
from harness_host.core.util.text import as_text, plain
from harness_host.core.util.threads import in_thread
from harness_host.core.verifier import RuleEngine

_PREVIEW_CHARACTERS = 4000
_LISTED = 20


class _Record(TypedDict):
    session: Session
    history: History
    changes: Sequence[Change]


async def record_so_far(run: Run, call: CallRecord | None = None, *, look_again: bool = False) -> _Record:
    """The fields that every `Check` of a live run has."""
    log = run.session.service(CHANGES)
    changes = await log.since_completed(look_again=look_again) if log else ()
    return {"session": run.session, "history": run.history(without=call), "changes": changes}


def failed(findings: Iterable[Finding]) -> Halt:
    return Halt("failed", TermReason.VERIFICATION_FAILED, list_failures(findings))


def record(
    run: Run,
    on: str,
    findings: Sequence[Finding],
    clears: Iterable[Finding] = (),
    *,
    call: CallRecord | None = None,
    message: str | None = None,
) -> None:
    cleared = sorted({(finding.rule, finding.subject, finding.step) for finding in clears}, key=str)
    if not (findings or cleared or on == "task"):
        return
    data = events.Verified(on=on, findings=[vars(each) for each in findings], clears=[list(each) for each in cleared])
    if call:
        data["id"] = call.id
    if on == "task":
        data["message"] = message
    run.journal.add(events.VERIFIED, data)


async def check_task(run: Run, text: str, message: str | None = None) -> None:
    """`text` is the turn's task, or that of the user's queued `message`, which is dropped if it fails."""
    findings: list[Finding] = []
    if rules := [rule for verifier in run.verifiers.values() for rule in verifier.covering("task")]:
        of_all_agents = RuleEngine(rules, timeout=run.limits.tool_seconds)
        of_all_agents.judge = run.verifier.judge
        findings = await of_all_agents.check(Check("task", text, **await record_so_far(run)))
        await _put_to_human(run, findings, ("task", message or run.state.turn), text)
    record(run, "task", findings, message=message)
    if not run.state.task_verified:
        raise failed(findings)


async def check_result(run: Run, call: CallRecord) -> list[Finding]:
    """Check what a call returned, if it succeeded, and the files that it wrote."""
    findings: list[Finding] = []
    written = await _written_by(run, call)
    has_result = call.outcome == Outcome.OK and run.verifier.covering("tool_result", call.tool)
    if written or has_result:
        await run.journal.commit()  # the result must not wait for slow rules
        so_far = await record_so_far(run, call)
        if has_result:
            check = Check("tool_result", call.data, call.tool, call.arguments, call.action, **so_far)
            findings += await run.verifier.check(check)
        findings += await _check_files(run, written, so_far)
        await _put_to_human(run, findings, ("result", call.id), as_text(call.data), call)
    clears = _put_right(run, call, findings, written) if run.state.unresolved and call.outcome == Outcome.OK else ()
    record(run, "tool_result", findings, clears, call=call)
    return findings


async def _written_by(run: Run, call: CallRecord) -> list[str]:
    if not ({"write", "exec"} & {*call.effects} and run.verifier.covering("file")):
        return []
    named = call.paths if "write" in call.effects and call.outcome == Outcome.OK else ()
    log = run.session.service(CHANGES)
    return _watched(run, (*named, *(await log.made_by(call.key) if log else ())))


def _put_right(run: Run, call: CallRecord, findings: list[Finding], written: list[str]) -> list[Finding]:
    """The standing failures that this call makes good."""
    stage = run.state.stage
    failing = {(finding.rule, finding.subject) for finding in findings if finding.failed}
    passing = {(finding.rule, finding.subject) for finding in findings if finding.status == "pass"} - failing
    # A fallback stands in for the tool that failed.
    earlier_tries = () if failing else stage.plan_calls.get(call.position or "", ())
    is_pipeline = call.position is not None and not stage.plan

    def is_put_right(old: Finding) -> bool:
        if any(old is finding for earlier in earlier_tries for finding in earlier.findings):
            return True
        if old.on == "file":
            return old.subject in written and (old.rule, old.subject) not in failing
        # Within a turn, one step of a pipeline cannot make up for another.
        if old.on != "tool_result" or old.step >= call.step or (is_pipeline and old.step):
            return False
        is_alternative = call.tool in stage.fallbacks.get(old.tool or "", ()) and old.subject == old.tool
        return (old.rule, call.tool if is_alternative else old.subject) in passing

    return [old for old in run.state.unresolved if old.status == "fail" and is_put_right(old)]


async def check_answer(run: Run) -> None:
    """End the stage if every rule passes and nothing stands unresolved; otherwise send the agent back."""
    state, proposal = run.state, run.state.stage.proposal
    assert proposal
    await run.journal.commit()
    so_far = await record_so_far(run, look_again=True)
    findings = await _check_files_again(run, so_far)
    findings += await run.verifier.check(Check("answer", proposal["answer"], data=plain(proposal["data"]), **so_far))
    # A failure from an earlier turn stands only while its rule does.
    binding = {rule.name for verifier in run.verifiers.values() for rule in verifier if rule.level == "fail"}
    lapsed = [old for old in state.unresolved if not old.step and old.rule not in binding]
    if standing := _standing(run, lapsed):
        findings.append(Finding("unresolved", "answer", "fail", f"Put this right first. {standing}", step=state.steps))
    about = ("answer", len(state.events_of(events.ANSWER_PROPOSED)))
    await _put_to_human(run, findings, about, proposal["answer"])

    failing = {(finding.rule, finding.subject) for finding in findings if finding.failed}
    mended = [
        old for old in state.unresolved if old.on in ("answer", "file") and (old.rule, old.subject) not in failing
    ]
    record(run, "answer", findings, [*mended, *lapsed])
    if not failing:
        await run.journal.commit()  # which brings in what was posted while the rules ran
        if not (state.abort or (state.inbox and run.bound.model)):
            run.journal.add(events.STAGE_ENDED, events.StageEnded(agent=run.bound.agent.name))
    elif run.bound.model:
        # Told to answer again, a small model does only that, and makes no call.
        next_step = "" if run.bound.lean else "\nFix this, then answer again."
        feedback = f"Your answer was not accepted.\n{list_failures(findings)}{next_step}"
        run.journal.add(events.MESSAGE, events.MessageAdded(source="feedback", text=run.session.bounded(feedback)))
    else:
        raise failed(findings)


async def _check_files_again(run: Run, so_far: _Record) -> list[Finding]:
    """Something else may have mended or broken a file since it was written. Only what is news is returned."""
    state = run.state
    paths = [old.subject for old in state.unresolved if old.on == "file" and old.subject]
    if run.bound is not run.agents[-1]:
        paths += (path for call in state.stage.calls if "write" in call.effects for path in call.paths)
    else:  # whoever ends the run answers for all of it, as a child does for its own calls
        paths += state.written
        paths += (change.path for change in so_far["changes"] if not run.parent)
    seen = {(finding.rule, finding.subject) for finding in state.findings if finding.on == "file"}
    findings = await _check_files(run, _watched(run, paths), so_far)
    return [finding for finding in findings if finding.failed or (finding.rule, finding.subject) not in seen]


def _standing(run: Run, lapsed: list[Finding]) -> str:
    results = (old for old in run.state.unresolved if old.on == "tool_result" and old not in lapsed)
    unfinished = (child for child in run.state.children.values() if child["status"] in UNFINISHED_STATUSES)
    lines = [f"{old.tool} has yet to pass {old}" for old in results]
    lines += (f"Child {child['session']} has not finished." for child in unfinished)
    return " ".join(dict.fromkeys(lines[-_LISTED:]))


def counts_as_verified(rules: Iterable[Rule], findings: Iterable[Finding]) -> bool:
    """Whether one of the rules has examined the outcome and passed, and none that applied was left `unchecked`."""
    evidence = {rule.name for rule in rules if rule.verifies}
    of_outcome = [each for each in findings if each.on in ("tool_result", "file", "answer")]
    last_step = {(each.rule, each.subject): each.step for each in of_outcome}
    latest = [each for each in of_outcome if each.step == last_step[each.rule, each.subject]]
    if any(each.status == "unchecked" for each in latest):
        return False
    return any(each.status == "pass" and each.rule in evidence for each in latest)


def is_verified(run: Run) -> bool:
    """`counts_as_verified`, for the rules of all the run's agents and the findings of its current attempt."""
    rules = (rule for verifier in run.verifiers.values() for rule in verifier)
    return counts_as_verified(rules, run.state.findings[run.state.findings_before_attempt :])


def _watched(run: Run, paths: Iterable[str]) -> list[str]:
    return [path for path in dict.fromkeys(paths) if run.verifier.covering("file", path) and run.session.files]


async def _check_files(run: Run, paths: Sequence[str], so_far: _Record) -> list[Finding]:
    findings: list[Finding] = []
    for path in paths:
        assert run.session.files
        try:
            content = await in_thread(run.session.files.read, path)
        except (FileNotFoundError, IsADirectoryError):
            continue
        except OSError as error:
            findings.append(Finding("files", "file", "unchecked", str(error), subject=path, step=run.state.steps))
        else:
            findings += await run.verifier.check(Check.of_file(path, content, **so_far))
    return findings


async def _put_to_human(
    run: Run, findings: list[Finding], about: human.About, preview: str, call: CallRecord | None = None
) -> None:
    """Turn each `Ask` into a pass or a failure. Nobody is asked about what has failed anyway."""
    human.fail_if_nobody_may_be_asked(run, findings)
    fields = {"tool": call.tool, "arguments": call.arguments} if call else {}
    for finding in [finding for finding in findings if finding.status == "ask"]:
        if any(each.failed for each in findings):
            findings.remove(finding)
            continue
        decision = await human.ask_for_rule(run, about, finding, preview=preview[:_PREVIEW_CHARACTERS], **fields)
        finding.status, word = ("pass", "approved") if decision.approved else ("fail", "refused")
        finding.approved = decision.approved
        finding.message = f"{finding.message} A human {word} this. {decision.note}".strip()
