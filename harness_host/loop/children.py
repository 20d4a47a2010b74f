"""Child sessions: background tasks of their parent's run, under its budget, its tool rules and its human."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from harness_host.journal.result import OrchestrationResult
from harness_host.loop import desk, human
from harness_host.loop.agent import BaseAgent
from harness_host.loop.halt import Halt, Waiting
from harness_host.loop.running import RUNNING
from harness_host.records.errors import StoreError, ToolError, describe
from harness_host.records.events import HITLRequest
from harness_host.records.text import digest

if TYPE_CHECKING:
    from harness_host.loop.session import Session

_UNFINISHED = ("running", "waiting", "interrupted")
_OUTCOME = ("status", "reason", "answer", "error")


class Child:
    """A handle on one turn of a child session."""

    def __init__(self, parent: Session, id: str, agent: BaseAgent, task: str, key: str, timeout: float | None) -> None:
        self.id, self.key, self._parent, self._agent, self._timeout = id, key, parent, agent, timeout
        earlier = parent.state.children.get(id, {})
        self._facts: dict[str, Any] = {"session": id, "agent": agent.name, "task": task, "key": key}
        self._facts |= {name: earlier.get(name, []) for name in ("dead_letters", "written", "children")}
        self._facts["seconds"] = earlier["seconds"] if earlier.get("key") == key else 0.0
        self._imposed: dict[str, str] | None = None  # an ending that the child did not come to by itself
        self._timer: asyncio.TimerHandle | None = None
        self._start()

    @property
    def done(self) -> bool:
        return self._task.done()

    @property
    def report(self) -> dict[str, Any]:
        """`session`, `agent`, `task`, `key` and `status`; once it has ended, `reason`, `answer` and `error` too.

        `written` lists the files that it and its descendants wrote, and `children` how those ended.
        """
        return self._parent.state.children[self.id]

    async def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """The report, once the child has ended or the time is up. If it waits for a human, so does the parent."""
        with self._parent.off_the_clock():
            if self.done and self.report["status"] == "waiting":
                await self._parent.root.journal.refresh()
                if self.report["status"] == "waiting" and not self._pending():  # answered meanwhile
                    self._start()
            await asyncio.wait([self._task], timeout=timeout)
        if self.done and not self._task.cancelled():
            self._task.result()
        if self.report["status"] == "waiting":
            raise Waiting
        return self.report

    async def cancel(self) -> None:
        """End the child for good: a resume of the parent does not continue it."""
        self._imposed = {"status": "stopped", "reason": "cancelled", "error": "The parent cancelled it."}
        await self._interrupt()
        if self.report["status"] in _UNFINISHED:  # it was waiting, or had not begun
            await self._end(None)

    def _start(self) -> None:
        self._since = time.time()
        self._report({"status": "running"})
        self._task = asyncio.create_task(self._run())
        self._watch_deadline()

    async def _interrupt(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._task.cancel():
            await asyncio.wait([self._task])

    def _watch_deadline(self) -> None:
        if not self._timeout:
            return
        if (left := self._timeout - self._seconds()) > 0:
            self._timer = asyncio.get_running_loop().call_later(max(left, 0.05), self._watch_deadline)
        else:
            error = f"It did not finish within {self._timeout:g} s."
            self._imposed = {"status": "stopped", "reason": "timed_out", "error": error}
            asyncio.get_running_loop().call_soon(self._task.cancel)  # after it has begun, so that it reports

    def _seconds(self) -> float:
        """How long this turn has run, not counting the time that a human took."""
        root, now = self._parent.root, time.time()
        decided = {event.data["id"]: event.time for event in root.events("decision")}
        seconds, mark = float(self._facts["seconds"]), self._since
        for event in root.events("request") if root.human else ():
            if self._is_own(root.state.requests[event.data["id"]]):
                seconds += max(event.time - mark, 0)
                mark = max(mark, decided.get(event.data["id"], now))
        return seconds + max(now - mark, 0)

    def _is_own(self, request: HITLRequest) -> bool:
        return f"{request.asker}.".startswith(f"{self.id}.")

    def _pending(self) -> list[HITLRequest]:
        return [request for request in self._parent.root.state.pending.values() if self._is_own(request)]

    async def _run(self) -> None:
        RUNNING.set(None)
        parent, result = self._parent, None
        try:
            await parent.journal.commit()
            async with parent.runtime.open([self._agent], self.id, deps=parent.deps, parent=parent) as opened:
                if _key_of(opened.session) == self.key:
                    turn = opened.resume()
                else:
                    if opened.session.state.status == "waiting":  # since a turn of the parent that was abandoned
                        opened.session.abort("The parent gave it a new task.")
                    turn = opened.run(self._facts["task"], key=self.key)
                try:
                    await turn
                finally:
                    result = opened.result() if _key_of(opened.session) == self.key else None
        except StoreError:
            raise
        except Exception as error:
            self._imposed = {"status": "failed", "reason": "failed_to_start", "error": describe(error)}
        finally:
            await self._end(result)

    async def _end(self, result: OrchestrationResult | None) -> None:
        parent = self._parent
        if self._timer:
            self._timer.cancel()
        ending: dict[str, Any] = {**dict.fromkeys(_OUTCOME), "status": "interrupted"}
        if result:
            ending = {key: getattr(result, key) for key in (*_OUTCOME, "data")}
            self._facts |= {"seconds": round(self._seconds(), 3), **_left_behind(result)}
        imposed = self._imposed if ending["status"] in _UNFINISHED else None
        self._report(ending | (imposed or {}))
        await parent.journal.commit()
        if imposed:
            for request in self._pending():
                await human.decide(parent.root, request, human.WITHDRAWN)
        if imposed and imposed["status"] == "stopped":  # its own journal says only that it was interrupted or waits
            await desk.post(parent.host, parent.runtime.store, self.id, "turn_ended", imposed, None)

    def _report(self, facts: dict[str, Any]) -> None:
        self._parent.journal.add("child", self._facts | facts)


def _key_of(session: Session) -> str | None:
    turns = session.events("turn_started")
    return turns[-1].data["key"] if turns else None


def _left_behind(result: OrchestrationResult) -> dict[str, Any]:
    """What a child leaves for its ancestors to answer for."""
    state = result.state
    written = [path for call in state.all_calls.values() if "write" in call.effects for path in call.paths]
    descendants = []
    for child in state.children.values():
        written += child["written"]
        descendants += [{key: child.get(key) for key in ("session", "agent", "status", "reason", "error")}]
        descendants += child["children"]
    return {"dead_letters": result.dead_letters, "written": list(dict.fromkeys(written)), "children": descendants}


class Children:
    def __init__(self, parent: Session) -> None:
        self._parent = parent
        self._live: dict[str, Child] = {}
        self._family: set[Child] = parent.root.children._family if parent.parent else set()
        # Called when the parent has answered and its children have ended. A message sent now makes it answer again.
        self.after_join: list[Callable[[Session], None]] = []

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
        if parent.state.children.get(id, {}).get("key") != key:  # one that is taken up again has had its place
            if len(parent.lineage) > limits.child_depth:
                raise ToolError(f"Child agents may be only {limits.child_depth} deep (limits.child_depth).")
            self._family -= {child for child in self._family if child.done and child.report["status"] != "waiting"}
            if len(self._family) >= limits.children:
                raise ToolError(f"{limits.children} child agents are running already (limits.children). Wait for one.")
        child = self._live[id] = Child(parent, id, agent, task, key, timeout)
        self._family -= {known}
        self._family.add(child)
        return child

    def unfinished(self) -> Iterator[dict[str, Any]]:
        """The reports of this turn's children that have not ended, whether or not they run in this process."""
        return (child for child in self._parent.state.children.values() if child["status"] in _UNFINISHED)

    def written(self) -> Iterator[str]:
        """The files that this turn's children and their descendants have written."""
        return (path for child in self._parent.state.children.values() for path in child["written"])

    async def join(self) -> None:
        for child in list(self._live.values()):
            await child.wait()
        if self._parent.root.pausing and any(self.unfinished()):
            raise Halt("interrupted", "interrupted", "The run was paused.")
        for callback in self.after_join:
            callback(self._parent)

    async def settle(self) -> None:
        """Let each child run until it ends or waits: cutting it short would leave calls with unknown outcomes."""
        for child in list(self._live.values()):
            with suppress(Waiting):
                await child.wait()

    async def interrupt(self) -> None:
        if self._live:
            await asyncio.gather(*(child._interrupt() for child in self._live.values()))
            self._family -= set(self._live.values())
            self._live.clear()
