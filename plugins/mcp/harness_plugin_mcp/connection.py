"""One server, which is started again if it has died."""

import asyncio
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from harness_host import HarnessError, Limits, TransientError, printable, shorten
from harness_plugin_mcp.config import expanded
from harness_plugin_mcp.settings import Server

# The SDK logs a traceback for each stray line that a server prints. What matters of that is reported here.
logging.getLogger("mcp").addHandler(logging.NullHandler())

_MOST_TOOLS = 1000
_LOG_TAIL = 2000


class ServerError(HarnessError):
    """The server failed. Unlike a `TransientError`, this is no promise that it did nothing."""


class _Link:
    """One life of a server. The SDK's client must be entered and left by one task, so it has its own."""

    def __init__(self, server: Server, folder: Path | None, limits: Limits) -> None:
        self._server, self._folder, self._limits = server, folder, limits
        self.tools: list[types.Tool] = []
        self.client: Client | None = None  # while it can be used
        self.problem = ""
        self.settled = asyncio.Event()  # it has started, or failed to
        self._stopping = asyncio.Event()
        self._output: Any = None
        self._status: int | None = None
        self._log: Any = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed with the task
        self.task = asyncio.create_task(self._live())
        self.task.add_done_callback(lambda _: self._log.close())
        self.task.add_done_callback(lambda _: self.settled.set())

    @property
    def is_over(self) -> bool:
        has_exited = self._output is not None and not self._output.statistics().open_send_streams
        return self.task.done() or self._stopping.is_set() or (has_exited and self.settled.is_set())

    def stop(self) -> None:
        if not (self.settled.is_set() or self._stopping.is_set()):
            self.task.cancel()
        self._stopping.set()

    def last_words(self) -> str:
        if self._log.closed:
            return ""
        self._log.seek(max(os.fstat(self._log.fileno()).st_size - _LOG_TAIL, 0))
        lines = self._log.read(_LOG_TAIL).decode(errors="replace").strip().splitlines()[-5:]
        return "\nIts last output:\n" + printable("\n".join(lines)) if lines else ""

    async def _live(self) -> None:
        try:
            async with (
                asyncio.timeout(self._server.startup_timeout) as deadline,
                # A result that misses its own schema is still the result of a call that ran.
                Client(self._transport(), validate_tool_results=False, cache=None) as client,
            ):
                self.tools = await _all_tools(client)
                deadline.reschedule(None)
                self.client = client
                self.settled.set()
                await self._stopping.wait()
        except Exception as error:
            self.problem = self._explain(error) + self.last_words()
        finally:
            self.client = None

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server, size = self._server, self._limits.reply_bytes
        async with AsyncExitStack() as resources:
            streams: Any
            if server.command:
                folder = (self._folder or Path.cwd()) / Path(server.cwd or "").expanduser()
                command = os.path.expanduser(server.command)  # noqa: PTH111 - a Path would drop a leading ./
                parameters = StdioServerParameters(command=command, args=server.args, env=server.env, cwd=folder)
                streams = await resources.enter_async_context(stdio_client(parameters, self._log))
                self._output = streams[0]
            elif server.type == "sse":
                streams = await resources.enter_async_context(
                    sse_client(server.url or "", server.headers, 30, sse_read_timeout=86400, max_sse_event_size=size)
                )
            else:
                timeout = httpx2.Timeout(30, read=None)  # the call's own timeout applies
                http = httpx2.AsyncClient(
                    headers=server.headers, timeout=timeout, event_hooks={"response": [self._see]}
                )
                await resources.enter_async_context(http)
                streams = await resources.enter_async_context(
                    streamable_http_client(
                        server.url or "", http_client=http, max_sse_event_size=size, keep_open_on_network_error=True
                    )
                )
            yield streams

    async def _see(self, response: httpx2.Response) -> None:
        self._status = response.status_code

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it did not answer within {self._server.startup_timeout:g} s (startup_timeout)."
        if isinstance(error, OSError) and error.filename:
            hint = " Put its arguments in `args`." if " " in str(error.filename) else ""
            return f"{error.filename}: {error.strerror}.{hint}"
        if (self._status or 0) >= 400:
            remedy = "Check its `headers`." if self._status in (401, 403) else "Check its `url` and `type`."
            return f"it answered HTTP {self._status}. {remedy}"
        if isinstance(error, ConnectionClosedError) and self._server.command:
            return "it exited."
        return shorten(str(error.__cause__ or error) or type(error).__name__, 300).rstrip(".") + "."


async def _all_tools(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursors: set[str | None] = set()
    cursor = None
    while client.server_capabilities.tools is not None and cursor not in cursors:  # it ends on None, or on a repeat
        cursors.add(cursor)
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        cursor = page.next_cursor or None
        if max(len(tools), len(cursors)) > _MOST_TOOLS:
            raise ServerError(f"it lists more than {_MOST_TOOLS:,} tools or pages")
    return list(tools.values())


class Connection:
    def __init__(self, name: str, server: Server, workspace: Path | None, limits: Limits) -> None:
        self.name, self.limits, self._workspace = name, limits, workspace
        self.server, self._secrets = expanded(name, server, workspace)
        self.tools: list[types.Tool] = []
        self.instructions: str | None = None
        self._links: list[_Link] = []  # the last is the present one; the others are on their way out

    async def start(self) -> tuple[_Link, Client]:
        """Raises `TransientError`, since nothing has been done."""
        if not self._links or self._links[-1].is_over:
            for old in self._links:
                old.stop()
            self._links = [old for old in self._links if not old.task.done()]
            self._links.append(_Link(self.server, self._workspace, self.limits))
        link = self._links[-1]
        await link.settled.wait()
        if not link.client:
            raise TransientError(self.scrub(f"MCP server {self.name} did not start: {link.problem or 'it closed.'}"))
        self.tools, self.instructions = link.tools, link.client.instructions
        return link, link.client

    async def call(self, tool: str, arguments: dict[str, Any]) -> types.CallToolResult:
        link, client = await self.start()
        try:
            return await client.call_tool(tool, arguments)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            words = link.last_words()
            if isinstance(error, SessionNotFoundError) or self.server.command or self.server.type == "sse":
                link.stop()  # over HTTP, other calls may be going on well
            if isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError):
                raise TransientError(f"MCP server {self.name} could not be reached, so nothing was done.") from None
            raise ServerError(self.scrub(f"MCP server {self.name} disconnected during the call.{words}")) from None
        except MCPError as error:
            raise ServerError(self.scrub(f"MCP server {self.name} refused the call: {error}")) from None

    async def close(self) -> None:
        for link in self._links:
            link.stop()
        if self._links:
            await asyncio.wait([link.task for link in self._links])

    def scrub(self, text: str) -> str:
        if self.server.url:  # its path, query or user part may be the credential
            text = text.replace(self.server.url, re.sub(r"(?<=//)([^/]*@)?([^/?]*).*", r"\2", self.server.url))
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[secret]")
        return text
