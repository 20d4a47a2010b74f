"""Downloads a page from one host, connecting only to addresses that were checked."""

from collections.abc import Awaitable, Callable
from functools import cache
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import httpx2

from harness_host import ToolError
from harness_plugin_web.addresses import host_of, is_private

Resolver = Callable[[str], Awaitable[list[str]]]

_REDIRECTS = 10
_HEADERS = {"User-Agent": "harness-host", "Accept": "text/markdown, text/html;q=0.9, */*;q=0.5"}
_certificates = cache(httpx2.create_ssl_context)  # loading them takes longer than converting a large page


class Page(NamedTuple):
    url: httpx2.URL
    status: int
    media_type: str
    charset: str | None
    content: bytes


class PrivateAddress(Exception):
    """The host has this address, which is private."""


class MovedAway(Exception):
    """The page redirects to this URL, which needs an approval of its own."""


async def fetch(url: httpx2.URL, resolve: Resolver, *, may_be_private: bool, max_bytes: int) -> Page:
    for _ in range(1 + _REDIRECTS):
        answer = await _get(url, resolve, may_be_private, max_bytes)
        if isinstance(answer, Page):
            return answer
        if not _is_same_site(url, answer):
            raise MovedAway(str(answer))
        url = answer
    raise ToolError(f"The page redirects more than {_REDIRECTS} times.")


def _is_same_site(url: httpx2.URL, target: httpx2.URL) -> bool:
    keeps_scheme = target.scheme in (url.scheme, "https") and not target.userinfo
    return keeps_scheme and (host_of(target), target.port) == (host_of(url), url.port)


async def _get(url: httpx2.URL, resolve: Resolver, may_be_private: bool, max_bytes: int) -> Page | httpx2.URL:
    host = host_of(url)
    by_proxy = bool({url.scheme, "all"} & getproxies().keys()) and not proxy_bypass(host)
    try:
        addresses = await resolve(host)
    except OSError as error:
        if not by_proxy:  # behind a proxy, often only the proxy can look up public names
            raise ToolError(f"The host {host} cannot be found: {error}.") from None
        addresses = []
    if not may_be_private and (private := next(filter(is_private, addresses), None)):
        raise PrivateAddress(private)
    # A second look-up could give another address, so the connection goes to one that was checked.
    targets = [url] if by_proxy else [url.copy_with(host=address) for address in addresses]
    # With a transport, the client takes no proxy.
    transport = None if by_proxy else httpx2.AsyncHTTPTransport(verify=_certificates())
    async with httpx2.AsyncClient(transport=transport, timeout=httpx2.Timeout(None, connect=10)) as client:
        for target in targets[:-1]:
            try:
                return await _read(client, url, target, max_bytes)
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await _read(client, url, targets[-1], max_bytes)


async def _read(client: httpx2.AsyncClient, url: httpx2.URL, target: httpx2.URL, most: int) -> Page | httpx2.URL:
    headers = {**_HEADERS, "Host": url.netloc.decode("ascii")}
    name = {} if target is url else {"sni_hostname": host_of(url)}
    async with client.stream("GET", target, headers=headers, extensions=name) as response:
        if response.has_redirect_location:
            return url.join(response.headers["location"])
        content = bytearray()
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > most:
                raise ToolError(f"The page has more than {most:,} bytes (plugins.web.max_bytes).")
        media_type = response.headers.get("content-type", "text/plain").partition(";")[0].strip().lower()
        return Page(url, response.status_code, media_type, response.charset_encoding, bytes(content))
