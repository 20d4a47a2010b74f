"""Continues sessions in this process, once a person has decided what they waited for."""

import asyncio
import logging
from collections.abc import Coroutine, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from harness_host import CallRecord, Event, HarnessError, Profile, Runner, SessionBusy, events
from harness_plugin_serve.endpoint import SESSION_PREFIX

T = TypeVar("T")

log = logging.getLogger("harness_host")

_OWNER_POLL_SECONDS = 0.5
_START_SECONDS = 30


class Runs:
    """A session goes on under the options that it began with, and never under the server's, such as `--yes`."""

    def __init__(self, profile: Profile) -> None:
        self._profile, self._client = profile, profile.sessions
        self._tasks: set[asyncio.Task[Any]] = set()
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        self.problems: dict[str, str] = {}  # why a session could not go on

    async def go_on(self, session: str) -> str:
        """See that a root session is continued, and return a sentence that says by whom."""
        self.problems.pop(session, None)
        if continuer := _continuer(await self._client.aevents(session)):
            return f"It is continued by {continuer}."
        owner = await self._client.store.owner(session)
        has_begun = asyncio.Event()
        # A turn that its owner goes on to interrupt was stopped on purpose.
        self._start(self._resume(session, ["waiting"] if owner else ["waiting", "interrupted"], has_begun))
        if owner:
            return f"It is open in {owner}, and goes on there or when that lets go of it."
        with suppress(TimeoutError):
            await asyncio.wait_for(has_begun.wait(), _START_SECONDS)
            problem = self.problems.get(session)
            return f"It cannot go on here. {problem}" if problem else "The run goes on."
        return "The run is slow to start. Its page will say if it cannot."

    async def retry(self, dead_letter: str) -> CallRecord:
        """Run a dead letter's call again. A browser that leaves does not cut it short."""
        root = await self._client.root_of((await self._client.adead_letter(dead_letter)).session)
        runner = await self._runner(root)

        async def run() -> CallRecord:
            async with runner.open(root, create=False) as opened:
                return await opened.retry(dead_letter)

        return await asyncio.shield(self._start(run()))

    async def interrupt_all(self) -> None:
        """Leave each running turn so that it can be resumed."""
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _runner(self, session: str) -> Runner[Any]:
        is_own = session.startswith(SESSION_PREFIX)
        profile = replace(self._profile) if is_own else Profile(self._profile.workspace)
        profile.store = self._profile.store
        return (await profile.resumed(session)).runner()

    async def _resume(self, session: str, statuses: Sequence[str], has_begun: asyncio.Event) -> None:
        def listen(event: Event) -> None:
            if events.RESUMED.matches(event):
                has_begun.set()

        try:
            async with self._locks.setdefault(session, asyncio.Lock()):
                while await self._client.store.owner(session):
                    await asyncio.sleep(_OWNER_POLL_SECONDS)
                if (await self._client.aresult(session)).status in statuses:
                    await (await self._runner(session)).aresume(session, listener=listen)
        except SessionBusy:  # another process has just taken it up, and reads the decision
            pass
        except Exception as error:
            self.problems[session] = str(error)
            log.warning("%s cannot go on: %s", session, error, exc_info=not isinstance(error, HarnessError))
        finally:
            has_begun.set()


def _continuer(stored: Sequence[Event]) -> str | None:
    """Who continues the session, if its header or a plugin's event says so with `continued_by`."""
    return next(filter(None, (e.data.get("continued_by") for e in stored if isinstance(e.data, dict))), None)
