"""What is asked of Temporal. Only the names of sessions go there."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from functools import cache, lru_cache

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.envconfig import ClientConfig
from temporalio.runtime import LogForwardingConfig, LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode

from harness_host import HarnessError, SetupError, this_process
from harness_plugin_temporal import Settings
from harness_plugin_temporal.workflow import Job, SessionWorkflow

_CONNECT_SECONDS = 15
_TIMEOUT = timedelta(seconds=30)
_WAKE_TIMEOUT = timedelta(seconds=5)  # a human waits for it, and a lost signal costs only a delay


class TemporalError(HarnessError):
    """Temporal cannot be reached, or has refused a request."""


@cache
def _runtime() -> Runtime:
    """The SDK's default one logs to stdout, where the answers go."""
    forwarding = LogForwardingConfig(logging.getLogger("temporalio"), append_target_to_name=False)
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(LoggingConfig.default.filter, forwarding)))


class Connection:
    """TLS and an API key come from Temporal's own TEMPORAL_* variables or profile."""

    def __init__(self, address: str | None, namespace: str | None, queue: str) -> None:
        self.queue = queue
        self._client: Client | None = None
        try:
            self._options = ClientConfig.load_client_connect_config()
        except (RuntimeError, OSError) as error:
            raise SetupError(f"Temporal's TEMPORAL_* variables or its profile are not valid: {error}") from None
        self.address = self._options["target_host"] = address or self._options.get("target_host") or ""
        self._options["namespace"] = namespace or self._options.get("namespace") or "default"
        if not self.address:
            raise SetupError("Temporal's address is not set. Pass --temporal HOST:PORT, or set TEMPORAL_ADDRESS.")
        if "/" in self.address:
            raise SetupError("Temporal's address is HOST:PORT, and no URL. For TLS, set TEMPORAL_TLS=true.")

    async def client(self) -> Client:
        if not self._client:
            try:
                async with asyncio.timeout(_CONNECT_SECONDS):
                    client = await Client.connect(**self._options, identity=this_process(), runtime=_runtime())
                request = DescribeNamespaceRequest(namespace=client.namespace)
                await client.workflow_service.describe_namespace(request, timeout=_TIMEOUT)
            except (RuntimeError, ValueError, TimeoutError, RPCError) as error:
                cause = f": {error.message.rstrip('.')}" if isinstance(error, RPCError) else ""
                raise TemporalError(
                    f"Cannot use Temporal at {self.address}{cause}. "
                    "Check that it runs, and check --temporal HOST:PORT and the TEMPORAL_* variables."
                ) from error
            self._client = client
        return self._client

    @asynccontextmanager
    async def _asking(self) -> AsyncIterator[Client]:
        """A workflow that is not there is no fault: its session has ended, or never was on a worker."""
        try:
            yield await self.client()
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                raise TemporalError(f"Temporal at {self.address} did not take a request: {error.message}.") from error

    def workflow_id(self, session: str) -> str:
        return f"{self.queue}/{session}"

    async def start(self, job: Job) -> None:
        """Start the session's workflow, or wake the one that it has."""
        async with self._asking() as client:
            await client.start_workflow(
                SessionWorkflow.run,
                job,
                id=self.workflow_id(job.session),
                task_queue=self.queue,
                start_signal="wake",
                rpc_timeout=_TIMEOUT,
            )

    async def wake(self, session: str) -> None:
        async with self._asking() as client:
            await client.get_workflow_handle(self.workflow_id(session)).signal("wake", rpc_timeout=_WAKE_TIMEOUT)

    async def cancel(self, session: str) -> None:
        async with self._asking() as client:
            await client.get_workflow_handle(self.workflow_id(session)).cancel(rpc_timeout=_TIMEOUT)

    async def is_running(self, session: str) -> bool:
        async with self._asking() as client:
            described = await client.get_workflow_handle(self.workflow_id(session)).describe(rpc_timeout=_TIMEOUT)
            return described.status in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
        return False

    async def has_workers(self) -> bool:
        """Whether any has polled the queue in the last few minutes."""
        async with self._asking() as client:
            request = DescribeTaskQueueRequest(
                namespace=client.namespace,
                task_queue=TaskQueue(name=self.queue),
                task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
            )
            return bool((await client.workflow_service.describe_task_queue(request, timeout=_TIMEOUT)).pollers)
        return False


_shared = lru_cache(maxsize=16)(Connection)


def connection(settings: Settings) -> Connection:
    return _shared(settings.address, settings.namespace, settings.queue)
