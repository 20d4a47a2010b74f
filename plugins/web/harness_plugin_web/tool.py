"""The `web_fetch` tool."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypedDict

from harness_host import Action, EventType, Key, Session, Tool, ToolError, in_thread, page_of
from harness_plugin_web import addresses
from harness_plugin_web.settings import Settings

if TYPE_CHECKING:
    from httpx2 import URL

PRIVATE_NETWORK = "private_network"


class PrivateHost(TypedDict):
    """A name that turned out to have a private address. It is stored, since the approval may come after a resume."""

    host: str


_PRIVATE_HOST = EventType[PrivateHost]("web.private_host")
_PAGES = Key[dict[str, str]]("web.pages")  # so that an offset counts in the text that the model began to read
_PAGES_KEPT = 8


class WebFetch(Tool):
    """Reads a web page as Markdown. `resolve` gives a host's IP addresses."""

    name, description = "web_fetch", "Read a web page as Markdown."
    effects, idempotent, lean, timeout = ("network",), True, False, math.inf

    def __init__(self, settings: Settings, resolve: Callable[[str], Awaitable[list[str]]] = addresses.resolve) -> None:
        self._settings, self._resolve = settings, resolve

    def describe(self, arguments: dict[str, Any], session: Session) -> Action:
        # No name is looked up before approval, since a look-up can itself carry data out.
        url = addresses.parse(arguments["url"])
        host = addresses.host_of(url)
        is_private = addresses.is_private(host) or any(
            each.data["host"] == host for each in session.events(_PRIVATE_HOST)
        )
        return Action(
            self.declared_effects,
            subjects=[host],
            permissions=[PRIVATE_NETWORK] if is_private else (),
            preview=f"GET {url}",
        )

    async def execute(self, url: str, session: Session, offset: int = 0) -> str:
        parsed, pages = addresses.parse(url), session.local.setdefault(_PAGES, {})
        text = pages.pop(str(parsed), None)
        if text is None or offset <= 0:
            text = await self._download(parsed, session)
        pages[str(parsed)] = text
        if len(pages) > _PAGES_KEPT:
            del pages[next(iter(pages))]
        if offset > len(text):
            raise ToolError(f"The page has only {len(text):,} characters.")
        return page_of(text, offset, session.limits.result_characters)

    async def _download(self, url: "URL", session: Session) -> str:
        import httpx2

        from harness_plugin_web import fetching, markdown

        approved, host = session.call.action, addresses.host_of(url)
        may_be_private = approved is not None and PRIVATE_NETWORK in approved.permissions
        try:
            async with asyncio.timeout(self._settings.seconds):
                page = await fetching.fetch(
                    url, self._resolve, may_be_private=may_be_private, max_bytes=self._settings.max_bytes
                )
        except fetching.PrivateAddress as address:
            session.append(_PRIVATE_HOST, PrivateHost(host=host))
            raise ToolError(f"{host} has the private address {address}. Call again to ask for approval.") from None
        except fetching.MovedAway as target:
            return f"The page has moved to {target}. Fetch that, if you trust it."
        except TimeoutError:
            raise ToolError(f"{host} took more than {self._settings.seconds:g} s (plugins.web.seconds).") from None
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise ToolError(f"{host} could not be read: {str(error) or type(error).__name__}") from None
        text: str = await in_thread(markdown.as_markdown, page)
        return text if page.status < 400 else f"HTTP {page.status}\n{text[:1000]}"
