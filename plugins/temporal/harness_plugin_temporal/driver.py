"""The activity: takes a session from wherever its journal stands to its end, or to a wait for a human."""

import asyncio
import logging
import time
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from harness_host import (
    HarnessError,
    Host,
    Session,
    SessionBusy,
    SessionClient,
    Store,
    StoreError,
    TermReason,
    events,
    in_thread,
    this_process,
)
from harness_plugin_temporal import Settings
from harness_plugin_temporal.orders import CLOSED, REFUSED, Closed, Refused, Standing, owning
from harness_plugin_temporal.runners import Runners
from harness_plugin_temporal.workflow import ADVANCE, Job, Next

log = logging.getLogger("harness_host.worker")

CANCELLED = "The session was cancelled."
_SOON = Next(1.0)
_LONGEST_RECHECK_SECONDS = 600
_PAUSE_SECONDS = 0.05


class Driver:
    def __init__(self, host: Host, store: Store, settings: Settings, runners: Runners, deps: Any) -> None:
        self._sessions = SessionClient(store, host=host)
        self._settings, self._runners, self._deps = settings, runners, deps
        self._building = asyncio.Lock()

    @activity.defn(name=ADVANCE)
    async def advance(self, job: Job) -> Next:
        """Heartbeat while the work goes on in a task of its own, which is cut short only if it must be."""
        live: list[Session] = []
        work = asyncio.create_task(self._guarded(job, live))
        shutdown = asyncio.create_task(activity.wait_for_worker_shutdown())
        try:
            while not work.done():
                activity.heartbeat()
                try:
                    if activity.is_cancelled() or activity.is_worker_shutdown():
                        for session in live:  # again and again, since a turn forgets a pause from before its start
                            session.pause()
                        await asyncio.wait([work], timeout=_PAUSE_SECONDS)
                    else:
                        seconds = job.heartbeat_seconds / 5
                        await asyncio.wait([work, shutdown], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
                except asyncio.CancelledError:
                    # If Temporal has only lost sight of this worker, the present call may as well get its result.
                    details = activity.cancellation_details()
                    if not details or details.cancel_requested or details.worker_shutdown:
                        work.cancel()
        finally:
            shutdown.cancel()
        return Next(0) if work.cancelled() else work.result()

    async def _guarded(self, job: Job, live: list[Session]) -> Next:
        """An error's text may quote the session, so it goes to the log and not to Temporal."""
        try:
            return await self._advance(job, live)
        except SessionBusy:
            return _SOON
        except StoreError as error:
            log.warning("%s: %s", job.session, error)
            return _SOON
        except ApplicationError:
            raise
        except Exception as error:
            log.exception("%s: the worker failed", job.session)
            raise ApplicationError(f"{type(error).__name__}; see the log of {this_process()}") from None

    async def _advance(self, job: Job, live: list[Session]) -> Next:
        name, takeovers = job.session, activity.info().attempt - 1
        is_given_up = takeovers > self._settings.max_takeovers
        if not (standing := Standing.of(await self._sessions.store.read(name))):
            log.warning("%s: not in this worker's journal. It was deleted, or submitted with another --store.", name)
            quiet = ApplicationErrorCategory.BENIGN  # the SDK then logs no traceback
            raise ApplicationError("It is not in the worker's journal.", non_retryable=is_given_up, category=quiet)
        if standing.has_ended or standing.order.queue != self._settings.queue:
            return Next()
        if job.cancelled and not standing.is_cancelled:
            await self._sessions.aabort(name, CANCELLED)
            return Next(0)
        if standing.needs_human:
            return self._recheck(standing)
        if standing.is_cancelled and not standing.has_begun:
            return await self._close(standing, "stopped", TermReason.EXPLICIT_ABORT, CANCELLED)
        if is_given_up:
            error = f"The session lost {takeovers} workers in a row (max_takeovers). See their logs."
            return await self._close(standing, "failed", "workers_lost", error)
        try:
            return await self._run(standing, live)
        except (SessionBusy, StoreError):
            raise
        except Exception as error:  # from the set-up: a fault within a turn ends the turn
            cause = str(error) if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}"
            return await self._refuse(standing, cause)

    async def _run(self, standing: Standing, live: list[Session]) -> Next:
        order, name = standing.order, standing.state.session
        async with self._building:  # off the loop, since an import or a hung mount must not stop the heartbeats
            runner = await in_thread(self._runners.get, order)
        async with runner.open(name, deps=self._deps, create=False) as opened:
            live.append(opened.session)
            standing = Standing(opened.session.state)  # it may have moved on before this worker owned it
            if standing.order.id != order.id or standing.has_ended:
                return Next(0)
            if standing.is_cancelled and not standing.state.abort:
                opened.session.abort(CANCELLED)
            log.info("%s: %s", name, "resumed" if standing.has_begun else "started")
            if standing.has_begun:
                result = await opened.resume()
            else:
                result = await opened.run(order.task or "", order.context, user=order.user, key=order.id)
        log.info("%s: %s (%s)", name, result.status, result.reason)
        if result.status in ("waiting", "interrupted"):
            return self._recheck(standing) if standing.needs_human else Next(0)
        if not standing.has_ended:  # it was resumed, but had already finished
            await self._sessions.post(name, CLOSED, Closed(), order.id)
        return Next()

    def _recheck(self, standing: Standing) -> Next:
        """The longer it has waited, the less often it is looked at; but its deadline is kept."""
        waited = time.time() - standing.state.events[events.TURN_ENDED.name][-1].time
        seconds = max(self._settings.recheck_seconds, min(waited / 10, _LONGEST_RECHECK_SECONDS))
        return Next(min(seconds, max(standing.deadline - time.time(), 0.01)) if standing.deadline else seconds)

    async def _refuse(self, standing: Standing, cause: str) -> Next:
        """Another worker may have what this one lacks, so the session is offered again for a while."""
        name, earlier = standing.state.session, standing.refusals
        if standing.is_cancelled:
            return await self._close(standing, "stopped", TermReason.EXPLICIT_ABORT, CANCELLED)
        if not any(each.data["worker"] == this_process() for each in earlier):
            log.warning("%s: refused. %s", name, cause)
            notice = f"A worker refused it, and it is offered to the others. {cause}"
            await self._sessions.post(name, REFUSED, Refused(worker=this_process(), error=cause, notice=notice))
        if (time.time() - earlier[0].time if earlier else 0) < self._settings.refusal_seconds:
            return _SOON
        return await self._close(standing, "failed", "refused", f"Refused by the worker ({this_process()}). {cause}")

    async def _close(self, standing: Standing, status: str, reason: str, error: str) -> Next:
        """End the order without running the session. `submit --resume` takes it up again."""
        name, ending = standing.state.session, events.TurnEnded(status=status, reason=reason, error=error)
        async with owning(self._sessions, name) as (stored, write):
            now = Standing.of(stored)
            if not now or now.order.id != standing.order.id or now.has_ended:
                return Next(0)
            state = now.state
            is_own_turn = not state.turn or (now.has_begun and state.status != "completed")
            for id in state.pending if is_own_turn else ():
                withdrawal = events.Decided(id=id, choice="withdrawn", note="", covers="call", scope="session")
                await self._sessions.post(name, events.DECISION, withdrawal, id)
            await write(*([(events.TURN_ENDED, ending)] if is_own_turn else []), (CLOSED, ending))
        log.info("%s: %s (%s)", name, status, reason)
        return Next()
