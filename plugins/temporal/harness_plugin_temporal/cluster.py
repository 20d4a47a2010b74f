"""Hands tasks to the workers, and follows them."""

import asyncio
import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from harness_host import (
    FORMAT,
    Event,
    Host,
    LoopState,
    OrchestrationResult,
    Profile,
    ReplayedState,
    SessionClient,
    SessionWaiting,
    SetupError,
    Store,
    events,
    from_json,
    open_store,
    run_sync,
    shorten,
    to_json,
)
from harness_plugin_temporal import waiting
from harness_plugin_temporal.connection import TemporalError, connection
from harness_plugin_temporal.driver import CANCELLED
from harness_plugin_temporal.orders import SUBMITTED, Order, Standing, new_event, owning
from harness_plugin_temporal.settings import BOUNDING_HOOKS, configured, credentials, has_hooks, portable
from harness_plugin_temporal.tasks import Task, check_text
from harness_plugin_temporal.workflow import Job

_AT_ONCE = 8
_NEEDED_HOOKS = ("tools", "context_providers", *BOUNDING_HOOKS)  # a worker must have each plugin with one of these


class Cluster:
    """Every method has an async twin whose name starts with `a`. `desk` answers and messages the sessions.

    Args:
        store: The workers' journal, or its URL.
        host: A worker must have this host's plugins, and meet its `require`.
        **settings: Keys of `[plugins.temporal]`, such as `address`.
    """

    def __init__(self, store: Store | str | Path, *, host: Host | None = None, **settings: Any) -> None:
        self.host, self.settings = configured(host, settings)
        self.temporal = connection(self.settings)
        self.store = open_store(store, self.host)
        self.desk = SessionClient(self.store, host=self.host)
        self._plugins = {
            name: plugin.version for name, plugin in self.host.plugins.items() if has_hooks(plugin, _NEEDED_HOOKS)
        }

    async def asubmit(self, task: str | None = None, context: Mapping[str, Any] | None = None, **options: Any) -> str:
        """Queue a task, and return its session's name. The options are those of `Task`."""
        return (await self._submit([Task(task, context=context or {}, **options)], once=False))[0]

    async def asubmit_all(self, tasks: Iterable[Task | str]) -> list[str]:
        """All are checked before any is queued. One that its named session was last given is not run again."""
        return await self._submit([Task(task) if isinstance(task, str) else task for task in tasks], once=True)

    async def aresume(self, session: str, **options: Any) -> None:
        """Have the workers continue a session: one that they refused or stopped, or one that began elsewhere.

        The options are those of `Task`. They add to what the session was submitted with.
        """
        given = self._order(Task("unused", **options), self._read_flow)
        given = given.model_copy(update={"task": None, "context": {}})
        await self.temporal.client()
        standing = Standing.of(await self.store.read(session))
        if standing and standing.has_ended:
            await waiting.until_closed(self.store, session)
        if options or not (standing and self._is_open(standing)):
            async with owning(self.desk, session) as (journal, write):
                await write((SUBMITTED, _continuation(session, journal, given).recorded()))
        await self._start(session)

    async def acancel(self, session: str, *, now: bool = False) -> None:
        """Stop a session before its next step or, with `now`, in the middle of a call."""
        standing = Standing.of(await self.store.read(session))
        if not standing:
            raise SetupError(f"No session {session!r} was submitted to this store. `harness sessions` lists them.")
        if standing.has_ended:
            raise SetupError(f"Session {session} has already ended, as {standing.result().status}.")
        await self.desk.aabort(session, CANCELLED)
        temporal = connection(self.settings.model_copy(update={"queue": standing.order.queue}))
        await temporal.start(Job(session, self.settings.heartbeat_seconds))  # in case its workflow is gone
        if now:
            await temporal.cancel(session)

    async def await_all(
        self,
        sessions: Iterable[str],
        *,
        timeout: float | None = None,
        for_humans: bool = False,
        on_result: Callable[[OrchestrationResult], None] | None = None,
        listener: Callable[[Event], None] | None = None,
    ) -> list[OrchestrationResult]:
        """The results, in order, once each session has ended or needs a human.

        Args:
            timeout: After this many seconds they are returned as they stand, and the sessions go on.
            for_humans: Wait through the decisions of humans too.
            on_result: Given each result as it comes.
            listener: Given each event of the sessions.
        """
        options: dict[str, Any] = {"for_humans": for_humans, "on_result": on_result, "listener": listener}
        return await waiting.wait(self.store, self.temporal, sessions, timeout=timeout, **options)

    async def aresult(self, session: str, **options: Any) -> OrchestrationResult:
        """Wait for one session. The options are those of `wait_all`."""
        return (await self.await_all([session], **options))[0]

    def submit(self, task: str | None = None, context: Mapping[str, Any] | None = None, **options: Any) -> str:
        return run_sync(self.asubmit(task, context, **options))

    def submit_all(self, tasks: Iterable[Task | str]) -> list[str]:
        return run_sync(self.asubmit_all(tasks))

    def resume(self, session: str, **options: Any) -> None:
        run_sync(self.aresume(session, **options))

    def cancel(self, session: str, *, now: bool = False) -> None:
        run_sync(self.acancel(session, now=now))

    def wait_all(self, sessions: Iterable[str], **options: Any) -> list[OrchestrationResult]:
        return run_sync(self.await_all(sessions, **options))

    def result(self, session: str, **options: Any) -> OrchestrationResult:
        return run_sync(self.aresult(session, **options))

    def _is_open(self, standing: Standing) -> bool:
        return not standing.has_ended and standing.order.queue == self.settings.queue

    def _read_flow(self, given: Path | tuple[str, str]) -> Profile:
        profile = Profile(flow_source=None if isinstance(given, Path) else given)
        profile.host = self.host
        if isinstance(given, Path):
            profile.read_flow(given)
        if profile.flow and profile.flow_holds_secret():
            raise SetupError(f"{profile.flow.path} may hold a credential, and a task is stored. Set it on the workers.")
        return profile

    def _order(self, task: Task, read_flow: Callable[[Any], Profile]) -> Order:
        text, context, source, layers = task.task, task.context, None, task.settings
        if task.flow and task.agent:
            raise SetupError("A task has a flow or an agent, and not both.")
        if task.flow and (flow := (profile := read_flow(task.flow)).flow) and profile.flow_source:
            text, context = text or flow.file.task or f"Run {flow.path.name}", flow.file.context | context
            source = flow.path.name, profile.flow_source[1]
            layers = layers if flow.layer.values in layers else [dict(flow.layer.values), *layers]
        check_text(text, self.host.settings.limits.message_bytes)
        if secret := [key for layer in layers for key in credentials(self.host, layer)]:
            raise SetupError(f"{secret[0]} may hold a credential, and a task is stored. Set it on the workers.")
        required = [{"require": self.host.settings.require}] if self.host.settings.require else []
        try:
            context, layers = from_json(to_json([context, [*filter(None, map(portable, layers)), *required]]))
        except (ValueError, TypeError, RecursionError) as error:
            raise SetupError(f"A task's context and settings are stored, so they must be JSON ({error}).") from None
        return Order(
            queue=self.settings.queue,
            task=text,
            context=context,
            user=task.user,
            agent=task.agent,
            flow=source,
            workspace=str(task.workspace) if task.workspace else None,
            settings=layers,
            plugins=self._plugins,
        )

    async def _submit(self, tasks: list[Task], *, once: bool) -> list[str]:
        read_flow, orders = lru_cache(self._read_flow), {}
        for task in tasks:
            if task.session in orders:
                raise SetupError(f"Two tasks name the session {task.session}. Give each a name of its own.")
            orders[task.session or os.urandom(6).hex()] = self._order(task, read_flow)
        await self.temporal.client()
        known = await _in_parallel(self._is_known, [(t.session, orders[t.session], once) for t in tasks if t.session])
        repeated = {name for name in known if name}

        async def queue(session: str, order: Order) -> None:
            if session not in repeated:
                async with owning(self.desk, session) as (journal, write):
                    _check_free(session, journal)
                    header = {"format": FORMAT, "uid": os.urandom(8).hex(), "parent": None}
                    header |= {"task": shorten(order.task or "", 200), "continued_by": "a worker"}
                    await write(*([] if journal else [(events.SESSION_STARTED, header)]), (SUBMITTED, order.recorded()))
            await self._start(session)

        await _in_parallel(queue, orders.items())
        return list(orders)

    async def _is_known(self, session: str, order: Order, once: bool) -> str | None:
        """The session, if this very task is the last that it was given. Raises if it cannot take another."""
        journal = await self.store.read(session)
        given = [event.data for event in journal if SUBMITTED.matches(event) and event.data["task"]]
        stored = new_event(self.desk, session, SUBMITTED, order.model_dump()).data
        if once and given and all(given[-1][key] == stored[key] for key in ("task", "context", "agent", "flow")):
            return session
        _check_free(session, journal)
        return None

    async def _start(self, session: str) -> None:
        try:
            await self.temporal.start(Job(session, self.settings.heartbeat_seconds))
        except TemporalError as error:
            raise TemporalError(f"{error} The session is stored: `harness submit --resume {session}`.") from error


async def _in_parallel(function: Callable[..., Any], arguments: Iterable[tuple[Any, ...]]) -> list[Any]:
    """A few at a time. After a failure no more are begun, and none is cut short between its two writes."""
    remaining, results, errors = iter(arguments), [], list[Exception]()

    async def work() -> None:
        while not errors and (each := next(remaining, None)):
            try:
                results.append(await function(*each))
            except Exception as error:
                errors.append(error)

    await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
    if errors:
        raise errors[0]
    return results


def _check_root(session: str, state: LoopState) -> None:
    if parent := state.header.get("parent"):
        raise SetupError(f"{session} is a child session. It runs only within {parent}.")


def _check_free(session: str, journal: list[Event]) -> None:
    state = ReplayedState.replay(journal)
    _check_root(session, state)
    if state.status == "waiting":
        raise SessionWaiting(f"Session {session} is waiting. Answer it (`harness pending`) before it gets a new task.")
    if state.events[SUBMITTED.name] and not Standing(state).has_ended:
        raise SetupError(f"Session {session} has a task under way. Wait for it, or use `harness send` or `cancel`.")


def _continuation(session: str, journal: list[Event], given: Order) -> Order:
    state = ReplayedState.replay(journal)
    _check_root(session, state)
    if not state.events[SUBMITTED.name]:
        if not state.turn:
            raise SetupError(f"There is no session {session!r} in this store. `harness sessions` lists them.")
        return given
    standing = Standing(state)
    earlier = standing.order
    changes = {key: value for key, value in given if value and key != "settings"}
    task = None if standing.has_begun else earlier.task
    changes["plugins"] = earlier.plugins | given.plugins  # a machine without a rule pack must not waive it
    return earlier.model_copy(update={**changes, "task": task, "settings": [*earlier.settings, *given.settings]})
