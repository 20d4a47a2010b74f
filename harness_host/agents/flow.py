"""Flow files: agents, their tools and their context, in TOML."""

import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from harness_host.agents.harness import HarnessAgent
from harness_host.agents.pipeline import Agent
from harness_host.agents.react import PlanAgent, ReActAgent
from harness_host.agents.steps import Step
from harness_host.core.plugins.host import Host
from harness_host.core.plugins.settings import combine, parse_toml
from harness_host.core.spec.errors import SetupError, describe
from harness_host.core.spec.host import HostSettings, Layer
from harness_host.core.spec.options import Options
from harness_host.core.spec.session import BaseAgent


class FlowStep(Options):
    tool: str
    arguments: dict[str, Any] = {}


class FlowAgent(Options):
    name: str
    kind: Literal["pipeline", "react", "plan", "harness"] = "pipeline"
    tools: list[FlowStep] = []
    fallbacks: dict[str, list[FlowStep]] = {}
    rules: list[str] = []
    providers: list[str] = []
    instructions: str = ""
    model: str | None = None
    max_steps: int | None = Field(default=None, ge=1)

    @field_validator("tools", mode="before")
    @classmethod
    def _as_steps(cls, given: Any) -> Any:
        steps = given if isinstance(given, list) else [given]
        return [{"tool": step} if isinstance(step, str) else step for step in steps]

    @field_validator("fallbacks", mode="before")
    @classmethod
    def _as_lists(cls, given: Any) -> Any:
        return {name: cls._as_steps(steps) for name, steps in given.items()} if isinstance(given, dict) else given


class FlowFile(HostSettings):
    """A flow may also hold any setting. It was named by the user, so it needs no trust."""

    task: str | None = None
    context: dict[str, Any] = {}
    agents: list[FlowAgent] = Field(min_length=1)


class Flow:
    def __init__(self, path: Path, content: bytes) -> None:
        self.path, values = path, parse_toml(content, path)
        self.file = combine(FlowFile, [Layer(str(path), values)])
        settings = {key: value for key, value in values.items() if key in HostSettings.model_fields}
        self.layer = Layer(str(path), settings, is_file=True)

    def modules(self) -> list[Path]:
        """The files beside the flow from which it takes tools, rules or providers."""
        names = set()
        for agent in self.file.agents:
            steps = [*agent.tools, *(step for each in agent.fallbacks.values() for step in each)]
            names |= {*agent.rules, *agent.providers, *(step.tool for step in steps)}
        stems = {name.partition(":")[0].replace(".", "/") for name in names if ":" in name}
        files = (self.path.parent / f"{stem}{end}" for stem in sorted(stems) for end in (".py", "/__init__.py"))
        return [file for file in files if file.is_file()]

    def agents(self, host: Host, shared: Mapping[str, Any]) -> list[BaseAgent]:
        return [self._agent(each, host, shared) for each in self.file.agents]

    def _agent(self, spec: FlowAgent, host: Host, shared: Mapping[str, Any]) -> BaseAgent:
        def steps(listed: list[FlowStep]) -> list[Any]:
            return [Step(self._named(step.tool), step.arguments) for step in listed]

        options: dict[str, Any] = {
            "name": spec.name,
            "tools": steps(spec.tools),
            "tool_fallbacks": {name: steps(listed) for name, listed in spec.fallbacks.items()},
            "rules": [self._named(name) for name in spec.rules],
            "providers": [self._named(name) for name in spec.providers],
        }
        if spec.kind == "pipeline":
            if keys := {"instructions", "model", "max_steps"} & spec.model_fields_set:
                raise SetupError(
                    f'In {self.path}, agent {spec.name} is a pipeline and has no {min(keys)}. Set kind = "react".'
                )
            return Agent(**options)
        options |= {"model": spec.model, "max_steps": spec.max_steps, "system_prompt": spec.instructions}
        if spec.kind == "harness":
            return HarnessAgent(host=host, **shared, **options)
        options["providers"] += (
            name for name, each in host.providers.items() if each.guards and name not in spec.providers
        )
        return (PlanAgent if spec.kind == "plan" else ReActAgent)(**options)

    def _named(self, name: str) -> Any:
        """An installed name stays as it is; `module:name` is imported, from beside the flow file too."""
        module, colon, attribute = name.partition(":")
        if not colon:
            return name
        sys.path.insert(0, str(self.path.parent))
        try:
            return getattr(import_module(module), attribute)
        except (Exception, SystemExit) as error:
            raise SetupError(f"In {self.path}, {name} cannot be imported: {describe(error)}.") from error
        finally:
            sys.path.remove(str(self.path.parent))
