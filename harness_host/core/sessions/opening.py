"""How a process takes up a session, and lets go of it."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from typing import Any

from harness_host.core.loop import children
from harness_host.core.loop.binding import bind_agents
from harness_host.core.loop.run import Listener, Run, RunSetup
from harness_host.core.loop.session import LiveSession
from harness_host.core.sessions.stalls import unless_stalled
from harness_host.core.sessions.turns import OpenSession
from harness_host.core.spec import events
from harness_host.core.spec.errors import NoSuchSession, SetupError, StoreError
from harness_host.core.spec.session import BaseAgent
from harness_host.core.util.calling import resolved

_LONGEST_NAME = 200


def session_name(given: str | None) -> str:
    """The name, once it is checked, or else a new one."""
    if given is None:
        return os.urandom(6).hex()
    if not (isinstance(given, str) and given.strip() and given.isprintable() and len(given) <= _LONGEST_NAME):
        raise SetupError(f"A session's name is 1 to {_LONGEST_NAME} printable characters, and not {given!r:.60}.")
    return given


@asynccontextmanager
async def open_session(
    setup: RunSetup,
    agents: Sequence[BaseAgent],
    name: str,
    *,
    deps: Any = None,
    listener: Listener | None = None,
    parent: Run | None = None,
    create: bool = True,
    allow_changes: bool = False,
) -> AsyncIterator[OpenSession]:
    def open_child(agent: BaseAgent, id: str) -> AbstractAsyncContextManager[OpenSession]:
        return open_session(setup, [agent], id, deps=deps, parent=run)

    setup.host.check()
    lease = await setup.store.acquire(name)
    try:
        run = Run(setup, name, lease, parent, listener)
        run.session = session = LiveSession(run, deps, open_child)
        await _load(run, create)
        async with AsyncExitStack() as resources:
            resources.push_async_callback(session.close_services)
            await bind_agents(run, agents, resources)
            for opening in run.middleware.methods["open"]:
                await resolved(opening(session))
            yield OpenSession(run, session, allow_changes)
    finally:
        task = asyncio.current_task()
        with suppress(StoreError):  # a lease that cannot be given back lapses with its holder
            await (unless_stalled(setup.store, lease.release()) if task and task.cancelling() else lease.release())


async def _load(run: Run, create: bool) -> None:
    parent = run.parent.id if run.parent else None
    await run.journal.load()
    if not run.state.events:
        if not create:
            raise NoSuchSession(run.id)
        run.journal.add(
            events.SESSION_STARTED, events.SessionStarted(format=events.FORMAT, uid=os.urandom(8).hex(), parent=parent)
        )
    elif run.state.header["parent"] != parent:
        raise SetupError(f"{run.id} is a child session. It runs only within {run.state.header['parent']}.")
    if run.parent:
        run.root.descendants[run.id] = run.state
    else:
        await children.load_descendants(run, run.state)
