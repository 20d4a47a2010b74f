"""The tools that an agent is given, each with its arguments and its fallbacks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field
from typing import Any

from harness_host.agents.options import adapted
from harness_host.core.spec.errors import refuse_unknown
from harness_host.core.spec.records import record
from harness_host.core.spec.session import ToolLike
from harness_host.core.spec.tools import Tool, as_tool
from harness_host.core.util.text import digest


@record(frozen=True)
class Step:
    """A tool with arguments of its own. `{{name}}` in them stands for a value of the context."""

    tool: ToolLike
    arguments: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: "Step | ToolLike") -> "Step":
        step = given if isinstance(given, Step) else cls(given)
        return cls(step.tool if isinstance(step.tool, str) else as_tool(adapted(step.tool)), step.arguments)

    @property
    def name(self) -> str:
        return self.tool if isinstance(self.tool, str) else as_tool(self.tool).name

    @property
    def identity(self) -> str:
        return f"{self.name}-{digest(sorted(self.arguments.items()))[:6]}" if self.arguments else self.name


Fallbacks = Mapping[str, Step | ToolLike | Sequence[Step | ToolLike]]


class GivenSteps:
    """An agent's `tools` and `tool_fallbacks`, each as a `Step`."""

    def __init__(self, tools: Iterable[Step | ToolLike], fallbacks: Fallbacks | None) -> None:
        self.listed = [Step.of(each) for each in tools]
        names = {step.name for step in self.listed}
        refuse_unknown("There is a fallback for a tool that the agent lacks:", fallbacks or (), names)
        self.fallbacks = {name: _as_steps(given) for name, given in (fallbacks or {}).items()}
        self.fallback_names = {name: [step.name for step in steps] for name, steps in self.fallbacks.items()}
        self.all = [*self.listed, *(step for steps in self.fallbacks.values() for step in steps)]

    def tools(self) -> list[ToolLike]:
        """Each tool once. A name stands for the agent's own tool of that name, if it has one."""
        own = {step.name for step in self.all if isinstance(step.tool, Tool)}
        wanted = (step for step in self.all if not (isinstance(step.tool, str) and step.tool in own))
        return list({(step.name, getattr(step.tool, "execute", None)): step.tool for step in wanted}.values())


def _as_steps(given: Any) -> list[Step]:
    return [Step.of(each) for each in (given if isinstance(given, list | tuple) else [given])]
