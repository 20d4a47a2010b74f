"""What can be done to a session from outside its run, by any process that has the store."""

import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from harness_host.journal.result import OrchestrationResult
from harness_host.journal.sqlite import SQLiteStore
from harness_host.journal.state import LoopState
from harness_host.journal.store import MemoryStore, Store
from harness_host.loop.human import TIMED_OUT, check_choice, decision_data
from harness_host.plugins.host import Host
from harness_host.records.calling import run_sync
from harness_host.records.config import Limits
from harness_host.records.errors import SetupError
from harness_host.records.events import DeadLetter, Decision, Event, HITLRequest
from harness_host.records.text import plain


def open_store(url: Store | str | Path, host: Host) -> Store:
    """`sqlite:///relative`, `sqlite:////absolute`, `memory://`, or a plugin's scheme."""
    if not isinstance(url, str):
        return url if isinstance(url, Store) else SQLiteStore(url)
    scheme, separator, rest = url.partition("://")
    if scheme == "memory" or rest == "/:memory:":
        return MemoryStore()
    if scheme == "sqlite" and rest.strip("/"):
        return SQLiteStore(_sqlite_file(rest))
    if separator and scheme in host.stores:
        return host.stores[scheme].open(url)
    # The rest of a URL may hold a password.
    cause = f"No plugin serves stores at {scheme}://" if separator and scheme != "sqlite" else "That is no store URL"
    raise SetupError(f"{cause}. Use sqlite:///PATH, or postgresql://… with the postgres plugin.")


def _sqlite_file(path: str) -> Path:
    """People write `sqlite:///a/b.db` both for a relative path, as SQLAlchemy does, and for an absolute one."""
    relative, absolute = Path(path.removeprefix("/")), Path(path)
    if not relative.parent.is_dir() and absolute.parent.is_dir():
        return absolute
    if not path.startswith("/./") and absolute.is_file() and absolute.resolve() != relative.resolve():
        raise SetupError(f"sqlite://{path} is ambiguous. Write sqlite:///{path}, or sqlite:///.{path}.")
    return relative


def check_size(what: str, text: str, limits: Limits) -> None:
    if not isinstance(text, str) or not text.strip():
        raise SetupError(f"The {what} must be text, and not empty.")
    if len(text) > limits.message_bytes or len(text.encode(errors="replace")) > limits.message_bytes:
        raise SetupError(
            f"The {what} is larger than {limits.message_bytes:,} bytes (limits.message_bytes). "
            "Put the text in a file, and name the file."
        )


def queued(text: str, source: str, limits: Limits) -> dict[str, Any]:
    check_size("message", text, limits)
    return {"id": os.urandom(6).hex(), "text": text, "from": source}


async def post(host: Host, store: Store, session: str, type: str, data: dict[str, Any], ref: str | None) -> bool:
    event = Event(session, type, host.rewrite(None, type, plain(data)), time.time(), ref)
    if posted := await store.post(event):
        await host.notify(event)
    return posted


async def lineage(store: Store, session: str) -> list[str]:
    """The session, and then its ancestors."""
    parent = next((event.data["parent"] for event in await store.read(session)), None)
    return [session, *(await lineage(store, parent) if parent else ())]


async def close_letter(host: Host, store: Store, letter: DeadLetter, note: str) -> None:
    """A child's letter is its ancestors' too."""
    for session in reversed(await lineage(store, letter.session)):
        await post(host, store, session, "dead_letter_closed", {"id": letter.id, "note": note}, letter.id)


def no_such_session(session: str) -> SetupError:
    return SetupError(f"There is no session {session!r} in this store. `harness sessions` lists them.")


class HITLManager:
    """Lists and answers what sessions wait for. It only records: `resume` then continues the run.

    Every method has an async twin whose name starts with `a`.
    """

    def __init__(self, store: Store | str | Path, *, host: Host | None = None) -> None:
        if host:
            self.host = host
        self.store = store if isinstance(store, Store) else open_store(store, self.host)

    @cached_property
    def host(self) -> Host:
        return Host()

    async def apending(self, session: str | None = None) -> list[HITLRequest]:
        return [HITLRequest(**event.data) for event in await self.store.unmatched("request", "decision", session)]

    async def adecide(
        self,
        id: str,
        choice: str,
        note: str = "",
        *,
        covers: str = "call",
        scope: Literal["session", "workspace"] = "session",
    ) -> HITLRequest:
        if not (event := await self.store.find("request", id)):
            raise SetupError(f"There is no request {id!r}. `harness pending` lists the open ones.")
        request, decision = HITLRequest(**event.data), Decision(choice, note, covers, scope)
        check_choice(request, decision)
        if note.strip():
            check_size("note", note, self.host.settings.limits)
        late = request.deadline is not None and time.time() > request.deadline
        if not await self._post(event.session, "decision", decision_data(request, TIMED_OUT if late else decision), id):
            earlier = await self.store.find("decision", id)
            raise SetupError(f"Request {id} is already decided: {earlier.data['choice'] if earlier else 'deleted'}.")
        if late:
            raise SetupError(f"Request {id} has timed out (hitl_timeout_seconds), which aborts its run.")
        return request

    async def asend(self, session: str, message: str) -> None:
        """Queue a message for the session's next model call."""
        if not await self._post(session, "message_queued", queued(message, "user", self.host.settings.limits)):
            raise no_such_session(session)

    async def aabort(self, session: str, detail: str = "The run was aborted.") -> None:
        """End the session's present turn, as `stopped`, before its next step."""
        if not await self._post(session, "abort_requested", {"detail": detail}):
            raise no_such_session(session)

    async def adead_letters(self, session: str | None = None) -> list[DeadLetter]:
        return [DeadLetter(**e.data) for e in await self.store.unmatched("dead_letter", "dead_letter_closed", session)]

    async def adead_letter(self, id: str) -> DeadLetter:
        event = await self.store.find("dead_letter", id)
        if not event or await self.store.find("dead_letter_closed", id):
            raise SetupError(f"There is no open dead letter {id!r}. `harness dead-letters` lists them.")
        return DeadLetter(**event.data)

    async def aclose_dead_letter(self, id: str, note: str = "") -> None:
        await close_letter(self.host, self.store, await self.adead_letter(id), note)

    async def aresult(self, session: str) -> OrchestrationResult:
        """The session's latest turn, as it stands."""
        if not (events := await self.store.read(session)):
            raise no_such_session(session)
        state = LoopState.replay(events)
        if state.status == "running" and not await self.store.owner(session):
            state.status = "interrupted"
        return OrchestrationResult.of(state)

    def pending(self, session: str | None = None) -> list[HITLRequest]:
        return run_sync(self.apending(session))

    def decide(self, id: str, choice: str, note: str = "", **always: Any) -> HITLRequest:
        return run_sync(self.adecide(id, choice, note, **always))

    def send(self, session: str, message: str) -> None:
        run_sync(self.asend(session, message))

    def abort(self, session: str, detail: str = "The run was aborted.") -> None:
        run_sync(self.aabort(session, detail))

    def dead_letters(self, session: str | None = None) -> list[DeadLetter]:
        return run_sync(self.adead_letters(session))

    def dead_letter(self, id: str) -> DeadLetter:
        return run_sync(self.adead_letter(id))

    def close_dead_letter(self, id: str, note: str = "") -> None:
        run_sync(self.aclose_dead_letter(id, note))

    def result(self, session: str) -> OrchestrationResult:
        return run_sync(self.aresult(session))

    async def _post(self, session: str, type: str, data: dict[str, Any], ref: str | None = None) -> bool:
        return await post(self.host, self.store, session, type, data, ref)
