"""The rule that an answer claims nothing which the record plainly contradicts."""

import re
from collections.abc import Iterator, Sequence

from harness_host import Check, Fail, History, Message, PastCall, Rule, shorten
from harness_plugin_claims import record, wording
from harness_plugin_claims.evidence import LAST, failing_tests, findings_so_far


class AnswerRule(Rule):
    """A rule on a model's last words. It leaves a finding only when it objects, since its silence proves nothing."""

    on, root_only, verifies, priority = "answer", True, False, LAST

    def fits(self, check: Check) -> bool:
        is_pipeline = check.session and not check.session.has_model and not check.history.messages
        return not is_pipeline and any(self.objections(check))

    def check(self, check: Check) -> list[Fail]:
        return [Fail(each) for each in self.objections(check)]

    def objections(self, check: Check) -> Iterator[str]:
        """What is wrong with the answer, in words for the model."""
        raise NotImplementedError


class ClaimsHold(AnswerRule):
    """A file said to be written was written, and tests said to pass were run and passed."""

    name = "claims_hold"
    passes = [
        "The tests should pass now, but I did not run them.",
        Check("answer", "I created NOTES.md.", history=History([PastCall("write_file", {"path": "NOTES.md"})])),
    ]
    fails = ["I created NOTES.md with the summary.", "I fixed it and all tests pass."]

    def objections(self, check: Check) -> Iterator[str]:
        answer, task = str(check.value), check.history.last_user_message
        if wording.asks_for_words(task) and not re.search(r"\bI(?:'ve| have)? (?:created|wrote|written|saved)", answer):
            return
        unwritten = [path for path in wording.files_said_written(answer) if not _may_have_written(check, path)]
        for path in unwritten:
            yield f"You say that you wrote {path}, but no call did. Write it with a tool, or correct your answer."
        if not unwritten and _claims_missing_change(check, answer, task):
            yield "You say that the work is done, but no file changed. Do it with a tool, or correct your answer."
        if wording.says_tests_pass(answer) and (reason := _against_tests(check)):
            yield f"You say that the tests pass, but {reason}. Run them, and report what happens."


def _may_have_written(check: Check, path: str) -> bool:
    if any(record.mentions(change.path, path) for change in check.changes):
        return True
    writers = record.possible_writers(check)
    if any(record.mentions(call.arguments.get("path"), path) for call in writers if call.tool in record.FILE_WRITERS):
        return True
    others = [call for call in writers if call.tool not in record.FILE_WRITERS]
    if record.exists(check, path) is False and all(call.tool == "shell" for call in others):
        # It may be in another folder, or have been removed since, but then a command that worked has named it.
        return any(
            record.mentions([call.arguments, call.result], path) and not record.has_failed(call) for call in others
        )
    return any(
        not all(re.search(record.TEST_COMMAND, each) for each in record.commands_of(call) or [""]) for call in others
    )


def _claims_missing_change(check: Check, answer: str, task: str) -> bool:
    """Only where the work is on files: "I fixed the grammar" may be true of the answer's own text."""
    says_changed = wording.says_changed(answer)
    if not (says_changed or wording.says_done(answer)) or check.changes:
        return False
    turn = record.this_turn(check)
    if record.possible_writers(check) and not _only_read_since_an_earlier_turn(check, turn):
        return False
    if any(message.is_error for message in turn):  # after a refusal, "Done." may only mean that it has stopped
        return says_changed and any(call.name in record.FILE_WRITERS for message in turn for call in message.calls)
    named = wording.files_to_work_on(task)
    return wording.orders_change(task) and any(record.exists(check, path) is not False for path in named)


def _only_read_since_an_earlier_turn(check: Check, turn: Sequence[Message]) -> bool:
    """What an earlier turn wrote does not carry out this turn's order."""
    calls = (PastCall(call.name, call.arguments) for message in turn for call in message.calls)
    return len(turn) < len(check.history.messages) and all(record.only_looks(call, check) for call in calls)


def _against_tests(check: Check) -> str | None:
    """Why the record does not show that the tests pass, as the end of a sentence."""
    of_rules = [each for each in findings_so_far(check) if re.match(r"tests_pass|check\b", each.rule)]
    if any(each.status == "pass" and not _has_doubts(each.rule, check) for each in of_rules):
        return None
    running = [call for call in check.history.calls() if record.may_run_code(call, check)]
    own_runs = [call for call in running if record.runs_tests(call)]
    # The agent may mean the few tests that it ran, so its own passing run is believed.
    if (not own_runs or record.has_failed(own_runs[-1])) and (message := failing_tests(check)):
        return f"some fail. {message.rstrip('.')}"
    if not running:
        was_shown = any(re.search(r"\b\d+ pass|\bPASS(?:ED)?\b", each.text) for each in _given(check))
        return None if was_shown else "you have not run them"
    if record.runs_tests(last := running[-1]) and record.has_failed(last):
        return f"their last run, `{shorten(str(last.arguments['command']), 80)}`, failed"
    return None


def _has_doubts(rule: str, check: Check) -> bool:
    return any(each.rule == rule and each.status != "pass" for each in findings_so_far(check))


def _given(check: Check) -> Iterator[Message]:
    """What the user wrote and tools returned: an answer may report on a log of someone else's run."""
    return (
        each for each in check.history.messages if each.role != "assistant" and each.source not in ("feedback", "note")
    )
