"""What the processes that get killed would each have to import."""

import httpx2  # noqa: F401

import harness_host.cli.run  # noqa: F401
from harness_host import Host

Host()
