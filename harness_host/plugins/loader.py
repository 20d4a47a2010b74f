"""Loads one plugin. Whatever goes wrong is kept as data, so that the commands that explain it still work."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pluggy
from importlib_metadata import EntryPoint
from pydantic import BaseModel

from harness_host import __version__
from harness_host.plugins.discovery import is_bundled
from harness_host.plugins.hookspecs import RECORDS
from harness_host.plugins.settings import plugin_settings
from harness_host.records.config import Options
from harness_host.records.errors import SetupError, describe, suggest
from harness_host.records.rules import Rule, as_rule
from harness_host.records.tools import Tool, as_tool

if TYPE_CHECKING:
    from harness_host.plugins.host import Host


@dataclass
class Plugin:
    name: str
    claims: Sequence[EntryPoint] = ()  # none, for an object that was handed to the host
    module: Any = None
    status: Literal["loaded", "disabled", "failed"] = "disabled"
    error: str | None = None
    settings: BaseModel | None = None
    records: dict[str, list[Any]] = field(default_factory=dict)  # by hook

    @cached_property
    def version(self) -> str:
        distribution = self.claims[0].dist if self.claims else None
        return distribution.version if distribution else getattr(self.module, "__version__", "0")

    @property
    def settings_model(self) -> type[BaseModel]:
        return getattr(self.module, "Settings", Options)

    def load(self, host: Host, manager: pluggy.PluginManager) -> None:
        try:
            if self.claims:
                self._check_claims()
                self.module = self.claims[0].load()
            hooks = self._hooks(manager)
        except (Exception, SystemExit) as error:
            self.status, self.error = "failed", describe(error)
            return
        try:
            self.settings = plugin_settings(self.name, self.settings_model, host.layers)
        except SetupError as error:  # the user's to mend; disabling the plugin is no remedy
            host.problems.append(str(error))
            self.status, self.error = "failed", str(error)
            return
        try:
            given = {"settings": self.settings, "host": host}
            for hook, implementation in hooks:
                wanted = {name: given[name] for name in (*implementation.argnames, *implementation.kwargnames)}
                self.records.setdefault(hook, []).extend(self._adopt(hook, implementation.function(**wanted)))
        except (Exception, SystemExit) as error:
            self.status, self.error, self.records = "failed", describe(error), {}
        else:
            self.status = "loaded"

    def _check_claims(self) -> None:
        entry = self.claims[0]
        if len(self.claims) > 1:
            owners = " and ".join(sorted(claim.dist.name for claim in self.claims if claim.dist))
            raise SetupError(f"both {owners} provide a plugin of this name; uninstall one")
        if entry.dist is None or is_bundled(entry):
            return
        from packaging.requirements import Requirement
        from packaging.utils import canonicalize_name

        for wanted in (Requirement(line) for line in entry.dist.requires or () if line.lower().startswith("harness")):
            if canonicalize_name(wanted.name) == "harness-host" and not wanted.specifier.contains(__version__, True):
                raise SetupError(f"it needs harness-host{wanted.specifier}, and this is {__version__}")

    def _hooks(self, manager: pluggy.PluginManager) -> list[tuple[str, pluggy.HookImpl]]:
        # pluggy finds and checks the hooks. The host calls them, since each plugin gets its own settings.
        manager.register(self.module, self.name)
        callers = manager.get_hookcallers(self.module) or ()
        hooks = [(c.name, each) for c in callers for each in c.get_hookimpls() if each.plugin is self.module]
        for hook, each in hooks:
            if hook not in RECORDS and not each.optionalhook:
                raise SetupError(f"there is no hook {hook}. {suggest(hook, RECORDS)}")
            if inspect.iscoroutinefunction(each.function) or inspect.isasyncgenfunction(each.function):
                raise SetupError(f"its hook {hook} is async. Make it a plain function; its records may be async")
            if each.wrapper or each.hookwrapper:
                raise SetupError(f"its hook {hook} is a wrapper, and plugins cannot change each other's records")
        marked = {each.function.__name__ for _, each in hooks}
        for hook in (RECORDS.keys() & dir(self.module)) - marked:
            raise SetupError(f"its hook {hook} lacks the @hookimpl decorator")
        return [(hook, each) for hook, each in hooks if hook in RECORDS]

    def _adopt(self, hook: str, returned: Any) -> Iterable[Any]:
        kind = RECORDS[hook]
        if returned is not None and (isinstance(returned, str | dict) or not isinstance(returned, Iterable)):
            raise SetupError(f"{hook} must return a list")
        for record in returned or ():
            if kind is Path and isinstance(record, str | os.PathLike):
                record = Path(record)
            elif kind in (Tool, Rule):
                record = as_tool(record) if kind is Tool else as_rule(record)
            if not isinstance(record, kind):
                raise SetupError(f"{hook} returned {record!r}, which is not a {kind.__name__}")
            if not isinstance(record, Path | str):
                owned: Any = copy.copy(record)  # the plugin's own object may serve other hosts
                owned.plugin, owned.name = self.name, owned.name or type(record).__name__
                record = owned
            yield record
