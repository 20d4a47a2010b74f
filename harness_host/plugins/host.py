"""The one typed facade over the installed plugins."""

from __future__ import annotations

import copy
import logging
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from harness_host.plugins import hookspecs
from harness_host.plugins.discovery import PLUGINS, discover
from harness_host.plugins.loader import Plugin
from harness_host.plugins.settings import HostSettings, Layer, combine, default_home
from harness_host.plugins.trust import Trust
from harness_host.records.calling import resolved
from harness_host.records.collector import importing
from harness_host.records.conditions import TerminationCondition
from harness_host.records.errors import SetupError, suggest
from harness_host.records.events import Event
from harness_host.records.extensions import ContextProvider, Diagnostic, Middleware, Observer, Service, StoreProvider
from harness_host.records.failures import RetryClassifier
from harness_host.records.messages import Model, ModelProvider
from harness_host.records.rules import Rule
from harness_host.records.tools import Tool

if TYPE_CHECKING:
    from harness_host.loop.session import Session

_Handler = Callable[..., Awaitable[Any]]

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
        self.settings = combine(HostSettings, self.layers)
        self.problems: list[str] = []
        self._home = home
        installed = discover(PLUGINS)
        for name in set(only or ()) - installed.keys():
            raise SetupError(f"No plugin named {name!r} is installed. {suggest(name, installed)}")
        found = {name: Plugin(name, claims) for name, claims in installed.items() if only is None or name in only}
        found |= {name: Plugin(name, module=module) for name, module in (extra or {}).items()}
        self.plugins = dict(sorted(found.items()))
        manager = pluggy.PluginManager("harness_host")
        manager.add_hookspecs(hookspecs)
        with importing():
            for plugin in self.plugins.values():
                if plugin.name not in self.settings.disable:
                    plugin.load(self, manager)

        self.tools: dict[str, Tool] = self._by_name("harness_tools")
        self.providers: dict[str, ContextProvider] = self._by_name("harness_context_providers")
        self.rules: dict[str, Rule] = self._by_name("harness_verifier_rules")  # before `configured`
        self.models: dict[str, ModelProvider] = self._by_name("harness_models")
        self.stores: dict[str, StoreProvider] = self._by_name("harness_stores")
        self.services: dict[str, Service] = self._by_name("harness_services")
        self.conditions: list[TerminationCondition] = self._gather("harness_termination_conditions")
        self.classifiers: list[RetryClassifier] = self._gather("harness_retry_classifiers")
        self.middleware: list[Middleware] = self._gather("harness_middleware")
        self.observers: list[Observer] = self._gather("harness_observers")
        self.skill_directories: list[Path] = self._gather("harness_skill_directories")
        self.diagnostics: list[Diagnostic] = self._gather("harness_diagnostics")
        self.trusted_files: list[str] = self._gather("harness_trusted_files")
        self.wrappers = {
            part: [getattr(m, part) for m in self.middleware if getattr(type(m), part) is not getattr(Middleware, part)]
            for part in ("open", "run", "model", "describe", "tool", "rule", "record")
        }

        self.problems += (
            f"Plugin {p.name} failed to load: {p.error.rstrip('.')}. To go on without it, use --disable {p.name}."
            for p in self.plugins.values()
            if p.error and p.error not in self.problems
        )
        self.problems += self._unknown_plugins({*installed, *self.plugins})
        self.required: set[str] = set()
        for layer in self.layers:
            for line in layer.values.get("require", ()):
                if problem := self._unmet(line, layer):
                    self.problems.append(f"{layer.source} requires {line}, but {problem}.")

    @cached_property
    def home(self) -> Path:
        """Where the user's journal, grants, memory and trust are kept. It may not exist yet."""
        return self._home or default_home()

    def trust(self, workspace: Path) -> Trust:
        return Trust(self.home, workspace)

    def check(self) -> None:
        if self.problems:
            raise SetupError("\n".join(self.problems))

    def configured(self, rule: Rule) -> Rule:
        """The rule with its `[rules.NAME]` table applied."""
        if not (table := self.settings.rules.get(rule.name)):
            return rule
        changes = table.model_dump(exclude_none=True)
        if rule.plugin in self.required and rule.enabled and changes.keys() - _same(rule, changes):
            raise SetupError(f"[rules.{rule.name}] would weaken {rule.plugin}, which is required. Remove that table.")
        changed = copy.copy(rule)
        vars(changed).update(changes)
        return changed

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
        return self.models[prefix].create(name, base_url or self._base_url(prefix))

    def _base_url(self, prefix: str) -> str | None:
        """The settings' address, unless it was set for another provider, whose address must not get this one's key."""
        model = meant_for = None
        for layer in self.layers:
            model = layer.values.get("model", model)
            meant_for = model if "base_url" in layer.values else meant_for
        return self.settings.base_url if (meant_for or model or prefix).partition(":")[0] == prefix else None

    def wrapped(self, session: Session, part: str, innermost: _Handler) -> _Handler:
        """`innermost` inside the middleware for that part."""
        for wrapper in reversed(self.wrappers[part]):
            innermost = partial(_through, wrapper, session, innermost)
        return innermost

    def rewrite(self, session: Session | None, type: str, data: dict[str, Any]) -> dict[str, Any]:
        for record in self.wrappers["record"]:
            data = record(session, type, data)
        return data

    async def notify(self, event: Event) -> None:
        for observer in self.observers:
            try:
                await resolved(observer.notify(event))
            except Exception as error:
                log.warning("Observer %s of plugin %s failed: %r", observer.name, observer.plugin, error)

    def _gather(self, hook: str) -> list[Any]:
        records = [record for plugin in self.plugins.values() for record in plugin.records.get(hook, ())]
        return sorted(records, key=lambda record: getattr(record, "priority", 0))

    def _by_name(self, hook: str) -> dict[str, Any]:
        claims: dict[str, list[Any]] = {}
        for record in self._gather(hook):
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
            if not (layer.is_file or layer.variables):  # those may serve installations that have the plugin
                named |= set(layer.values.get("disable", ()))
            for name in sorted(named - known):
                yield f"In {layer.source}: no plugin named {name!r} is installed. {suggest(name, known)}"

    def _unmet(self, line: str, layer: Layer) -> str | None:
        from packaging.requirements import InvalidRequirement, Requirement

        try:
            wanted = Requirement(line)
        except InvalidRequirement:
            return 'that is not a requirement such as "acme>=2"'
        plugin = self.plugins.get(wanted.name) or self.plugins.get(wanted.name.removeprefix("harness-plugin-"))
        if not plugin:
            return "it is not installed"
        self.required.add(plugin.name)
        if plugin.status != "loaded":
            return "it is disabled" if plugin.status == "disabled" else "it failed to load"
        if not wanted.specifier.contains(plugin.version, prereleases=True):
            return f"version {plugin.version} is installed"
        return self._weakening(plugin, layer)

    def _weakening(self, plugin: Plugin, layer: Layer) -> str | None:
        for name, winner in self.settings.prefer.items():
            names = {getattr(record, "name", None) for records in plugin.records.values() for record in records}
            if winner != plugin.name and name in names:
                return f"`prefer` replaces its {name}"
        if plugin.records.get("harness_termination_conditions") and not self.settings.loop.enable_terminator:
            return "enable_terminator is off"
        pinned = layer.values.get("plugins", {}).get(plugin.name, {})
        expected = combine(plugin.settings_model, [Layer("", self.settings.plugins.get(plugin.name, {}) | pinned)])
        for key in pinned:
            want, have = getattr(expected, key, None), getattr(plugin.settings, key, None)
            if want != have and not (isinstance(have, list) and all(item in have for item in want or ())):
                return f"its setting {key} is overridden"
        return None


def _through(wrapper: Any, session: Session, call_next: _Handler, *subject: Any) -> Any:
    return wrapper(session, *subject, call_next)


def _same(rule: Rule, changes: dict[str, Any]) -> set[str]:
    return {key for key, value in changes.items() if getattr(rule, key) == value}
