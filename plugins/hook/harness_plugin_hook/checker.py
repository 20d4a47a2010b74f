"""Applies the rules to a task, a call, a result or an answer, and journals what they said."""

import json
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness_host import (
    CHANGES,
    Action,
    CallRecord,
    Check,
    Finding,
    History,
    Outcome,
    PastCall,
    Profile,
    Rule,
    RuleEngine,
    Session,
    SessionHistory,
    TermReason,
    Verifier,
    counts_as_verified,
    digest,
    events,
)
from harness_host.other_agents import Call
from harness_plugin_hook.findings import decided, failures_in, subjects_of
from harness_plugin_hook.journal import ANSWERED, CAUGHT_UP, ECHOED, Journal
from harness_plugin_hook.live import live_session
from harness_plugin_hook.payloads import FILE_WRITERS, HookError, Payload
from harness_plugin_hook.quick import Reply, refusal_of_call
from harness_plugin_hook.summaries import applies_at_once


class Checker:
    """Applies the rules to the events of one session."""

    def __init__(self, profile: Profile, verifier: Verifier, journal: Journal, session: str) -> None:
        self._profile, self._verifier, self._journal, self._session = profile, verifier, journal, session
        self._state, self._workspace = journal.state, profile.workspace
        self._at_once = RuleEngine(filter(applies_at_once, verifier), timeout=profile.settings.limits.tool_seconds)

    async def catch_up(self, client: str, backlog: Sequence[Path]) -> None:
        """Journal the events that were answered quickly, but for those that a killed process had journaled."""
        journal = self._journal
        done = {name for event in self._state.events_of(CAUGHT_UP)[-1:] for name in event.data["files"]}
        if backlog and not self._state.turn:  # the store was changed or emptied within the turn
            await self._start_turn("")
        for file in (file for file in backlog if file.name not in done):
            try:
                event = json.loads(file.read_bytes())
            except ValueError:
                raise HookError(f"The record of an earlier call is damaged. To go on, delete {file}.") from None
            payload, journal.now = Payload(client, event["fields"]), event["time"]
            findings = [Finding(rule, "tool_call", "fail", message) for rule, message in event["objections"]]
            for call in payload.calls(self._workspace):
                if payload.kind == "call":
                    self._record_call(
                        call, [replace(each, subject=call.tool, tool=call.tool) for each in findings], bool(findings)
                    )
                else:
                    journal.settle(self._record_result(call, payload))
        journal.now = None
        if backlog:
            journal.add(CAUGHT_UP, {"files": [file.name for file in backlog]})

    async def reply_to(self, payload: Payload) -> Reply:
        """Judge and journal the event."""
        is_open = self._state.status == "running"
        if payload.kind == "task":
            return await self._on_task(payload, is_open)
        if payload.kind == "end":
            if is_open:
                self._journal.end_turn("interrupted", "interrupted", "The client ended before an answer was accepted.")
            return Reply()
        if not is_open:  # the hook was installed in the middle of a turn, or the agent went on after its answer
            await self._start_turn(self._state.last_user_message)
        if payload.kind == "answer":
            return await self._on_answer(payload)
        calls = payload.calls(self._workspace)
        if payload.kind == "call":
            return await self._on_calls(calls)
        feedback = [await self._on_result(call, payload) for call in calls]
        return Reply("\n".join(filter(None, feedback)))

    @asynccontextmanager
    async def _live(self) -> AsyncIterator[Session]:
        await self._journal.save()
        async with live_session(self._profile, self._session) as session:
            yield session

    # Tasks

    async def _start_turn(self, task: str) -> None:
        self._journal.start_turn(task, (rule.name for rule in self._verifier))
        async with self._live() as session:
            log: Any = session.service(CHANGES)
            if hasattr(log, "before_call"):  # the baseline, against which the answer's changes are found
                await log.before_call("turn")
                await log.after_call("turn")

    async def _on_task(self, payload: Payload, is_open: bool) -> Reply:
        journal = self._journal
        if payload.client == "gemini" and is_open and self._awaits_echo():
            journal.add(ECHOED, {})
            return Reply()
        if not is_open:
            await self._start_turn(payload.text)
        async with self._live() as session:
            findings = decided(
                await _rules_of(session).check(Check("task", payload.text, session=session, history=session.history))
            )
        failures = failures_in(findings)
        if not is_open:
            journal.record("task", findings)
            if failures:
                journal.end_turn("failed", "verification_failed", failures)
        elif not failures:
            journal.close_calls()
            journal.join_turn(payload.text)
        return Reply(failures and f"The task was refused.\n{failures}")

    def _awaits_echo(self) -> bool:
        """Gemini CLI reports our feedback as a task, which must not pass for the user's words."""
        time, message = self._state.transcript[-1]
        return message.source == "feedback" and all(each.time < time for each in self._state.events_of(ECHOED)[-1:])

    # Calls

    def _action(self, call: Call) -> Action:
        path = call.arguments.get("path") if call.tool in (*FILE_WRITERS, "read_file") else None
        subjects = [str(call.arguments.get("command"))] if call.tool == "shell" else []
        return replace(
            self._verifier.action_of(call.tool), paths=[path] if isinstance(path, str) else [], subjects=subjects
        )

    async def _on_calls(self, calls: Sequence[Call]) -> Reply:
        """The calls of one patch run together, so one that is refused stops them all."""
        said: list[list[Finding]] = []
        async with AsyncExitStack() as stack:
            rules = {rule for call in calls for rule in self._at_once.covering("tool_call", call.tool)}
            needs_session = any(rule.needs_session or hasattr(rule, "claim") for rule in rules)
            session = await stack.enter_async_context(self._live()) if needs_session else None
            history: History = SessionHistory(self._state)
            for call in calls:
                one = Check("tool_call", call.arguments, *call, self._action(call), session=session, history=history)
                said.append(decided(await self._at_once.check(one)))
                earlier = [*history.calls(), PastCall(*call, ok=None)]
                history = History(earlier, history.messages, history.last_user_message)
            if session and not any(finding.failed for findings in said for finding in findings):
                said[-1] += await _claim(rules, said, session)
        objections = [str(finding) for findings in said for finding in findings if finding.failed]
        for call, findings in zip(calls, said, strict=True):
            self._record_call(call, findings, bool(objections))
        return refusal_of_call(objections)

    def _record_call(self, call: Call, findings: Sequence[Finding], is_refused: bool) -> None:
        journal = self._journal
        record = journal.propose(call)
        journal.record("tool_call", [each for each in findings if each.status != "pass"], call=record)
        if is_refused:
            journal.finish(record, "blocked", f"The call was refused.\n{failures_in(findings)}")
            journal.settle(record)
        else:
            journal.start(record, self._action(call))

    def _record_result(self, call: Call, payload: Payload) -> CallRecord:
        if not (record := self._journal.running(call)):
            self._journal.start(record := self._journal.propose(call), self._action(call))
        is_ok, value = payload.result(call.tool)
        self._journal.finish(record, "ok" if is_ok else "failed", value)
        return record

    async def _on_result(self, call: Call, payload: Payload) -> str:
        record, findings = self._record_result(call, payload), list[Finding]()
        if record.outcome == Outcome.OK:
            history = SessionHistory(self._state, without=record)
            findings += await self._at_once.check(
                Check("tool_result", record.data, *call, record.action, history=history)
            )
            written = record.paths if call.tool in FILE_WRITERS else ()
            findings += await self._check_files(self._at_once, written, history=history)
        findings = decided(findings)
        passing = subjects_of(each for each in findings if each.status == "pass") - subjects_of(
            each for each in findings if each.failed
        )
        clears = [old for old in self._state.unresolved if (old.rule, old.subject) in passing]
        self._journal.record("tool_result", findings, clears, record)
        failures = failures_in(findings)
        feedback = failures and f"This failed a check, and must be put right before you finish.\n{failures}"
        self._journal.settle(record, feedback)
        return feedback

    async def _check_files(self, rules: RuleEngine, paths: Iterable[str], **record: Any) -> list[Finding]:
        findings: list[Finding] = []
        # A command may have written a file of any size, and the session's store refuses one that is too large.
        store = record["session"].files if "session" in record else None
        for path in dict.fromkeys(paths):
            file = (self._workspace / path).resolve()
            if rules.covering("file", path) and file.is_relative_to(self._workspace) and file.is_file():
                try:
                    content = store.read(path) if store else file.read_bytes()
                except OSError as error:
                    findings.append(Finding("files", "file", "unchecked", str(error), subject=path))
                else:
                    findings += await rules.check(Check.of_file(path, content, **record))
        return findings

    # Answers

    async def _on_answer(self, payload: Payload) -> Reply:
        journal, state, text = self._journal, self._state, self._latest_answer(payload)
        journal.close_calls()
        if state.abort:  # asked for with `harness abort` or in the console
            journal.end_turn("stopped", TermReason.EXPLICIT_ABORT, state.abort["detail"])
            return Reply(stop=state.abort["detail"])
        journal.reply(text)
        journal.add(events.ANSWER_PROPOSED, {"answer": text, "data": text})
        async with self._live() as session:
            rules, log = _rules_of(session), session.service(CHANGES)
            changes = await log.since_completed(look_again=True) if log else ()
            record: dict[str, Any] = {"session": session, "history": session.history, "changes": changes}
            findings = await self._check_files(rules, [*state.written, *(each.path for each in changes)], **record)
            findings += await self._check_latest_results(rules, record)
            findings += await rules.check(Check("answer", text, data=text, **record))
            changed = [{"path": each.path, "kind": each.kind} for each in changes]
        findings = decided(findings)
        at_once = {rule.name for rule in self._at_once if rule.level == "fail"}
        standing = [old for old in state.unresolved if old.on == "tool_result" and old.rule in at_once]
        findings += (Finding("unresolved", "answer", "fail", f"{old.tool} has yet to pass {old}") for old in standing)
        failing = subjects_of(each for each in (*findings, *standing) if each.failed)
        journal.record("answer", findings, [old for old in state.unresolved if (old.rule, old.subject) not in failing])
        if not (failures := failures_in(findings)):
            journal.add(events.STAGE_ENDED, {"agent": payload.client})
            verified = counts_as_verified(rules, state.findings)
            journal.end_turn("completed", "task_complete", verified=verified, changes=changed)
            return Reply()
        sent_back = sum(
            event.data["source"] == "feedback"
            for event in state.events_of(events.MESSAGE)
            if event.time >= state.events_of(events.TURN_STARTED)[-1].time
        )
        if sent_back >= state.config.max_corrections:
            journal.end_turn("failed", "verification_failed", failures, changes=changed)
            return Reply(stop=f"The run has failed its rules. See `harness show {self._session}`.\n{failures}")
        feedback = f"Your answer was not accepted.\n{failures}\nFix this, then answer again."
        journal.add(events.MESSAGE, {"source": "feedback", "text": feedback})
        return Reply(feedback)

    def _latest_answer(self, payload: Payload) -> str:
        """After a correction, Gemini CLI joins all the turn's answers."""
        whole = text = payload.text
        if payload.client == "gemini":
            for last in self._state.events_of(ANSWERED)[-1:] if payload.fields.get("stop_hook_active") else ():
                if digest(whole[: last.data["length"]]) == last.data["digest"]:
                    text = whole[last.data["length"] :].strip() or whole
            self._journal.add(ANSWERED, {"length": len(whole), "digest": digest(whole)})
        return text

    async def _check_latest_results(self, rules: RuleEngine, record: dict[str, Any]) -> list[Finding]:
        """A later result of a tool puts an earlier one right, so live rules need only see the last of each."""
        waiting = RuleEngine(rule for rule in rules if rule.on == "tool_result" and rule.needs_session)
        waiting.judge = rules.judge
        findings: list[Finding] = []
        for call in {call.tool: call for call in self._state.calls if call.outcome == Outcome.OK}.values():
            findings += await waiting.check(
                Check("tool_result", call.data, call.tool, call.arguments, call.action, **record)
            )
        return findings


async def _claim(rules: Iterable[Rule], said: Sequence[Sequence[Finding]], session: Session) -> list[Finding]:
    """Count the calls against each limit that spans sessions. Another session may just have taken the last place."""
    for rule in rules:
        count = sum(any(finding.rule == rule.name for finding in findings) for findings in said)
        if count and hasattr(rule, "claim") and (refusal := await rule.claim(session, count)):
            return [Finding(rule.name, "tool_call", "fail", refusal.message)]
    return []


def _rules_of(session: Session) -> RuleEngine:
    """With the providers' rules, and with the plugins' middleware around each."""
    rules = session.agents[0].rules
    return rules if isinstance(rules, RuleEngine) else RuleEngine(rules)
