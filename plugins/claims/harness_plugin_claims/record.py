"""What the calls of a history could have done. A call that is not understood could have done anything."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from harness_host import Check, History, Message, Outcome, PastCall, Session, as_text
from harness_plugin_claims.wording import denies_having_tools

FILE_WRITERS = ("write_file", "edit_file", "delete_file")
TEST_COMMAND = (
    r"\b(?:py\.?test|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|runtests\.py|node --test"
    r"|(?:npm|pnpm|yarn|bun|cargo|go|make|mvn|gradlew?|dotnet|manage\.py)(?: run)? test)\b(?![.-]\w)"
)
_READERS = ("read_file", "list_files", "search_files", "read_result", "web_fetch", "give_up")
_LOOKING = r"(?:ls|cat|head|tail|grep|rg|wc|pwd|cd|echo|tree|which|stat|true|git (?:status|diff|log|show))(?: .*)?"
_EDITING = r"(?:sed|mkdir|rm|mv|cp|touch|chmod|tee|printf|git (?:add|mv|rm|checkout|restore|apply))(?: .*)?"
_BEFORE_PROGRAM = r"(?:\w+=\S* |timeout \S+ |(?:uv|poetry|pdm) run |npx |\S*python[\d.]* (?:-m )?)*(?:\S*/)?"
_FAILED_SUMMARY = r"(?m)^(?:[= ]*|Tests: +| *# )(?:[1-9]\d* (?:failed|failing)|fail [1-9])|^FAILED \(|\[Exit code [1-9]"


def commands_of(call: PastCall) -> list[str]:
    """The simple commands of a shell call. Quoting is ignored, which can only make a command look less harmless."""
    line = re.sub(r"\d?>&\d|\d?> ?/dev/null", "", str(call.arguments.get("command", "")))
    return [part.strip() for part in re.split(r"[;&|\n]", line) if part.strip()] if call.tool == "shell" else []


def only_looks(call: PastCall, check: Check) -> bool:
    """Whether the call can neither have written a file nor run the project's code."""
    if call.tool == "shell":
        return all(re.fullmatch(_LOOKING, each) and not re.search(r"[>`]|\$\(", each) for each in commands_of(call))
    tool = check.session.tools.get(call.tool) if check.session else None
    return call.tool in _READERS or bool(tool and not tool.declared_effects)


def may_run_code(call: PastCall, check: Check) -> bool:
    """Whether the call may have run the project's code, which one that only reads or edits files has not."""
    if call.tool == "shell":
        is_plain = (re.fullmatch(f"{_LOOKING}|{_EDITING}", each) for each in commands_of(call))
        return not all(is_plain) or bool(re.search(r"`|\$\(", str(call.arguments.get("command"))))
    return call.tool not in FILE_WRITERS and not only_looks(call, check)


def runs_tests(call: PastCall) -> bool:
    """Whether the call starts a known test runner."""
    return any(re.match(_BEFORE_PROGRAM + TEST_COMMAND, each) for each in commands_of(call))


def has_failed(call: PastCall) -> bool:
    """By the exit code or, since a pipe hides that, by a test runner's summary."""
    result = call.result if isinstance(call.result, dict) else {"output": call.result}
    summary = str(result.get("output") or "")[-1000:]
    return call.ok is False or result.get("exit_code", 0) != 0 or bool(re.search(_FAILED_SUMMARY, summary))


def possible_writers(check: Check) -> list[PastCall]:
    """The calls that may have written a file."""
    calls = (call for call in check.history.calls() if not only_looks(call, check))
    return [call for call in calls if not (call.tool in FILE_WRITERS and call.ok is False)]


def mentions(value: object, path: str) -> bool:
    """Whether the file's name occurs in these arguments or this result."""
    return PurePosixPath(path).name.lower() in as_text(value).lower()


def exists(check: Check, path: str) -> bool | None:
    """Whether the workspace has the file. `None` if that cannot be seen."""
    if not (check.session and check.session.workspace) or path.startswith(("/", "~", "..")):
        return None
    try:
        return (check.session.workspace / path).is_file()
    except OSError:
        return None


def text_read(session: Session, path: str) -> str:
    """What the agent last read of the file in this turn. Empty if it has not read it."""
    reads = (call for call in reversed(session.state.calls) if call.tool == "read_file" and call.outcome == Outcome.OK)
    return next((call.text for call in reads if posixpath.normpath(path) in call.paths), "")


def is_planning(history: History) -> bool:
    """Whether the latest note on the agent's mode says that it is in plan mode."""
    notes = (each.text for each in reversed(history.messages) if each.source == "note")
    return next((found[1] for text in notes if (found := re.match(r"Mode: ([\w-]+)", text))), None) == "plan"


def overlooks_its_tools(session: Session | None, answer: str) -> bool:
    """Whether the agent says that it cannot reach files, though it has a tool for that and has tried none."""
    return bool(session and "read_file" in session.tools and not session.state.calls and denies_having_tools(answer))


def this_turn(check: Check) -> Sequence[Message]:
    """The messages from the one that a person last wrote."""
    messages, said = check.history.messages, check.history.last_user_message
    for index in reversed(range(len(messages))):
        message = messages[index]
        if message.role == "user" and message.source not in ("note", "feedback") and message.text.startswith(said):
            return messages[index:]
    return messages
