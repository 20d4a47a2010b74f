"""What the loop needs from an agent: what it may use, and its next decision."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from harness_host.journal.calls import Strategy
from harness_host.plugins.host import Host
from harness_host.records.config import ModelOptions
from harness_host.records.errors import SetupError, suggest
from harness_host.records.extensions import ContextProvider
from harness_host.records.messages import Model
from harness_host.records.rules import Rule, as_rule
from harness_host.records.tools import Tool, as_tool

if TYPE_CHECKING:
    from harness_host.loop.session import Session

T = TypeVar("T")
ToolLike = Tool | Callable[..., Any] | str


@dataclass(frozen=True)
class Answer:
    text: str
    data: Any


@dataclass(frozen=True)
class PlannedCall:
    tool: str
    arguments: dict[str, Any]
    position: str
    strategy: Strategy = Strategy.DIRECT
    option: int = 0
    key: str | None = None  # an earlier call's, if this is that call again
    problem: str | None = None


class BaseAgent:
    """Holds no state of a run. A tool, a rule or a provider may be given by its installed name."""

    max_steps: int | None = None
    context_window: int | None = None
    model_options: ModelOptions | None = None
    positions: Sequence[str] = ()  # of its fixed steps; a turn does not resume without them
    has_everything = False  # whether every installed provider is part of it

    def __init__(
        self,
        name: str,
        tools: Iterable[ToolLike] = (),
        system_prompt: str = "",
        *,
        rules: Iterable[Rule | str] = (),
        providers: Iterable[ContextProvider | str] = (),
        description: str = "",
    ) -> None:
        self.name, self.system_prompt, self.description = name, system_prompt, description
        self.tools = [each if isinstance(each, str) else as_tool(each) for each in tools]
        self.rules = [each if isinstance(each, str) else as_rule(each) for each in rules]
        self.providers = [each() if isinstance(each, type) else each for each in providers]
        for wrong in (each for each in self.providers if not isinstance(each, ContextProvider | str)):
            raise SetupError(f"{wrong!r} is not a context provider. Use a subclass of `ContextProvider`.")
        self.fallback_names: dict[str, list[str]] = {}

    async def decide(self, session: Session) -> Answer | Sequence[PlannedCall] | None:
        """The answer, the next calls, or `None` to ask the model."""
        return None

    def choose_model(self, host: Host) -> Model | None:
        return None

    def choose_providers(self, session: Session) -> list[ContextProvider]:
        return [installed("context provider", each, session.host.providers) for each in self.providers]

    def choose_tools(self, session: Session) -> list[Tool]:
        return [installed("tool", each, session.host.tools) for each in self.tools]

    def instructions(self, session: Session) -> str:
        return self.system_prompt

    def answer_data(self, session: Session, text: str) -> Any:
        return text


def installed(kind: str, wanted: T | str, available: Mapping[str, T]) -> T:
    if not isinstance(wanted, str):
        return wanted
    if wanted not in available:
        raise SetupError(f"No plugin provides the {kind} {wanted!r}. {suggest(wanted, available)}")
    return available[wanted]
