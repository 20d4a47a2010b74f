"""One server, which is started again if it has died."""

import asyncio
import re
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import httpx2
from mcp import Client, MCPError
from mcp.client.oauth import AuthorizationRequiredError, OAuthError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError, UrlElicitationRequiredError

from harness_host import HostView, Session, ToolError, TransientError
from harness_plugin_mcp.elicitation import Interview, Questions
from harness_plugin_mcp.link import Link, Offer, ServerError, wants_login
from harness_plugin_mcp.oauth import stored_login
from harness_plugin_mcp.placeholders import filled
from harness_plugin_mcp.settings import Server

T = TypeVar("T")


class Connection:
    """Sends requests to a server, and words its failures. Creating one raises `Unfilled` for a placeholder."""

    def __init__(self, name: str, server: Server, workspace: Path | None, host: HostView) -> None:
        self.name, self.limits, self._workspace = name, host.settings.limits, workspace
        self.server, self._secrets = filled(server, workspace)
        self.auth = stored_login(self.server, host.home)
        self.offer = Offer()
        self._questions = Questions()
        self._links: list[Link] = []  # the last is the present one; the others are on their way out

    async def start(self) -> tuple[Link, Client]:
        """Start the server unless it is running. Raises `TransientError`, since nothing has been done."""
        if not self._links or self._links[-1].is_over:
            for old in self._links:
                old.stop()
            self._links = [old for old in self._links if not old.task.done()]
            self._links.append(Link(self.name, self.server, self._workspace, self.limits, self.auth, self._questions))
        link = self._links[-1]
        await link.settled.wait()
        if not link.client:
            raise TransientError(self.scrub(f"MCP server {self.name} did not start: {link.problem or 'it closed.'}"))
        self.offer = link.offer
        return link, link.client

    async def request(
        self, send: Callable[[Client], Coroutine[Any, Any, T]], session: Session, *, may_wait: bool = False
    ) -> T:
        """The result of `send`. With `may_wait`, a question of the server's can leave the run waiting for a human."""
        link, client = await self.start()
        try:
            return await self._questions.during(send(client), Interview(self.name, session, may_wait))
        except AuthorizationRequiredError as error:
            scopes = " ".join(error.challenge.scopes) if error.challenge else ""
            advice = f" It asks for these `oauth.scopes`: {scopes}." if scopes else ""
            raise ToolError(f"MCP server {self.name} did nothing: {wants_login(self.name)}{advice}") from None
        except OAuthError as error:
            raise TransientError(self.scrub(f"The login to MCP server {self.name} was not renewed: {error}")) from None
        except UrlElicitationRequiredError as error:
            pages = " ".join(f"{each.message} <{each.url}>" for each in error.elicitations)
            raise ToolError(f"MCP server {self.name} first needs the user to open a page: {pages}") from None
        except (ConnectionClosedError, SessionNotFoundError) as error:
            output = link.last_output()
            if isinstance(error, SessionNotFoundError) or link.transport != "http":
                link.stop()  # over HTTP, other calls may be going on well
            if isinstance(error, SessionNotFoundError) or isinstance(error.__cause__, httpx2.ConnectError):
                raise TransientError(f"MCP server {self.name} could not be reached, so nothing was done.") from None
            raise ServerError(self.scrub(f"MCP server {self.name} disconnected during the call.{output}")) from None
        except MCPError as error:
            reason = wants_login(self.name) if link.lacks_login else error
            raise ServerError(self.scrub(f"MCP server {self.name} refused the call: {reason}")) from None

    async def close(self) -> None:
        """Stop the server, and wait until it has gone."""
        for link in self._links:
            link.stop()
        if self._links:
            await asyncio.wait([link.task for link in self._links])

    def scrub(self, text: str) -> str:
        """The text without the entry's secrets."""
        if self.server.url:  # its path, query or user part may be the credential
            text = text.replace(self.server.url, re.sub(r"(?<=//)([^/]*@)?([^/?]*).*", r"\2", self.server.url))
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "[secret]")
        return re.sub(r"(?<=://)[^/\s@:]+:[^/\s@]+@", "[secret]@", text)  # such as a proxy's password
