"""Loads the rules, and summarises them for `quick`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from platformdirs import site_config_path, user_config_path

from harness_host import Profile, Rule, SetupError, Verifier
from harness_plugin_hook.quick import Folder, RuleSummary, Summary, stamp, variables

_recordings: list[dict[str, list[int] | None]] = []


def applies_at_once(rule: Rule) -> bool:
    """Whether a rule on calls, results or files is applied at the call's own event.

    Live rules on results and files wait for the answer. A live rule on calls that names no tools guards our own
    tools, as approval does, and is not applied.
    """
    return not rule.needs_session or (rule.on == "tool_call" and rule.tools is not None)


def load(workspace: Path, folder: Folder) -> tuple[Profile, Verifier, Summary]:
    """The settings and the rules of a workspace, and their summary."""
    with _files_read() as stamps:
        places = (
            folder.home,
            workspace,
            *(find("harness-host", appauthor=False) for find in (site_config_path, user_config_path)),
        )
        stamps |= {path: stamp(path) for path in (*(str(place / "harness.toml") for place in places), *sys.path)}
        profile = Profile(workspace, runs_agents=True)
        if "hook" in profile.settings.disable:
            raise SetupError("The plugin hook is disabled. Enable it, or run `harness hook uninstall CLIENT`.")
        # The client asks for its own approvals. Ours would only keep a rule from running the tests in the sandbox.
        if "approval" in profile.host.plugins:
            profile = Profile(workspace, flags={"plugins": {"approval": {"yes": True}}}, runs_agents=True)
        verifier = Verifier(host=profile.host, workspace=workspace)
    sources = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    editable = (file for file in sources if file and not file.startswith((sys.prefix, sys.base_prefix)))
    stamps |= {file: stamp(file) for file in editable}
    rules = [_summarised(rule) for rule in verifier if rule.on not in ("task", "answer") and applies_at_once(rule)]
    return profile, verifier, Summary(workspace=str(workspace), variables=variables(), stamps=stamps, rules=rules)


def _summarised(rule: Rule) -> RuleSummary:
    pattern = getattr(rule, "pattern", None) if rule.on == "tool_call" else None
    if not (isinstance(pattern, dict) and pattern.keys() == {"regex", "must_match", "field", "message"}):
        pattern = None
    elif rule.level != "fail":
        pattern = pattern | {"message": None}
    tools = None if rule.tools is None else list(rule.tools)
    keys = list(getattr(rule, "result_keys", ())) if rule.on == "tool_result" else []
    return RuleSummary(name=rule.name, on=rule.on, tools=tools, pattern=pattern, result_keys=keys)


@contextmanager
def _files_read() -> Iterator[dict[str, list[int] | None]]:
    """Stamps each file and folder just before it is read, since a plugin may take its rules from anywhere."""
    _recordings.append({})
    try:
        yield _recordings[-1]
    finally:
        _recordings.pop()


def _note_read(event: str, arguments: tuple[Any, ...]) -> None:
    if _recordings and event in ("open", "os.scandir", "os.listdir") and isinstance(arguments[0], str | os.PathLike):
        path = os.fsdecode(arguments[0])
        if "__pycache__" not in path and not path.startswith(("/proc/", "/dev/", "/sys/")):
            _recordings[-1].setdefault(path, stamp(path))


sys.addaudithook(_note_read)
