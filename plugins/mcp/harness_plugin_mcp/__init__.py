"""Gives harness-host agents the tools, resources and prompts of MCP servers."""

from __future__ import annotations

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from harness_host import (
    Command,
    ContextProvider,
    Diagnostic,
    Fail,
    Host,
    Key,
    Pass,
    Session,
    SetupError,
    Tool,
    Verdict,
    Warn,
    hookimpl,
    in_thread,
)
from harness_plugin_mcp.config import WORKSPACE_FILE, configured
from harness_plugin_mcp.placeholders import Unfilled, filled
from harness_plugin_mcp.settings import Settings

if TYPE_CHECKING:
    from harness_plugin_mcp.servers import Servers

__all__ = ["Settings"]

_SERVERS: Key[Servers] = Key("mcp.servers")  # absent if no server is configured


class McpProvider(ContextProvider):
    """Starts a session's servers, and offers what they have. Its children share them."""

    name, priority = "mcp", 50

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def open(self, session: Session) -> None:
        if shared := next((each.local[_SERVERS] for each in session.lineage if _SERVERS in each.local), None):
            session.local[_SERVERS] = shared
        elif wanted := configured(self._settings, session.host, session.workspace):
            module = await in_thread(import_module, f"{__name__}.servers")  # the SDK takes about a second
            session.local[_SERVERS] = await module.Servers.start(wanted, session)

    async def close(self, session: Session) -> None:
        if (servers := session.local.pop(_SERVERS, None)) and servers.owner is session:
            await servers.close()

    def tools(self, session: Session) -> list[Tool]:
        return servers.tools(session) if (servers := session.local.get(_SERVERS)) else []

    def commands(self, session: Session) -> list[Command]:
        return servers.commands if (servers := session.local.get(_SERVERS)) else []

    def instructions(self, session: Session) -> str | None:
        return servers.instructions if (servers := session.local.get(_SERVERS)) else None

    def note(self, session: Session) -> str | None:
        return servers.report_missing(session) if (servers := session.local.get(_SERVERS)) else None

    def status(self, session: Session) -> str | None:
        servers = session.local.get(_SERVERS)
        return f"MCP without {', '.join(servers.problems)}" if servers and servers.problems else None


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [McpProvider(settings)]


@hookimpl
def harness_trusted_files(settings: Settings) -> list[str]:
    return [WORKSPACE_FILE, *(str(file) for file in settings.config if not file.expanduser().is_absolute())]


@hookimpl
def harness_diagnostics(settings: Settings, host: Host) -> list[Diagnostic]:
    def check(workspace: Path) -> Verdict:
        from shutil import which

        try:
            servers = configured(settings, host, workspace)
        except SetupError as error:
            return Fail(str(error))
        problems = {}
        for name, entry in servers.items():
            try:
                server = filled(entry, workspace)[0]
            except Unfilled as error:
                problems[name] = f"MCP server {name}: {error}"
                continue
            if server.command and "/" not in server.command and not which(server.command, path=server.env.get("PATH")):
                problems[name] = f"MCP server {name} needs {server.command}, which is not on PATH."
        if problems:
            return (Fail if any(servers[name].required for name in problems) else Warn)(" ".join(problems.values()))
        return Pass(f"Servers: {', '.join(servers) or 'none'}.")

    return [Diagnostic("mcp", check)]
