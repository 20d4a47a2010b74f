"""Loads one plugin. Whatever goes wrong is kept as data, so that the commands that explain it still work."""

import copy
import inspect
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import EntryPoint
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any, Literal

import pluggy
from pydantic import BaseModel

from harness_host.core.plugins.discovery import hides_bundled, is_bundled
from harness_host.core.spec.errors import SetupError, describe
from harness_host.core.spec.hooks import RECORDS
from harness_host.core.spec.options import Options
from harness_host.core.spec.rules import Rule, as_rule
from harness_host.core.spec.tools import Tool, as_tool
from harness_host.core.util.spelling import suggest
from harness_host.core.version import __version__


class Manager(pluggy.PluginManager):
    def parse_hookimpl_opts(self, plugin: object, name: str) -> pluggy.HookimplOpts | None:
        # pluggy's own look at a name is slow, and most names in a module are not marked functions.
        if inspect.ismodule(plugin):
            found = vars(plugin).get(name)
            if not (isinstance(found, (FunctionType, MethodType)) and hasattr(found, f"{self.project_name}_impl")):
                return None
        return super().parse_hookimpl_opts(plugin, name)


@dataclass
class Plugin:
    """One installed plugin: whether it loaded, its settings, and what its hooks returned."""

    name: str
    claims: Sequence[EntryPoint] = ()  # none, for an object that was handed to the host
    module: Any = None
    status: Literal["loaded", "disabled", "failed"] = "disabled"
    error: str | None = None
    settings: BaseModel | None = None
    records: dict[str, list[Any]] = field(default_factory=dict)  # by hook
    hooks: dict[str, list[pluggy.HookImpl]] = field(default_factory=dict)

    @cached_property
    def version(self) -> str:
        distribution = self.claims[0].dist if self.claims else None
        return distribution.version if distribution else getattr(self.module, "__version__", "0")

    @property
    def settings_model(self) -> type[BaseModel]:
        return getattr(self.module, "Settings", Options)

    @contextmanager
    def catching_faults(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self.status, self.error, self.records = "failed", describe(error), {}

    def load(self, manager: pluggy.PluginManager) -> None:
        """Import it, and find its hooks. pluggy finds and checks them; `call` calls them, with its own settings."""
        if self.claims:
            self._check_claims()
            self.module = self.claims[0].load()
        manager.register(self.module, self.name)
        for caller in manager.get_hookcallers(self.module) or ():
            self.hooks[caller.name] = [each for each in caller.get_hookimpls() if each.plugin is self.module]
        for hook, implementations in self.hooks.items():
            for each in implementations:
                if inspect.iscoroutinefunction(each.function) or inspect.isasyncgenfunction(each.function):
                    raise SetupError(f"its hook {hook} is async. Make it a plain function; its records may be async")
                if each.wrapper or each.hookwrapper:
                    raise SetupError(f"its hook {hook} is a wrapper, and plugins cannot change each other's records")
        self.status = "loaded"

    def check_hooks(self, specs: Mapping[str, Collection[str]]) -> None:
        """`specs` has the parameters of every hook that the host or a plugin defines."""
        for hook, implementations in self.hooks.items():
            for each in implementations:
                if hook not in specs and not each.optionalhook:
                    raise SetupError(f"there is no hook {hook}. {suggest(hook, specs)}")
                if hook in specs and (unknown := {*each.argnames} - {"settings", "host", *specs[hook]}):
                    raise SetupError(f"its hook {hook} takes {min(unknown)}, which that hook is not given")
        marked = {each.function.__name__ for implementations in self.hooks.values() for each in implementations}
        if unmarked := (specs.keys() & dir(self.module)) - marked:
            raise SetupError(f"its hook {min(unmarked)} lacks the @hookimpl decorator")

    def call(self, hook: str, **arguments: Any) -> list[Any]:
        """What its implementations of the hook return."""
        given, records = {"settings": self.settings, **arguments}, list[Any]()
        for each in self.hooks.get(hook, ()):
            wanted = {name: given[name] for name in (*each.argnames, *each.kwargnames) if name in given}
            records += self._adopt(hook, each.function(**wanted))
        return records

    def _check_claims(self) -> None:
        entry = self.claims[0]
        if len(self.claims) > 1:
            owners = " and ".join(sorted(claim.dist.name for claim in self.claims if claim.dist))
            raise SetupError(f"both {owners} provide a plugin of this name; uninstall one")
        if entry.dist is None or is_bundled(entry):
            return
        from packaging.requirements import Requirement
        from packaging.utils import canonicalize_name
        from packaging.version import Version

        if hides_bundled(entry) and Version(self.version) < Version(__version__):
            raise SetupError(
                f"{entry.dist.name} {self.version} hides the newer copy that comes with harness-host {__version__}. "
                f"Run `pip uninstall {entry.dist.name}`"
            )
        for wanted in (Requirement(line) for line in entry.dist.requires or () if line.lower().startswith("harness")):
            if canonicalize_name(wanted.name) == "harness-host" and not wanted.specifier.contains(__version__, True):
                raise SetupError(f"it needs harness-host{wanted.specifier}, and this is {__version__}")

    def _adopt(self, hook: str, returned: Any) -> Iterable[Any]:
        kind = RECORDS.get(hook, object)
        if returned is not None and (isinstance(returned, str | dict) or not isinstance(returned, Iterable)):
            raise SetupError(f"{hook} must return a list")
        for record in returned or ():
            if kind is Path and isinstance(record, str | os.PathLike):
                record = Path(record)
            elif kind in (Tool, Rule):
                record = as_tool(record) if kind is Tool else as_rule(record)
            if not isinstance(record, kind):
                raise SetupError(f"{hook} returned {record!r}, which is not a {kind.__name__}")
            if hook in RECORDS and not isinstance(record, Path | str | type):
                owned: Any = copy.copy(record)  # the plugin's own object may serve other hosts
                owned.plugin, owned.name = self.name, owned.name or type(record).__name__
                record = owned
            yield record
