"""The one typed facade over the installed plugins."""

import copy
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pluggy

from harness_host.core.plugins.discovery import PLUGINS, discover
from harness_host.core.plugins.loader import Manager, Plugin
from harness_host.core.plugins.middleware import MiddlewareStack
from harness_host.core.plugins.policy import check_requirement
from harness_host.core.plugins.settings import default_home, host_settings, plugin_settings
from harness_host.core.plugins.trust import Trust
from harness_host.core.spec import hooks
from harness_host.core.spec.conditions import TerminationCondition
from harness_host.core.spec.errors import SetupError, refuse_unknown
from harness_host.core.spec.events import Event
from harness_host.core.spec.extensions import Diagnostic, Middleware, Observer, Service, StoreProvider
from harness_host.core.spec.failures import RetryClassifier
from harness_host.core.spec.host import Layer
from harness_host.core.spec.messages import Model, ModelProvider
from harness_host.core.spec.rules import Rule, RuleSource, as_rule
from harness_host.core.spec.session import ContextProvider
from harness_host.core.spec.tools import Tool, ToolAdapter
from harness_host.core.util.calling import resolved
from harness_host.core.util.importing import importing
from harness_host.core.util.spelling import suggest

log = logging.getLogger("harness_host")


class Host:
    """Settings, the plugins that they allow, and everything that those provide, in a stable order.

    Building one never fails for a plugin's fault: `check` raises, and every run calls it.

    Args:
        settings: The keys of `harness.toml`, or layers of them.
        only: Load just these installed plugins.
        extra: Modules or objects to load as plugins, by name.
        home: The folder for the user's data; by default `HARNESS_HOME`.
    """

    def __init__(
        self,
        settings: Mapping[str, Any] | Sequence[Layer] = (),
        *,
        only: Collection[str] | None = None,
        extra: Mapping[str, object] | None = None,
        home: Path | None = None,
    ) -> None:
        self.layers = [Layer("the arguments", settings)] if isinstance(settings, Mapping) else list(settings)
        self.settings = host_settings(self.layers)
        self.problems: list[str] = []
        self._home = home
        installed = discover(PLUGINS)
        refuse_unknown("No plugin is installed by the name", only or (), installed)
        found = {name: Plugin(name, claims) for name, claims in installed.items() if only is None or name in only}
        found |= {name: Plugin(name, module=module) for name, module in (extra or {}).items()}
        self.plugins = dict(sorted(found.items()))
        self._specs: dict[str, Collection[str]] = dict.fromkeys(hooks.RECORDS, ())  # each hook's own parameters
        with importing():
            self._load()

        self.tools: dict[str, Tool] = self._by_name("harness_tools")
        self.providers: dict[str, ContextProvider] = self._by_name("harness_context_providers")
        self.rules: dict[str, Rule] = self._by_name("harness_verifier_rules")  # before `configured`
        self.models: dict[str, ModelProvider] = self._by_name("harness_models")
        self.stores: dict[str, StoreProvider] = self._by_name("harness_stores")
        self.services: dict[str, Service] = self._by_name("harness_services")
        self.conditions: list[TerminationCondition] = self.collect("harness_termination_conditions")
        self.classifiers: list[RetryClassifier] = self.collect("harness_retry_classifiers")
        self.middleware: list[Middleware] = self.collect("harness_middleware")
        self.observers: list[Observer] = self.collect("harness_observers")
        self.diagnostics: list[Diagnostic] = self.collect("harness_diagnostics")
        self.trusted_files: list[str] = self.collect("harness_trusted_files")
        self.rule_sources: list[RuleSource] = self.collect("harness_rule_sources")
        self.tool_adapters: list[ToolAdapter] = self.collect("harness_tool_adapters")
        self.stack = MiddlewareStack(self.middleware)

        self.problems += (
            f"Plugin {p.name} failed to load: {p.error.rstrip('.')}. To go on without it, use --disable {p.name}."
            for p in self.plugins.values()
            if p.error and p.error not in self.problems
        )
        self.problems += self._unknown_plugins({*installed, *self.plugins})
        self.required: set[str] = set()
        for layer in self.layers:
            for line in layer.values.get("require", ()):
                plugin, problem = check_requirement(line, layer, self.plugins, self.settings)
                if plugin:
                    self.required.add(plugin.name)
                if problem:
                    self.problems.append(f"{layer.source} requires {line}, but {problem}.")

    @cached_property
    def home(self) -> Path:
        """Where the user's journal, grants, memory and trust are kept. It may not exist yet."""
        return self._home or default_home()

    def trust(self, workspace: Path) -> Trust:
        return Trust(self.home, workspace)

    def settings_of(self, plugin: str) -> Any:
        return self.plugins[plugin].settings if plugin in self.plugins else None

    def check(self) -> None:
        if self.problems:
            raise SetupError("\n".join(self.problems))

    def configured(self, rule: Rule) -> Rule:
        """The rule with `shadow` and its `[rules.NAME]` table applied."""
        changes: dict[str, Any] = {"level": "warn"} if rule.plugin in self.settings.shadow else {}
        if table := self.settings.rules.get(rule.name):
            changes |= table.model_dump(exclude_none=True)
        if all(getattr(rule, key) == value for key, value in changes.items()):
            return rule
        if rule.plugin in self.required and rule.enabled:
            raise SetupError(f"[rules.{rule.name}] would weaken {rule.plugin}, which is required. Remove that table.")
        changed = copy.copy(rule)
        vars(changed).update(changes)
        return as_rule(changed)

    def model(self, spec: str | None = None, base_url: str | None = None) -> Model:
        """The model for `spec`, else the one in the settings, else one that a key in the environment allows."""
        spec = spec or self.settings.model
        if not (spec or base_url or self.settings.base_url):
            spec = next(filter(None, (provider.default() for provider in self.models.values())), None)
        if not spec:
            raise SetupError(
                "No model is set. Pass --model SPEC (`model=` in Python), set HARNESS_MODEL, or put `model` in "
                "harness.toml. SPEC is such as openai:NAME, anthropic:NAME, ollama:NAME, "
                "openai-chat:NAME with --base-url URL, or local."
            )
        prefix, _, name = spec.partition(":")
        if prefix not in self.models:
            raise SetupError(
                f"No plugin serves the model {spec!r}; a spec is PROVIDER:NAME. {suggest(prefix, self.models)} "
                "Other providers, such as `local`, come as plugins: see `harness plugins`."
            )
        with importing():
            return self.models[prefix].create(name, base_url or self._base_url(prefix))

    def _base_url(self, prefix: str) -> str | None:
        """The settings' address, unless it was set for another provider, whose address must not get this one's key."""
        model = meant_for = None
        for layer in self.layers:
            model = layer.values.get("model", model)
            meant_for = model if "base_url" in layer.values else meant_for
        return self.settings.base_url if (meant_for or model or prefix).partition(":")[0] == prefix else None

    def cleaned(self, type: str, data: dict[str, Any]) -> dict[str, Any]:
        """`data` as the journal would store it, such as with secrets redacted."""
        return self.stack.record(None, type, data)

    async def notify(self, event: Event) -> None:
        for observer in self.observers:
            try:
                await resolved(observer.notify(event))
            except Exception as error:
                log.warning("Observer %s of plugin %s failed: %r", observer.name, observer.plugin, error)

    def collect(self, hook: str, /, **arguments: Any) -> list[Any]:
        """All that the plugins' implementations of `hook` return, by priority and then by plugin name.

        A hook without parameters of its own is called only once. Any other is called now, with `arguments`.
        """
        refuse_unknown("There is no hook", [hook], self._specs)
        records = []
        for plugin in self._loaded():
            if self._specs[hook]:
                records += plugin.call(hook, host=self, **arguments)
            else:
                records += self._records_of(plugin, hook)
        return sorted(records, key=lambda record: getattr(record, "priority", 0))

    def _load(self) -> None:
        manager = Manager("harness_host")
        manager.add_hookspecs(hooks)
        for plugin in self.plugins.values():
            if plugin.name not in self.settings.disable:
                with plugin.catching_faults():
                    plugin.load(manager)
        for plugin in self._loaded():
            with plugin.catching_faults():
                self._read_settings(plugin)
                self._add_hooks_of(plugin)
        for plugin in self._loaded():
            with plugin.catching_faults():
                plugin.check_hooks(self._specs)
        for plugin in self._loaded():
            for hook in plugin.hooks:
                if hook in self._specs and not self._specs[hook]:
                    self._records_of(plugin, hook)

    def _loaded(self) -> list[Plugin]:
        return [plugin for plugin in self.plugins.values() if plugin.status == "loaded"]

    def _read_settings(self, plugin: Plugin) -> None:
        try:
            plugin.settings = plugin_settings(plugin.name, plugin.settings_model, self.layers)
        except SetupError as error:  # the user's to mend; disabling the plugin is no remedy
            self.problems.append(str(error))
            raise

    def _add_hooks_of(self, plugin: Plugin) -> None:
        for specs in self._records_of(plugin, "harness_hookspecs"):
            reader = pluggy.PluginManager("harness_host")  # a hook's implementations may take more than its spec
            reader.add_hookspecs(specs)
            for name, caller in vars(reader.hook).items():
                if name in self._specs:
                    raise SetupError(f"the hook {name} is defined already")
                self._specs[name] = {*caller.spec.argnames, *caller.spec.kwargnames} - {"settings", "host"}

    def _records_of(self, plugin: Plugin, hook: str) -> list[Any]:
        if hook in plugin.hooks and hook not in plugin.records and plugin.status == "loaded":
            with plugin.catching_faults():
                plugin.records[hook] = plugin.call(hook, host=self)
        return plugin.records.get(hook, [])

    def _by_name(self, hook: str) -> dict[str, Any]:
        claims: dict[str, list[Any]] = {}
        for record in self.collect(hook):
            claims.setdefault(record.name, []).append(record)
        for name, records in claims.items():
            preferred = [record for record in records if record.plugin == self.settings.prefer.get(name)]
            claims[name] = records = preferred or records
            if len(records) > 1:
                first, second = records[0].plugin, records[1].plugin
                self.problems.append(
                    f"Plugins {first} and {second} both provide {name} ({hook}). "
                    f'Pick one in harness.toml: prefer = {{ {name} = "{first}" }}, or use --disable {second}.'
                )
        return {name: records[0] for name, records in claims.items()}

    def _unknown_plugins(self, known: set[str]) -> Iterator[str]:
        for layer in self.layers:
            named = layer.values.get("plugins", {}).keys() - set(self.settings.disable)
            named |= set(layer.values.get("shadow", ()))
            if not (layer.is_file or layer.variables):  # those may serve installations that have the plugin
                named |= set(layer.values.get("disable", ()))
            for name in sorted(named - known):
                yield f"In {layer.source}: no plugin named {name!r} is installed. {suggest(name, known)}"
