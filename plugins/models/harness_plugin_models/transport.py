"""Requests to one service, within limits of time and size, and with failures that say what to do."""

import asyncio
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from harness_host import ModelError, from_json, shorten
from harness_plugin_models import failures
from harness_plugin_models.connections import Connection, Pool, ProxyRefused, Stalled, connect
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.events import EventSplitter
from harness_plugin_models.routes import Way
from harness_plugin_models.settings import Settings

_SMALL_BODY = 1 << 20
_LOOKUP_SECONDS = 10
_TRAILER_SECONDS = 0.2
_FRAMING = 8  # a stream spends many bytes around each token, so it may be this much longer than the reply's limit


class TooLarge(Exception):
    """A reply has passed `limits.reply_bytes`."""


class _TooSlow(TimeoutError):
    """A reply has passed `reply_seconds`."""


class Transport:
    def __init__(self, endpoint: Endpoint, path: str, headers: dict[str, str], settings: Settings) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._way = Way(endpoint, headers)
        self._head = self._way.head("POST", endpoint.url(path))

    async def stream(self, body: list[bytes], limit: int, take: Callable[[Any], bool]) -> None:
        """Post `body` and give `take` each JSON event, until it returns true or the stream ends."""
        deadline = time.monotonic() + self._settings.reply_seconds
        try:
            async with self._exchange(self._head, body) as response:
                kind = response.headers.get("content-type", "").lower()
                if response.status >= 300:
                    raise await self._refusal(response)
                if kind.startswith("application/json"):  # the server does not stream
                    take(
                        from_json((await _read(response, limit, self._settings.stall_seconds)).decode(errors="replace"))
                    )
                elif kind.startswith("text/html"):
                    message = f"{self._endpoint} sent a web page. Check that it is the API's base URL, such as …/v1."
                    raise failures.broken(self._endpoint, message, retry=False)
                elif await self._read_events(response, limit, deadline, take) and not response.is_done:
                    with suppress(OSError, TooLarge):  # only a finished connection can be used again
                        await _read(response, limit, _TRAILER_SECONDS)
        except OSError as error:
            raise self._network_failure(error) from None

    async def look_up(self, url: str, body: bytes | None = None) -> Any:
        """What the server says at `url`, or `None` if that is not JSON. Raises `OSError` if it cannot be asked."""
        head = self._way.head("POST" if body else "GET", url)
        try:
            async with (
                asyncio.timeout(None if body else _LOOKUP_SECONDS),
                self._exchange(head, [body] if body else []) as response,
            ):
                if response.status == 503:
                    raise ConnectionError("the server is starting")
                content = await _read(response, _SMALL_BODY, _LOOKUP_SECONDS)
                return from_json(content.decode()) if response.status == 200 else None
        except (ValueError, RecursionError, TooLarge):
            return None

    @asynccontextmanager
    async def _exchange(self, head: bytes, body: list[bytes]) -> AsyncIterator[Connection]:
        head += b"content-length: %d\r\n\r\n" % sum(map(len, body)) if body else b"\r\n"
        route, settings, pool = self._way.route, self._settings, Pool.hold()
        connection = pool.take(route)
        try:
            if connection:
                with suppress(ConnectionResetError):  # the server had just closed it for being idle
                    await connection.send(head, body, settings.stall_seconds)
            if not (connection and connection.status):
                connection = await connect(route, settings.connect_seconds)
                await connection.send(head, body, settings.stall_seconds)
            yield connection
        finally:
            if connection:
                pool.give_back(route, connection)
            await Pool.release()

    async def _read_events(
        self, response: Connection, limit: int, deadline: float, take: Callable[[Any], bool]
    ) -> bool:
        """Whether the stream said that it was done."""
        splitter, total = EventSplitter(), 0
        while True:
            piece = await response.read(self._settings.stall_seconds)
            for data in splitter.feed(piece):
                if len(data) > limit:
                    raise TooLarge
                if data == b"[DONE]" or take(from_json(data.decode(errors="replace"))):
                    return True
            total += len(piece)
            if splitter.held > limit or total > limit * _FRAMING:
                raise TooLarge
            if not piece:
                return False
            if time.monotonic() > deadline:
                raise _TooSlow

    async def _refusal(self, response: Connection) -> ModelError:
        if response.status < 400:  # not followed, since the key would go along
            target = shorten(response.headers.get("location", "").partition("?")[0], 200)
            message = f"{self._endpoint} redirects to {target}. If you trust that address, give it as the base URL."
            return failures.broken(self._endpoint, message, retry=False)
        body = b""
        with suppress(TooLarge, OSError):
            body = await _read(response, _SMALL_BODY, _LOOKUP_SECONDS)
        return failures.refused(self._endpoint, response.status, response.headers, body)

    def _network_failure(self, error: OSError) -> ModelError:
        settings, place, retry = self._settings, self._way, True
        match error:
            case ssl.SSLCertVerificationError():
                reason = getattr(error, "verify_message", error)
                message = f"The certificate of {place} is not trusted ({reason}). Name its CA's file in SSL_CERT_FILE."
                retry = False
            case ssl.SSLError():
                message, retry = f"No TLS connection to {place} ({error.strerror}). Should it be http://?", False
            case ProxyRefused():
                message, retry = f"Cannot reach {place}: {error.strerror}.", (error.errno or 0) >= 500
            case Stalled():
                message = f"{place} timed out: it sent nothing for {settings.stall_seconds:g} s (stall_seconds)."
            case _TooSlow():
                message = f"{place} timed out: its reply took over {settings.reply_seconds:g} s (reply_seconds)."
            case TimeoutError():
                message = f"Connecting to {place} timed out after {settings.connect_seconds:g} s (connect_seconds)."
            case ConnectionError(errno=None):
                message = f"The connection to {place} broke ({str(error) or 'it was closed'})."
            case _:
                reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror or error
                message = f"Cannot connect to {place} ({reason}). Check the address, and that the server is running."
        return failures.broken(self._endpoint, message, retry=retry)


async def _read(response: Connection, limit: int, seconds: float) -> bytes:
    """The rest of the body, which has `seconds` to arrive."""
    body, deadline = bytearray(), time.monotonic() + seconds
    while piece := await response.read(deadline - time.monotonic()):
        body += piece
        if len(body) > limit:
            raise TooLarge
    return bytes(body)
