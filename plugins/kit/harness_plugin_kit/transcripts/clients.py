"""The session logs of Claude Code, Codex and Gemini CLI, under our names for their tools."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness_host import Message, ToolCall, to_json
from harness_plugin_kit.transcripts.messages import CHILD, Transcript, add_message, result_of, text_of

_OUR_NAMES = {
    "shell": ("Bash", "PowerShell", "exec_command", "shell_command", "shell", "run_shell_command"),
    "read_file": ("Read", "read_file"),
    "write_file": ("Write", "write_file"),
    "edit_file": ("Edit", "MultiEdit", "NotebookEdit", "replace"),
    "list_files": ("Glob", "glob", "list_directory"),
    "search_files": ("Grep", "grep_search", "search_file_content"),
    "web_fetch": ("WebFetch",),
}
_TOOLS = {theirs: ours for ours, names in _OUR_NAMES.items() for theirs in names}
_OUR_ARGUMENTS = {
    "command": ("cmd",),
    "path": ("file_path", "dir_path", "notebook_path"),
    "old": ("old_string",),
    "new": ("new_string", "new_source"),
}
_ARGUMENTS = {theirs: ours for ours, names in _OUR_ARGUMENTS.items() for theirs in names}
_PATCHED_FILE = re.compile(r"(?ms)^\*\*\* (Add|Update|Delete) File: ([^\n]+)$(.*?)(?=^\*\*\* \w+ File: |\Z)")
# What the clients themselves write in the user's place.
_NOT_THE_USERS = re.compile(
    r"\s*(<(hook_prompt|hook_context|environment_context|user_instructions|session_context|system-reminder|turn_aborted"
    r"|task-notification|local-command-\w+)\b|# AGENTS\.md instructions|\[Request interrupted)"
)
_EXIT_CODE = re.compile(r"\AExit code:? (-?\d+)|^(?:Exit Code:|Process exited with code) (-?\d+)$", re.M)


class Log:
    """Collects the lines of one session's log."""

    def __init__(self, name: str) -> None:
        self._run = Transcript(name)
        self._is_a_clients = False
        self._gemini: dict[str, Transcript] = {}  # by id, since a message is written again as it changes
        self._exit_codes: dict[str, int] = {}
        self._workspace = ""

    def add(self, line: dict[str, Any]) -> None:
        """Take one line, of whichever client. A line that is a bare message is taken too."""
        kind = line.get("type")
        if "role" in line:
            return add_message(self._run, line)
        self._is_a_clients = True
        self._workspace = self._workspace or (line["payload"] if kind == "session_meta" else line).get("cwd") or ""
        if kind in ("user", "assistant") and "message" in line:
            by_client = line.get("isMeta") or line.get("isCompactSummary")
            source = CHILD if line.get("isSidechain") else "feedback" if by_client else None
            add_message(self._run, {"role": kind, **line["message"]}, source)
        elif kind in ("user", "gemini") and "id" in line:
            add_gemini_message(message := Transcript(""), line)
            self._gemini[line["id"]] = message
        elif kind == "response_item":
            self._add_codex_item(line["payload"])
        elif kind == "event_msg" and (item := line["payload"].get("item") or {}).get("exit_code") is not None:
            self._exit_codes[item["id"]] = item["exit_code"]
        return None

    def _add_codex_item(self, item: dict[str, Any]) -> None:
        kind = item.get("type")
        if kind == "message":
            add_message(self._run, item)
        elif kind in ("function_call", "custom_tool_call"):
            arguments = item.get("arguments") if kind == "function_call" else {"command": item["input"]}
            self._run.messages.append(
                Message("assistant", "", (ToolCall.parse(item["name"], arguments, item["call_id"]),))
            )
        elif kind in ("function_call_output", "custom_tool_call_output"):
            self._run.messages.append(result_of(item["call_id"], item.get("output")))

    def transcript(self) -> Transcript:
        """The run that the lines make up."""
        self._run.messages += (message for each in self._gemini.values() for message in each.messages)
        return in_our_terms(self._run, self._exit_codes, self._workspace) if self._is_a_clients else self._run


def add_gemini_message(run: Transcript, message: dict[str, Any]) -> None:
    """Add one of Gemini CLI's messages, which holds its calls' results too."""
    kind, text, calls = message.get("type"), text_of(message.get("content")), message.get("toolCalls") or ()
    if kind == "user" and text:
        run.messages.append(Message("user", text))
    elif kind == "gemini" and (text or calls):
        made = tuple(_renamed(ToolCall.parse(call["name"], call.get("args"), call["id"])) for call in calls)
        run.messages.append(Message("assistant", text, made))
        for call in (call for call in calls if call.get("result") is not None):
            run.messages.append(result_of(call["id"], _gemini_result(call["result"]), call.get("status") != "success"))


def _gemini_result(result: Any) -> Any:
    for part in result if isinstance(result, list) else ():
        if isinstance(part, dict) and (response := part.get("functionResponse", {}).get("response")):
            return response.get("output", response.get("error", response))
    return result


def _renamed(call: ToolCall) -> ToolCall:
    """A client's call under the names of our standard tool and its arguments, if we have such a tool."""
    if not (name := _TOOLS.get(call.name)):
        return call
    arguments = {_ARGUMENTS.get(key, key): value for key, value in call.arguments.items()}
    if isinstance(words := arguments.get("command"), list):
        is_script = len(words) == 3 and words[1] in ("-c", "-lc")
        arguments["command"] = words[2] if is_script else shlex.join(map(str, words))
    return replace(call, name=name, arguments=arguments)


def _our_calls(call: ToolCall, workspace: str) -> Iterator[ToolCall]:
    """A patch or a list of edits is several calls, as in `harness hook`. Paths start from the workspace."""
    parts = [call]
    if call.name == "apply_patch":
        parts = list(_patched(str(call.arguments.get("command") or call.arguments.get("input")))) or parts
    elif call.name == "MultiEdit":
        shared = {key: value for key, value in call.arguments.items() if key != "edits"}
        parts = [ToolCall(call.name, shared | edit) for edit in call.arguments.get("edits") or [{}]]
    for number, part in enumerate(map(_renamed, parts)):
        arguments = part.arguments
        if workspace and isinstance(path := arguments.get("path"), str):
            arguments = arguments | {"path": path.removeprefix(f"{workspace}/")}
        yield replace(part, arguments=arguments, id=f"{call.id}#{number}" if number else call.id)


def _patched(patch: str) -> Iterator[ToolCall]:
    for verb, path, body in _PATCHED_FILE.findall(patch):
        lines, place = body.splitlines(keepends=True), {"path": path.strip()}
        old, new = ("".join(line[1:] for line in lines if line.startswith(signs)) for signs in ((" ", "-"), (" ", "+")))
        moved = re.search(r"(?m)^\*\*\* Move to: (.+)", body)
        if verb == "Update":
            yield ToolCall("edit_file", place | {"old": old, "new": new})
        if verb == "Add" or moved:
            yield ToolCall("write_file", {"path": (moved[1] if moved else path).strip(), "content": new})
        if verb == "Delete" or moved:
            yield ToolCall("delete_file", place)


def in_our_terms(run: Transcript, exit_codes: dict[str, int], workspace: str = "") -> Transcript:
    """Rename a client's tools, give its commands' results our form, and mark what it wrote in the user's place."""
    ours: dict[str | None, list[ToolCall]] = {}  # by the id of the client's call
    given, run.messages = run.messages, []
    for message in given:
        if message.calls:
            ours |= {call.id: list(_our_calls(call, workspace)) for call in message.calls}
            message = replace(message, calls=tuple(part for call in message.calls for part in ours[call.id]))
        elif message.role == "user" and not message.source and _NOT_THE_USERS.match(message.text):
            message = replace(message, source="note")
        elif message.role == "tool" and (parts := ours.get(message.call_id)):
            if parts[0].name == "shell":
                message = _command_result(message, exit_codes.get(message.call_id or ""))
            run.messages += (replace(message, call_id=part.id) for part in parts)
            continue
        run.messages.append(message)
    return run


def _command_result(message: Message, exit_code: int | None) -> Message:
    """As with our shell tool, a command that ran is a call that succeeded, whatever its exit code."""
    if exit_code is None and (said := _EXIT_CODE.search(message.text)):
        exit_code = int(said[1] or said[2])
    if exit_code is None and message.is_error:
        return message
    return replace(message, text=to_json({"exit_code": exit_code or 0, "output": message.text}), is_error=False)
