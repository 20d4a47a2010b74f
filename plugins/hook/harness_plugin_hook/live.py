"""Opens the session for the rules that need one, such as those that run the tests or ask a model."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from harness_host import HarnessAgent, Host, Model, ModelReply, ModelRequest, Profile, Session

_NEEDED = ("shell", "checks")  # the sandbox, and the user's check commands; no MCP server is started


class _ModelWhenAsked(Model):
    """The settings' model. Most users of a hook have none, and need none until a rule asks it something."""

    def __init__(self, host: Host) -> None:
        self._host = host

    async def complete(self, request: ModelRequest) -> ModelReply:
        async with self._host.model() as model:
            return await model.complete(replace(request, model=model))


@asynccontextmanager
async def live_session(profile: Profile, name: str) -> AsyncIterator[Session]:
    """The stored session, with its services. No turn is run in it."""
    host = profile.host
    use = [plugin for plugin in _NEEDED if plugin in host.plugins]
    agent = HarnessAgent(_ModelWhenAsked(host), use=use, host=host, workspace=profile.workspace, store=profile.store)
    async with agent.open(name, create=False) as opened:
        yield opened.session
        await opened.session.commit()
