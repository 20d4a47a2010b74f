"""The methods that run agents, sync and async, and `Orchestrator`, which runs several in order."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness_host.journal.result import OrchestrationResult
from harness_host.journal.store import MemoryStore, Store
from harness_host.loop.agent import BaseAgent
from harness_host.loop.desk import open_store
from harness_host.loop.human import Human
from harness_host.loop.rules import RuleEngine
from harness_host.loop.runtime import Runtime
from harness_host.loop.session import Listener
from harness_host.loop.turns import OpenSession
from harness_host.plugins.host import Host
from harness_host.plugins.settings import Layer, file_layer
from harness_host.records.calling import run_sync
from harness_host.records.config import LoopConfig
from harness_host.records.errors import SetupError
from harness_host.records.events import Event
from harness_host.records.rules import Rule


def make_runtime(
    *,
    workspace: str | Path | None = None,
    store: Store | str | Path | None = None,
    loop_config: LoopConfig | None = None,
    verifier: Iterable[Rule] | None = None,
    on_need_human: Human | None = None,
    services: Mapping[str, Any] | None = None,
    host: Host | None = None,
    config: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    disable: Iterable[str] = (),
    plugins: Mapping[str, Mapping[str, Any]] | None = None,
) -> Runtime:
    """The options that `HarnessAgent` and `Orchestrator` share.

    Args:
        workspace: The folder that file tools and commands work in. Without one, there are none.
        store: The journal, or its URL. By default, memory.
        loop_config: Replaces the settings' `[loop]` table.
        verifier: Rules to add to the installed ones.
        on_need_human: Given each `HITLRequest`; returns a choice, a `Decision`, or `None` to end as `waiting`.
        services: Instances to use in place of the plugins' own, such as "files", "executor" or "memory".
        host: A ready host, in place of the four options below.
        config: A settings file. The library reads no other, and no `HARNESS_*` setting.
        settings: Keys of `harness.toml`, which override that file's.
        disable: Plugins not to load.
        plugins: Settings for plugins, by name.
    """
    own = {"disable": [disable] if isinstance(disable, str) else list(disable), "plugins": plugins or {}}
    if host is None:
        layers = [Layer("the arguments", values) for values in (settings or {}, own)]
        host = Host([file_layer(Path(config)), *layers] if config else layers)
    elif config or settings or any(own.values()):
        raise SetupError("A `host` already has its settings. Pass `config`, `settings`, `disable` and `plugins` to it.")
    host.check()
    folder = None if workspace is None else Path(workspace).expanduser().resolve()
    if folder and not folder.is_dir():
        raise SetupError(f"The workspace {folder} is not a folder. Create it, or name another.")
    loop_config = loop_config or host.settings.loop
    for name in host.required if not loop_config.enable_terminator else ():
        if host.plugins[name].records.get("harness_termination_conditions"):
            raise SetupError(f"Plugin {name} is required, so enable_terminator cannot be off.")
    store = store or host.settings.store
    return Runtime(
        host,
        open_store(store, host) if store else MemoryStore(),
        loop_config,
        folder,
        verifier if isinstance(verifier, RuleEngine) else RuleEngine(verifier or ()),
        services or {},
        on_need_human,
        answerable=bool(store),
    )


class Stream:
    """A run's events as they happen, for `for` or `async for`. Leaving the loop early interrupts the run.

    The last event has the type `result`, and then `result` is set.
    """

    result: OrchestrationResult

    def __init__(self, start: Callable[[Listener], Awaitable[OrchestrationResult]]) -> None:
        self._start = start

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        run = asyncio.ensure_future(self._start(events.put_nowait))
        run.add_done_callback(lambda _: events.put_nowait(None))
        try:
            last = None
            while event := await events.get():
                yield (last := event)
            self.result = run.result()
            yield Event(self.result.session, "result", self.result.to_dict(), last.time if last else 0.0)
        finally:
            if run.cancel():
                await asyncio.wait([run])

    def __iter__(self) -> Iterator[Event]:
        events = self.__aiter__()

        async def next_event() -> Event | None:
            return await anext(events, None)

        with asyncio.Runner() as runner:
            try:
                while event := runner.run(next_event()):
                    yield event
            finally:
                runner.run(events.aclose())


class Runner:
    """Holds no state of a run, so one serves many at once."""

    runtime: Runtime
    agents: Sequence[BaseAgent]

    @property
    def store(self) -> Store:
        return self.runtime.store

    @property
    def host(self) -> Host:
        return self.runtime.host

    def open(
        self,
        session: str | None = None,
        *,
        deps: Any = None,
        listener: Listener | None = None,
        allow_changes: bool = False,
        create: bool = True,
    ) -> AbstractAsyncContextManager[OpenSession]:
        """Own a session, with its providers open, for any number of turns."""
        return self.runtime.open(
            self.agents, session, deps=deps, listener=listener, allow_changes=allow_changes, create=create
        )

    async def arun(
        self, task: str, context: Mapping[str, Any] | None = None, session: str | None = None, **options: Any
    ) -> OrchestrationResult:
        """Run a task, in a new session or as the next turn of a known one. The options are those of `open`."""
        async with self.open(session, **options) as opened:
            return self._finished(await opened.run(task, context))

    async def aresume(self, session: str, message: str | None = None, **options: Any) -> OrchestrationResult:
        """Continue a session from wherever it stopped. One that has finished just returns its result."""
        async with self.open(session, create=False, **options) as opened:
            return self._finished(await opened.resume(message))

    def run(
        self, task: str, context: Mapping[str, Any] | None = None, session: str | None = None, **options: Any
    ) -> OrchestrationResult:
        return run_sync(self.arun(task, context, session, **options))

    def resume(self, session: str, message: str | None = None, **options: Any) -> OrchestrationResult:
        return run_sync(self.aresume(session, message, **options))

    def stream(
        self, task: str, context: Mapping[str, Any] | None = None, session: str | None = None, **options: Any
    ) -> Stream:
        return Stream(lambda listener: self.arun(task, context, session, listener=listener, **options))

    def _finished(self, result: OrchestrationResult) -> OrchestrationResult:
        last = self.agents[-1]
        return last._finished(result) if isinstance(last, Runner) and last is not self else result


class Orchestrator(Runner):
    """Runs agents in order. Each one's `data` is the next one's `context["previous_agent_output"]`.

    `max_loops` caps their steps together. The other options are those of `make_runtime`; with a `HarnessAgent`
    among the agents, its workspace, plugins and settings are the run's.
    """

    def __init__(
        self,
        agents: Iterable[BaseAgent],
        verifier: Iterable[Rule] | None = None,
        loop_config: LoopConfig | None = None,
        max_loops: int | None = None,
        **options: Any,
    ) -> None:
        self.agents = list(agents)
        if not self.agents or len({agent.name for agent in self.agents}) < len(self.agents):
            raise SetupError("An orchestrator needs at least one agent, and each must have a name of its own.")
        own = [agent.runtime for agent in self.agents if isinstance(agent, Runner)]
        if own:
            self.runtime = _joined(own, verifier, loop_config, options)
        else:
            self.runtime = make_runtime(verifier=verifier, loop_config=loop_config, **options)
        if max_loops is not None and max_loops < self.runtime.config.max_steps:
            self.runtime.config = LoopConfig(**{**dict(self.runtime.config), "max_steps": max_loops})


def _joined(
    own: Sequence[Runtime], verifier: Iterable[Rule] | None, loop_config: LoopConfig | None, options: dict[str, Any]
) -> Runtime:
    """One run has one workspace and one set of plugins, and no agent's constraints may be dropped to get there."""
    first = own[0]
    differing = [
        r
        for r in own
        if (r.host.settings, r.workspace, r.services) != (first.host.settings, first.workspace, first.services)
    ]
    workspace = options.pop("workspace", first.workspace)
    host = options.pop("host", first.host)
    if differing or host.settings != first.host.settings:
        raise SetupError("The HarnessAgents of one orchestrator must have the same workspace, plugins and settings.")
    rules = [rule for each in (*(runtime.rules for runtime in own), verifier or ()) for rule in each]
    defaults: dict[str, Any] = {"store": first.store, "on_need_human": first.on_need_human, "services": first.services}
    joined = make_runtime(
        host=host, workspace=workspace, verifier=rules, loop_config=loop_config or first.config, **defaults | options
    )
    return replace(joined, answerable=first.answerable or "store" in options)
