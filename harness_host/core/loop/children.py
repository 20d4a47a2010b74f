"""Child sessions: background tasks of their parent's run, under its budget, its tool rules and its human."""

import asyncio
import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Protocol, cast

from harness_host.core.journal.journal import Journal
from harness_host.core.journal.state import ReplayedState
from harness_host.core.loop import human
from harness_host.core.loop.clock import CALL_CLOCK, off_the_clock
from harness_host.core.loop.outcomes import abandon_calls
from harness_host.core.loop.run import Run
from harness_host.core.spec import events
from harness_host.core.spec.endings import UNFINISHED_STATUSES, Halt, Waiting
from harness_host.core.spec.errors import StoreError, ToolError, describe
from harness_host.core.spec.events import ChildReport
from harness_host.core.spec.humans import HITLRequest
from harness_host.core.spec.result import OrchestrationResult
from harness_host.core.spec.session import BaseAgent, Child, Session
from harness_host.core.spec.state import LoopState
from harness_host.core.util.text import digest


class ChildTurns(Protocol):
    """A child session that is open."""

    session: Session

    async def run(self, task: str, *, key: str) -> object: ...

    async def resume(self) -> object: ...


OpenChild = Callable[[BaseAgent, str], AbstractAsyncContextManager[ChildTurns]]


def spawn(
    parent: Run, opener: OpenChild, agent: BaseAgent, task: str, key: str, id: str | None, timeout: float | None
) -> Child:
    limits, live = parent.limits, parent.root.live_descendants
    id = id or f"{parent.id}.{digest(key)[:8]}"
    known = parent.children.get(id)
    if known and known.key == key and not (known.done and known.report["status"] in UNFINISHED_STATUSES):
        return known
    if known and not known.done:
        raise ToolError(f"Child {id} is still running. Wait for it, or cancel it.")
    earlier = parent.state.children.get(id)
    if not earlier or earlier["key"] != key:  # one that is taken up again has had its place
        if len(parent.lineage) > limits.child_depth:
            raise ToolError(f"Child agents may be only {limits.child_depth} deep (limits.child_depth).")
        live -= {child for child in live if child.done and child.report["status"] != "waiting"}
        if len(live) >= limits.children:
            raise ToolError(f"{limits.children} child agents are running already (limits.children). Wait for one.")
    child = parent.children[id] = _Child(parent, opener, id, agent, task, key, timeout)
    live -= {known}
    live.add(child)
    return child


async def join(run: Run) -> None:
    """Wait until every child has ended."""
    for child in list(run.children.values()):
        await child.wait()
    if run.root.pausing and any(child["status"] in UNFINISHED_STATUSES for child in run.state.children.values()):
        raise Halt("interrupted", "interrupted", "The run was paused.")


async def let_finish(run: Run) -> None:
    """Let each child run until it ends or waits: cutting it short would leave calls with unknown outcomes."""
    for child in list(run.children.values()):
        with suppress(Waiting):
            await child.wait()


async def interrupt(run: Run) -> None:
    if run.children:
        await asyncio.gather(*(child.interrupt() for child in run.children.values()))
        run.root.live_descendants -= set(run.children.values())
        run.children.clear()


async def load_descendants(run: Run, parent: LoopState) -> None:
    """Read the children of earlier turns and processes, whose calls are part of the history."""
    for name in dict.fromkeys(event.data["session"] for event in parent.events_of(events.CHILD)):
        if stored := await run.setup.store.read(name):
            run.descendants[name] = state = ReplayedState.replay(stored)
            await load_descendants(run, state)


async def recover_killed(run: Run, journal: Journal) -> None:
    """For each child that a kill cut short, put its calls in flight on record, and report them to its parent."""
    for report in list(journal.state.children.values()):
        name = report["session"]
        if report["status"] != "running" or name in run.children:
            continue
        lease = await run.setup.store.acquire(name)
        try:
            child = Journal(run.setup.store, lease, name, lambda event, _: run.host.notify(event))
            await child.load()
            await recover_killed(run, child)
            if any(call.in_flight and not call.repeatable for call in child.state.open_calls):
                abandon_calls(child, "its process ended", run.limits)
            await child.commit()
        finally:
            await lease.release()
        run.root.descendants[name] = child.state
        journal.add(events.CHILD, cast(ChildReport, {**report, "status": "interrupted", **_left_behind(child.state)}))


def _left_behind(state: LoopState) -> dict[str, Any]:
    """What a child leaves for its ancestors to answer for."""
    written = [path for call in state.all_calls.values() if "write" in call.effects for path in call.paths]
    descendants = []
    for child in state.children.values():
        written += child["written"]
        descendants += [{key: child.get(key) for key in ("session", "agent", "status", "reason", "error")}]
        descendants += child["children"]
    letters = list(state.dead_letters.values())
    return {"dead_letters": letters, "written": list(dict.fromkeys(written)), "children": descendants}


class _Child:
    """Implements `Child`."""

    def __init__(
        self, parent: Run, opener: OpenChild, id: str, agent: BaseAgent, task: str, key: str, timeout: float | None
    ) -> None:
        self.id, self.key = id, key
        self._parent, self._open, self._agent, self._timeout = parent, opener, agent, timeout
        earlier: dict[str, Any] = dict(parent.state.children.get(id) or {})
        self._facts: dict[str, Any] = {"session": id, "agent": agent.name, "task": task, "key": key}
        self._facts |= {name: earlier.get(name, []) for name in ("dead_letters", "written", "children")}
        self._facts["seconds"] = earlier["seconds"] if earlier.get("key") == key else 0.0
        self._imposed: events.TurnEnded | None = None  # an ending that the child did not come to by itself
        self._timer: asyncio.TimerHandle | None = None
        self._start()

    @property
    def done(self) -> bool:
        return self._task.done()

    @property
    def report(self) -> ChildReport:
        return self._parent.state.children[self.id]

    async def wait(self, timeout: float | None = None) -> ChildReport:
        deadline = None if timeout is None else time.monotonic() + timeout
        with off_the_clock():
            await asyncio.wait([self._task], timeout=timeout)
            if self.done and self.report["status"] == "waiting":
                await self._parent.root.journal.refresh()
                if self.report["status"] == "waiting" and not self._pending():  # answered meanwhile
                    self._start()
                await asyncio.wait([self._task], timeout=deadline and deadline - time.monotonic())
        if self.done and not self._task.cancelled():
            self._task.result()
        if self.report["status"] == "waiting":
            raise Waiting
        return self.report

    async def cancel(self) -> None:
        self._imposed = {"status": "stopped", "reason": "cancelled", "error": "The parent cancelled it."}
        await self.interrupt()
        if self.report["status"] in UNFINISHED_STATUSES:  # it was waiting, or had not begun
            await self._end(None)

    async def interrupt(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._task.cancel():
            await asyncio.wait([self._task])

    def _start(self) -> None:
        self._since = time.time()
        self._report({"status": "running"})
        self._task = asyncio.create_task(self._run())
        self._watch_deadline()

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
        decided = {event.data["id"]: event.time for event in root.state.events_of(events.DECISION)}
        seconds, mark = float(self._facts["seconds"]), self._since
        for event in root.state.events_of(events.REQUEST) if root.human else ():
            if self._is_own(root.state.requests[event.data["id"]]):
                seconds += max(event.time - mark, 0)
                mark = max(mark, decided.get(event.data["id"], now))
        return seconds + max(now - mark, 0)

    def _is_own(self, request: HITLRequest) -> bool:
        return f"{request.asker}.".startswith(f"{self.id}.")

    def _pending(self) -> list[HITLRequest]:
        return [request for request in self._parent.root.state.pending.values() if self._is_own(request)]

    def _has_begun(self, state: LoopState) -> bool:
        return any(turn.data["key"] == self.key for turn in state.events_of(events.TURN_STARTED)[-1:])

    async def _run(self) -> None:
        CALL_CLOCK.set(None)
        state = None
        try:
            await self._parent.journal.commit()
            async with self._open(self._agent, self.id) as opened:
                state = opened.session.state
                if self._has_begun(state):
                    await opened.resume()
                    return
                if state.status == "waiting":  # since a turn of the parent that was abandoned
                    opened.session.abort("The parent gave it a new task.")
                await opened.run(self._facts["task"], key=self.key)
        except StoreError:
            raise
        except Exception as error:
            self._imposed = {"status": "failed", "reason": "failed_to_start", "error": describe(error)}
        finally:
            await self._end(state if state and self._has_begun(state) else None)

    async def _end(self, state: LoopState | None) -> None:
        if self._timer:
            self._timer.cancel()
        ending: dict[str, Any] = {"status": "interrupted", "reason": None, "answer": None, "error": None}
        if state:
            result = OrchestrationResult.of(state)
            ending = {key: getattr(result, key) for key in (*ending, "data")}
            self._facts |= {"seconds": round(self._seconds(), 3), **_left_behind(state)}
        imposed = self._imposed if ending["status"] in UNFINISHED_STATUSES else None
        self._report({**ending, **(imposed or {})})
        await self._parent.journal.commit()
        if imposed:
            await human.withdraw(self._parent, self._pending())
        if imposed and imposed["status"] == "stopped":  # its own journal says only that it was interrupted or waits
            await self._parent.post_to(self.id, events.TURN_ENDED, imposed, None)

    def _report(self, facts: dict[str, Any]) -> None:
        self._parent.journal.add(events.CHILD, cast(ChildReport, self._facts | facts))
