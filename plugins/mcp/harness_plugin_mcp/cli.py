"""`harness mcp`: try the servers, and log in to those that want it."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from harness_host import HarnessError, SetupError, TransientError, in_thread, refuse_unknown, run_sync
from harness_host.cli import Launch, place_options, say
from harness_plugin_mcp.config import configured
from harness_plugin_mcp.settings import Server, Settings

if TYPE_CHECKING:
    from mcp.client.oauth import Challenge, UserAuth

    from harness_plugin_mcp.connection import Connection

_LOGIN_SECONDS = 600
_UNHEARD_REDIRECT = "http://127.0.0.1:33418/{issuer_hash}/callback"  # with --paste, nothing listens there

_files_option = click.option(
    "--mcp-config",
    "files",
    type=click.Path(resolve_path=True, path_type=Path),
    multiple=True,
    help="A JSON file of MCP servers, beside the workspace's .mcp.json.",
)


@click.group()
def mcp() -> None:
    """Try the MCP servers, or log in to one."""


@mcp.command("list")
@_files_option
@place_options
def list_servers(launch: Launch, files: Sequence[Path]) -> None:
    """Start each server, and say what it has or why it failed. Exits 1 if one failed."""

    async def works(name: str) -> bool:
        try:
            say(await _try(_connection(launch, name, servers[name])))
        except SetupError as error:
            say(error)
            return False
        return True

    async def all_work() -> bool:
        return all(await asyncio.gather(*map(works, servers)))

    if not (servers := _servers(launch, files)):
        say("No MCP server is configured. Put them in .mcp.json, or name a file with --mcp-config.", err=True)
    if not run_sync(all_work()):
        raise SystemExit(1)


@mcp.command()
@click.argument("name")
@click.option("--paste", is_flag=True, help="Use a browser on another machine, and paste the address that it ends at.")
@_files_option
@place_options
def login(launch: Launch, files: Sequence[Path], name: str, paste: bool) -> None:
    """Log in to a server in the browser. Its tokens are kept in HARNESS_HOME, and renewed as needed."""
    from mcp.client.oauth import OAuthError, authorize_in_browser

    from harness_plugin_mcp import oauth

    connection = _named(launch, files, name)
    server = connection.server
    if not server.takes_login:
        raise SetupError(f"MCP server {name} gets its credentials from its entry, so there is no login to it.")
    has_signed_in = False

    async def sign_in(auth: UserAuth, challenge: Challenge | None) -> None:
        nonlocal has_signed_in
        await (_by_pasting if paste else authorize_in_browser)(auth, challenge)
        has_signed_in = True

    async def log_in() -> str:
        connection.auth = auth = oauth.login(server, launch.host.home, sign_in)
        if server.oauth.client_id and not server.oauth.issuer:
            issuer = (await auth.discover()).authorization_server.issuer
            raise SetupError(
                f"MCP server {name} logs in at {issuer}. If your client is from there, set `oauth.issuer`."
            )
        connection.server = server.model_copy(update={"startup_timeout": server.startup_timeout + _LOGIN_SECONDS})
        found = await _try(connection)  # the server's refusal says where to log in
        if not has_signed_in:  # it lists its tools to anyone, or this is a login as someone else
            await auth.authorize()
        return found

    try:
        say(f"Logged in. {run_sync(log_in())}")
    except OAuthError as error:
        raise SetupError(connection.scrub(f"The login to MCP server {name} failed: {error}.")) from None


@mcp.command()
@click.argument("name")
@_files_option
@place_options
def logout(launch: Launch, files: Sequence[Path], name: str) -> None:
    """Delete a server's tokens, and ask it to revoke them."""
    auth = _named(launch, files, name).auth
    if not (auth and run_sync(auth.get_tokens())):
        return say(f"There is no login to {name}.")
    is_revoked = run_sync(auth.delete_tokens())
    return say(
        "Logged out." if is_revoked else "Logged out here. The server did not confirm that it revoked the tokens."
    )


def _servers(launch: Launch, files: Sequence[Path]) -> dict[str, Server]:
    launch.host.check()
    settings: Settings = launch.host.settings_of("mcp")
    settings = settings.model_copy(update={"config": [*settings.config, *files]})
    return configured(settings, launch.host, launch.workspace)


def _named(launch: Launch, files: Sequence[Path], name: str) -> Connection:
    if not (servers := _servers(launch, files)):
        raise SetupError("No MCP server is configured. If it is in a file of its own, add --mcp-config FILE.")
    refuse_unknown("There is no MCP server", [name], servers)
    return _connection(launch, name, servers[name])


def _connection(launch: Launch, name: str, server: Server) -> Connection:
    from harness_plugin_mcp.connection import Connection

    try:
        return Connection(name, server, launch.workspace, launch.host)
    except HarnessError as error:
        raise SetupError(f"MCP server {name} did not start: {error}") from None


async def _try(connection: Connection) -> str:
    from harness_plugin_mcp.servers import summary

    try:
        await connection.start()
    except TransientError as error:
        raise SetupError(str(error)) from None
    finally:
        await connection.close()
    return summary(connection)


async def _by_pasting(auth: UserAuth, challenge: Challenge | None) -> None:
    redirect = (await auth.get_settings()).redirect_uri or _UNHEARD_REDIRECT
    request = await auth.start_authorization(challenge, redirect_uri=redirect)
    say(f"Open this address in any browser:\n{request.url}", err=True)
    say("It ends at a page that does not load. Paste that page's address here:", err=True)
    await auth.finish_authorization((await in_thread(sys.stdin.readline)).strip())
