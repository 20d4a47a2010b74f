"""The calls of Claude Code, Codex and Gemini CLI as calls to our standard tools, so that one rule binds them all.

This imports only the standard library: `harness hook` loads it in a new process for each call that it checks.
"""

import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

__all__ = ["Call", "command_output", "our_calls", "tool_output"]

_TOOLS = {
    **dict.fromkeys(("Bash", "PowerShell", "exec_command", "shell_command", "shell", "run_shell_command"), "shell"),
    **dict.fromkeys(("Read", "read_file"), "read_file"),
    **dict.fromkeys(("Write", "write_file"), "write_file"),
    **dict.fromkeys(("Edit", "MultiEdit", "NotebookEdit", "replace"), "edit_file"),
    **dict.fromkeys(("Glob", "glob", "list_directory"), "list_files"),
    **dict.fromkeys(("Grep", "grep_search", "search_file_content"), "search_files"),
    "WebFetch": "web_fetch",
}
_ARGUMENTS = {
    **dict.fromkeys(("file_path", "dir_path", "notebook_path"), "path"),
    **dict.fromkeys(("new_string", "new_source"), "new"),
    "old_string": "old",
    "cmd": "command",
}
_PATCHED_FILE = re.compile(r"^[^\S\n]*\*\*\* (Add|Update|Delete) File: (.+)$", re.M)
_MOVE = re.compile(r"^[^\S\n]*\*\*\* Move to: (.+)$", re.M)
_EXIT_CODE_BEFORE = re.compile(r"\AExit code:? (-?\d+)")
_EXIT_CODE_AFTER = re.compile(r"^Exit Code: (-?\d+)$", re.M)
_AROUND_A_COMMANDS_OUTPUT = {
    "claude": re.compile(r"\AExit code -?\d+\n?"),
    "gemini": re.compile(r"\AOutput: (\(empty\))?|(\n(Exit Code|Process Group PGID): -?\d+)+\Z"),
}


class Call(NamedTuple):
    """A call, as one of our tools would have got it."""

    tool: str
    arguments: dict[str, Any]


def our_calls(tool: str, arguments: dict[str, Any]) -> list[Call]:
    """The calls to our tools that do what the agent's call does; none if we have no such tool.

    A patch, or a list of edits, is several calls. Paths stay as the agent gave them.
    """
    if tool == "apply_patch":
        return list(_calls_in_patch(str(arguments.get("command") or arguments.get("input"))))
    if tool == "web_fetch":  # Gemini CLI fetches each address that its prompt names
        urls = re.findall(r"(?i)https?://\S+", str(arguments.get("prompt")))
        return [Call(tool, arguments | {"url": url}) for url in urls]
    if tool not in _TOOLS:
        return []
    shared = {key: value for key, value in arguments.items() if key != "edits"}
    return [Call(_TOOLS[tool], _our_arguments(shared | edit)) for edit in arguments.get("edits") or [{}]]


def tool_output(agent: str, text: str) -> str:
    """A result without the tags that the agent puts around it. `agent` is `claude`, `codex` or `gemini`."""
    if agent != "gemini":
        return text
    return text.removeprefix("<untrusted_context>\n").removesuffix("\n</untrusted_context>")


def command_output(agent: str, text: str) -> tuple[int | None, str]:
    """The exit code that a command's `tool_output` states, if any, and what the command itself printed."""
    stated = _EXIT_CODE_BEFORE.findall(text) or _EXIT_CODE_AFTER.findall(text)
    around = _AROUND_A_COMMANDS_OUTPUT.get(agent)
    return int(stated[-1]) if stated else None, around.sub("", text) if around else text


def _our_arguments(given: dict[str, Any]) -> dict[str, Any]:
    arguments = {_ARGUMENTS.get(key, key): value for key, value in given.items()}
    if isinstance(words := arguments.get("command"), list):
        arguments["command"] = words[2] if words[1:-1] in (["-c"], ["-lc"]) else shlex.join(map(str, words))
    return arguments


def _calls_in_patch(patch: str) -> Iterator[Call]:
    _, *parts = _PATCHED_FILE.split(patch.replace("\r\n", "\n"))
    for verb, name, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        path = name.strip()
        old, new = ("".join(f"{line[1:]}\n" for line in body.split("\n") if line[:1] in (" ", sign)) for sign in "-+")
        if verb == "Add":
            yield Call("write_file", {"path": path, "content": new})
        elif verb == "Delete":
            yield Call("delete_file", {"path": path})
        else:
            yield Call("edit_file", {"path": path, "old": old, "new": new})
            if moved := _MOVE.search(body):
                yield Call("write_file", {"path": moved[1].strip(), "content": new})
                yield Call("delete_file", {"path": path})
