"""HTTP: shared connections, proxies, certificates, time limits and size limits."""

import asyncio
import io
import os
import ssl
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from harness_host import ModelError, SetupError, from_json, shorten
from harness_plugin_models import failures
from harness_plugin_models.endpoint import Endpoint, without_credentials
from harness_plugin_models.events import EventSplitter
from harness_plugin_models.settings import Settings

_SMALL_BODY = 1 << 20
_LOOKUP_SECONDS = 10
_TRAILER_SECONDS = 0.2
_FRAMING = 8  # a stream spends many bytes around each token, so it may be this much longer than the reply's limit


class TooLarge(Exception):
    """A reply has passed `limits.reply_bytes`."""


@dataclass
class _Pool:
    client: aiohttp.ClientSession
    users: int = 0


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


def hold() -> aiohttp.ClientSession:
    """All models on one event loop share their connections, which stay open until the last `release`."""
    loop = asyncio.get_running_loop()
    if loop not in _pools:
        # `trust_env` would read the proxy settings and .netrc again for each request, in a thread.
        connector = aiohttp.TCPConnector(limit=0)
        _pools[loop] = _Pool(aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()))
    _pools[loop].users += 1
    return _pools[loop].client


async def release() -> None:
    loop = asyncio.get_running_loop()
    _pools[loop].users -= 1
    if not _pools[loop].users:
        await _pools.pop(loop).client.close()


class Transport:
    def __init__(self, endpoint: Endpoint, headers: dict[str, str], settings: Settings) -> None:
        self._endpoint, self._settings = endpoint, settings
        self._proxy = _proxy_for(endpoint)
        is_secure = "https" in (endpoint.address.scheme, urlsplit(self._proxy or "").scheme)
        self._options: dict[str, Any] = {
            "headers": {"content-type": "application/json", "user-agent": "harness-host", **headers},
            "proxy": self._proxy,
            "ssl": _certificates() if is_secure else True,
            "allow_redirects": False,  # the key must not follow one
            "timeout": aiohttp.ClientTimeout(
                total=settings.reply_seconds, connect=settings.connect_seconds, sock_read=settings.stall_seconds
            ),
        }

    async def stream(self, url: str, body: bytes, limit: int, take: Callable[[Any], bool]) -> None:
        """Post `body` and give `take` each JSON event, until it returns true or the stream ends."""
        try:
            async with self._request("POST", url, body if len(body) < _SMALL_BODY else io.BytesIO(body)) as response:
                if response.status >= 300:
                    raise await self._refusal(response)
                if response.content_type == "application/json":  # the server does not stream
                    take(from_json((await _read(response, limit)).decode(errors="replace")))
                elif response.content_type == "text/html":
                    message = f"{self._endpoint} sent a web page. Check that it is the API's base URL, such as …/v1."
                    raise failures.broken(self._endpoint, message, retry=False)
                elif await _read_events(response, limit, take) and not response.content.at_eof():
                    with suppress(TimeoutError, aiohttp.ClientError):  # only a finished connection can be used again
                        async with asyncio.timeout(_TRAILER_SECONDS):
                            await _read(response, limit)
        except (aiohttp.ClientError, OSError) as error:
            raise self._network_failure(error) from None

    async def look_up(self, url: str, body: bytes | None = None) -> Any:
        """What the server says at `url`, or `None` if that is not JSON. Raises `OSError` if it cannot be asked."""
        method, seconds = ("POST", None) if body else ("GET", _LOOKUP_SECONDS)
        try:
            async with asyncio.timeout(seconds), self._request(method, url, body) as response:
                if response.status == 503:
                    raise ConnectionError("the server is starting")
                return from_json((await _read(response, _SMALL_BODY)).decode()) if response.ok else None
        except (ValueError, RecursionError, TooLarge):
            return None
        except aiohttp.ClientError as error:
            raise ConnectionError(type(error).__name__) from None

    @asynccontextmanager
    async def _request(self, method: str, url: str, body: object) -> AsyncIterator[aiohttp.ClientResponse]:
        client = hold()
        try:
            async with client.request(method, url, data=body, **self._options) as response:
                yield response
        finally:
            await release()

    async def _refusal(self, response: aiohttp.ClientResponse) -> ModelError:
        if response.status < 400:
            target = shorten(response.headers.get("location", "").partition("?")[0], 200)
            message = f"{self._endpoint} redirects to {target}. If you trust that address, give it as the base URL."
            return failures.broken(self._endpoint, message, retry=False)
        body = b""
        with suppress(TooLarge, aiohttp.ClientError):
            body = await _read(response, _SMALL_BODY)
        return failures.refused(self._endpoint, response.status, response.headers, body)

    def _network_failure(self, error: Exception) -> ModelError:
        settings, retry = self._settings, True
        place = f"{self._endpoint}" + (f" through {without_credentials(urlsplit(self._proxy))}" if self._proxy else "")
        match error:
            case aiohttp.ClientConnectorCertificateError():
                reason = getattr(error.certificate_error, "verify_message", "")
                message = f"The certificate of {place} is not trusted ({reason}). Name its CA's file in SSL_CERT_FILE."
                retry = False
            case aiohttp.ClientSSLError():
                message, retry = f"No TLS connection to {place} ({error.strerror}). Should it be http://?", False
            case aiohttp.ClientHttpProxyError():
                message, retry = f"The proxy answered {error.status} for {place}.", error.status >= 500
            case aiohttp.ClientConnectorError():
                reason = os.strerror(error.errno) if (error.errno or 0) > 0 and error.errno else error.strerror
                message = f"Cannot connect to {place} ({reason}). Check the address, and that the server is running."
            case aiohttp.ConnectionTimeoutError():
                message = f"Connecting to {place} timed out after {settings.connect_seconds:g} s (connect_seconds)."
            case aiohttp.SocketTimeoutError():
                message = f"{place} timed out: it sent nothing for {settings.stall_seconds:g} s (stall_seconds)."
            case TimeoutError():
                message = f"{place} timed out: its reply took over {settings.reply_seconds:g} s (reply_seconds)."
            case _:
                message = f"The connection to {place} broke ({type(error).__name__})."
        return failures.broken(self._endpoint, message, retry=retry)


async def _read(response: aiohttp.ClientResponse, limit: int) -> bytes:
    body = bytearray()
    while piece := await response.content.readany():
        body += piece
        if len(body) > limit:
            raise TooLarge
    return bytes(body)


async def _read_events(response: aiohttp.ClientResponse, limit: int, take: Callable[[Any], bool]) -> bool:
    """Whether the stream said that it was done."""
    splitter, total = EventSplitter(), 0
    while True:
        piece = await response.content.readany()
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


def _proxy_for(endpoint: Endpoint) -> str | None:
    proxies, address = getproxies(), endpoint.address
    proxy = proxies.get(address.scheme) or proxies.get("all")
    is_this_machine = endpoint.is_official and endpoint.preset.self_hosted
    if not proxy or is_this_machine or proxy_bypass(address.netloc.rpartition("@")[2]):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError):
        if (parts := urlsplit(proxy)).scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return proxy
    variable = f"{address.scheme.upper()}_PROXY"
    raise SetupError(f"The proxy for {endpoint} is not an HTTP proxy. Set {variable} to http://HOST:PORT, or NO_PROXY.")


def _certificates() -> ssl.SSLContext | bool:
    variable = next(filter(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")), "")
    file, folder = os.environ.get(variable) or None, os.environ.get("SSL_CERT_DIR") or None
    try:
        return _context(file, folder)
    except OSError as error:
        raise SetupError(f"Cannot load certificates from {file} ({error.strerror}). Correct {variable}.") from None


@cache  # loading certificates takes tens of milliseconds
def _context(file: str | None, folder: str | None) -> ssl.SSLContext | bool:
    if file or folder:
        return ssl.create_default_context(cafile=file, capath=folder)
    if sys.platform != "linux":  # there, OpenSSL does not see the system's store
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return True
