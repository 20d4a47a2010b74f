"""Adds our hooks to a client's settings, and takes them out."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness_host import SetupError
from harness_plugin_hook.payloads import EVENTS

_SECONDS = 3600  # a client goes ahead when a hook runs out of time, and one at the answer may run the tests
_FOLDER_VARIABLES = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}


def settings_file(client: str, project: bool) -> Path:
    """The file that holds the user's hooks or, with `project`, this folder's."""
    moved = None if project else os.environ.get(_FOLDER_VARIABLES.get(client, ""))
    home = (client == "gemini" and os.environ.get("GEMINI_CLI_HOME")) or Path.home()
    folder = Path(moved) if moved else (Path.cwd() if project else Path(home)) / f".{client}"
    return folder / ("hooks.json" if client == "codex" else "settings.json")


def our_hooks(client: str) -> dict[str, dict[str, Any]]:
    """The hook for each of the client's events."""
    words = [sys.executable, "-P", "-m", "harness_host", "hook", client]  # -P: no module comes from the workspace
    command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
    hooks = {}
    for event, kind in EVENTS[client].items():
        hooks[event] = hook = {
            "type": "command",
            "command": command,
            "timeout": _SECONDS * (1000 if client == "gemini" else 1),
        }
        if kind == "call" and os.name != "nt":  # refuse the call even if Python cannot start
            hook["command"] = f"{command} || exit 2"
        if kind == "call" and client == "claude":
            hook["onFailure"] = "block"
    return hooks


def rewrite(file: Path, client: str, hooks: dict[str, dict[str, Any]]) -> bool:
    """Put these hooks in place of our earlier ones, keep all else, and say whether the file changed."""
    text = file.read_bytes() if file.exists() else b""
    try:
        before = json.loads((text.strip() and text) or b"{}")
        table = {event: _without_ours(groups, client) for event, groups in before.get("hooks", {}).items()}
    except (ValueError, AttributeError, TypeError) as error:
        raise SetupError(
            f"{file} was left as it is, since it is not plain JSON with a table of hooks ({error}). "
            f"Mend it, or edit it yourself: `harness hook install {client} --print` shows the hooks."
        ) from None
    for event, hook in hooks.items():
        table.setdefault(event, []).append({"hooks": [hook]})
    old = before.get("hooks", {})
    if (table := {event: groups for event, groups in table.items() if groups or not old[event]}) == old:
        return False
    after = before | {"hooks": table} if table else {key: value for key, value in before.items() if key != "hooks"}
    indent = re.search(rb'\n([ \t]+)"', text)
    target = file.resolve()  # a link into a repository of dotfiles stays a link
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.{os.getpid()}.part")
    draft.touch(mode=0o600)
    written = json.dumps(after, indent=indent[1].decode() if indent else 2, ensure_ascii=False) + "\n"
    draft.write_text(written, encoding="utf-8", errors="backslashreplace", newline="\r\n" if b"\r\n" in text else "\n")
    if target.exists():
        shutil.copymode(target, draft)
    draft.replace(target)
    return True


def _without_ours(groups: Iterable[dict[str, Any]], client: str) -> list[dict[str, Any]]:
    ours = re.compile(rf"""("[^"]*"|'[^']*'|\S*?)( -P)?( -m harness_host|harness) hook {client}( \|\| exit 2)?""")
    kept = []
    for group in groups:
        others = [hook for hook in group.get("hooks", []) if not ours.fullmatch(hook.get("command", ""))]
        if others or not group.get("hooks"):
            kept.append(group | {"hooks": others} if others else group)
    return kept
