"""The workflow of one session. It knows the session's name, and when to look at it again; the journal has the rest."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

ADVANCE = "harness.advance"

_ROUNDS = 30  # then the workflow starts afresh, so that its history stays short
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(seconds=5))


@dataclass
class Job:
    session: str
    heartbeat_seconds: float
    cancelled: bool = False


@dataclass
class Next:
    """When to advance the session again, if ever."""

    seconds: float | None = None


@workflow.defn(name="harness.session")
class SessionWorkflow:
    def __init__(self) -> None:
        self._woken = False
        self._advance: asyncio.Task[Next] | None = None

    @workflow.signal
    def wake(self) -> None:
        self._woken = True

    @workflow.run
    async def run(self, job: Job) -> None:
        following = asyncio.create_task(self._follow(job))
        try:
            await asyncio.shield(following)
        except asyncio.CancelledError:  # the journal must hear of it, so the workflow goes on until it has
            job.cancelled = self._woken = True
            if self._advance:
                self._advance.cancel()
        if not await following or self._woken:
            workflow.continue_as_new(job)

    async def _follow(self, job: Job) -> bool:
        """Say whether the session has ended."""
        for _ in range(_ROUNDS):
            self._woken = False
            self._advance = workflow.start_activity(
                ADVANCE,
                job,
                result_type=Next,
                start_to_close_timeout=timedelta(days=3650),
                heartbeat_timeout=timedelta(seconds=job.heartbeat_seconds),
                retry_policy=_RETRY,
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
            try:
                seconds = (await self._advance).seconds
            except (ActivityError, asyncio.CancelledError) as error:
                if not job.cancelled or getattr(error.__cause__, "non_retryable", False):
                    raise
                continue
            if seconds is None:
                job.cancelled = False  # a wake from now on is for a new task
                return True
            if seconds > 0:
                with suppress(TimeoutError):
                    await workflow.wait_condition(lambda: self._woken, timeout=seconds)
        return False
