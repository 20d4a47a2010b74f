"""The way to a service: proxies and certificates, as the environment and the system set them."""

import os
import ssl
import sys
from base64 import b64encode
from contextlib import suppress
from functools import cache
from urllib.parse import SplitResult, quote, unquote, urlsplit

from harness_host import SetupError
from harness_plugin_models.connections import Hop, Route
from harness_plugin_models.endpoint import Endpoint, without_credentials


class Way:
    def __init__(self, endpoint: Endpoint, headers: dict[str, str]) -> None:
        address, proxy = endpoint.address, _proxy_for(endpoint)
        self._name = str(endpoint) + (f" through {without_credentials(proxy)}" if proxy else "")
        server = _hop(address)
        authority = f"[{server.host}]" if ":" in server.host else server.host
        host = f"{authority}:{address.port}" if address.port else authority
        self._headers = {
            "host": host,
            "user-agent": "harness-host",
            "accept-encoding": "identity",
            "content-type": "application/json",
            **_basic("authorization", address),
            **headers,
        }
        self._origin = ""
        if not proxy:
            self.route = Route(server)
        elif server.tls:
            target = f"{authority}:{server.port}"
            request = _head("CONNECT", target, {"host": target, **_basic("proxy-authorization", proxy)})
            self.route = Route(_hop(proxy), server, request + b"\r\n")
        else:
            self.route, self._origin = Route(_hop(proxy)), f"http://{host}"
            self._headers |= _basic("proxy-authorization", proxy)

    def head(self, method: str, url: str) -> bytes:
        """A request's first lines, without the length of its body."""
        parts = urlsplit(url)
        target = quote(parts.path + (f"?{parts.query}" if parts.query else ""), safe="/?%:@!$&'()*+,;=")
        return _head(method, self._origin + target, self._headers)

    def __str__(self) -> str:
        return self._name


def _head(method: str, target: str, headers: dict[str, str]) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{method} {target} HTTP/1.1\r\n{lines}".encode()


def _basic(header: str, url: SplitResult) -> dict[str, str]:
    credentials = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return {header: f"Basic {b64encode(credentials.encode()).decode()}"} if url.username else {}


def _hop(url: SplitResult) -> Hop:
    try:
        host = (url.hostname or "").encode("idna").decode()
    except UnicodeError:
        raise SetupError(f"{without_credentials(url)} has no valid host name. Correct it.") from None
    return Hop(host, url.port or 443, _certificates()) if url.scheme == "https" else Hop(host, url.port or 80, None)


def _proxy_for(endpoint: Endpoint) -> SplitResult | None:
    is_this_machine = endpoint.is_official and endpoint.preset.self_hosted
    if is_this_machine or (sys.platform == "linux" and not any(name.lower().endswith("_proxy") for name in os.environ)):
        return None
    from urllib.request import getproxies, proxy_bypass  # a slow import

    proxies, address = getproxies(), endpoint.address
    proxy = proxies.get(address.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(address.netloc.rpartition("@")[2]):
        return None
    with suppress(ValueError):
        parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    variable = f"{address.scheme.upper()}_PROXY"
    raise SetupError(f"The proxy for {endpoint} is not an HTTP proxy. Set {variable} to http://HOST:PORT, or NO_PROXY.")


def _certificates() -> ssl.SSLContext:
    variable = next(filter(os.environ.get, ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")), "")
    file, folder = os.environ.get(variable) or None, os.environ.get("SSL_CERT_DIR") or None
    try:
        return _context(file, folder)
    except OSError as error:
        raise SetupError(f"Cannot load certificates from {file} ({error.strerror}). Correct {variable}.") from None


@cache  # loading certificates takes tens of milliseconds
def _context(file: str | None, folder: str | None) -> ssl.SSLContext:
    if sys.platform != "linux" and not (file or folder):  # there, OpenSSL does not see the system's store
        import truststore

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    return ssl.create_default_context(cafile=file, capath=folder)
