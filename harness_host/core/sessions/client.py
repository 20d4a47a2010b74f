"""What can be done to sessions from outside their runs, by any process that has the store."""

import asyncio
import heapq
import os
import time
from collections.abc import AsyncIterator, Iterable
from dataclasses import replace
from functools import cached_property

from harness_host.core.journal import posting
from harness_host.core.journal.state import ReplayedState
from harness_host.core.plugins.host import Host
from harness_host.core.sessions import withheld
from harness_host.core.sessions.forking import forked
from harness_host.core.sessions.opening import session_name
from harness_host.core.spec import events
from harness_host.core.spec.attachments import Content, check_size, prepare
from harness_host.core.spec.errors import NoSuchSession, SessionBusy, SetupError
from harness_host.core.spec.events import Data, Event, EventType
from harness_host.core.spec.humans import TIMED_OUT, DeadLetter, Decision, HITLRequest, Scope, check_choice
from harness_host.core.spec.result import OrchestrationResult
from harness_host.core.spec.store import SessionInfo, Store
from harness_host.core.util.calling import run_sync

_POLL_SECONDS = 0.1


class SessionClient:
    """Lists, follows, answers, forks and deletes the sessions in a store, whichever process runs them.

    It only records: to continue a session, resume it with a `Runner`. Each async method whose name starts with `a`
    has a sync twin without that letter.
    """

    def __init__(self, store: Store, *, host: Host | None = None) -> None:
        self.store = store
        if host:
            self.host = host

    @cached_property
    def host(self) -> Host:
        return Host()

    # Reading

    async def asessions(self, limit: int | None = None) -> list[SessionInfo]:
        """Newest first. One whose process died while it ran is `interrupted`."""
        rows = await self.store.sessions(limit)
        if ownerless := {row for row in rows if row.status == "running" and not await self.store.owner(row.session)}:
            rows = await self.store.sessions(limit)  # one of them may have just ended
        return [replace(row, status="interrupted") if row in ownerless else row for row in rows]

    async def aevents(self, session: str) -> list[Event]:
        """All of a session's events."""
        if not (stored := await self.store.read(session)):
            raise NoSuchSession(session)
        return stored

    async def aresult(self, session: str) -> OrchestrationResult:
        """The session's latest turn, as it stands."""
        state = ReplayedState.replay(seen := await self.aevents(session))
        while state.status == "running" and not await self.store.owner(session):
            seen = await self.store.read(session, seen[-1].seq)  # it may have just ended
            for event in seen:
                state.apply(event)
            if not seen:
                state.status = "interrupted"
        return OrchestrationResult.of(state)

    async def follow(self, session: str, *, after: int = 0, forever: bool = False) -> AsyncIterator[Event]:
        """The session's events with a `seq` above `after`, and its children's, as they are stored.

        Unless `forever`, it ends once no turn is running and all are given. Streamed text is not stored, and so
        is not among them.
        """
        await self.aevents(session)
        seen, is_running = {session: 0}, False
        while True:
            is_owned = bool(await self.store.owner(session))  # asked first, so that its last events are not missed
            for event in await self._unseen(seen):
                if event.session == session and event.type in ("turn_started", "resumed", "turn_ended"):
                    is_running = event.type != "turn_ended"
                if event.session != session or event.seq > after:
                    yield event
            if not (forever or (is_running and is_owned)):
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _unseen(self, seen: dict[str, int]) -> Iterable[Event]:
        """The new events of those sessions and of their new children, by time, and each session's in its own order."""
        batches, names = [], list(seen)
        for name in names:
            batches.append(await self.store.read(name, seen[name]))
            for event in batches[-1]:
                seen[name] = event.seq
                if events.CHILD.matches(event) and event.data["session"] not in seen:
                    seen[event.data["session"]] = 0
                    names.append(event.data["session"])
        return heapq.merge(*batches, key=lambda event: event.time)

    async def family(self, session: str) -> list[list[Event]]:
        """The events of each of a root session's descendants, and last its own. Raises `SessionBusy` if one runs."""
        stored = await self.aevents(session)
        if (parent := stored[0].data["parent"]) and await self.store.read(parent):
            raise SetupError(f"{session} is a child session, and goes with its parent. Name {parent}.")
        return await self._family(stored)

    async def _family(self, stored: list[Event]) -> list[list[Event]]:
        session, members = stored[0].session, list[list[Event]]()
        if owner := await self.store.owner(session):
            raise SessionBusy(session, owner)
        for name in dict.fromkeys(event.data["session"] for event in stored if events.CHILD.matches(event)):
            child = await self.store.read(name)
            if child and child[0].data["parent"] == session:  # a fork does not own the original's children
                members += await self._family(child)
        return [*members, stored]

    async def root_of(self, session: str) -> str:
        """The session's eldest ancestor, or itself."""
        return (await posting.ancestry(self.store, session))[-1]

    # Answering

    async def apending(self, session: str | None = None) -> list[HITLRequest]:
        """The requests that wait for a human, oldest first."""
        return [HITLRequest(**event.data) for event in await self.store.unmatched("request", "decision", session)]

    async def adecide(
        self, id: str, choice: str, note: str = "", *, covers: str = "call", scope: Scope = "session"
    ) -> HITLRequest:
        """Record the decision on a request, and return that request."""
        if not (event := await self.store.find("request", id)):
            raise SetupError(f"There is no request {id!r}. `harness pending` lists the open ones.")
        request, decision = HITLRequest(**event.data), Decision(choice, note, covers, scope)
        check_choice(request, decision)
        if note.strip():
            check_size("note", note, self.host.settings.limits)
        is_late = request.deadline is not None and time.time() > request.deadline
        data = posting.decided(request, TIMED_OUT if is_late else decision)
        if not await self.post(event.session, events.DECISION, data, id):
            earlier = await self.store.find("decision", id)
            raise SetupError(f"Request {id} is already decided: {earlier.data['choice'] if earlier else 'deleted'}.")
        if is_late:
            raise SetupError(f"Request {id} has timed out (hitl_timeout_seconds), which aborts its run.")
        return request

    async def asend(self, session: str, message: Content) -> None:
        """Queue a message that a person wrote, for the session's next model call."""
        given = prepare("message", message, self.host.settings.limits)
        known = {e.data["digest"] for e in await self.aevents(session) if events.ATTACHMENT_STORED.matches(e)}
        for digest in given.files.keys() - known:
            await self.post(session, events.ATTACHMENT_STORED, given.files[digest])
        await self.post(session, events.MESSAGE_QUEUED, posting.queued(given, "user"))

    async def aabort(self, session: str, detail: str = "The run was aborted.") -> None:
        """End the session's present turn, as `stopped`, before its next step."""
        if not await self.post(session, events.ABORT_REQUESTED, events.AbortRequested(detail=detail)):
            raise NoSuchSession(session)

    async def post(self, session: str, type: EventType[Data], data: Data, ref: str | None = None) -> bool:
        """Add an event. Returns `False` if the session is unknown, or already has one with that type and `ref`."""
        return await posting.post(self.store, session, type, data, ref, self.host.cleaned, self.host.notify)

    # Dead letters

    async def adead_letters(self, session: str | None = None) -> list[DeadLetter]:
        """The open ones, oldest first."""
        return [DeadLetter(**e.data) for e in await self.store.unmatched("dead_letter", "dead_letter_closed", session)]

    async def adead_letter(self, id: str) -> DeadLetter:
        event = await self.store.find("dead_letter", id)
        for letter in await self.adead_letters(event.session) if event else ():
            if letter.id == id:
                return letter
        raise SetupError(f"There is no open dead letter {id!r}. `harness dead-letters` lists them.")

    async def aclose_dead_letter(self, id: str, note: str = "") -> None:
        letter = await self.adead_letter(id)
        for session in reversed(await posting.ancestry(self.store, letter.session)):  # a child's is theirs too
            await self.post(session, events.DEAD_LETTER_CLOSED, events.DeadLetterClosed(id=id, note=note), id)

    # Copying and removing

    async def afork(self, session: str, *, turn: int | None = None, name: str | None = None) -> str:
        """Copy a session as it was at the end of a turn, by default the last that ended, and return the new name.

        Turn 0 is before the first. The original is unchanged, and so are the workspace's files.
        """
        source, name, uid = await self.aevents(session), session_name(name), os.urandom(8).hex()
        copies = forked(source, turn, name, uid)
        lease = await self.store.acquire(name)
        try:
            if await self.store.read(name):
                raise SetupError(f"There is a session {name!r} already. Give the fork another name.")
            withheld.write(self.host.home, uid, withheld.read(self.host.home, source[0].data["uid"]))
            await lease.append(copies, sync=True)
        finally:
            await lease.release()
        news = events.SessionForked(uid=uid, source=session, source_uid=source[0].data["uid"])
        await self.host.notify(Event(name, events.SESSION_FORKED.name, news, time.time()))
        return name

    async def adelete(self, *sessions: str) -> list[str]:
        """Delete sessions for good, with their children, and name them all. If one is unknown or runs, none is."""
        headers = [stored[0] for session in sessions for stored in await self.family(session)]
        deleted = []
        for header in reversed(headers):  # parents first: one that outlived its child would do the child's work again
            if await self.store.delete(header.session):
                deleted.append(header.session)
                withheld.remove(self.host.home, header.data["uid"])
                news = events.SessionDeleted(uid=header.data["uid"])
                await self.host.notify(Event(header.session, events.SESSION_DELETED.name, news, time.time()))
        return deleted

    # The sync twins

    def sessions(self, limit: int | None = None) -> list[SessionInfo]:
        return run_sync(self.asessions(limit))

    def events(self, session: str) -> list[Event]:
        return run_sync(self.aevents(session))

    def result(self, session: str) -> OrchestrationResult:
        return run_sync(self.aresult(session))

    def pending(self, session: str | None = None) -> list[HITLRequest]:
        return run_sync(self.apending(session))

    def decide(
        self, id: str, choice: str, note: str = "", *, covers: str = "call", scope: Scope = "session"
    ) -> HITLRequest:
        return run_sync(self.adecide(id, choice, note, covers=covers, scope=scope))

    def send(self, session: str, message: Content) -> None:
        run_sync(self.asend(session, message))

    def abort(self, session: str, detail: str = "The run was aborted.") -> None:
        run_sync(self.aabort(session, detail))

    def dead_letters(self, session: str | None = None) -> list[DeadLetter]:
        return run_sync(self.adead_letters(session))

    def dead_letter(self, id: str) -> DeadLetter:
        return run_sync(self.adead_letter(id))

    def close_dead_letter(self, id: str, note: str = "") -> None:
        run_sync(self.aclose_dead_letter(id, note))

    def fork(self, session: str, *, turn: int | None = None, name: str | None = None) -> str:
        return run_sync(self.afork(session, turn=turn, name=name))

    def delete(self, *sessions: str) -> list[str]:
        return run_sync(self.adelete(*sessions))
