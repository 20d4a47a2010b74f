"""Reads a URL, and tells a private address from a public one."""

import asyncio
import ipaddress
import socket
from typing import TYPE_CHECKING

from harness_host import ToolError

if TYPE_CHECKING:
    from httpx2 import URL

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def parse(text: str) -> "URL":
    """Parsed by the library that will fetch it, so that the host which is approved is the host which is reached."""
    import httpx2

    try:
        url = httpx2.URL(text.strip() if "://" in text else f"https://{text.strip()}")
    except httpx2.InvalidURL as error:
        raise ToolError(f"That is not a URL: {error}") from None
    if url.scheme not in ("http", "https") or not url.raw_host:
        raise ToolError("Give an http:// or https:// URL with a host.")
    if url.userinfo:
        raise ToolError("A URL with a user or a password is not fetched. Give it without them.")
    return url.copy_with(fragment=None)


def host_of(url: "URL") -> str:
    """In ASCII, so that a look-alike name does not look alike to the person who approves it."""
    return url.raw_host.decode("ascii").removesuffix(".")


def is_private(host: str) -> bool:
    """Whether this is `localhost`, or an IP address that is not on the public internet. No name is looked up."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost")
    if isinstance(address, ipaddress.IPv6Address):  # these forms lead to the IPv4 address inside them
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return not address.is_global or address.is_multicast


async def resolve(host: str) -> list[str]:
    """The host's IP addresses. Raises `OSError` if it has none."""
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
