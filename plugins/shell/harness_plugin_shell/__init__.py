"""Runs an agent's commands in a sandbox."""

import os
from functools import partial
from pathlib import Path

from harness_host import (
    ContextProvider,
    Diagnostic,
    Executor,
    Middleware,
    Rule,
    Service,
    Session,
    Tool,
    Verdict,
    hookimpl,
)
from harness_plugin_shell.executor import LocalExecutor
from harness_plugin_shell.jobs import JobTool
from harness_plugin_shell.preflight import SetupCheck
from harness_plugin_shell.provider import Environment
from harness_plugin_shell.settings import Settings
from harness_plugin_shell.tool import CommandSucceeded, Shell

__all__ = ["Settings"]


@hookimpl
def harness_tools(settings: Settings) -> list[Tool]:
    return [Shell(settings), JobTool(settings)]


@hookimpl
def harness_verifier_rules() -> list[Rule]:
    return [CommandSucceeded()]


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Environment(settings)]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [SetupCheck(settings)]


@hookimpl
def harness_services(settings: Settings) -> list[Service]:
    def create(session: Session) -> Executor | None:
        return LocalExecutor(session, session.workspace, settings) if session.workspace and os.name == "posix" else None

    return [Service("executor", create)]


@hookimpl
def harness_diagnostics(settings: Settings) -> list[Diagnostic]:
    def examine(part: str, workspace: Path) -> Verdict:
        from harness_plugin_shell import doctor

        return doctor.CHECKS[part](settings, workspace)

    return [Diagnostic(part, partial(examine, part)) for part in ("sandbox", "sandbox limits")]
