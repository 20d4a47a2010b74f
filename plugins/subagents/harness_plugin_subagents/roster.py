"""Builds the agent for a child session. One made from a profile has no tool that its parent lacks."""

import copy
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from harness_host import (
    BaseAgent,
    ContextProvider,
    HarnessAgent,
    HostView,
    PlannedCall,
    ReActAgent,
    Rule,
    Session,
    SetupError,
    Tool,
    suggest,
)
from harness_plugin_subagents.files import FileProfile, profiles
from harness_plugin_subagents.settings import GENERAL, Profile, Settings

_ROLE = (
    "Another agent has given you one part of its work. It sees only your final answer, so put in that answer "
    "all that it needs, and say plainly what you could not do."
)


class Roster:
    """The agents that a model can start: those in the settings, and those in `agents/*.md`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        general = {GENERAL: Profile.model_construct(description="has your tools")} if settings.general else {}
        self.agents: dict[str, Profile | BaseAgent] = {**general, **settings.agents}

    def offered(self, session: Session) -> dict[str, Profile | BaseAgent]:
        """Every agent, as the files now are. The settings keep a name that a file has too."""
        return {**profiles(session), **self.agents}

    def timeout(self, name: str) -> float:
        """The seconds that the agent has for each task."""
        entry = self.agents.get(name)
        return (entry.timeout if isinstance(entry, Profile) else None) or self._settings.timeout

    def build(self, name: str, parent: Session) -> BaseAgent:
        """The agent for a child of `parent`."""
        if not (entry := self.offered(parent).get(name)):
            return _Missing(name)
        folder = entry.plugin_folder if isinstance(entry, FileProfile) else None
        if folder and parent.workspace and not folder.is_relative_to(parent.workspace):
            parent.readable.add(folder)
        agent = _Delegate(name, entry, parent) if isinstance(entry, Profile) else copy.copy(entry)
        agent.name, agent.max_steps = name, agent.max_steps or self._settings.max_steps
        has_model = isinstance(agent, HarnessAgent) and agent.host.settings.model
        if isinstance(agent, ReActAgent) and not (agent.model or agent.base_url or has_model):
            agent.model = parent.model if parent.has_model else None
            agent.context_window = agent.context_window or parent.context_window
            if not agent.model_options and (options := parent.agent.model_options):
                agent.model_options = options.model_copy(update={"tool_choice": None})
        if isinstance(agent, HarnessAgent):
            agent.rules = [*agent.rules, *agent.setup.rules]
        return agent

    def check(self, root: Session) -> None:
        """Refuse, before anything runs, an agent that would not be what the user described."""
        settings = root.host.settings
        # Otherwise a tool may be missing for a good reason, and the agent goes without it.
        has_all_tools = root.agent.has_everything and root.workspace and not (root.lean or settings.disable)
        for name, entry in self.agents.items():
            if isinstance(entry, Profile):
                if entry.model:
                    root.host.model(entry.model)
                if has_all_tools and (missing := set(entry.tools or ()) - root.tools.keys()):
                    tool = min(missing)
                    raise SetupError(
                        f"plugins.subagents.agents.{name} has no tool {tool!r}. {suggest(tool, root.tools)}"
                    )
            elif isinstance(entry, HarnessAgent):
                own = entry.host.settings
                differing = [key for key in ("plugins", "disable", "rules", "require") if getattr(own, key)]
                differing += ["workspace"] if entry.setup.workspace not in (None, root.workspace) else []
                differing += ["services"] if entry.setup.services else []
                if differing:
                    raise SetupError(
                        f"The background agent {name} sets its own {differing[0]}, but a child runs under its "
                        "parent's. Set that on the parent, or use a ReActAgent with just the tools that it needs."
                    )


class _Delegate(ReActAgent):
    """The parent's instructions, providers and tools, as far as a profile allows."""

    def __init__(self, name: str, profile: Profile, parent: Session) -> None:
        super().__init__(name, model=profile.model, max_steps=profile.max_steps, description=profile.description)
        self._profile, self._parent = profile, parent.agent
        self._allowed = set(filter(profile.allows, parent.tools))
        self.rules = [*profile.rules()] if isinstance(profile, FileProfile) else []
        self.fallback_names = self._parent.fallback_names
        inherited = (each for each in parent.providers if each.inherited)
        has_all = profile.tools is None and self._allowed == parent.tools.keys()
        self.providers = [each if has_all else _Narrowed(each, self._allowed) for each in inherited]

    def choose_tools(self, session: Session) -> list[Tool]:
        # Paging through its own results gives an agent no new power.
        return [each for each in self._parent.choose_tools(session) if each.name in {*self._allowed, "read_result"}]

    def instructions(self, session: Session) -> str:
        first = self._parent
        while isinstance(first, _Delegate):
            first = first._parent
        return "\n\n".join(filter(None, [first.instructions(session), _ROLE, self._profile.instructions]))


class _Narrowed(ContextProvider):
    """A provider without the tools that are not allowed. With none left it adds no text, and its rules hold."""

    def __init__(self, inner: ContextProvider, allowed: Collection[str]) -> None:
        self._inner, self._allowed, self._gives_text = inner, allowed, True
        self.name, self.plugin, self.guards = inner.name, inner.plugin, inner.guards

    def open(self, session: Session) -> Any:
        return self._inner.open(session)

    def close(self, session: Session) -> Any:
        return self._inner.close(session)

    def tools(self, session: Session) -> Iterable[Tool]:
        offered = list(self._inner.tools(session))
        kept = [each for each in offered if getattr(each, "name", None) in self._allowed]
        self._gives_text = bool(kept) or not offered or self.guards  # a guard's text is about every tool
        return kept

    def rules(self, session: Session) -> Iterable[Rule]:
        return self._inner.rules(session)

    def instructions(self, session: Session) -> Any:
        return self._inner.instructions(session) if self._gives_text else None

    def calls(self, session: Session) -> Sequence[PlannedCall]:
        return self._inner.calls(session)

    def before_answer(self, session: Session) -> None:
        self._inner.before_answer(session)

    def note(self, session: Session) -> Any:
        return self._inner.note(session) if self._gives_text else None


class _Missing(BaseAgent):
    """Stands for an agent that a resumed session began with, so that the child fails like any other."""

    def choose_model(self, host: HostView) -> None:
        raise SetupError(f"The agent {self.name} is no longer in the settings or in a file.")
