"""The agents that `agents/*.md` files define. The skills plugin's catalog finds the files and follows their changes."""

import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path

from harness_host import Check, Fail, Rule, Session, shorten
from harness_host.skills import CATALOG, Skill, Snapshot, our_tools
from harness_plugin_subagents.settings import GENERAL, Profile

_LISTING_CHARACTERS = 8000


class FileProfile(Profile):
    """A profile from a file. Its tools are globs."""

    denied: list[str] = []
    commands: list[str] | None = None  # globs, if its shell may run only those
    plugin_folder: Path | None = None  # of its Claude Code plugin, whose files its instructions may name

    def allows(self, tool: str) -> bool:
        return (self.tools is None or _matches(tool, self.tools)) and not _matches(tool, self.denied)

    def rules(self) -> Iterator[Rule]:
        """The rules that enforce what a choice of tools cannot."""
        if self.commands is not None:
            yield _OnlyCommands(self.commands)


class _OnlyCommands(Rule):
    """An agent runs only the commands that its file lists."""

    on = "tool_call"

    def __init__(self, globs: list[str]) -> None:
        # Named for its globs, so that it applies beside the one that the agent's parent may have.
        self.name, self._globs = f"agent_commands({', '.join(globs)})", globs

    def fits(self, check: Check) -> bool:
        return check.tool == "shell"

    async def check(self, check: Check) -> Fail | None:
        subjects = check.action.subjects if check.action and not check.action.opaque else ()
        if subjects and all(_matches(subject, self._globs) for subject in subjects):
            return None
        return Fail(f"This agent may run only: {', '.join(self._globs)}.")


def are_defined(session: Session) -> bool:
    catalog = session.service(CATALOG)
    return bool(catalog and catalog.current().agents)


def profiles(session: Session) -> dict[str, FileProfile]:
    """The agents as their files now are, by name."""
    if not (catalog := session.service(CATALOG)):
        return {}
    snapshot = catalog.current()
    return {name: _profile(agent, snapshot, session) for name, agent in snapshot.agents.items()}


def known_name(name: str, offered: Collection[str], session: Session) -> str:
    """The name under which an agent is offered. Claude Code's commands say `plugin:name` and `general-purpose`."""
    if name in offered:
        return name
    catalog = session.service(CATALOG)
    agents = catalog.current().agents.values() if catalog else ()
    others = {f"{each.bundle.name}:{each.name}": each.name for each in agents if each.bundle}
    return {"general-purpose": GENERAL, **others}.get(name, name)


async def listing(session: Session) -> str:
    """What the model is told of these agents; nothing, if there are none."""
    catalog = session.service(CATALOG)
    return _listing(await catalog.at_step(session)) if catalog else ""


@lru_cache(maxsize=8)  # it is asked for at every step
def _listing(snapshot: Snapshot) -> str:
    if not snapshot.agents:
        return ""
    width = max(_LISTING_CHARACTERS // len(snapshot.agents), 60)
    lines = [f"- {name}: {shorten(agent.description, min(width, 600))}" for name, agent in snapshot.agents.items()]
    if (left_out := len(lines) - _LISTING_CHARACTERS // width) > 0:
        lines[-left_out:] = [f"And {left_out:,} more, which the user may name."]
    return "\n".join(["The agents now on offer, for start_agent's `agent`:", *lines])


def _profile(agent: Skill, snapshot: Snapshot, session: Session) -> FileProfile:
    instructions = agent.body
    for placeholder, folder in agent.folders(session.workspace).items():
        instructions = instructions.replace(placeholder, folder)
    # A model's spec decides where the work is sent, and at what price.
    model, steps = str(agent.fields.get("model", "")), str(agent.fields.get("maxturns", ""))
    has_model = ":" in model and snapshot.is_trusted(agent, session.host, session.workspace)
    tools, commands = _tools(agent)
    denied = [*agent.tool_list("disallowedtools"), *agent.tool_list("disallowed-tools")]
    return FileProfile(
        description=agent.description,
        instructions=instructions,
        model=model if has_model else None,
        max_steps=int(steps) if re.fullmatch(r"[1-9][0-9]{0,8}", steps) else None,
        tools=tools,
        commands=commands,
        plugin_folder=agent.bundle.root if agent.bundle else None,
        # A pattern here takes away the whole tool.
        denied=[name for entry in denied for name in our_tools(entry.partition("(")[0].strip())[0]],
    )


def _tools(agent: Skill) -> tuple[list[str] | None, list[str] | None]:
    """The tools that its file lists, and the commands to which its shell is held. `None` means all."""
    key = next((key for key in ("tools", "allowed-tools") if key in agent.fields), None)
    if not key or "*" in agent.tool_list(key):
        return None, None
    whole: list[str] = []
    commands: list[str] = []
    for names, patterns in map(our_tools, agent.tool_list(key)):
        if patterns is None:
            whole += names
        elif names[0] == "shell":  # any other pattern could not be enforced, so it gives no tool
            commands += patterns
    return ([*whole, "shell"], commands) if commands and "shell" not in whole else (whole, None)


def _matches(text: str, globs: Collection[str]) -> bool:
    return any(fnmatchcase(text, glob) for glob in globs)
