"""The session logs of Claude Code, Codex and Gemini CLI, under our names for their tools."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness_host import Message, ToolCall, to_json
from harness_host.other_agents import command_output, our_calls, tool_output
from harness_plugin_kit.transcripts.messages import CHILD, Transcript, add_message, result_of, text_of

# What the clients themselves write in the user's place.
_NOT_THE_USERS = re.compile(
    r"\s*(<(hook_prompt|hook_context|environment_context|user_instructions|session_context|system-reminder|turn_aborted"
    r"|task-notification|local-command-\w+)\b|# AGENTS\.md instructions|\[Request interrupted)"
)
# Codex's log has these lines before a command's output. Its hooks get the output alone.
_CODEX_HEADER = re.compile(
    r"\A(?:(?:Chunk ID|Wall time|Exit code|Process|Original token|Total output)\b.*\n)+Output:\n?"
)
_CODEX_EXIT_CODE = re.compile(r"^(?:Exit code:|Process exited with code) (-?\d+)$", re.M)


class Log:
    """Collects the lines of one session's log."""

    def __init__(self, name: str) -> None:
        self._run = Transcript(name)
        self._client = ""
        self._gemini: dict[str, Transcript] = {}  # by id, since a message is written again as it changes
        self._exit_codes: dict[str, int] = {}
        self._workspace = ""

    def add(self, line: dict[str, Any]) -> None:
        """Take one line, of whichever client. A line that is a bare message is taken too."""
        kind = line.get("type")
        if "role" in line:
            return add_message(self._run, line)
        self._workspace = self._workspace or (line["payload"] if kind == "session_meta" else line).get("cwd") or ""
        if kind in ("user", "assistant") and "message" in line:
            self._client = "claude"
            by_client = line.get("isMeta") or line.get("isCompactSummary")
            source = CHILD if line.get("isSidechain") else "feedback" if by_client else None
            add_message(self._run, {"role": kind, **line["message"]}, source)
        elif kind in ("user", "gemini") and "id" in line:
            self._client = "gemini"
            add_gemini_message(message := Transcript(""), line)
            self._gemini[line["id"]] = message
        elif kind == "response_item":
            self._client = "codex"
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
        return in_our_terms(self._run, self._client, self._exit_codes, self._workspace) if self._client else self._run


def add_gemini_message(run: Transcript, message: dict[str, Any]) -> None:
    """Add one of Gemini CLI's messages, which holds its calls' results too."""
    kind, text, calls = message.get("type"), text_of(message.get("content")), message.get("toolCalls") or ()
    if kind == "user" and text:
        run.messages.append(Message("user", text))
    elif kind == "gemini" and (text or calls):
        made = tuple(ToolCall.parse(call["name"], call.get("args"), call["id"]) for call in calls)
        run.messages.append(Message("assistant", text, made))
        for call in (call for call in calls if call.get("result") is not None):
            run.messages.append(result_of(call["id"], _gemini_result(call["result"]), call.get("status") != "success"))


def _gemini_result(result: Any) -> Any:
    for part in result if isinstance(result, list) else ():
        if isinstance(part, dict) and (response := part.get("functionResponse", {}).get("response")):
            return response.get("output", response.get("error", response))
    return result


def _our_calls(call: ToolCall, workspace: str) -> Iterator[ToolCall]:
    """One or more calls to our tools, with paths that start from the workspace; or else the call as it is."""
    if not (parts := our_calls(call.name, call.arguments)):
        yield call
    for number, (name, arguments) in enumerate(parts):
        if workspace and isinstance(path := arguments.get("path"), str):
            arguments["path"] = path.removeprefix(f"{workspace}/")
        yield replace(call, name=name, arguments=arguments, id=f"{call.id}#{number}" if number else call.id)


def in_our_terms(run: Transcript, client: str, exit_codes: dict[str, int], workspace: str = "") -> Transcript:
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
            message = replace(message, text=tool_output(client, message.text))
            if parts[0].name == "shell":
                message = _command_result(client, message, exit_codes.get(message.call_id or ""))
            run.messages += (replace(message, call_id=part.id) for part in parts)
            continue
        run.messages.append(message)
    return run


def _command_result(client: str, message: Message, exit_code: int | None) -> Message:
    """As with our shell tool, a command that ran is a call that succeeded, whatever its exit code."""
    stated, output = command_output(client, message.text)
    if client == "codex":
        said = _CODEX_EXIT_CODE.search(message.text)
        stated, output = int(said[1]) if said else None, _CODEX_HEADER.sub("", output)
    exit_code = stated if exit_code is None else exit_code
    if exit_code is None and message.is_error:
        return message
    return replace(message, text=to_json({"exit_code": exit_code or 0, "output": output}), is_error=False)
