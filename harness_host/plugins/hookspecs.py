"""The hooks. Each is called once, when a host is built, and returns a list (`None` counts as an empty one).

A hook may take `settings`, its plugin's `[plugins.<name>]` table as validated by the plugin's `Settings` class,
and `host`. Hooks are synchronous; the records that they return may be async.
"""

# mypy: disable-error-code="empty-body"
from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from harness_host.records.conditions import TerminationCondition
from harness_host.records.extensions import ContextProvider, Diagnostic, Middleware, Observer, Service, StoreProvider
from harness_host.records.failures import RetryClassifier
from harness_host.records.messages import ModelProvider
from harness_host.records.rules import Rule
from harness_host.records.tools import Tool

if TYPE_CHECKING:
    from harness_host.plugins.host import Host

hookimpl = pluggy.HookimplMarker("harness_host")
hookspec = pluggy.HookspecMarker("harness_host")


@hookspec
def harness_tools(settings: Any, host: Host) -> Iterable[Tool]:
    """Tools for every `HarnessAgent`, which other agents and flows can name. Of two with one name, `prefer` picks."""


@hookspec
def harness_context_providers(settings: Any, host: Host) -> Iterable[ContextProvider]:
    """Providers for every `HarnessAgent`, ordered by priority and then by plugin name."""


@hookspec
def harness_verifier_rules(settings: Any, host: Host) -> Iterable[Rule]:
    """Rules for every run. All that apply are asked; a fail beats an ask, and an ask beats a pass."""


@hookspec
def harness_termination_conditions(settings: Any, host: Host) -> Iterable[TerminationCondition]:
    """Conditions asked before each step, lowest priority first. The first `Stop` ends the run."""


@hookspec
def harness_retry_classifiers(settings: Any, host: Host) -> Iterable[RetryClassifier]:
    """Classifiers asked about each failure, lowest priority first. The first answer counts."""


@hookspec
def harness_models(settings: Any, host: Host) -> Iterable[ModelProvider]:
    """Model providers, each named for the prefix of the specs that it serves."""


@hookspec
def harness_middleware(settings: Any, host: Host) -> Iterable[Middleware]:
    """Wrappers for every run, nested by priority and then by plugin name."""


@hookspec
def harness_observers(settings: Any, host: Host) -> Iterable[Observer]:
    """Listeners to committed events. All are told; one that raises is logged."""


@hookspec
def harness_stores(settings: Any, host: Host) -> Iterable[StoreProvider]:
    """Journal stores, each named for its URL scheme."""


@hookspec
def harness_services(settings: Any, host: Host) -> Iterable[Service]:
    """Objects that other plugins reach through the session, such as "files" and "executor"."""


@hookspec
def harness_skill_directories(settings: Any, host: Host) -> Iterable[Path]:
    """Folders of skills. They rank below the workspace's and the user's."""


@hookspec
def harness_trusted_files(settings: Any, host: Host) -> Iterable[str]:
    """Globs for the workspace's files that can grant powers. `harness trust` records their content."""


@hookspec
def harness_diagnostics(settings: Any, host: Host) -> Iterable[Diagnostic]:
    """Checks of the machine, which only `harness doctor` runs. All are shown."""


RECORDS: dict[str, type] = {
    "harness_tools": Tool,
    "harness_context_providers": ContextProvider,
    "harness_verifier_rules": Rule,
    "harness_termination_conditions": TerminationCondition,
    "harness_retry_classifiers": RetryClassifier,
    "harness_models": ModelProvider,
    "harness_middleware": Middleware,
    "harness_observers": Observer,
    "harness_stores": StoreProvider,
    "harness_services": Service,
    "harness_skill_directories": Path,
    "harness_trusted_files": str,
    "harness_diagnostics": Diagnostic,
}
