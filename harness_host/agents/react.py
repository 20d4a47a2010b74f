"""The agents in which a model decides. Planning and `llm_call` are imported only by the agents that use them."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Unpack

from harness_host.agents.options import AgentOptions
from harness_host.agents.steps import Fallbacks, GivenSteps
from harness_host.core.plugins.settings import combine
from harness_host.core.spec.config import ModelOptions
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.host import HostView, Layer
from harness_host.core.spec.messages import Model
from harness_host.core.spec.moves import Move
from harness_host.core.spec.result import OrchestrationResult
from harness_host.core.spec.session import BaseAgent, ContextProvider, Session

if TYPE_CHECKING:
    from harness_host.agents.planning import PlanStep


class ReActAgent(BaseAgent):
    """The model decides, with only the tools, rules and providers given.

    `model` is a spec or a `Model`; `llm_call` is any function from a prompt to a reply. With neither, the model
    comes from the settings. A tool's fallbacks are offered too, and suggested when it fails.
    """

    plans = False

    def __init__(
        self,
        name: str,
        tools: Iterable[Any] = (),
        system_prompt: str = "",
        *,
        model: Model | str | None = None,
        llm_call: Callable[[str], str | Awaitable[str]] | None = None,
        base_url: str | None = None,
        max_steps: int | None = None,
        model_options: ModelOptions | Mapping[str, Any] | None = None,
        context_window: int | None = None,
        tool_fallbacks: Fallbacks | None = None,
        **options: Unpack[AgentOptions],
    ) -> None:
        if model and llm_call:
            raise SetupError(f"Agent {name} has both `model` and `llm_call`. Give one.")
        if not isinstance(model, Model | str | None):
            raise SetupError("`model` is a spec such as 'openai:NAME', or a `Model`. Pass a function as `llm_call`.")
        given = GivenSteps(tools, tool_fallbacks)
        if any(step.arguments for step in given.all):
            raise SetupError(f"In agent {name} the model chooses the arguments. Only a pipeline's tools take them.")
        super().__init__(name, given.tools(), system_prompt, **options)
        self.fallback_names = given.fallback_names
        if llm_call:
            from harness_host.agents.text_model import TextModel

            model = TextModel(llm_call)
        self.model, self.base_url = model, base_url
        self.max_steps, self.context_window = max_steps, context_window
        if isinstance(model_options, Mapping):
            model_options = combine(ModelOptions, [Layer("the arguments", model_options)], prefix=["model_options"])
        self.model_options = model_options
        self._chosen: tuple[HostView, Model] | None = None

    def use_model(self, model: Model | str) -> None:
        """Replace the model. The address and the window were the old one's, unless the provider is the same."""
        if str(model).partition(":")[0] != str(self.model).partition(":")[0]:
            self.base_url = None
        self.model, self.context_window, self._chosen = model, None, None

    def choose_model(self, host: HostView) -> Model:
        if isinstance(self.model, Model):
            return self.model
        if not self._chosen or self._chosen[0] is not host:  # kept, so that runs share its connections
            self._chosen = host, host.model(self.model, self.base_url)
        return self._chosen[1]

    def choose_providers(self, session: Session) -> list[ContextProvider]:
        providers = super().choose_providers(session)
        if not (self.plans or session.config.enable_plan_agent):
            return providers
        from harness_host.agents.planning import PLANNING

        return [*providers, PLANNING]

    async def decide(self, session: Session) -> Move | None:
        if not session.state.stage.plan:
            return None
        from harness_host.agents.planning import advance

        return advance(session)


class PlanAgent(ReActAgent):
    """Has the model make a plan, runs its steps as their dependencies allow, and replans after a failure."""

    plans = True

    @staticmethod
    def steps_of(result: OrchestrationResult) -> "list[PlanStep]":
        """The steps of the last plan in a result, with their statuses."""
        from harness_host.agents.planning import PlanStep

        plans = [entry["steps"] for entry in result.trace if entry["type"] == "plan"]
        return [PlanStep(**step) for step in plans[-1]] if plans else []
