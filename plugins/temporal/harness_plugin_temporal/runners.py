"""Builds what an order asks for, out of what the worker has and within its settings. Otherwise raises `SetupError`."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import lru_cache
from pathlib import Path
from typing import Any

from packaging.version import Version

from harness_host import (
    BaseAgent,
    HarnessAgent,
    Host,
    LoopConfig,
    Orchestrator,
    Profile,
    Rule,
    Runner,
    SetupError,
    Store,
    Tool,
    suggest,
)
from harness_plugin_temporal import Settings
from harness_plugin_temporal.orders import Order
from harness_plugin_temporal.settings import BOUNDING_HOOKS, TASK, Bounds, extended, has_hooks

Factory = Callable[..., Runner | BaseAgent]


def _imported(spec: str, folder: Path) -> Factory:
    if ":" not in spec:
        raise SetupError(f"An agent is named as module:factory, and {spec!r} is not that.")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        factory: Factory = pkgutil.resolve_name(spec)
    except Exception as error:
        raise SetupError(f"The agent {spec} cannot be imported: {type(error).__name__}: {error}.") from error
    if not callable(factory):
        raise SetupError(f"{spec} must be a function that returns an agent.")
    return factory


class Runners:
    def __init__(
        self,
        host: Host,
        store: Store,
        settings: Settings,
        workspace: Path | None,
        factories: Mapping[str, Factory],
        origin: dict[str, Any] | None,
    ) -> None:
        self._host, self._store, self._settings, self._origin = host, store, settings, origin
        self._folder = workspace or Path.cwd()
        self._roots = [root.expanduser().resolve() for root in (workspace, *settings.workspaces) if root]
        self._factories = {spec: _imported(spec, self._folder) for spec in settings.agents} | dict(factories)
        self._bounds = Bounds(host, settings.task_settings)
        self._cached = lru_cache(maxsize=32)(self._built)

    def get(self, order: Order) -> Runner:
        workspace = self._workspace(order.workspace) if order.workspace else None
        terms = order.model_copy(update={"id": "", "task": None, "context": {}, "user": None})
        return self._cached(terms.model_dump_json(), workspace)

    def _workspace(self, named: str) -> Path:
        folder = (self._folder / named).resolve()
        if not any(folder.is_relative_to(root) for root in self._roots):
            roots = ", ".join(map(str, self._roots)) or "it has none"
            raise SetupError(
                f"The workspace {folder} is outside the worker's ({roots}). "
                "Name one of those with --remote-workspace, or add it to the worker's plugins.temporal.workspaces."
            )
        if not folder.is_dir():
            raise SetupError(
                f"The workspace {folder} is not on this machine. Files do not travel with a task: "
                "mount the folder at that path on every worker, or name another with --remote-workspace."
            )
        return folder

    def _built(self, terms: str, workspace: Path | None) -> Runner:
        order = Order.model_validate_json(terms)
        _check_plugins(order, self._host)
        shared: dict[str, Any] = {"workspace": workspace, "store": self._store}
        if order.agent:
            return self._coded(order.agent, order, shared)
        host = self._bounds.host_for(order.settings)
        # Its modules are looked for in the worker's folder, not in one that the submitter names.
        flow = (str(self._folder / Path(order.flow[0]).name), order.flow[1]) if order.flow else None
        runner = self._flow(flow, host, shared) if flow else HarnessAgent(host=host, **shared)
        if self._origin and workspace:  # `harness resume` and `dead-letters retry` can then build it again
            flags = [*self._origin["flags"], *(layer.values for layer in host.layers if layer.source == TASK)]
            origin = self._origin | {"workspace": str(workspace), "flags": flags, "flow": flow}
            runner.setup.origin = lambda uid: origin
        return runner

    def _flow(self, source: tuple[str, str], host: Host, shared: dict[str, Any]) -> Runner:
        flow = Profile(flow_source=source).flow
        assert flow
        for spec in flow.file.agents:
            if spec.model:
                self._bounds.applied({"model": spec.model})
            steps = (*spec.tools, *(step for steps in spec.fallbacks.values() for step in steps))
            for name in (*(step.tool for step in steps), *spec.rules, *spec.providers):
                self._check_import(name)
        agents = flow.agents(host, shared)
        for agent in agents:  # a pipeline is trusted by the user who runs it, but a worker did not write this one
            agent.providers += (
                name for name, each in host.providers.items() if each.guards and name not in agent.providers
            )
        return Orchestrator(agents, host=host, **shared)

    def _check_import(self, name: str) -> None:
        """A tool or a rule that a loaded plugin exports needs no permission."""
        module, colon, attribute = name.partition(":")
        plugins = (
            each.module for each in self._host.plugins.values() if getattr(each.module, "__name__", "") == module
        )
        if not colon or any(isinstance(getattr(plugin, attribute, None), Tool | Rule) for plugin in plugins):
            return
        if not any(fnmatchcase(module, glob) for glob in self._settings.modules):
            raise SetupError(
                f"The flow imports {name}, which would run code of the submitter's choice. "
                f"To allow that, add {module!r} to the worker's plugins.temporal.modules."
            )

    def _coded(self, name: str, order: Order, shared: dict[str, Any]) -> Runner:
        if not (factory := self._factories.get(name)):
            hint = suggest(name, self._factories)
            raise SetupError(f"The worker has no agent {name!r}. {hint} To add it, start the worker with --agent.")
        wanted = inspect.signature(factory).parameters
        given = {key: value for key, value in shared.items() if key in wanted}
        if "host" in wanted:
            given["host"] = self._bounds.host_for(order.settings)
        made = factory(**given)
        if not isinstance(made, Runner):
            if not isinstance(made, BaseAgent):
                raise SetupError(f"{name} must return an agent or an Orchestrator, and not {type(made).__name__}.")
            return Orchestrator([made], host=given.get("host") or self._bounds.host_for(order.settings), **shared)
        if shared["workspace"] not in (None, made.setup.workspace):  # it would gain tools that its code withheld
            raise SetupError(f"The task names a workspace, but {name} takes none. Submit it without one.")
        host = made.host if made.host is given.get("host") else self._adopted(name, made.host, order)
        runner, config = copy(made), _tightest(made.setup.config, host.settings.loop)
        runner.setup = replace(made.setup, host=host, store=self._store, config=config, answerable=True)
        return runner

    def _adopted(self, name: str, own: Host, order: Order) -> Host:
        """An agent's own host, put under the worker's settings, rules and conditions all the same."""
        if chosen := {"model", "instructions"} & {key for layer in order.settings for key in layer}:
            raise SetupError(f"The task sets {min(chosen)}, but {name} chooses its own. Submit it without that.")
        guarding = {provider.plugin for provider in self._host.providers.values() if provider.guards}
        bounding = {
            key: plugin
            for key, plugin in self._host.plugins.items()
            if key in guarding or has_hooks(plugin, BOUNDING_HOOKS)
        }
        host = Bounds(extended(own, self._host.layers, bounding), self._settings.task_settings).host_for(order.settings)
        _check_plugins(order, host)
        return host


def _tightest(own: LoopConfig, given: LoopConfig) -> LoopConfig:
    values = own.model_dump(exclude_defaults=True)
    for key, value in given.model_dump(exclude_unset=True).items():
        tighter = max if key == "require_verified" else min
        values[key] = tighter(value, values[key]) if value is not None and key in values else values.get(key, value)
    return LoopConfig(**values)


def _check_plugins(order: Order, host: Host) -> None:
    for name, version in order.plugins.items():
        plugin = host.plugins.get(name)
        if not plugin or plugin.status != "loaded":
            raise SetupError(
                f"The session needs the plugin {name}, which the worker {'has disabled' if plugin else 'lacks'}. "
                f"Add it there, or submit with --disable {name}."
            )
        if Version(plugin.version) < Version(version):
            raise SetupError(f"The session needs {name} {version}, and the worker has {plugin.version}. Upgrade it.")
