"""One life of a server: its transport, its client and what it offers."""

import asyncio
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client.oauth import AuthorizationRequiredError, PreRegistrationRequiredError
from mcp.client.session import ElicitationFnT
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import ValidationError

from harness_host import HarnessError, Limits, printable, shorten
from harness_plugin_mcp.settings import Server

# The SDK logs a traceback for each stray line that a server prints. What matters of that is reported here.
logging.getLogger("mcp").addHandler(logging.NullHandler())

_MOST_LISTED = 1000
_LOG_TAIL = 2000
_WRONG_TRANSPORT = (400, 404, 405)
# Without these, `npx` and `uvx` cannot fetch a server on a company's network.
_NETWORK_VARIABLES = re.compile(
    r"(?i:(https?|all|no)_proxy)|SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS"
)


class ServerError(HarnessError):
    """The server failed. Unlike a `TransientError`, this is no promise that it did nothing."""


@dataclass(frozen=True)
class Offer:
    """What a server had when it started."""

    tools: list[types.Tool] = field(default_factory=list)
    prompts: list[types.Prompt] = field(default_factory=list)
    has_resources: bool = False
    instructions: str | None = None


class Link:
    """Starts the server at once. The SDK's client must be entered and left by one task, so it has its own."""

    def __init__(
        self,
        name: str,
        server: Server,
        folder: Path | None,
        limits: Limits,
        auth: httpx2.Auth | None,
        on_question: ElicitationFnT,
    ) -> None:
        self._name, self._server, self._folder, self._limits = name, server, folder, limits
        self._auth, self._on_question = auth, on_question
        self.offer = Offer()
        self.client: Client | None = None  # while it can be used
        self.transport = ""
        self.problem = ""
        self.settled = asyncio.Event()  # it has started, or failed to
        self._stopping = asyncio.Event()
        self._output: Any = None
        self._status = 0
        self._log: Any = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - closed with the task
        self.task = asyncio.create_task(self._live(), context=Context())  # it outlives the call that starts it
        self.task.add_done_callback(lambda _: self._log.close())
        self.task.add_done_callback(lambda _: self.settled.set())

    @property
    def is_over(self) -> bool:
        """Whether the next request needs a new link."""
        has_exited = self._output is not None and not self._output.statistics().open_send_streams
        return self.task.done() or self._stopping.is_set() or (has_exited and self.settled.is_set())

    @property
    def lacks_login(self) -> bool:
        """Whether the last request was refused, and had no credential."""
        return self._status == 401 and self._server.takes_login and not self._auth

    def stop(self) -> None:
        """Begin to close. It has closed when `task` is done."""
        if not (self.settled.is_set() or self._stopping.is_set()):
            self.task.cancel()
        self._stopping.set()

    def last_output(self) -> str:
        """The end of a stdio server's stderr, to follow a message."""
        if self._log.closed:
            return ""
        self._log.seek(max(os.fstat(self._log.fileno()).st_size - _LOG_TAIL, 0))
        lines = self._log.read(_LOG_TAIL).decode(errors="replace").strip().splitlines()[-5:]
        return "\nIts last output:\n" + printable("\n".join(lines)) if lines else ""

    async def _live(self) -> None:
        known = "stdio" if self._server.command else self._server.type
        # The protocol says to try Streamable HTTP first, and then the older transport.
        for transport in [known] if known else ["http", "sse"]:
            self.transport, self._status = transport, 0
            try:
                return await self._serve()
            except Exception as error:
                self.problem = self._explain(error) + self.last_output()
            finally:
                self.client = None
            if self.settled.is_set() or self._status not in _WRONG_TRANSPORT:
                break
        return None

    async def _serve(self) -> None:
        # A result that misses its own schema is still the result of a call that ran.
        client = Client(
            self._streams(), validate_tool_results=False, cache=None, elicitation_callback=self._on_question
        )
        async with asyncio.timeout(self._server.startup_timeout) as deadline, client:
            self.offer = await _offer(client)
            deadline.reschedule(None)
            self.client = client
            self.settled.set()
            await self._stopping.wait()

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[Any]:
        server, size = self._server, self._limits.reply_bytes
        async with AsyncExitStack() as resources:
            opener: Any
            if server.command:
                folder = (self._folder or Path.cwd()) / Path(server.cwd or "").expanduser()
                command = os.path.expanduser(server.command)  # noqa: PTH111 - a Path would drop a leading ./
                env = {key: value for key, value in os.environ.items() if _NETWORK_VARIABLES.fullmatch(key)}
                parameters = StdioServerParameters(command=command, args=server.args, env=env | server.env, cwd=folder)
                opener = stdio_client(parameters, self._log)
            elif self.transport == "sse":
                opener = sse_client(server.url or "", httpx_client_factory=self._http, max_sse_event_size=size)
            else:
                http = await resources.enter_async_context(self._http())
                opener = streamable_http_client(
                    server.url or "", http_client=http, max_sse_event_size=size, keep_open_on_network_error=True
                )
            streams = await resources.enter_async_context(opener)
            self._output = streams[0] if server.command else None
            yield streams

    def _http(self, *_: Any, **_defaults: Any) -> httpx2.AsyncClient:
        timeout = httpx2.Timeout(30, read=None)  # the call's own timeout applies
        return httpx2.AsyncClient(
            headers=self._server.headers, auth=self._auth, timeout=timeout, event_hooks={"response": [self._see]}
        )

    async def _see(self, response: httpx2.Response) -> None:
        # A Streamable HTTP server may refuse the GET for its optional stream, and still work.
        if response.request.method == "POST" or self.transport == "sse":
            self._status = response.status_code

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, TimeoutError):
            return f"it did not answer within {self._server.startup_timeout:g} s (startup_timeout)."
        if isinstance(error, OSError) and error.filename:
            hint = " Put its arguments in `args`." if " " in str(error.filename) else ""
            return f"{error.filename}: {error.strerror}.{hint}"
        if isinstance(error, PreRegistrationRequiredError):
            return "it takes only registered clients. Register one with its owner, and set `oauth.client_id`."
        if isinstance(error, AuthorizationRequiredError) or self.lacks_login:
            return wants_login(self._name)
        if self._status >= 400 and (self._status != 401 or not self._auth):
            remedy = "Check its `headers`." if self._status in (401, 403) else "Check its `url`."
            return f"it answered HTTP {self._status}. {remedy}"
        if isinstance(error, ConnectionClosedError) and self._server.command:
            return "it exited."
        return shorten(str(error.__cause__ or error) or type(error).__name__, 300).rstrip(".") + "."


def wants_login(name: str) -> str:
    """The reason and the remedy, for a server that refused a request for want of a token."""
    return f"it wants a login. Run `harness mcp login {name}`."


async def _offer(client: Client) -> Offer:
    can = client.server_capabilities
    tools = await _listed(client.list_tools, "tools") if can.tools is not None else []
    prompts, has_resources = [], False
    # Some servers announce these and do not have them. Their tools still work.
    with suppress(MCPError, ValidationError, ServerError):
        prompts = await _listed(client.list_prompts, "prompts") if can.prompts is not None else []
    if can.resources is not None:
        with suppress(MCPError, ValidationError):
            has_resources = bool((await client.list_resources()).resources)
        with suppress(MCPError, ValidationError):
            has_resources = has_resources or bool((await client.list_resource_templates()).resource_templates)
    return Offer(tools, prompts, has_resources, client.instructions)


async def _listed(list_page: Callable[..., Awaitable[Any]], kind: str) -> list[Any]:
    found: dict[str, Any] = {}
    cursors: set[str | None] = set()
    cursor = None
    while cursor not in cursors:  # it ends on None, or on a repeat
        cursors.add(cursor)
        page = await list_page(cursor=cursor)
        found |= {each.name: each for each in getattr(page, kind)}
        cursor = page.next_cursor or None
        if max(len(found), len(cursors)) > _MOST_LISTED:
            raise ServerError(f"it lists more than {_MOST_LISTED:,} {kind} or pages")
    return list(found.values())
