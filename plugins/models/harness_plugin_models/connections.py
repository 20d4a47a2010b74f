"""Kept-alive HTTP/1.1 connections: asyncio's sockets and TLS under llhttp's parser.

A general client would take a third of the start-up time and a sixth of the memory; `benchmarks/` compares them.
"""

import asyncio
import ssl
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

_IDLE_SECONDS = 15  # after this, a gateway may have dropped a connection without a word
_BUFFER = 1 << 14
_MOST_UNREAD = 1 << 20
_PARTS_AT_ONCE = 128


class Stalled(TimeoutError):
    """The server has been silent for too long."""


class ProxyRefused(OSError):
    """`errno` is the proxy's HTTP status."""


@dataclass(frozen=True)
class Hop:
    host: str
    port: int
    tls: ssl.SSLContext | None


@dataclass(frozen=True)
class Route:
    first: Hop  # the server, or a proxy
    beyond: Hop | None = None  # the server at the end of a tunnel
    tunnel_request: bytes = field(default=b"", repr=False)


class Connection(asyncio.BufferedProtocol):
    """Carries one exchange at a time: `send`, and then `read` until that gives nothing."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser: Any = None  # only during an exchange
        self._buffer = memoryview(bytearray(_BUFFER))  # or asyncio would map and unmap fresh memory for each read
        self._waiter: asyncio.Future[None] | None = None
        self._error: OSError | None = None
        self._pieces: list[bytes] = []
        self._unread = 0  # bytes received since the last `read`, headers included
        self.status = 0
        self.headers: dict[str, str] = {}
        self.is_done = self.is_reusable = False
        self.idle_since = 0.0

    async def send(self, head: bytes, body: list[bytes], patience: float) -> None:
        """Returns once the response's status and headers are there."""
        self._parser, self.status, self.is_done, self.is_reusable = HttpResponseParser(self), 0, False, False
        self._pieces, self._unread, parts = [], 0, [head, *body]
        # To join a long history whole, into fresh memory, would be most of a step's cost.
        for start in range(0, len(parts), _PARTS_AT_ONCE):
            if not self.transport.is_closing():
                self.transport.write(b"".join(parts[start : start + _PARTS_AT_ONCE]))
        while not self.status:
            await self._wait(patience)

    async def read(self, patience: float) -> bytes:
        while not (self._pieces or self.is_done):
            await self._wait(patience)
        piece, self._pieces, self._unread = b"".join(self._pieces), [], 0
        return piece

    def close(self) -> None:
        self._parser, self.is_reusable = None, False
        self.transport.abort()

    async def _wait(self, seconds: float) -> None:
        if self._error:
            raise self._error
        self._waiter = self._loop.create_future()
        timer = self._loop.call_later(seconds, self._fail, Stalled)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def _fail(self, kind: type[OSError], *reason: str) -> None:
        self._error = self._error or kind(*reason)
        self.close()
        self._wake()

    # Called by asyncio.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        self._unread += nbytes
        if not self._parser or self.is_done or (self._unread > _MOST_UNREAD and not self._pieces):
            return self._fail(ConnectionError, "it sent what was not asked for")
        try:
            self._parser.feed_data(self._buffer[:nbytes])
        except (HttpParserError, HttpParserUpgrade):
            return self._fail(ConnectionError, "its answer is not HTTP")
        if self.is_done:
            self._parser = None
        return self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        is_framed = "content-length" in self.headers or "transfer-encoding" in self.headers
        self.is_done |= bool(self.status and not (is_framed or exc or self._error))  # such a body ends this way
        self._fail(ConnectionResetError, "it was closed")

    # Called by the parser.

    def on_message_begin(self) -> None:
        if self.is_done:
            raise ValueError("a second response")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:  # else it is a trailer
            self.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        self.status = status if status >= 200 else 0  # a 1xx comes before the real response

    def on_body(self, body: bytes) -> None:
        self._pieces.append(body)

    def on_message_complete(self) -> None:
        if self.status:
            self.is_done = True
            self.is_reusable = self._parser.should_keep_alive() and not self.transport.get_write_buffer_size()


async def connect(route: Route, seconds: float) -> Connection:
    loop, first, beyond = asyncio.get_running_loop(), route.first, route.beyond
    async with asyncio.timeout(seconds):
        _, connection = await loop.create_connection(
            Connection, first.host, first.port, ssl=first.tls, happy_eyeballs_delay=0.25
        )
        if not (beyond and beyond.tls):
            return connection
        try:
            await connection.send(route.tunnel_request, [], seconds)
            if connection.status >= 300:
                raise ProxyRefused(connection.status, f"the proxy answered {connection.status}")
            secured = await loop.start_tls(connection.transport, connection, beyond.tls, server_hostname=beyond.host)
        except BaseException:
            connection.close()
            raise
    connection.connection_made(cast(asyncio.Transport, secured))
    return connection


class Pool:
    """All models on one event loop share their connections, which stay open until the last `release`."""

    by_loop: dict[asyncio.AbstractEventLoop, "Pool"] = {}

    def __init__(self) -> None:
        self._users = 0
        self._idle: defaultdict[Route, list[Connection]] = defaultdict(list)

    @classmethod
    def hold(cls) -> "Pool":
        loop = asyncio.get_running_loop()
        pool = cls.by_loop[loop] = cls.by_loop.get(loop) or cls()
        pool._users += 1
        return pool

    @classmethod
    async def release(cls) -> None:
        pool = cls.by_loop[loop := asyncio.get_running_loop()]
        pool._users -= 1
        if not pool._users:
            del cls.by_loop[loop]
            for connections in pool._idle.values():
                for connection in connections:
                    connection.close()
            await asyncio.sleep(0)  # the sockets close on the loop's next turn

    def take(self, route: Route) -> Connection | None:
        idle, now = self._idle[route], asyncio.get_running_loop().time()
        while idle:
            connection = idle.pop()
            if connection.is_reusable and now - connection.idle_since < _IDLE_SECONDS:
                return connection
            connection.close()
        return None

    def give_back(self, route: Route, connection: Connection) -> None:
        if connection.is_reusable:
            connection.idle_since = asyncio.get_running_loop().time()
            self._idle[route].append(connection)
        else:
            connection.close()
