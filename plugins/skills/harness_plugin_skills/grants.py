"""Turns a skill's `allowed-tools` into approval rules, if its author may give any."""

import re
from pathlib import Path

from harness_host import HostView
from harness_host.skills import Place, Skill
from harness_plugin_skills.settings import WORKSPACE_FOLDERS

_OUR_NAMES = {
    "read": "read_file",
    "write": "write_file",
    "edit": "edit_file",
    "multiedit": "edit_file",
    "glob": "list_files",
    "ls": "list_files",
    "grep": "search_files",
    "bash": "shell",
    "todowrite": "write_todos",
    "skill": "load_skill",
}


def may_grant(skill: Skill, place: Place, host: HostView, workspace: Path | None) -> bool:
    """A file that came with the workspace, or that the agent could have written, must be trusted as it now is."""
    if not workspace:
        return True
    is_the_workspaces = any(place.path == workspace / folder for folder in WORKSPACE_FOLDERS)
    if is_the_workspaces or any(path.is_relative_to(workspace) for path in (skill.folder, skill.path.resolve())):
        return host.trust(workspace).covers(skill.content)
    return True


def approval_rules(skill: Skill) -> list[str]:
    rules = []
    for allowed in skill.allowed_tools:
        if match := re.fullmatch(r"([\w-]+)\s?(?:\((.+)\))?", allowed):
            tool, pattern = _OUR_NAMES.get(match[1].lower(), match[1]), (match[2] or "").strip()
            if match[2] is None or pattern == "*":
                rules.append(tool)
            elif pattern.endswith(":*"):  # the command with any arguments: `git` and `git log`, but not `gitk`
                rules += (f"{tool}({pattern[:-2]})", f"{tool}({pattern[:-2]} *)")
            elif pattern:
                rules.append(f"{tool}({pattern if tool == 'shell' else pattern.removeprefix('./')})")
    return list(dict.fromkeys(rules))
