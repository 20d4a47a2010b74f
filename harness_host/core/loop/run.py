"""The loop's own view of a session that this process owns. Plugins see only its `session`."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any

from harness_host.core.journal.history import SessionHistory
from harness_host.core.journal.journal import Journal
from harness_host.core.journal.posting import post
from harness_host.core.loop.retry import SmartRetry
from harness_host.core.loop.terminator import Terminator
from harness_host.core.plugins.host import Host
from harness_host.core.plugins.middleware import MiddlewareStack
from harness_host.core.spec.calls import CallRecord
from harness_host.core.spec.config import LoopConfig
from harness_host.core.spec.events import Data, Event, EventType
from harness_host.core.spec.extensions import Middleware
from harness_host.core.spec.history import History
from harness_host.core.spec.humans import Human
from harness_host.core.spec.records import record
from harness_host.core.spec.session import BoundAgent, Child, Session
from harness_host.core.spec.state import LoopState
from harness_host.core.spec.store import Lease, Store
from harness_host.core.verifier import RuleEngine, Verifier

Listener = Callable[[Event], None]

log = logging.getLogger("harness_host")


@record()
class RunSetup:
    """What all the runs of one `Runner` share. Its fields are the runner's options, resolved."""

    host: Host
    store: Store
    config: LoopConfig
    workspace: Path | None = None
    rules: RuleEngine = field(default_factory=RuleEngine)
    services: Mapping[str, Any] = field(default_factory=dict)
    on_need_human: Human | None = None
    answerable: bool = False  # whether the store is one that somebody could answer a request in
    middleware: Sequence[Middleware] = ()
    readable: Sequence[Path] = ()
    origin: Callable[[str], dict[str, Any]] | None = None  # given a session's uid: how to build its agents again


class Run:
    session: Session
    bound: BoundAgent  # the agent that is running

    def __init__(self, setup: RunSetup, id: str, lease: Lease, parent: Run | None, listener: Listener | None) -> None:
        self.setup, self.id, self.parent = setup, id, parent
        self.host, self.config, self.limits = setup.host, setup.config, setup.host.settings.limits
        self.lineage: list[Run] = [self, *(parent.lineage if parent else ())]
        self.root: Run = self.lineage[-1]
        self.listener: Listener | None = parent.listener if parent else listener
        self.human = setup.on_need_human
        self.pausing = False

        own = setup.middleware
        self.middleware = MiddlewareStack([*self.host.middleware, *own]) if own else self.host.stack
        self.journal = Journal(setup.store, lease, id, self._announce)
        self.state = self.journal.state
        self.state.parent = parent.state if parent else None
        if self.middleware.methods["record"]:
            self.journal.rewrite = lambda type, data: self.middleware.record(self.session, type, data)

        self.agents: list[BoundAgent] = []
        self.verifiers: dict[str, Verifier] = {}  # by agent
        self.retry = SmartRetry(self.host.classifiers, self.config, self.limits)
        self.terminator = Terminator(self.host.conditions)
        self.children: dict[str, Child] = {}  # those that this process has spawned in this turn
        self.note_digests: dict[str, tuple[str, str]] = {}  # by topic, so that an unchanged note costs no hashing
        # Only the root's are used:
        self.descendants: dict[str, LoopState] = {}  # of all turns
        self.live_descendants: set[Child] = set()
        self.one_question = asyncio.Lock()
        self.one_admission = asyncio.Lock()  # so that a rule which counts calls sees every call that was let through

    @property
    def verifier(self) -> Verifier:
        return self.verifiers[self.bound.agent.name]

    def agent_named(self, name: str) -> BoundAgent:
        """That agent or, if the run no longer has it, the one that is running."""
        return next((each for each in self.agents if each.agent.name == name), self.bound)

    def history(self, without: CallRecord | None = None) -> History:
        return SessionHistory(self.root.state, self.root.descendants.values(), without)

    def new_key(self, index: int) -> str:
        """The key of a call, by its place in the step that is being made."""
        return f"{self.state.header['uid']}-{len(self.state.all_calls) + index + 1}"

    def wrapped(self, part: str, innermost: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        return self.middleware.around(self.session, part, innermost)

    def emit(self, type: EventType[Data], data: Data) -> None:
        """Tell the listener of something that is not stored."""
        if self.listener:
            self._tell(self.listener, Event(self.id, type.name, data, time.time()))

    async def post(self, type: EventType[Data], data: Data, ref: str) -> None:
        """Add an event that another process may be adding too. Whichever is first counts."""
        await self.journal.commit()
        await self.post_to(self.id, type, data, ref)
        await self.journal.refresh()

    async def post_to(self, session: str, type: EventType[Data], data: Data, ref: str | None) -> None:
        await post(self.setup.store, session, type, data, ref, self._cleaned, self.host.notify)

    def _cleaned(self, type: str, data: dict[str, Any]) -> dict[str, Any]:
        return self.middleware.record(None, type, data)

    def _announce(self, event: Event, written_here: bool) -> Awaitable[None] | None:
        if self.listener:
            self._tell(self.listener, event)
        return self.host.notify(event) if written_here and self.host.observers else None

    @staticmethod
    def _tell(listener: Listener, event: Event) -> None:
        try:
            listener(event)
        except Exception as error:
            log.warning("The listener failed on %s: %r", event.type, error)
