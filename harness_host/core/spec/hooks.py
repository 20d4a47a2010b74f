"""The host's hooks.

Each is called once, when a host is built, and returns a list; `None` counts as an empty one. Lists are joined in
the order of the records' `priority`, lowest first, and then of the plugins' names. An implementation may take
`settings`, which is its plugin's `[plugins.NAME]` table as validated by the plugin's `Settings` class, and `host`.
Hooks are synchronous; the records that they return may be async.
"""

# mypy: disable-error-code="empty-body"
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pluggy

from harness_host.core.spec.conditions import TerminationCondition
from harness_host.core.spec.extensions import Diagnostic, Middleware, Observer, Service, StoreProvider
from harness_host.core.spec.failures import RetryClassifier
from harness_host.core.spec.host import HostView
from harness_host.core.spec.messages import ModelProvider
from harness_host.core.spec.rules import Rule, RuleSource
from harness_host.core.spec.session import ContextProvider
from harness_host.core.spec.tools import Tool, ToolAdapter

hookimpl = pluggy.HookimplMarker("harness_host")
hookspec = pluggy.HookspecMarker("harness_host")


@hookspec
def harness_hookspecs(settings: Any, host: HostView) -> Iterable[type]:
    """Classes whose methods, marked `@hookspec`, are hooks that other plugins may implement.

    It is called before every other hook. `host.collect(NAME)` then joins what the implementations return. Two
    plugins cannot define a hook of the same name.
    """


@hookspec
def harness_tools(settings: Any, host: HostView) -> Iterable[Tool]:
    """Tools for every `HarnessAgent`. Other agents and flows get those that they name.

    A tool runs when an agent calls it and the rules allow that. Two with one name stop every run, until `prefer`
    picks one.
    """


@hookspec
def harness_tool_adapters(settings: Any, host: HostView) -> Iterable[ToolAdapter]:
    """Adapters that make a `Tool` of another framework's tool.

    They are asked when an agent is built, about each object in `tools=` that is no tool, function or name. The
    first that does not return `None` counts.
    """


@hookspec
def harness_context_providers(settings: Any, host: HostView) -> Iterable[ContextProvider]:
    """Providers for every `HarnessAgent`. Other agents and flows get those that they name.

    Each is opened with the session, and asked for a note before every model call. Their instructions are joined
    in order. Two with one name stop every run, until `prefer` picks one.
    """


@hookspec
def harness_verifier_rules(settings: Any, host: HostView) -> Iterable[Rule]:
    """Rules for every run, and for every `Verifier` outside a run.

    A rule is asked about each task, call, result, file or answer in its scope. All that apply are asked: a fail
    beats an ask, and an ask beats a pass. Two with one name stop every run, until `prefer` picks one.
    """


@hookspec
def harness_rule_sources(settings: Any, host: HostView) -> Iterable[RuleSource]:
    """Sources of rules that depend on the workspace, or that can change during a session.

    Each is asked before every step. The rules of all sources apply beside the installed ones.
    """


@hookspec
def harness_termination_conditions(settings: Any, host: HostView) -> Iterable[TerminationCondition]:
    """Conditions that can stop any run.

    They are asked in order before each step. One returns `None` to let the run go on, and the first `Stop` ends it.
    """


@hookspec
def harness_retry_classifiers(settings: Any, host: HostView) -> Iterable[RetryClassifier]:
    """Classifiers that say whether a failure is worth a retry.

    They are asked in order whenever a tool or a model fails. One returns `None` to leave the failure to the next,
    and the first category counts.
    """


@hookspec
def harness_models(settings: Any, host: HostView) -> Iterable[ModelProvider]:
    """Model providers, each named for the prefix of the specs that it serves.

    One is asked for a `Model` when an agent names such a spec. If no model is set, they are asked in order for a
    default, and the first that is not `None` counts.
    """


@hookspec
def harness_middleware(settings: Any, host: HostView) -> Iterable[Middleware]:
    """Wrappers around the turns, model calls, tool calls and rules of every run. The first is outermost."""


@hookspec
def harness_observers(settings: Any, host: HostView) -> Iterable[Observer]:
    """Listeners to events.

    All are told, in order, after each event is stored, in the process that wrote it. What they return is ignored,
    and one that raises is logged.
    """


@hookspec
def harness_stores(settings: Any, host: HostView) -> Iterable[StoreProvider]:
    """Journal stores, each named for a URL scheme. One is asked for a `Store` when a URL with its scheme is opened."""


@hookspec
def harness_services(settings: Any, host: HostView) -> Iterable[Service]:
    """Objects that other plugins reach by `session.service(NAME)`, such as "files" and "executor".

    Each is created on a session's first use of it, and closed with the session. Two with one name stop every run,
    until `prefer` picks one.
    """


@hookspec
def harness_skill_directories(settings: Any, host: HostView) -> Iterable[Path]:
    """Folders of skills. All are scanned when a session opens, and rank below the workspace's and the user's."""


@hookspec
def harness_trusted_files(settings: Any, host: HostView) -> Iterable[str]:
    """Globs for the workspace's files that can grant powers. `harness trust` records the content of every match."""


@hookspec
def harness_diagnostics(settings: Any, host: HostView) -> Iterable[Diagnostic]:
    """Checks of the machine. Only `harness doctor` runs them, and it shows each one's verdict on a line."""


RECORDS: dict[str, type] = {
    "harness_hookspecs": type,
    "harness_tools": Tool,
    "harness_tool_adapters": ToolAdapter,
    "harness_context_providers": ContextProvider,
    "harness_verifier_rules": Rule,
    "harness_rule_sources": RuleSource,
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
