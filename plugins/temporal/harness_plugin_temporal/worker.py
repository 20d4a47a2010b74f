"""A process that runs the sessions of one queue."""

import asyncio
import logging
import signal
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

import temporalio.worker

from harness_host import Host, SetupError, Store, open_store, run_sync
from harness_plugin_temporal.connection import Connection, TemporalError
from harness_plugin_temporal.driver import Driver
from harness_plugin_temporal.runners import Factory, Runners
from harness_plugin_temporal.settings import configured
from harness_plugin_temporal.workflow import SessionWorkflow

log = logging.getLogger("harness_host.worker")

# The driver paces the heartbeats, by the submitter's `heartbeat_seconds`. The SDK must not hold them back further.
_HEARTBEAT_THROTTLE = timedelta(seconds=0.1)


class Worker:
    """
    Args:
        store: The journal, or its URL.
        workspace: The folder in and below which tasks may work.
        factories: Agents built in code, by the name that tasks use. A factory returns an agent or an
            `Orchestrator`, and may take `host`, `workspace` and `store`.
        deps: Reaches the tools and rules of every session.
        host: The plugins and settings that bound every task.
        origin: How the command line that started this worker can build its agents again.
        **settings: Keys of `[plugins.temporal]`, such as `address`.
    """

    def __init__(
        self,
        store: Store | str | Path,
        *,
        workspace: str | Path | None = None,
        factories: Mapping[str, Factory] | None = None,
        deps: Any = None,
        host: Host | None = None,
        origin: dict[str, Any] | None = None,
        **settings: Any,
    ) -> None:
        self.host, self.settings = configured(host, settings)
        # Not the shared one: the SDK allows a client only one worker for a queue.
        self._temporal = Connection(self.settings.address, self.settings.namespace, self.settings.queue)
        self.store = open_store(store, self.host)
        folder = None if workspace is None else Path(workspace).expanduser().resolve()
        if folder and not folder.is_dir():
            raise SetupError(f"The workspace {folder} is not a folder. Create it, or name another.")
        self._runners = Runners(self.host, self.store, self.settings, folder, factories or {}, origin)
        self._deps = deps

    async def arun(self) -> None:
        """Work until cancelled. Each session then finishes its step, and is handed to another worker."""
        settings = self.settings
        worker = temporalio.worker.Worker(
            await self._temporal.client(),
            task_queue=settings.queue,
            workflows=[SessionWorkflow],
            activities=[Driver(self.host, self.store, settings, self._runners, self._deps).advance],
            workflow_runner=temporalio.worker.UnsandboxedWorkflowRunner(),  # the sandbox imports anew for each one
            max_cached_workflows=0,  # so a waiting session takes no memory, and no workflow is tied to a dead worker
            max_concurrent_workflow_tasks=8,  # a busy worker that took more would let them time out
            max_concurrent_activities=settings.concurrency,
            disable_eager_activity_execution=True,  # so a refused session reaches other workers
            max_heartbeat_throttle_interval=_HEARTBEAT_THROTTLE,
            graceful_shutdown_timeout=timedelta(seconds=settings.grace_seconds),
        )
        running = asyncio.create_task(worker.run())
        log.info("Ready: queue %s at %s, %d at once.", settings.queue, self._temporal.address, settings.concurrency)
        try:
            await asyncio.shield(running)
        except asyncio.CancelledError:
            log.info("Stopping: steps that are under way have %g s to finish.", settings.grace_seconds)
            await worker.shutdown()
            await running
            raise
        except RuntimeError as error:
            raise TemporalError(f"Temporal has stopped this worker: {error.__cause__ or error}") from error

    def run(self) -> None:
        """Work until SIGTERM or Ctrl-C. A second one ends the process at once, which is as safe as any kill."""

        async def until_signalled() -> None:
            working, loop = asyncio.create_task(self.arun()), asyncio.get_running_loop()
            signals = (signal.SIGTERM, signal.SIGINT)

            def stop() -> None:
                for number in signals:
                    signal.signal(number, signal.SIG_DFL)
                working.cancel()

            with suppress(NotImplementedError, RuntimeError):  # Windows, or not the main thread
                for number in signals:
                    loop.add_signal_handler(number, stop)
            with suppress(asyncio.CancelledError):
                await working

        run_sync(until_signalled())
