"""The servers of one session."""

import asyncio
import logging
from collections.abc import Mapping
from functools import cached_property
from typing import Self, TypedDict

from harness_host import Command, EventType, HarnessError, Session, SetupError, Tool, TransientError, counted
from harness_plugin_mcp.connection import Connection
from harness_plugin_mcp.prompts import command_of
from harness_plugin_mcp.settings import Server
from harness_plugin_mcp.tools import stand_ins, tools_of

log = logging.getLogger("harness_host")

_LONGEST_INSTRUCTIONS = 4000


class Unavailable(TypedDict):
    """The session goes on without this server."""

    server: str
    notice: str


UNAVAILABLE = EventType[Unavailable]("mcp.unavailable")


class Servers:
    """Those that started, and for each of the others, why it did not."""

    def __init__(self, owner: Session) -> None:
        self.owner = owner
        self.problems: dict[str, str] = {}
        self._connections: dict[str, Connection] = {}
        self._is_reported = False

    @classmethod
    async def start(cls, wanted: Mapping[str, Server], session: Session) -> Self:
        """Start them all at once. Raises `SetupError` if a required one does not start."""
        servers = cls(session)
        try:
            await asyncio.gather(*(servers._start(name, server) for name, server in wanted.items()))
        except BaseException:
            await servers.close()
            raise
        servers.problems = dict(sorted(servers.problems.items()))
        if not session.is_standalone:  # an application may not be listening to events
            for problem in servers.problems.values():
                log.warning("%s", problem)
        return servers

    async def _start(self, name: str, server: Server) -> None:
        try:
            self._connections[name] = Connection(name, server, self.owner.workspace, self.owner.host)
            await self._connections[name].start()
        except HarnessError as error:
            self.problems[name] = f"MCP server {name} did not start: {error}"
        except TransientError as error:
            self.problems[name] = str(error)
        if server.required and name in self.problems:
            raise SetupError(f"{self.problems[name]}\nIts entry marks it as `required`.")

    async def close(self) -> None:
        """Stop them all."""
        await asyncio.gather(*(connection.close() for connection in self._connections.values()))

    @property
    def _started(self) -> list[Connection]:
        return [connection for name, connection in self._connections.items() if name not in self.problems]

    def tools(self, session: Session) -> list[Tool]:
        """Their tools, for the owner or a child of it."""
        tools = [*stand_ins(self.problems, session), *tools_of(self._started, session)]
        return list({tool.name: tool for tool in tools}.values())

    @cached_property
    def commands(self) -> list[Command]:
        """`/mcp`, and one for each prompt."""
        prompts = [command_of(each, prompt) for each in self._started for prompt in each.offer.prompts]
        lines = "\n".join([*map(summary, self._started), *self.problems.values()])
        return [Command("mcp", "List the MCP servers.", lambda session, text: lines), *prompts]

    @property
    def instructions(self) -> str:
        """Only a trusted server may speak in the system prompt."""
        return "\n\n".join(
            f"On the tools of the MCP server {each.name}:\n{each.offer.instructions[:_LONGEST_INSTRUCTIONS]}"
            for each in self._started
            if each.server.trusted and each.offer.instructions
        )

    def report_missing(self, session: Session) -> str | None:
        """Tell the user once which servers are missing, and return a note that tells the model."""
        if session is self.owner and not self._is_reported:
            self._is_reported = True
            for name, problem in self.problems.items():
                session.append(UNAVAILABLE, Unavailable(server=name, notice=problem))
        names = ", ".join(self.problems)
        return f"These MCP servers are unavailable: {names}. Say so if the task needs one." if names else None


def summary(connection: Connection) -> str:
    """One line on a server that has started."""
    offer = connection.offer
    has = f"{counted(len(offer.tools), 'tool')}, {counted(len(offer.prompts), 'prompt')}"
    return f"MCP server {connection.name} has {has} and {'' if offer.has_resources else 'no '}resources."
