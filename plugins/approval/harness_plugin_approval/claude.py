"""Reads the permissions in a workspace's Claude Code settings, and translates them into this plugin's rules."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from harness_host import HostView, Pass, Rule, SetupError, Verdict, Warn
from harness_plugin_approval.denying import AlwaysAsk, Deny
from harness_plugin_approval.needs import CLAUDE_SETTINGS
from harness_plugin_approval.patterns import Pattern
from harness_plugin_approval.validation import checked_rule

_EDITORS = ("Edit", "Write", "MultiEdit", "NotebookEdit")
_WHOLE_TOOLS = {
    **dict.fromkeys(_EDITORS, ("write_file", "edit_file", "delete_file")),
    "Agent": ("start_agent",),
    "Bash": ("shell",),
    "Glob": ("list_files",),
    "Grep": ("search_files",),
    "Read": ("read_file",),
    "Task": ("start_agent",),
    "WebFetch": ("web_fetch",),
}


class Permissions(NamedTuple):
    """What the settings files of one workspace say."""

    rules: dict[str, list[Pattern]]  # under `allow`, `ask` and `deny`
    not_applied: list[str]  # in words, for `harness doctor`


class ClaudeSettings:
    """The permissions of each workspace. The files are read again when they change."""

    def __init__(self, host: HostView) -> None:
        self._host = host
        self._stamps: dict[Path, object] = {}
        self._binding: dict[Path, dict[str, list[Pattern]]] = {}
        self._rules: dict[Path | None, Sequence[Rule]] = {}

    def rules(self, workspace: Path | None) -> Sequence[Rule]:
        """The deny and ask rules. None lapses while the process runs: a command could have removed the file."""
        if workspace and self._stamps.get(workspace, [None, None]) != (stamp := _stamp(workspace)):
            found, binding = self.read(workspace).rules, self._binding.setdefault(workspace, {"ask": [], "deny": []})
            for kind, patterns in binding.items():
                patterns += (each for each in found[kind] if each not in patterns)
            rules = [Deny(binding["deny"], "claude_deny"), AlwaysAsk(binding["ask"], "claude_ask")]
            self._stamps[workspace], self._rules[workspace] = stamp, [rule for rule in rules if rule.terms]
        return self._rules.get(workspace, ())

    def read(self, workspace: Path) -> Permissions:
        """The files as they are now. Allow rules count only if the file is trusted."""
        found = Permissions({"allow": [], "ask": [], "deny": []}, [])
        for name in (name for name in CLAUDE_SETTINGS if (workspace / name).is_file()):
            content, settings = self._load(workspace, name)
            permissions = settings.pop("permissions", {})
            lists = {kind: permissions.pop(kind, []) for kind in found.rules}
            if lists["allow"] and not self._host.trust(workspace).covers(content, workspace / name):
                found.not_applied.append(f"The allow rules of {name} wait for `harness trust`.")
                del lists["allow"]
            unsupported = [*(key for key in settings if key != "$schema"), *(f"permissions.{k}" for k in permissions)]
            for kind, texts in lists.items():
                for text in texts:
                    found.rules[kind] += (patterns := _translated(text))
                    if not patterns:
                        unsupported.append(f"{kind} {text}")
            if unsupported:
                found.not_applied.append(f"Not supported in {name}: {', '.join(unsupported)}.")
        return found

    def _load(self, workspace: Path, name: str) -> tuple[bytes, dict[str, Any]]:
        most = self._host.settings.limits.config_bytes
        try:
            with (workspace / name).open("rb") as file:
                if len(content := file.read(most + 1)) > most:
                    raise ValueError(f"it is larger than {most:,} bytes")
            settings = json.loads(content) if content.strip() else {}
            if not isinstance(settings, dict) or not isinstance(permissions := settings.get("permissions", {}), dict):
                raise ValueError("it and its `permissions` must be objects")
            for kind in ("allow", "ask", "deny"):
                if not isinstance(texts := permissions.get(kind, []), list) or {*map(type, texts)} - {str}:
                    raise ValueError(f"`permissions.{kind}` must be a list of strings")
        except (OSError, ValueError, RecursionError) as error:
            raise SetupError(f"{name} may hold deny rules, and cannot be read ({error}). Mend or remove it.") from None
        return content, settings

    def examine(self, workspace: Path) -> Verdict:
        """What `harness doctor` says."""
        if not any(_stamp(workspace)):
            return Pass("The workspace has none.")
        found = self.read(workspace)
        counts = ", ".join(f"{len(patterns)} {kind}" for kind, patterns in found.rules.items())
        return (Warn if found.not_applied else Pass)(" ".join([f"Rules in force: {counts}.", *found.not_applied]))


def _stamp(workspace: Path) -> list[tuple[int, int] | None]:
    def of(name: str) -> tuple[int, int] | None:
        try:
            status = os.stat(f"{workspace}/{name}")  # noqa: PTH116  # this is done at every step, and `/` is slow
        except OSError:
            return None
        return status.st_size, status.st_mtime_ns

    has_folder = os.access(f"{workspace}/.claude", os.F_OK)  # most have none, and this raises no exception
    return [of(name) if has_folder else None for name in CLAUDE_SETTINGS]


def _translated(text: str) -> list[Pattern]:
    """The rules that mean the same here. There are none if it is not supported."""
    try:
        return [Pattern.parse(checked_rule(each)) for each in _equivalents(Pattern.parse(text))]
    except ValueError:
        return []


def _equivalents(rule: Pattern) -> Sequence[str]:
    if rule.name.startswith("mcp__") and rule.glob is None:
        return [rule.name if rule.name.count("__") > 1 or "*" in rule.name else f"{rule.name}__*"]
    if rule.glob is None or rule.glob == "*":
        return _WHOLE_TOOLS.get(rule.name, ())
    if rule.name == "Bash":
        return [f"shell({rule.glob})"]
    if rule.name == "WebFetch" and rule.glob.startswith("domain:"):
        return [f"web_fetch({rule.glob.removeprefix('domain:')})"]
    if rule.name in ("Read", *_EDITORS):
        # There, `//` starts at the file system's root, and `/` at the project's.
        glob = re.sub(r"^//?", lambda start: "/" if start[0] == "//" else "./", rule.glob)
        return [f"{'read' if rule.name == 'Read' else 'write'}({glob})"]
    return ()
