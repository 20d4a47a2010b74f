"""The full check of an event: takes the session's lock, journals the backlog, and applies the rules."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from harness_host import SessionBusy, Store, head_and_tail
from harness_plugin_hook import summaries
from harness_plugin_hook.checker import Checker
from harness_plugin_hook.journal import OPENED, Journal
from harness_plugin_hook.payloads import Payload
from harness_plugin_hook.quick import Folder, Reply

_LOCK_SECONDS = 900  # another event of the session may be running the tests


async def check(payload: Payload) -> Reply:
    """The reply to any event."""
    folder = Folder(payload.session)
    earlier = folder.read_summary()
    workspace = Path(earlier["workspace"]) if earlier else payload.cwd.resolve()
    profile, verifier, summary = summaries.load(workspace, folder)
    async with _locked(profile.store, payload.session):
        stored = await profile.store.read(payload.session)
        first = next((Path(event.data["workspace"]) for event in stored if OPENED.matches(event)), workspace)
        if first != workspace:
            profile, verifier, summary = summaries.load(first, folder)
        journal, backlog = Journal(profile, payload.client, payload.session, stored), folder.backlog()
        checker = Checker(profile, verifier, journal, payload.session)
        await checker.catch_up(payload.client, backlog)
        reply = await checker.reply_to(payload)
        await journal.save()
        for file in backlog:
            file.unlink()
        if journal.state.status == "running":
            folder.write(folder.summary, summary)
        else:
            folder.summary.unlink(missing_ok=True)
            with suppress(OSError):  # a call of a background agent may have come in meanwhile
                folder.path.rmdir()
    return reply._replace(refusal=head_and_tail(reply.refusal, profile.settings.limits.result_characters))


@asynccontextmanager
async def _locked(store: Store, session: str) -> AsyncIterator[None]:
    """Clients send the events of parallel calls at once, and a rule that counts calls must see each in turn."""
    lease, deadline = None, time.monotonic() + _LOCK_SECONDS
    while not lease:
        try:
            lease = await store.acquire(f"{session}.lock")
        except SessionBusy:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(0.02)
    try:
        yield
    finally:
        await lease.release()
