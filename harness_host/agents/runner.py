"""The methods that run agents, sync and async, and `Orchestrator`, which runs several in order."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from harness_host.agents.stream import Stream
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
from harness_host.plugins.settings import Layer, combine, file_layer
from harness_host.records.calling import run_sync
from harness_host.records.config import LoopConfig
from harness_host.records.errors import SetupError
from harness_host.records.rules import Rule


def make_runtime(
    *,
    workspace: str | Path | None = None,
    store: Store | str | Path | None = None,
    loop_config: LoopConfig | Mapping[str, Any] | None = None,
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
    if isinstance(loop_config, Mapping):
        loop_config = combine(LoopConfig, [Layer("the arguments", loop_config)], prefix=["loop_config"])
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
            self.agents = [_with_own_answer_rules(agent) for agent in self.agents]
        else:
            self.runtime = make_runtime(verifier=verifier, loop_config=loop_config, **options)
        caps = [runtime.config.max_steps for runtime in own if "max_steps" in runtime.config.model_fields_set]
        cap = min([self.runtime.config.max_steps, *caps, *([] if max_loops is None else [max_loops])])
        self.runtime.config = combine(LoopConfig, [Layer("max_loops", {**dict(self.runtime.config), "max_steps": cap})])


def _with_own_answer_rules(agent: BaseAgent) -> BaseAgent:
    """Among the run's rules, they would judge the last agent's answer and not this one's."""
    if not isinstance(agent, Runner):
        return agent
    judged = copy.copy(agent)
    judged.rules = [*agent.rules, *agent.runtime.rules.covering("answer")]
    return judged


def _joined(
    own: Sequence[Runtime], verifier: Iterable[Rule] | None, loop_config: LoopConfig | None, options: dict[str, Any]
) -> Runtime:
    """One run has one workspace and one set of plugins, and no agent's constraints may be dropped to get there."""
    first = own[0]
    workspace, host = options.pop("workspace", first.workspace), options.pop("host", first.host)
    if any((r.host.settings, r.workspace, r.services) != (host.settings, first.workspace, first.services) for r in own):
        raise SetupError("The HarnessAgents of one orchestrator must have the same workspace, plugins and settings.")
    defaults: dict[str, Any] = {
        "store": next((runtime.store for runtime in own if runtime.answerable), None),
        "on_need_human": next((runtime.on_need_human for runtime in own if runtime.on_need_human), None),
        "services": first.services,
    }
    rules = [*(rule for runtime in own for rule in runtime.rules if rule.on != "answer"), *(verifier or ())]
    chosen = {key: getattr(r.config, key) for r in reversed(own) for key in r.config.model_fields_set}
    return make_runtime(
        host=host, workspace=workspace, verifier=rules, loop_config=loop_config or chosen, **defaults | options
    )
