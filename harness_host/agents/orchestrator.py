"""Runs several agents in order."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

from harness_host.agents.options import PlaceOptions, SetupOptions, make_setup
from harness_host.core.loop.run import RunSetup
from harness_host.core.plugins.settings import combine
from harness_host.core.sessions.runner import Runner
from harness_host.core.spec.config import LoopConfig
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.host import Layer
from harness_host.core.spec.rules import Rule
from harness_host.core.spec.session import BaseAgent


class Orchestrator(Runner[Any]):
    """Runs agents in order. Each one's `data` is the next one's `context["previous_agent_output"]`.

    `max_loops` caps their steps together. With a `HarnessAgent` among the agents, its workspace, plugins and
    settings are the run's.
    """

    def __init__(
        self,
        agents: Iterable[BaseAgent],
        verifier: Iterable[Rule] | None = None,
        loop_config: LoopConfig | Mapping[str, Any] | None = None,
        max_loops: int | None = None,
        **options: Unpack[PlaceOptions],
    ) -> None:
        agents = list(agents)
        if not agents or len({agent.name for agent in agents}) < len(agents):
            raise SetupError("An orchestrator needs at least one agent, and each must have a name of its own.")
        own = [agent.setup for agent in agents if isinstance(agent, Runner)]
        given: SetupOptions = {**options, "verifier": verifier, "loop_config": loop_config}
        setup = make_setup(_joined(own, given) if own else given)
        caps = [each.config.max_steps for each in own if "max_steps" in each.config.model_fields_set]
        cap = min([setup.config.max_steps, *caps, *([] if max_loops is None else [max_loops])])
        chosen = setup.config.model_dump(exclude_unset=True)  # a `max_retries` that counts as set ends a model's too
        setup.config = combine(LoopConfig, [Layer("max_loops", {**chosen, "max_steps": cap})])
        super().__init__([_with_own_answer_rules(agent) for agent in agents], setup)


def _with_own_answer_rules(agent: BaseAgent) -> BaseAgent:
    """Among the run's rules, they would judge the last agent's answer and not this one's."""
    if not isinstance(agent, Runner):
        return agent
    judged = copy.copy(agent)
    judged.rules = [*agent.rules, *agent.setup.rules.covering("answer")]
    return judged


def _joined(own: Sequence[RunSetup], given: SetupOptions) -> SetupOptions:
    """One run has one workspace and one set of plugins, and no agent's constraints may be dropped to get there."""
    first = own[0]
    host = given.get("host") or first.host
    if any((s.host.settings, s.workspace, s.services) != (host.settings, first.workspace, first.services) for s in own):
        raise SetupError("The HarnessAgents of one orchestrator must have the same workspace, plugins and settings.")
    rules = [rule for setup in own for rule in setup.rules if rule.on != "answer"]
    middleware = [each for setup in own for each in setup.middleware]
    chosen = {key: getattr(setup.config, key) for setup in reversed(own) for key in setup.config.model_fields_set}
    return {
        "workspace": first.workspace,
        "store": next((setup.store for setup in own if setup.answerable), None),
        "on_need_human": next((setup.on_need_human for setup in own if setup.on_need_human), None),
        "services": first.services,
        **given,
        "host": host,
        "verifier": [*rules, *(given.get("verifier") or ())],
        "middleware": list(dict.fromkeys([*middleware, *given.get("middleware", ())])),
        "loop_config": given.get("loop_config") or chosen,
    }
