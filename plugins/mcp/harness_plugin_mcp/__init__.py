"""Gives harness-host agents the tools of MCP servers."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from harness_host import (
    ContextProvider,
    Diagnostic,
    Fail,
    Host,
    Key,
    Pass,
    Session,
    SetupError,
    Tool,
    TransientError,
    Verdict,
    hookimpl,
    in_thread,
)
from harness_plugin_mcp.config import WORKSPACE_FILE, configured, expanded
from harness_plugin_mcp.settings import Settings

if TYPE_CHECKING:
    from harness_plugin_mcp.connection import Connection

__all__ = ["Settings"]

_LONGEST_INSTRUCTIONS = 4000


@dataclass
class _Servers:
    owner: str  # the session that started them; its children share them
    connections: list[Connection] = field(default_factory=list)
    tools: list[Tool] = field(default_factory=list)


_SERVERS = Key[_Servers]("mcp.servers")


class McpProvider(ContextProvider):
    name, priority = "mcp", 50

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    async def open(self, session: Session) -> None:
        inherited = next((each.local[_SERVERS] for each in session.lineage if _SERVERS in each.local), None)
        servers = session.local[_SERVERS] = inherited or _Servers(session.id)
        if inherited or not (wanted := configured(self._settings, session.host, session.workspace)):
            return
        tools = await in_thread(import_module, f"{__name__}.tools")  # the SDK takes about a second
        servers.connections = [tools.Connection(*each, session.workspace, session.limits) for each in wanted.items()]
        try:
            await asyncio.gather(*(connection.start() for connection in servers.connections))
            servers.tools = tools.tools_of(servers.connections)
        except BaseException as error:
            await self.close(session)
            if isinstance(error, TransientError):
                raise SetupError(f"{error}\nCorrect the server's entry, or set `disabled` in it.") from None
            raise

    async def close(self, session: Session) -> None:
        servers: _Servers = session.local.pop(_SERVERS)
        if servers.owner == session.id and servers.connections:
            await asyncio.gather(*(connection.close() for connection in servers.connections))

    def tools(self, session: Session) -> list[Tool]:
        servers: _Servers = session.local[_SERVERS]
        return servers.tools

    def instructions(self, session: Session) -> str:
        """Only a trusted server may speak in the system prompt."""
        return "\n\n".join(
            f"On the tools of the MCP server {each.name}:\n{each.instructions[:_LONGEST_INSTRUCTIONS]}"
            for each in session.local[_SERVERS].connections
            if each.server.trusted and each.instructions
        )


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
            servers = {
                name: expanded(name, each, workspace)[0] for name, each in configured(settings, host, workspace).items()
            }
        except SetupError as error:
            return Fail(str(error))
        for name, server in servers.items():
            if server.command and "/" not in server.command and not which(server.command, path=server.env.get("PATH")):
                return Fail(f"MCP server {name} needs {server.command}, which is not on PATH.")
        return Pass(f"Servers: {', '.join(servers) or 'none'}.")

    return [Diagnostic("mcp", check)]
