"""The rule that an agent does not stop before it has begun, as weak models do."""

import re
from collections.abc import Iterator, Sequence

from harness_host import CHANGES, Check, History, Message, Outcome, shorten
from harness_plugin_claims import record, wording
from harness_plugin_claims.already_so import is_already_so
from harness_plugin_claims.contradictions import AnswerRule
from harness_plugin_claims.evidence import failing_tests

_OR_GIVE_UP = "If the task cannot be done, say so."
_REFUSALS = ("The call was refused", "A human denied")


def _example(task: str, answer: str) -> Check:
    return Check("answer", answer, history=History.from_messages([Message("user", task)]))


class WorkFinished(AnswerRule):
    """The agent does not end on an announcement or a failed edit, or leave the task's file or tests as they were."""

    name = "work_finished"
    passes = [_example("Plan the fix.", "First I will read the code."), _example("Fix a.py.", "Which bug do you mean?")]
    fails = [_example("Fix the bug.", "I will now read the code."), _example("Fix a.py.", "Done.")]

    def objections(self, check: Check) -> Iterator[str]:
        answer, task = str(check.value), check.history.last_user_message
        if record.overlooks_its_tools(check.session, answer) and not record.is_planning(check.history):
            yield f"You can reach the files, through your tools. Call one now. {_OR_GIVE_UP}"
            return
        if _made_only_invalid_calls(check):
            yield f"None of your calls has worked. Call the tool again, as its error says. {_OR_GIVE_UP}"
            return
        # A small model ends many an unfinished answer with "please provide more details".
        asks = wording.asks_the_user(answer) and ("?" in answer or not _left_unchanged(check, task))
        if asks or wording.asks_for_words(task) or wording.admits_defeat(answer, task):
            return
        if (session := check.session) and session.has_model and session.tools.keys() <= {"give_up", "read_result"}:
            return  # it has nothing to act with
        if record.is_planning(check.history):
            return
        turn = record.this_turn(check)
        if action := _announcement(answer, task):
            yield f'You ended with "{shorten(action, 120)}", but made no call. Call the tool now. {_OR_GIVE_UP}'
        elif (error := _failed_edit(check, turn)) and not is_already_so(check):
            yield f"Your last edit failed, so nothing has changed: {error} Read the file and try again. {_OR_GIVE_UP}"
        elif path := _untouched_file(check, turn, task):
            yield f"The task names {path}, but you have neither read nor written it. Do that with a tool. {_OR_GIVE_UP}"
        elif _left_unchanged(check, task):
            yield "No file has changed: an answer cannot change one. Call write_file or edit_file now."
        elif wording.asks_for_passing_tests(task) and (failing := failing_tests(check)):
            if check.session and check.session.lean:  # a small model would take the way out, and explain the fix
                yield f"The task asks for passing tests. {failing} Fix the code that they test."
            elif not wording.admits_failing_tests(answer):
                yield f"The task asks for passing tests. {failing} Fix the code, or say that they still fail and why."


def _announcement(answer: str, task: str) -> str | None:
    # "I'll write a function:" and its code is a whole answer, unless the code was meant for a file or a tool.
    action = wording.announced_action(answer)
    if action and answer.rstrip().endswith("```"):
        return action if wording.files_to_work_on(task) or re.search(r"\b(?:run|execute|tool|call)\b", action) else None
    return action


def _made_only_invalid_calls(check: Check) -> bool:
    """A small model stops at the error of a call with a wrong argument, and does not try again."""
    calls = check.session.state.calls if check.session and check.session.lean else ()
    return bool(calls) and all(call.outcome == Outcome.INVALID for call in calls)


def _left_unchanged(check: Check, task: str) -> bool:
    """A small model shows the new text in its answer, or wrongly says that none is needed. A large one is believed."""
    if not (check.session and check.session.lean) or _changed_a_text(check, task) or is_already_so(check):
        return False
    was_refused = any(each.text.startswith(_REFUSALS) for each in record.this_turn(check) if each.role == "tool")
    is_for_files = wording.orders_change(task, wording.ANY_WRITING) and re.search(wording.FILE, task)
    others = [call for call in record.possible_writers(check) if call.tool not in ("shell", *record.FILE_WRITERS)]
    return bool(is_for_files and check.session.service(CHANGES)) and not (was_refused or others)


def _changed_a_text(check: Check, task: str) -> bool:
    """A small model writes a file back as it was, apart from its blank lines."""
    if re.search(r"(?i)\b(?:blank|empty|new ?line|line (?:end|break)|white ?space|spacing|(?:re)?format|pep)", task):
        return bool(check.changes)
    return any(None in (each.old, each.new) or _filled(each.old) != _filled(each.new) for each in check.changes)


def _filled(content: bytes | None) -> list[bytes]:
    return [line for line in (content or b"").splitlines() if line]


def _failed_edit(check: Check, turn: Sequence[Message]) -> str | None:
    """The error of the turn's last call, if that was an edit and none has worked. A refusal is not the agent's slip."""
    edits = {call.id for message in turn for call in message.calls if call.name in record.FILE_WRITERS}
    results = [message for message in turn if message.role == "tool"]
    if check.changes or not results or results[-1].call_id not in edits or results[-1].text.startswith(_REFUSALS):
        return None
    has_worked = any(each.call_id in edits and not each.is_error for each in results)
    return None if has_worked else shorten(results[-1].text, 300)


def _untouched_file(check: Check, turn: Sequence[Message], task: str) -> str | None:
    """A file that the task names, if the agent has seen none of those."""
    if not (named := wording.files_to_work_on(task)) or check.changes:
        return None
    if any(call.tool not in record.FILE_WRITERS for call in record.possible_writers(check)):
        return None  # a command or another tool may have read it
    for message in check.history.messages:
        was_supplied = message.role == "user" and message.source not in ("feedback", "note")
        seen = [call.arguments for call in message.calls], message.text.removeprefix(task) if was_supplied else ""
        if any(record.mentions(seen, path) for path in named) or message.documents or message.images:
            return None
    if "```" in task or any(call.name == "search_files" for message in turn for call in message.calls):
        return None  # the content was pasted, or searched
    for path in named:
        verbs = "read|open|fix|edit|update|summari[sz]e|create|write|save|append"
        is_ordered = re.search(rf"(?i)\b(?:{verbs})\b[^.\n]{{0,60}}{re.escape(path)}", task)
        found = record.exists(check, path)
        if found or (is_ordered and (found is False or not check.session)):
            return path
    return None
