"""Claude Code's names for tools, and its plugins' manifest."""

import json
import re
from pathlib import Path
from typing import Any

from harness_host.skills.front_matter import Unreadable
from harness_host.skills.skill import LARGEST, read_file

_AGENT_TOOLS = ("start_agent", "manage_agents")
_OUR_NAMES = {
    "read": ("read_file",),
    "notebookread": ("read_file",),
    "write": ("write_file",),
    "edit": ("edit_file",),
    "multiedit": ("edit_file",),
    "glob": ("list_files",),
    "ls": ("list_files",),
    "grep": ("search_files",),
    "bash": ("shell", "job"),
    "bashoutput": ("job",),
    "killshell": ("job",),
    "killbash": ("job",),
    "webfetch": ("web_fetch",),
    "todowrite": ("write_todos",),
    "skill": ("load_skill",),
    "slashcommand": ("load_skill",),
    "task": _AGENT_TOOLS,
    "agent": _AGENT_TOOLS,
}


def our_tools(entry: str) -> tuple[tuple[str, ...], tuple[str, ...] | None]:
    """The tools that an entry such as `Bash(git:*)` means, the main one first, and its patterns if it has any.

    Names and patterns are globs. A name that is not Claude Code's stays as it is, and a malformed entry means no tool.
    """
    if not (match := re.fullmatch(r"([\w-]+\*?)\s?(?:\((.+)\))?", entry)):
        return (), None
    name, pattern = match[1], (match[2] or "*").strip()
    is_server = name.startswith("mcp__") and name.count("__") == 1
    names = _OUR_NAMES.get(name.lower(), (f"{name}__*" if is_server else name,))
    if pattern == "*":
        return names, None
    if pattern.endswith(":*"):  # the command with any arguments: `git` and `git log`, but not `gitk`
        return names, (pattern[:-2], f"{pattern[:-2]} *")
    if not pattern:
        return (), None
    return names, (pattern if names[0] == "shell" else pattern.removeprefix("./"),)


def read_manifest(root: Path) -> dict[str, Any]:
    """A Claude Code plugin's `plugin.json`. It is optional, so one that is missing or unreadable counts as empty."""
    try:
        manifest = json.loads(read_file(root / ".claude-plugin" / "plugin.json", LARGEST))
    except (Unreadable, ValueError, RecursionError):
        return {}
    return manifest if isinstance(manifest, dict) else {}
