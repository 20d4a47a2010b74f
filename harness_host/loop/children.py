"""Child sessions: background tasks of their parent's run, under its budget, its tool rules and its human."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from harness_host.journal.result import OrchestrationResult
from harness_host.loop.agent import BaseAgent
from harness_host.loop.halt import Waiting
from harness_host.loop.running import RUNNING
from harness_host.records.errors import SetupError, ToolError
from harness_host.records.text import digest

if TYPE_CHECKING:
    from harness_host.loop.session import Session

_UNFINISHED = ("running", "waiting", "interrupted")


class Child:
    """A handle on one turn of a child session."""

    def __init__(self, parent: Session, id: str, agent: BaseAgent, task: str, key: str, timeout: float | None) -> None:
        self.id, self.key, self._parent = id, key, parent
        self._facts = {"session": id, "agent": agent.name, "task": task, "key": key}
        self._cancelled: tuple[str, str] | None = None
        self._result: OrchestrationResult | None = None
        self._report({"status": "running"})
        self._task = asyncio.create_task(self._run(agent, task))
        self._timeout = timeout
        self._timer = asyncio.get_running_loop().call_later(timeout, self._expire) if timeout else None

    @property
    def done(self) -> bool:
        return self._task.done()

    @property
    def report(self) -> dict[str, Any]:
        """`session`, `agent`, `task`, `key` and `status`; once it has ended, `reason`, `answer` and `error` too."""
        return self._parent.state.children[self.id]

    async def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """The report, once the child has ended or the time is up. If it waits for a human, so does the parent."""
        with self._parent.off_the_clock():
            await asyncio.wait([self._task], timeout=timeout)
        if self.done and not self._task.cancelled():
            self._task.result()
        if self.report["status"] == "waiting":
            raise Waiting
        return self.report

    async def cancel(self) -> None:
        """End the child for good: a resume of the parent does not continue it."""
        self._cancelled = "cancelled", "The parent cancelled it."
        await self._interrupt()
        if self.report["status"] in _UNFINISHED:
            self._report_end()

    async def _interrupt(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._task.cancel():
            await asyncio.wait([self._task])

    def _expire(self) -> None:
        if any(request.asker.startswith(self.id) for request in self._parent.root.state.pending.values()):
            self._timer = asyncio.get_running_loop().call_later(self._timeout or 0, self._expire)  # not its fault
        else:
            self._cancelled = "timed_out", f"It did not finish within {self._timeout:g} s."
            self._task.cancel()

    async def _run(self, agent: BaseAgent, task: str) -> None:
        RUNNING.set(None)
        parent = self._parent
        try:
            await parent.journal.commit()
            async with parent.runtime.open([agent], self.id, deps=parent.deps, parent=parent) as opened:
                turns = opened.session.state.events["turn_started"]
                try:
                    await (
                        opened.resume()
                        if turns and turns[-1].data.get("key") == self.key
                        else opened.run(task, key=self.key)
                    )
                finally:
                    self._result = opened.result()
        except SetupError as error:
            self._cancelled = "failed_to_start", str(error)
        finally:
            if self._timer:
                self._timer.cancel()
            self._report_end()
        await parent.journal.commit()

    def _report_end(self) -> None:
        ending: dict[str, Any] = {"status": "interrupted", "reason": None, "answer": None, "error": None}
        if result := self._result:
            ending = {key: getattr(result, key) for key in (*ending, "data", "dead_letters")}
        if self._cancelled and ending["status"] in (*_UNFINISHED, "new"):
            ending |= {"status": "stopped", "reason": self._cancelled[0], "error": self._cancelled[1]}
        self._report(ending)

    def _report(self, facts: dict[str, Any]) -> None:
        self._parent.journal.add("child", self._facts | facts)


class Children:
    def __init__(self, parent: Session) -> None:
        self._parent = parent
        self._live: dict[str, Child] = {}
        self._family: set[Child] = parent.root.children._family if parent.parent else set()

    def get(self, id: str) -> Child | None:
        return self._live.get(id)

    def spawn(self, agent: BaseAgent, task: str, key: str, id: str | None, timeout: float | None) -> Child:
        parent, limits = self._parent, self._parent.limits
        id = id or f"{parent.id}.{digest(key)[:8]}"
        if (known := self._live.get(id)) and not known.done:
            if known.key == key:
                return known
            raise ToolError(f"Child {id} is still running. Wait for it, or cancel it.")
        if known and known.key == key and known.report["status"] not in _UNFINISHED:
            return known
        if len(parent.lineage) > limits.child_depth:
            raise ToolError(f"Child agents may be only {limits.child_depth} deep (limits.child_depth).")
        self._family -= {child for child in self._family if child.done}
        if len(self._family) >= limits.children:
            raise ToolError(f"{limits.children} child agents are running already (limits.children). Wait for one.")
        child = self._live[id] = Child(parent, id, agent, task, key, timeout)
        self._family.add(child)
        return child

    def unfinished(self) -> Iterator[dict[str, Any]]:
        """The reports of this turn's children that have not ended, whether or not they run in this process."""
        return (child for child in self._parent.state.children.values() if child["status"] in _UNFINISHED)

    async def join(self) -> None:
        for child in list(self._live.values()):
            await child.wait()

    async def settle(self) -> None:
        """Let each child run until it ends or waits: cutting it short would leave calls with unknown outcomes."""
        for child in list(self._live.values()):
            with suppress(Waiting):
                await child.wait()

    async def interrupt(self) -> None:
        await asyncio.gather(*(child._interrupt() for child in self._live.values()))
        self._live.clear()
