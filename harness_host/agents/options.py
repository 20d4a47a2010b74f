"""The options that agents and runners take, with their types."""

import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypedDict

from harness_host.core.journal.memory import MemoryStore
from harness_host.core.loop.run import RunSetup
from harness_host.core.plugins.host import Host
from harness_host.core.plugins.settings import combine, file_layer
from harness_host.core.spec.config import LoopConfig
from harness_host.core.spec.errors import SetupError, refuse_unknown
from harness_host.core.spec.extensions import Middleware
from harness_host.core.spec.host import Layer
from harness_host.core.spec.humans import Human
from harness_host.core.spec.rules import Rule
from harness_host.core.spec.session import ContextProvider
from harness_host.core.spec.store import Store
from harness_host.core.spec.tools import Tool
from harness_host.core.verifier import RuleEngine


class AgentOptions(TypedDict, total=False):
    """What every kind of agent takes. A rule or a provider may be given by its installed name."""

    rules: Iterable[Rule | str]
    providers: Iterable[ContextProvider | str]
    description: str


class PlaceOptions(TypedDict, total=False):
    """Where and with which plugins a `HarnessAgent` or an `Orchestrator` runs."""

    workspace: str | Path | None  # the folder that file tools and commands work in; without one, there are none
    store: Store | str | Path | None  # the journal, or its URL; by default, memory
    on_need_human: Human | None  # given each `HITLRequest`; returns a choice, a `Decision`, or `None` to wait
    services: Mapping[str, Any] | None  # instances to use in place of the plugins' own, such as "files"
    middleware: Iterable[Middleware]  # beside the installed middleware
    host: Host | None  # a ready host, in place of the four options below
    config: str | Path | None  # a settings file; the library reads no other, and no `HARNESS_*` setting
    settings: Mapping[str, Any] | None  # keys of `harness.toml`, which override that file's
    disable: Iterable[str]  # plugins not to load
    plugins: Mapping[str, Mapping[str, Any]] | None  # settings for plugins, by name


class SetupOptions(PlaceOptions, total=False):
    loop_config: LoopConfig | Mapping[str, Any] | None  # replaces the settings' `[loop]` table
    verifier: Iterable[Rule] | None  # rules to add to the installed ones


def make_setup(options: SetupOptions) -> RunSetup:
    refuse_unknown("There is no option", options, SetupOptions.__annotations__)
    host = _host(options)
    host.check()
    folder = None if (workspace := options.get("workspace")) is None else Path(workspace).expanduser().resolve()
    if folder and not folder.is_dir():
        raise SetupError(f"The workspace {folder} is not a folder. Create it, or name another.")
    middleware = [each() if isinstance(each, type) else each for each in options.get("middleware", ())]
    if wrong := [each for each in middleware if not isinstance(each, Middleware)]:
        raise SetupError(f"{wrong[0]!r} is not middleware. Use a subclass of `Middleware`.")
    config, verifier = _loop_config(options.get("loop_config"), host), options.get("verifier")
    store = options.get("store") or host.settings.store
    return RunSetup(
        host,
        _store(store, host),
        config,
        folder,
        verifier if isinstance(verifier, RuleEngine) else RuleEngine(verifier or ()),
        options.get("services") or {},
        options.get("on_need_human"),
        answerable=bool(store),
        middleware=middleware,
    )


def _host(options: SetupOptions) -> Host:
    disable, config, settings = options.get("disable", ()), options.get("config"), options.get("settings")
    own = {"disable": [disable] if isinstance(disable, str) else list(disable), "plugins": options.get("plugins") or {}}
    if host := options.get("host"):
        if config or settings or any(own.values()):
            raise SetupError("A `host` has its settings. Pass `config`, `settings`, `disable` and `plugins` to it.")
        return host
    layers = [Layer("the arguments", values) for values in (settings or {}, {k: v for k, v in own.items() if v})]
    return Host([file_layer(Path(config)), *layers] if config else layers)


def _store(given: Store | str | Path | None, host: Host) -> Store:
    if not given:
        return MemoryStore()
    from harness_host.stores.urls import open_store  # which loads SQLite

    return open_store(given, host)


def _loop_config(given: LoopConfig | Mapping[str, Any] | None, host: Host) -> LoopConfig:
    if isinstance(given, Mapping):
        given = combine(LoopConfig, [Layer("the arguments", given)], prefix=["loop_config"])
    config = given or host.settings.loop
    for name in host.required:
        if not config.enable_terminator and host.plugins[name].records.get("harness_termination_conditions"):
            raise SetupError(f"Plugin {name} is required, so enable_terminator cannot be off.")
    return config


def adapted(given: Any, host: Host | None = None) -> Any:
    """Another framework's tool as one of ours, if a plugin has an adapter for it. Anything else is left as it is."""
    if isinstance(given, Tool | str | type) or inspect.isroutine(given):
        return given
    tools = (adapter.adapt(given) for adapter in (host or Host()).tool_adapters)
    return next((tool for tool in tools if tool is not None), given)
