"""Opens the session for the rules that need one, such as those that run the tests or ask a model."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from harness_host import HarnessAgent, LazyModel, Profile, Session

_NEEDED = ("shell", "checks")  # the sandbox, and the user's check commands; no MCP server is started


@asynccontextmanager
async def live_session(profile: Profile, name: str) -> AsyncIterator[Session]:
    """The stored session, with its services. No turn is run in it."""
    host = profile.host
    use = [plugin for plugin in _NEEDED if plugin in host.plugins]
    agent = HarnessAgent(LazyModel(host), use=use, host=host, workspace=profile.workspace, store=profile.store)
    async with agent.open(name, create=False) as opened:
        yield opened.session
        await opened.session.commit()
