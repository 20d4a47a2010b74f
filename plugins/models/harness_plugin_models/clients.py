"""The httpx2 clients that sessions share. Proxies and certificates are as the environment and the system set them."""

import asyncio
import os
import ssl
from collections import Counter
from functools import cache
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpcore2  # noqa: F401  # httpx2 would import it later, when the garbage collector is no longer paused
import httpx2

from harness_host import SetupError

_CA_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_IDLE_SECONDS = 60  # longer than most tool calls, so that the next step needs no new handshake

# A connection belongs to its event loop. So a forked worker, which has a loop of its own, inherits none.
_Key = tuple[asyncio.AbstractEventLoop, ssl.SSLContext, bool]
open_clients: dict[_Key, httpx2.AsyncClient] = {}
_users: Counter[_Key] = Counter()


class SharedClient:
    """Gives the running loop's client for these options, and closes it when its last user leaves."""

    def __init__(self, tls: ssl.SSLContext, uses_proxies: bool) -> None:
        self._options = tls, uses_proxies

    async def __aenter__(self) -> httpx2.AsyncClient:
        key = self._key = asyncio.get_running_loop(), *self._options
        if key not in open_clients:
            open_clients[key] = _new_client(*self._options)
        _users[key] += 1
        return open_clients[key]

    async def __aexit__(self, *exception: object) -> None:
        key = self._key
        _users[key] -= 1
        if not _users[key]:
            del _users[key]
            await open_clients.pop(key).aclose()


def _new_client(tls: ssl.SSLContext, uses_proxies: bool) -> httpx2.AsyncClient:
    try:
        return httpx2.AsyncClient(
            verify=tls,
            trust_env=uses_proxies,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=_IDLE_SECONDS),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=())),  # one user's cookie must not reach another's
            headers={"user-agent": "harness-host"},
        )
    except (ValueError, httpx2.InvalidURL):  # its text would quote the proxy's password
        raise SetupError(
            "HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not a proxy's address. "
            "Set it to http://HOST:PORT or socks5://HOST:PORT."
        ) from None


def tls_context(scheme: str) -> ssl.SSLContext:
    """The certificates to trust for an address. Loading them is slow, so it is done once, and only for HTTPS."""
    if scheme != "https":
        return _trusting_nobody()
    variable = next(filter(os.environ.get, _CA_FILES), "SSL_CERT_DIR")
    file, folder = os.environ.get(variable) if variable in _CA_FILES else None, os.environ.get("SSL_CERT_DIR")
    try:
        return _trusting(file, folder or None)
    except OSError as error:
        raise SetupError(f"Cannot load certificates from {file} ({error.strerror}). Correct {variable}.") from None


@cache
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cafile=file, capath=folder) if file or folder else httpx2.create_ssl_context()


@cache
def _trusting_nobody() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
