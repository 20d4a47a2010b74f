"""Runs sessions on Temporal workers. `Cluster` submits tasks, and `Worker` runs them."""

import os
from collections.abc import Awaitable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from harness_host import Event, Observer, Options, events, hookimpl

if TYPE_CHECKING:
    from harness_plugin_temporal.cluster import Cluster as Cluster
    from harness_plugin_temporal.tasks import Task as Task
    from harness_plugin_temporal.worker import Worker as Worker
else:

    def __getattr__(name):
        # Lazy, because every run imports this module, and Temporal's SDK takes long to import.
        if name in ("Cluster", "Task", "Worker"):
            return getattr(import_module(f"{__name__}.{'tasks' if name == 'Task' else name.lower()}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class Settings(Options):
    address: str | None = Field(default=None, description="Temporal's HOST:PORT; by default, TEMPORAL_ADDRESS.")
    namespace: str | None = Field(default=None, description="By default TEMPORAL_NAMESPACE, else `default`.")
    queue: str = Field(default="harness", min_length=1, description="The task queue. Its workers share one journal.")
    heartbeat_seconds: float = Field(
        default=20, ge=1, le=86_400, description="A session leaves a worker that is silent for this long."
    )
    concurrency: int = Field(default=50, ge=1, description="Sessions that a worker runs at once.")
    grace_seconds: float = Field(
        default=25, ge=0, le=86_400, description="How long a worker that is told to stop lets steps finish."
    )
    recheck_seconds: float = Field(
        default=10, gt=0, description="How soon a waiting session is looked at again, in case a signal was lost."
    )
    refusal_seconds: float = Field(
        default=15, ge=0, description="How long a refused session is offered to other workers before it fails."
    )
    max_takeovers: int = Field(default=10, ge=0, description="A session that loses more workers in a row fails.")
    agents: list[str] = Field(default=[], description="Agents built in code that tasks may name, as module:factory.")
    modules: list[str] = Field(default=[], description="Globs for the modules that a submitted flow may import from.")
    workspaces: list[Path] = Field(
        default=[], description="Folders, beside its own, in which a worker lets tasks work."
    )
    task_settings: list[str] = Field(
        default=[], description="Globs for the settings that a task may choose freely, such as `model`."
    )


@hookimpl
def harness_observers(settings: Settings) -> list[Observer]:
    """Wake a waiting session as soon as a human has answered it, from whichever process they did so."""

    async def wake(session: str) -> None:
        from harness_plugin_temporal.connection import connection

        await connection(settings).wake(session)

    def notice(event: Event) -> Awaitable[None] | None:
        is_decision = events.DECISION.matches(event) and event.data["choice"] != "withdrawn"
        return wake(event.session) if is_decision or events.ABORT_REQUESTED.matches(event) else None

    return [Observer("wake", notice)] if settings.address or os.environ.get("TEMPORAL_ADDRESS") else []
