"""Options and files from which a front end builds agents. A profile is stored with its session, for a resume."""

import re
import typing
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, SecretBytes, SecretStr

from harness_host.agents.flow import Flow
from harness_host.agents.harness import HarnessAgent
from harness_host.agents.orchestrator import Orchestrator
from harness_host.core.plugins import settings
from harness_host.core.plugins.credentials import mask_secrets
from harness_host.core.plugins.host import Host
from harness_host.core.plugins.settings import Untrusted
from harness_host.core.sessions import withheld
from harness_host.core.sessions.client import SessionClient
from harness_host.core.sessions.runner import Runner
from harness_host.core.spec import events
from harness_host.core.spec.errors import NoSuchSession, SetupError
from harness_host.core.spec.host import HostSettings, Layer
from harness_host.core.spec.humans import Human
from harness_host.core.spec.store import Store
from harness_host.stores.sqlite import SQLiteStore
from harness_host.stores.urls import open_store

_KEPT_FROM_ENVIRONMENT = ("model", "base_url", "context_window", "disable", "require", "shadow", "loop")
_WITHHELD = "withheld:"
_CREDENTIAL_IN_URL = re.compile(r"//[^/]*@|\?")


@dataclass
class Profile:
    """How a front end gets its host, its store and its agents, from the same settings as the command line.

    It reads the system's, the user's and the workspace's `harness.toml`, and the `HARNESS_*` variables.
    """

    workspace: Path = field(default_factory=Path.cwd)
    config: Path | None = None
    flags: dict[str, Any] = field(default_factory=dict)  # settings, as in harness.toml
    earlier_flags: list[dict[str, Any]] = field(default_factory=list)  # those that a resumed session was given
    flow_source: tuple[str, str] | None = None  # the file's path and text
    readable: list[Path] = field(default_factory=list)
    runs_agents: bool = False  # if so, an untrusted harness.toml stops the command; if not, it is left out

    def origin(self, uid: str | None = None) -> dict[str, Any]:
        """As JSON, without the store's URL or any secret. With `uid`, secret settings are kept for that session."""
        secrets: dict[str, Any] = {}
        kept = []
        for layer in (self._ambient(), *self.earlier_flags, self.flags):
            public, secret = self._split(layer)
            kept.append(public)
            secrets = settings.merge(secrets, secret)
        flow = self.flow_source
        if flow and self.flow_holds_secret():
            secrets["flow"], flow = flow[1], (flow[0], _WITHHELD)
        if uid and secrets:
            withheld.write(self.host.home, uid, secrets)
        return {
            "workspace": str(self.workspace),
            "config": str(self.config) if self.config else None,
            "flags": [each for index, each in enumerate(kept) if each and each not in kept[index + 1 :]],
            "flow": flow,
            "readable": [str(path) for path in self.readable],
        }

    def _ambient(self) -> dict[str, Any]:
        """The settings from variables that a resume must still have."""
        environment = settings.environment_layer()
        ambient = {key: environment.values[key] for key in _KEPT_FROM_ENVIRONMENT if key in environment.values}
        for plugin in self.host.plugins.values():
            for key, flag in settings.flags_of(plugin.settings_model).items():
                if flag.variable in environment.variables and plugin.settings:
                    is_secret = _holds_secret(plugin.settings_model.model_fields[key].annotation)
                    value = getattr(plugin.settings, key)
                    value = _revealed(value) if is_secret else value
                    ambient = settings.merge(ambient, {"plugins": {plugin.name: {key: value}}})
        return ambient

    def _split(self, layer: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """What of a layer the journal may hold, and the plugins' secret settings."""
        public = {key: value for key, value in layer.items() if key not in ("store", "plugins")}
        secret: dict[str, Any] = {}
        if _CREDENTIAL_IN_URL.search(public.get("base_url", "")):
            public["base_url"] = _WITHHELD
        for name, values in layer.get("plugins", {}).items():
            fields = plugin.settings_model.model_fields if (plugin := self.host.plugins.get(name)) else {}
            for key, value in values.items():
                is_secret = key in fields and _holds_secret(fields[key].annotation)
                (secret if is_secret else public).setdefault("plugins", {}).setdefault(name, {})[key] = value
        return public, secret

    def flow_holds_secret(self) -> bool:
        """Whether the flow's text may hold a credential, and so must stay out of a journal."""
        if not (self.flow and self.flow_source):
            return False
        layer, text = self.flow.layer.values, self.flow_source[1]
        urls = (layer.get(key, "") for key in ("base_url", "store"))
        return bool(self._split(layer)[1]) or any(map(_CREDENTIAL_IN_URL.search, urls)) or mask_secrets(text) != text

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
            elif self.offer_trust(untrusted.file):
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
            layers.append(Layer("the session's options", values, is_file=True, is_command_line=True))
        return [*layers, Layer("the command line", self.flags, is_command_line=True)]

    def offer_trust(self, file: Path) -> bool:
        """Ask the user to trust the workspace's file, and say whether they did. A front end overrides this."""
        return False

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
        return open_store(url, Host(only=()) if url.startswith("sqlite:") else self.host)

    @cached_property
    def sessions(self) -> SessionClient:
        """Lists, follows and manages the sessions in the store."""
        return SessionClient(self.store, host=self.host)

    def runner(self, human: Human | None = None) -> Runner:
        """The flow's agents, or else a `HarnessAgent`. `human` is asked for decisions."""
        self.host.check()
        shared: dict[str, Any] = {"workspace": self.workspace, "store": self.store, "on_need_human": human}
        runner: Runner
        if self.flow:
            runner = Orchestrator(self.flow.agents(self.host, shared), host=self.host, **shared)
        else:
            runner = HarnessAgent(host=self.host, **shared)
        runner.setup.origin, runner.setup.readable = self.origin, self.readable
        return runner

    async def resumed(self, session: str, workspace: Path | None = None) -> Self:
        """The profile that the session began with, under this one's options."""
        types = events.SESSION_STARTED, events.TURN_STARTED, events.RESUMED
        stored = await self.store.read_types(session, [each.name for each in types])
        if stored and (parent := stored[0].data["parent"]):
            raise SetupError(f"{session} is a child session. Resume its parent, {parent}.")
        origins = [e.data["origin"] for e in stored if events.TURN_STARTED.matches(e) or events.RESUMED.matches(e)]
        if not origins:
            raise NoSuchSession(session)
        if not (origin := origins[-1]):
            raise SetupError(
                f"Session {session} was built in code, so it resumes from code: agent.resume({session!r})."
            )
        secrets, flow = withheld.read(settings.default_home(), stored[0].data["uid"]), origin["flow"]
        flow_text = secrets.pop("flow", None)
        if flow and flow[1] == _WITHHELD:
            if flow_text is None:
                raise SetupError(
                    f"The flow of session {session} holds a secret, so it is not in the journal. "
                    "Resume it with the HARNESS_HOME in which it began."
                )
            flow = flow[0], flow_text
        profile = replace(
            self,
            workspace=workspace or Path(origin["workspace"]),
            config=self.config or (Path(origin["config"]) if origin["config"] else None),
            earlier_flags=[*origin["flags"], secrets],
            flow_source=flow,
            readable=[Path(path) for path in origin["readable"]],
            runs_agents=True,
        )
        profile.store = self.store
        return profile


def _holds_secret(kind: Any, enclosing: tuple[type, ...] = ()) -> bool:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        inner = () if kind in enclosing else kind.model_fields.values()
        return any(_holds_secret(info.annotation, (*enclosing, kind)) for info in inner)
    return kind in (SecretStr, SecretBytes) or any(_holds_secret(each, enclosing) for each in typing.get_args(kind))


def _revealed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_revealed(item) for item in value]
    if isinstance(value, dict | BaseModel):
        return {key: _revealed(item) for key, item in dict(value).items()}
    if isinstance(value, SecretBytes):
        return value.get_secret_value().decode()
    return value.get_secret_value() if isinstance(value, SecretStr) else value
