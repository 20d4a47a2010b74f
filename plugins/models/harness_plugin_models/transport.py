"""Requests to one service, within limits of time and size, and with failures that say what to do."""

import asyncio
import math
import os
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, nullcontext, suppress
from typing import Any

import httpx2

from harness_host import ModelError, SetupError, from_json, shorten
from harness_plugin_models import failures
from harness_plugin_models.clients import SharedClient, tls_context
from harness_plugin_models.credentials import Credentials
from harness_plugin_models.endpoint import Endpoint
from harness_plugin_models.reading import TooLarge
from harness_plugin_models.settings import Settings

_LONGEST_ERROR = 1 << 20
_LONGEST_LISTING = 16 << 20
_PIECE_BYTES = 1 << 17  # below this, another write costs more than it saves
_LARGEST_PIECE = 2 * _PIECE_BYTES
_LOOKUP_SECONDS = 10
_TRAILER_SECONDS = 0.2
_LEFT_OUT = ((b"Content-Length", b"0"), (b"Connection", b"keep-alive"))  # of httpx2's; the second is the default
_EVENT_STREAM = httpx2.Headers({"content-type": "text/event-stream"})
_FRAMING = 8  # a stream spends many bytes around each token, so it may be this much longer than the reply's limit


class Transport:
    """Sends one model's requests, through the application's client or else a shared one."""

    def __init__(self, endpoint: Endpoint, path: str, headers: dict[str, str], settings: Settings) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._headers = {"content-type": "application/json", **headers}
        self._timeout = httpx2.Timeout(settings.stall_seconds, connect=settings.connect_seconds)
        self._tls = None if settings.http_client else tls_context(endpoint.address.scheme)
        self.credentials = Credentials(endpoint)
        self._extensions = {"timeout": self._timeout.as_dict()}
        self._last_headers: tuple[dict[str, str], list[tuple[bytes, bytes]]] | None = None  # with their credential
        try:
            self._url = httpx2.URL(endpoint.url(path))
        except httpx2.InvalidURL:
            raise SetupError(f"{endpoint} is not a valid address. Correct it.") from None

    def client(self) -> AbstractAsyncContextManager[httpx2.AsyncClient]:
        """Connections stay open for as long as anyone is inside this."""
        if not self._tls:
            return nullcontext(self._settings.http_client)
        is_this_machine = self._endpoint.is_official and self._endpoint.preset.self_hosted
        return SharedClient(self._tls, uses_proxies=not is_this_machine)

    async def stream(self, parts: Sequence[bytes], limit: int, take: Callable[[Any], bool]) -> None:
        """Post the parts as one body, and give `take` each JSON event, until it returns true or the stream ends."""
        try:
            async with (
                self.client() as client,
                asyncio.timeout(self._settings.reply_seconds),
                aclosing(await self._post(client, parts)) as response,
            ):
                kind = response.headers.get("content-type", "").lower()
                if response.status_code >= 300:
                    raise await self._refusal(response)
                if kind.startswith("text/html"):
                    message = f"{self._endpoint} sent a web page. Check that it is the API's base URL, such as …/v1."
                    raise failures.broken(self._endpoint, message, retry=False)
                if kind.startswith("application/json"):  # the server does not stream
                    take(from_json(await _text(response, limit)))
                else:
                    await _read_events(response, limit, take)
        except httpx2.SSEError:
            raise TooLarge from None
        except (httpx2.RequestError, OSError) as error:
            raise self._network_failure(error) from None
        except SetupError as error:  # the token could not be renewed, which may pass
            raise failures.broken(self._endpoint, str(error), retry=True) from None

    async def look_up(self, url: str, body: bytes | None = None) -> Any:
        """What the server says at `url`, or `None` if that is not JSON. Raises `OSError` if it cannot be asked."""
        header, method = await self.credentials.header(), "POST" if body else "GET"
        try:
            async with (
                self.client() as client,
                asyncio.timeout(None if body else _LOOKUP_SECONDS),
                aclosing(await _send(client, self._build(client, method, url, body, header))) as response,
            ):
                if response.status_code == 503:
                    raise ConnectionError("the server is starting")
                text = await _text(response, _LONGEST_LISTING)
                return from_json(text) if response.status_code == 200 else None
        except httpx2.RequestError as error:
            raise ConnectionError(type(error).__name__) from None
        except (ValueError, RecursionError, TooLarge):
            return None

    async def _post(self, client: httpx2.AsyncClient, parts: Sequence[bytes]) -> httpx2.Response:
        header = await self.credentials.header()
        response = await _send(client, self._request(client, parts, header))
        if response.status_code == 401 and self.credentials.refused(header):
            await response.aclose()
            return await _send(client, self._request(client, parts, await self.credentials.header()))
        return response

    def _request(
        self, client: httpx2.AsyncClient, parts: Sequence[bytes], credential: dict[str, str]
    ) -> httpx2.Request:
        body = _InPieces(parts)
        if client is self._settings.http_client:  # its cookies may have changed, and its hooks may read the content
            request = self._build(client, "POST", self._url, b"".join(parts), credential)
            request.stream = body
            return request
        if not (last := self._last_headers) or last[0] != credential:
            built = self._build(client, "POST", self._url, None, credential).headers.raw
            last = self._last_headers = credential, [each for each in built if each not in _LEFT_OUT]
        headers = [*last[1], (b"content-length", b"%d" % body.size)]
        return httpx2.Request("POST", self._url, headers=headers, stream=body, extensions=self._extensions)

    def _build(
        self, client: httpx2.AsyncClient, method: str, url: httpx2.URL | str, body: bytes | None, header: dict[str, str]
    ) -> httpx2.Request:
        return client.build_request(method, url, content=body, headers=header | self._headers, timeout=self._timeout)

    async def _refusal(self, response: httpx2.Response) -> ModelError:
        if response.status_code < 400:
            target = shorten(response.headers.get("location", "").partition("?")[0], 200)
            message = f"{self._endpoint} redirects to {target}. If you trust that address, give it as the base URL."
            return failures.broken(self._endpoint, message, retry=False)
        text = ""
        with suppress(TooLarge, httpx2.RequestError, OSError):
            async with asyncio.timeout(_LOOKUP_SECONDS):
                text = await _text(response, _LONGEST_ERROR)
        return failures.refused(self._endpoint, response.status_code, response.headers, text)

    def _network_failure(self, error: Exception) -> ModelError:
        settings, place, retry = self._settings, self._endpoint, True
        cause = next((each for each in reversed([*_causes(error)]) if isinstance(each, OSError) and each.errno), None)
        match error, cause:
            case _, ssl.SSLCertVerificationError():
                reason = getattr(cause, "verify_message", cause)
                message = f"The certificate of {place} is not trusted ({reason}). Name its CA's file in SSL_CERT_FILE."
                retry = False
            case httpx2.ConnectError(), ssl.SSLError(errno=ssl.SSL_ERROR_SSL):
                message, retry = f"No TLS connection to {place} ({error}). Should it be http://?", False
            case httpx2.ProxyError(), _:
                message, retry = f"Cannot reach {place}: the proxy answered {error}.", str(error).startswith("5")
            case httpx2.ConnectTimeout(), _:
                message = f"Connecting to {place} timed out after {settings.connect_seconds:g} s (connect_seconds)."
            case httpx2.TimeoutException(), _:
                message = f"{place} timed out: it sent nothing for {settings.stall_seconds:g} s (stall_seconds)."
            case TimeoutError(), _:
                message = f"{place} timed out: its reply took over {settings.reply_seconds:g} s (reply_seconds)."
            case httpx2.ConnectError(), _:
                reason = os.strerror(cause.errno) if cause and cause.errno and cause.errno > 0 else error
                message = f"Cannot connect to {place} ({reason}). Check the address, the server and any proxy."
            case _:
                message = f"The connection to {place} broke ({shorten(str(error), 200) or 'it was closed'})."
        return failures.broken(self._endpoint, message, retry=retry)


async def _send(client: httpx2.AsyncClient, request: httpx2.Request) -> httpx2.Response:
    return await client.send(request, stream=True, follow_redirects=False)  # the key would go along


class _InPieces(httpx2.AsyncByteStream):
    """A request's body. Sent whole, a long one would be copied whole, and a slow upload would count as a stall."""

    def __init__(self, parts: Sequence[bytes]) -> None:
        self._parts, self.size = parts, sum(map(len, parts))

    async def __aiter__(self) -> AsyncIterator[bytes]:
        at_once = math.ceil(len(self._parts) / (self.size // _PIECE_BYTES or 1))
        for first in range(0, len(self._parts), at_once):
            joined = b"".join(self._parts[first : first + at_once])
            for start in range(0, len(joined), _LARGEST_PIECE):  # one part may be large, such as an image
                yield joined[start : start + _LARGEST_PIECE]


class _Ended(httpx2.AsyncByteStream):
    """A reply's body, with the blank line that some servers leave out after the last event."""

    def __init__(self, response: httpx2.Response, limit: int) -> None:
        self._response, self._limit = response, limit

    async def __aiter__(self) -> AsyncIterator[bytes]:
        piece = b""
        async for piece in _pieces(self._response, self._limit):
            yield piece
        if not piece.endswith(b"\n\n"):
            yield b"\n\n"


async def _read_events(response: httpx2.Response, limit: int, take: Callable[[Any], bool]) -> None:
    # Servers also mislabel their streams, and begin them with a BOM.
    body = _Ended(response, limit * _FRAMING)
    mended = httpx2.Response(200, headers=_EVENT_STREAM, stream=body, request=response.request)
    mended.encoding = "utf-8-sig"
    events = aiter(httpx2.EventSource(mended, limit))
    async for event in events:
        if (data := event.data.strip()) and (data == "[DONE]" or take(from_json(data))):
            break
    with suppress(httpx2.RequestError, OSError, TooLarge):  # only a finished connection can be used again
        async with asyncio.timeout(_TRAILER_SECONDS):
            async for _ in events:
                pass


async def _pieces(response: httpx2.Response, limit: int) -> AsyncIterator[bytes]:
    async for piece in response.aiter_bytes():
        if (limit := limit - len(piece)) < 0:
            raise TooLarge
        yield piece


async def _text(response: httpx2.Response, limit: int) -> str:
    return b"".join([piece async for piece in _pieces(response, limit)]).decode(errors="replace")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error.__cause__ or error.__context__
