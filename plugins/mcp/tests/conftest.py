import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

SCRIPT = str(Path(__file__).with_name("mcp_server.py"))


@pytest.fixture
def stdio():
    """The entry of a server that runs over stdio."""
    return lambda *flags, **keys: {"command": sys.executable, "args": [SCRIPT, *flags], **keys}


@pytest.fixture
def http():
    """Starts a server over HTTP, and returns its process and its entry."""
    with ExitStack() as resources:

        def reserved_port():
            """While its server is down, nothing else is given the port, and a connection is refused."""
            holder = resources.enter_context(socket.socket())
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", 0))
            return holder.getsockname()[1]

        def start(kind="http", port=None):
            port = port or reserved_port()
            command, environment = [sys.executable, SCRIPT, f"--{kind}"], {**os.environ, "PORT": str(port)}
            process = resources.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment))
            resources.callback(process.kill)
            url = f"http://127.0.0.1:{int(process.stdout.readline())}/{'mcp' if kind == 'http' else 'sse'}"
            return process, {"type": kind, "url": url, "headers": {"Authorization": "Bearer open-sesame"}}

        yield start
