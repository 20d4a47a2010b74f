"""`harness serve`."""

import ipaddress
import os
import re
import secrets
import socket
from urllib.parse import quote

import click

from harness_host import SetupError
from harness_host.cli import Launch, RunCommand, run_options, say

_TOKEN_VARIABLE = "HARNESS_SERVE_TOKEN"


@click.command(cls=RunCommand)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes a free one.")
@click.option("--allow-host", "hosts", metavar="NAME", multiple=True, help="Another name that it is reached by.")
@click.option("--allow-origin", "origins", metavar="URL", multiple=True, help="A site whose pages may call /ag-ui.")
@run_options
def serve(launch: Launch, host: str, port: int, hosts: tuple[str, ...], origins: tuple[str, ...]) -> None:
    """Serve the web console, and the agent as an AG-UI endpoint.

    Requests need a token: HARNESS_SERVE_TOKEN, or else a new one, which is printed. The options of a run apply
    to sessions that AG-UI clients start.
    """
    import uvicorn

    from harness_plugin_serve.apps import whole_app
    from harness_plugin_serve.guard import LOOPBACK

    # Taken out of the environment, since a command of the agent's that had it could approve its own calls.
    given = os.environ.pop(_TOKEN_VARIABLE, "").strip()
    if given and not re.fullmatch(r"[!-~]{16,}", given):
        raise SetupError(f"{_TOKEN_VARIABLE} must be at least 16 ASCII characters, with no spaces.")
    token = given or secrets.token_urlsafe(24)
    with _listen(host, port) as listener:
        address, port = ipaddress.ip_address(listener.getsockname()[0]), listener.getsockname()[1]
        if address.is_unspecified and not hosts:
            raise SetupError(f"With --host {host}, give the name that it is reached by: --allow-host NAME.")
        name = hosts[0] if address.is_unspecified else host
        app = whole_app(launch, token=token, hosts=[*LOOPBACK, name, *hosts], origins=origins)
        url = f"http://{f'[{name}]' if ':' in name else name}:{port}"
        say(f"Console: {url}/{'' if given else f'#token={quote(token)}'}")
        say(f"AG-UI:   {url}/ag-ui")
        if not address.is_loopback:
            say("This is plain HTTP beyond loopback. Put a TLS proxy in front, or the token can be read.", err=True)
        config = uvicorn.Config(app, log_level="warning", ws="none", loop="asyncio", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        # asyncio does not set this for such a socket, and each reply's body would wait 40 ms behind its headers.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return listener
    except OSError as error:
        raise SetupError(f"Cannot listen on {host}:{port}: {error.strerror}. Give another --port or --host.") from None
