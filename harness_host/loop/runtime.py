"""What runs have in common, and how one takes up a session."""

import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness_host.journal.store import Store
from harness_host.loop.agent import BaseAgent
from harness_host.loop.desk import no_such_session
from harness_host.loop.equipment import equip
from harness_host.loop.human import Human
from harness_host.loop.rules import RuleEngine
from harness_host.loop.session import Listener, Session
from harness_host.loop.turns import OpenSession
from harness_host.plugins.host import Host
from harness_host.records.calling import resolved
from harness_host.records.config import LoopConfig
from harness_host.records.errors import SetupError, StoreError
from harness_host.records.events import FORMAT

_LONGEST_NAME = 200


@dataclass
class Runtime:
    host: Host
    store: Store
    config: LoopConfig
    workspace: Path | None = None
    rules: RuleEngine = field(default_factory=RuleEngine)
    services: Mapping[str, Any] = field(default_factory=dict)
    on_need_human: Human | None = None
    answerable: bool = False  # whether the store is one that somebody could answer a request in
    readable: Sequence[Path] = ()
    origin: dict[str, Any] | None = None  # how the CLI can build the agents again

    @asynccontextmanager
    async def open(
        self,
        agents: Sequence[BaseAgent],
        name: str | None = None,
        *,
        deps: Any = None,
        listener: Listener | None = None,
        parent: Session | None = None,
        create: bool = True,
        allow_changes: bool = False,
    ) -> AsyncIterator[OpenSession]:
        self.host.check()
        if name is None:
            name = os.urandom(6).hex()
        elif not parent and not (
            isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME
        ):
            raise SetupError(f"A session's name is 1 to {_LONGEST_NAME} printable characters, and not {name!r:.60}.")
        lease = await self.store.acquire(name)
        try:
            session = Session(self, name, lease, deps, parent, listener)
            await session.journal.load()
            if not session.state.header:
                if not create:
                    raise no_such_session(name)
                header = {"format": FORMAT, "uid": os.urandom(8).hex(), "parent": parent.id if parent else None}
                session.journal.add("session_started", header)
            elif session.state.header["parent"] != (parent.id if parent else None):
                raise SetupError(f"{name} is a child session. It runs only within {session.state.header['parent']}.")
            async with AsyncExitStack() as resources:
                session.team = await equip(session, agents, resources)
                session.equipment = session.team[min(max(len(session.state.stages), 1), len(agents)) - 1]
                for opening in self.host.wrappers["open"]:
                    await resolved(opening(session))
                yield OpenSession(session, allow_changes)
        finally:
            with suppress(StoreError):  # a lease that cannot be given back lapses with its holder
                await lease.release()
