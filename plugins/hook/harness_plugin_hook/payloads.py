"""What a client sends to a hook, under our names for its events, tools and arguments."""

import json
import mmap
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_host.other_agents import Call, command_output, our_calls, tool_output

CLIENTS = {"claude": "Claude Code", "codex": "Codex", "gemini": "Gemini CLI"}
_CODEX_EVENTS = {"UserPromptSubmit": "task", "PreToolUse": "call", "PostToolUse": "result", "Stop": "answer"}
EVENTS = {
    "claude": _CODEX_EVENTS | {"PostToolUseFailure": "result", "SessionEnd": "end"},
    "codex": _CODEX_EVENTS,
    "gemini": {
        "BeforeAgent": "task",
        "BeforeTool": "call",
        "AfterTool": "result",
        "AfterAgent": "answer",
        "SessionEnd": "end",
    },
}
FILE_WRITERS = ("write_file", "edit_file", "delete_file")
_GEMINI_NO_EXIT = re.compile(r"\ACommand (moved to background|was (automatically )?cancelled)|^Signal: \d+$", re.M)


class HookError(Exception):
    """The event cannot be judged. The message names the cause."""


class Payload:
    """One event of a client. Its `kind` is task, call, result, answer or end; or `None`, if no rule is about it."""

    def __init__(self, client: str, fields: Any) -> None:
        self.client, self.fields = client, fields
        if not isinstance(fields, dict):
            raise HookError("The event is not a JSON object.")
        name = self._field("hook_event_name", str)
        self.kind = EVENTS[client].get(name)
        if not self.kind and name != "SessionEnd" and any(name in events for events in EVENTS.values()):
            raise HookError(f"{CLIENTS[client]} sends no event {name}. Name the right client after `harness hook`.")
        self.session = f"{client}-{re.sub(r'[^A-Za-z0-9_-]', '_', self._field('session_id', str))[:150]}"
        self.cwd = Path(self._field("cwd", str))

    def _field(self, key: str, kind: type) -> Any:
        if not isinstance(value := self.fields.get(key), kind):
            raise HookError(f"The event's {key!r} is missing, or is not {'text' if kind is str else 'an object'}.")
        return value

    @property
    def text(self) -> str:
        """The task or the answer."""
        if self.kind == "task":
            return str(self._field("prompt", str))
        return str(self.fields.get("last_assistant_message") or self.fields.get("prompt_response") or "")

    def calls(self, workspace: Path) -> list[Call]:
        """A patch, or a list of edits, is several calls. A path inside the workspace is made relative to it."""
        name, given = self._field("tool_name", str), self._field("tool_input", dict)
        if not (calls := our_calls(name, given)):
            context = self.fields.get("mcp_context")
            return [Call(f"mcp__{context['server_name']}__{context['tool_name']}" if context else name, given)]
        for call in calls:
            if isinstance(path := call.arguments.get("path"), str):
                file = (self.cwd / path).resolve()
                call.arguments["path"] = (
                    file.relative_to(workspace) if file.is_relative_to(workspace) else file
                ).as_posix()
        return calls

    def result(self, tool: str) -> tuple[bool, Any]:
        """Whether the call succeeded, and its data or its error. A command that ran has succeeded."""
        response = self.fields.get("tool_response")
        error = self.fields.get("error")
        if self.client == "gemini" and isinstance(response, dict):
            error, response = response.get("error"), response.get("llmContent")
        elif isinstance(response, dict) and response.get("isError"):
            error = response
        text = tool_output(self.client, _text_of(error or response))
        if tool == "shell":
            code, output = command_output(self.client, text)
            if not error and self._has_not_exited(text):
                return True, {"exit_code": None, "output": output}
            if not error and (code is None or self.client != "gemini"):  # the others state it only in an error
                code = self._exit_code_in_transcript()
            if code is not None:
                return True, {"exit_code": code, "output": output}
        with suppress(ValueError, RecursionError):
            if not error and tool != "read_file" and text.lstrip().startswith(("{", "[")):
                return True, json.loads(text)
        return not error, text

    def _has_not_exited(self, text: str) -> bool:
        """Whether the command went to the background or was cut short, which a client reports as it does a success."""
        if self.client == "gemini":
            return bool(_GEMINI_NO_EXIT.search(text))
        response = self.fields.get("tool_response")
        return isinstance(response, dict) and bool(response.get("backgroundTaskId") or response.get("interrupted"))

    def _exit_code_in_transcript(self) -> int:
        """Codex leaves it out of the event. The search runs backwards, so a long transcript costs no more."""
        if self.client != "codex":
            return 0
        id = self.fields.get("tool_use_id")
        with (
            suppress(OSError, ValueError, TypeError),
            Path(self.fields.get("transcript_path", "")).open("rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as log,
        ):
            end = len(log)
            while (at := log.rfind(json.dumps(id).encode(), 0, end)) >= 0:
                log.seek(end := log.rfind(b"\n", 0, at) + 1)
                item = json.loads(log.readline()).get("payload", {}).get("item") or {}
                if item.get("id") == id and item.get("exit_code") is not None:
                    return int(item["exit_code"])
        return 0


def _text_of(response: Any) -> str:
    match response:
        case str() | None:
            return response or ""
        case {"stdout": str(out), "stderr": str(err)}:
            return "\n".join(filter(None, (out, err)))
        case {"text": str(text)} | {"message": str(text), "type": _} | {"file": {"content": str(text)}}:
            return text
        case {"content": list(blocks)} | ([{"text": _}, *_] as blocks):
            return "\n".join(map(_text_of, blocks))
    return json.dumps(response, ensure_ascii=False)
