"""What the command line asked for, in a form that is stored with the session and builds its agents again."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
from importlib_metadata import EntryPoint

from harness_host.agents.flow import Flow
from harness_host.agents.harness import HarnessAgent
from harness_host.agents.runner import Orchestrator, Runner
from harness_host.cli.display import Display, at_terminal
from harness_host.cli.output import say
from harness_host.journal.sqlite import SQLiteStore
from harness_host.journal.store import Store
from harness_host.loop.desk import HITLManager, open_store
from harness_host.loop.human import Human
from harness_host.plugins import settings
from harness_host.plugins.discovery import DISPLAYS, discover, owner
from harness_host.plugins.host import Host
from harness_host.plugins.settings import HostSettings, Layer, Untrusted
from harness_host.plugins.trust import Trust
from harness_host.records.errors import SetupError, describe

_KEPT_FROM_ENVIRONMENT = ("model", "base_url", "context_window", "disable", "require", "loop")
_WITHHELD = "withheld:"


@dataclass
class Launch:
    """Commands get one from `place_options` or `run_options`."""

    workspace: Path = field(default_factory=Path.cwd)
    config: Path | None = None
    flags: dict[str, Any] = field(default_factory=dict)  # settings, as in harness.toml
    earlier_flags: list[dict[str, Any]] = field(default_factory=list)  # those that a resumed session was given
    flow_source: tuple[str, str] | None = None  # the file's path and text
    readable: list[Path] = field(default_factory=list)
    runs_agents: bool = False  # if so, an untrusted harness.toml stops the command; if not, it is left out

    @classmethod
    def glimpse(cls, arguments: Sequence[str]) -> Launch:
        """Just what decides which plugins may be imported, from a command line that has not been parsed yet."""
        words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]

        def values(flag: str) -> list[str]:
            return [value for name, value in pairwise(words) if name == flag]

        launch = cls(flags={"disable": [name for value in values("--disable") for name in value.split(",")]})
        launch.workspace = Path([".", *values("--workspace")][-1]).resolve()
        launch.config = next((Path(value).resolve() for value in values("--config")), None)
        for file in values("--flow"):
            launch.read_flow(Path(file))
        return launch

    @classmethod
    def from_origin(cls, origin: dict[str, Any], **now: Any) -> Launch:
        return cls(
            workspace=now.get("workspace") or Path(origin["workspace"]),
            config=now.get("config") or (Path(origin["config"]) if origin["config"] else None),
            flags=now.get("flags", {}),
            earlier_flags=origin["flags"],
            flow_source=origin["flow"],
            readable=[Path(path) for path in origin["readable"]],
            runs_agents=True,
        )

    def origin(self) -> dict[str, Any]:
        """As JSON, without the store's URL or any credential in the model's."""
        environment = settings.environment_layer()
        ambient = {key: environment.values[key] for key in _KEPT_FROM_ENVIRONMENT if key in environment.values}
        for plugin in self.host.plugins.values():
            for key, flag in settings.flags_of(plugin.settings_model).items():
                if flag.variable in environment.variables and plugin.settings:
                    ambient = settings.merge(ambient, {"plugins": {plugin.name: {key: getattr(plugin.settings, key)}}})
        layers = [ambient, *self.earlier_flags, self.flags]
        kept = [{key: _withheld(key, value) for key, value in each.items() if key != "store"} for each in layers]
        return {
            "workspace": str(self.workspace),
            "config": str(self.config) if self.config else None,
            "flags": [each for index, each in enumerate(kept) if each and each not in kept[index + 1 :]],
            "flow": self.flow_source,
            "readable": [str(path) for path in self.readable],
        }

    def read_flow(self, file: Path) -> None:
        content = settings.read_limited(file, settings.machine_layers())
        self.flow_source = str(file.resolve()), content.decode(errors="replace")
        self.flow = Flow(file.resolve(), content)

    @cached_property
    def flow(self) -> Flow | None:
        return Flow(Path(self.flow_source[0]), self.flow_source[1].encode()) if self.flow_source else None

    @cached_property
    def layers(self) -> list[Layer]:
        layers = settings.machine_layers()
        self.untrusted: Untrusted | None = None
        try:
            layers += settings.workspace_layers(self.workspace, self.config, layers)
        except Untrusted as untrusted:
            if not self.runs_agents:
                self.untrusted = untrusted
                layers += [settings.file_layer(self.config, layers)] if self.config else []
            elif self._offer_trust(untrusted.file):
                layers += settings.workspace_layers(self.workspace, self.config, layers)
            else:
                raise
        if self.flow:  # its modules hold no settings, but as sources they are protected from the agent
            layers += [*(Layer(str(file), {}, is_file=True) for file in self.flow.modules()), self.flow.layer]
        environment = settings.environment_layer()
        layers.append(environment)
        for each in self.earlier_flags:
            if _WITHHELD in each.get("base_url", "") and "base_url" not in {**environment.values, **self.flags}:
                raise SetupError("The session's --base-url held a credential, so it was not stored. Give it again.")
            values = {key: value for key, value in each.items() if not str(value).startswith(_WITHHELD)}
            layers.append(Layer("the session's options", values, is_file=True))
        return [*layers, Layer("the command line", self.flags)]

    def _offer_trust(self, file: Path) -> bool:
        if not at_terminal():
            return False
        say(f"{file} is not trusted yet. It can run commands and redirect keys. It says:\n", err=True)
        say(settings.read_limited(file).decode(errors="replace"), err=True)
        if agreed := click.confirm("Trust it?", err=True):
            Trust(settings.default_home(), self.workspace).grant([file], keep=True)
        return agreed

    @cached_property
    def settings(self) -> HostSettings:
        return settings.combine(HostSettings, self.layers)

    @cached_property
    def host(self) -> Host:
        return Host(self.layers)

    @cached_property
    def store(self) -> Store:
        url = self.settings.store
        if url is None:
            return SQLiteStore(settings.default_home() / "journal.db")
        if context := click.get_current_context(silent=True):  # for the commands that are suggested later
            context.meta["store"] = url if url.startswith("sqlite:") else "URL"  # another may hold a password
        return open_store(url, Host(only=()) if url.startswith("sqlite:") else self.host)

    @cached_property
    def desk(self) -> HITLManager:
        return HITLManager(self.store, host=self.host)

    def runner(self, human: Human | None = None) -> Runner:
        """The flow's agents, or else a `HarnessAgent`."""
        self.host.check()
        shared: dict[str, Any] = {"workspace": self.workspace, "store": self.store, "on_need_human": human}
        runner: Runner
        if self.flow:
            runner = Orchestrator(self.flow.agents(self.host, shared), host=self.host, **shared)
        else:
            runner = HarnessAgent(host=self.host, **shared)
        runner.runtime.origin, runner.runtime.readable = self.origin(), self.readable
        return runner

    async def resumed(self, session: str, workspace: Path | None = None) -> Launch:
        """The launch that the session began with, under this one's options."""
        events = await self.store.read(session)
        turns = [event.data for event in events if event.type in ("turn_started", "resumed")]
        if not turns:
            raise SetupError(f"There is no session {session!r} in this store. `harness sessions` lists them.")
        if parent := events[0].data["parent"]:
            raise SetupError(f"{session} is a child session. Resume its parent, {parent}.")
        if not turns[-1]["origin"]:
            raise SetupError(
                f"Session {session} was built in code, so it resumes from code: agent.resume({session!r})."
            )
        launch = Launch.from_origin(turns[-1]["origin"], workspace=workspace, config=self.config, flags=self.flags)
        launch.store = self.store
        return launch

    def load(self, entry: EntryPoint) -> Any:
        """Import a plugin's command, export or display, unless the plugin is disabled."""
        plugin = owner(entry) or entry.module
        if plugin in self.settings.disable:
            raise SetupError(f"`{entry.name}` comes from the plugin {plugin}, which is disabled.")
        try:
            return entry.load()
        except Exception as error:
            raise SetupError(f"`{entry.name}` of plugin {plugin} failed to load: {describe(error)}.") from error

    def display(self) -> Display:
        """A plugin's display on a terminal, and otherwise plain lines."""
        if at_terminal() and os.environ.get("TERM") != "dumb":
            for entry, *_ in discover(DISPLAYS).values():
                if owner(entry) not in self.settings.disable:
                    display: Display = self.load(entry)()
                    return display
        return Display()


def _withheld(key: str, value: Any) -> Any:
    return _WITHHELD if key == "base_url" and re.search(r"//[^/]*@|\?", value) else value
