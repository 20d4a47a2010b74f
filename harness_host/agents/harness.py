"""The agent with everything that is installed."""

import copy
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Unpack, cast

from pydantic import ValidationError
from typing_extensions import TypeForm

from harness_host.agents.options import AgentOptions, SetupOptions, adapted, make_setup
from harness_host.agents.output import OutputForm, OutputProvider
from harness_host.agents.react import ReActAgent
from harness_host.agents.steps import Fallbacks
from harness_host.core.sessions.runner import Runner
from harness_host.core.spec.config import ModelOptions
from harness_host.core.spec.errors import ToolError, refuse_unknown
from harness_host.core.spec.host import HostView
from harness_host.core.spec.messages import Model
from harness_host.core.spec.result import Output
from harness_host.core.spec.session import BaseAgent, ContextProvider, Session
from harness_host.core.spec.tools import Tool, as_tool, tool
from harness_host.core.util.text import as_text, page_of

DEFAULT_INSTRUCTIONS = """\
Think before you act, and split a large task into parts. Use tools to get facts and to check your results.
At least every four calls, say briefly what you learned and what comes next.
If something fails, change your approach. End with a short summary that answers the task."""
# Given the longer text, a 1.7B model repeats its first call, and a 3B model explains what the user could do.
LEAN_INSTRUCTIONS = """\
You do the user's task through your tools. Call one tool at a time, without explaining.
Read a file before you change it. When the task is done, answer it briefly."""


class HarnessOptions(AgentOptions, SetupOptions, total=False):
    system_prompt: str  # as `instructions`
    llm_call: Callable[[str], str | Awaitable[str]] | None
    base_url: str | None
    max_steps: int | None
    model_options: ModelOptions | Mapping[str, Any] | None
    context_window: int | None
    tool_fallbacks: Fallbacks | None


_OWN_OPTIONS = ("model", "tools", "instructions", "harness_instructions", "output_type", "use", "name", "id")


@tool(effects=[], lean=False)
async def read_result(id: str, offset: int, session: Session) -> str:
    """Read on in a tool result that was cut."""
    if not (call := session.state.all_calls.get(id)):
        raise ToolError(f"There is no call with the id {id!r}.")
    whole = call.whole_text or (call.text if call.data is None else as_text(call.data))
    return page_of(whole, offset, session.limits.result_characters)


class HarnessAgent(ReActAgent, Runner[Output]):
    """A `ReActAgent` with every installed tool and provider, which runs itself.

    Args:
        model: A spec such as `anthropic:NAME`, or a `Model`.
        tools: Added to the installed ones. One with an installed tool's name replaces it.
        instructions: Added to the default instructions.
        harness_instructions: Replaces the default instructions.
        output_type: Any type that pydantic takes. The answer must be JSON that fits, and the result has it as `output`.
        use: Take tools and providers from only these plugins. Every installed rule, and approval, still applies.
        id: Identifies the agent in telemetry; by default, its name.
    """

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        tools: Iterable[Any] = (),
        instructions: str = "",
        harness_instructions: str | None = None,
        output_type: TypeForm[Output] | None = None,
        use: Collection[str] | None = None,
        name: str = "harness",
        id: str | None = None,
        **options: Unpack[HarnessOptions],
    ) -> None:
        refuse_unknown("HarnessAgent has no option", options, {*HarnessOptions.__annotations__, *_OWN_OPTIONS})
        own: dict[str, Any] = dict(options)
        setup = make_setup(cast(SetupOptions, {key: own.pop(key) for key in own.keys() & SetupOptions.__annotations__}))
        Runner.__init__(self, [self], setup)
        parts = [self.host.settings.instructions, instructions, own.pop("system_prompt", "")]
        prompt = "\n\n".join(filter(None, parts))
        ReActAgent.__init__(self, name, [adapted(each, self.host) for each in tools], prompt, model=model, **own)
        self.id, self._harness_instructions = id or name, harness_instructions
        self._use = [use] if isinstance(use, str) else use
        refuse_unknown("`use` names no installed plugin:", self._use or (), self.host.plugins)
        self.has_everything = use is None
        self._set_output(output_type)

    def _set_output(self, output_type: Any) -> None:
        self._form = None if output_type is None else OutputForm(output_type)
        self.output_type, self.output_schema = output_type, self._form.schema if self._form else None

    def agents_for_one_run(self, model: Model | str | None, tools: list[Any], output_type: Any) -> Sequence[BaseAgent]:
        varied = copy.copy(self)
        added = [each if isinstance(each, str) else as_tool(adapted(each, self.host)) for each in tools]
        varied.for_turn = [each if isinstance(each, str) else each.name for each in added]
        varied.tools = [*added, *(each for each in self.tools if getattr(each, "name", each) not in varied.for_turn)]
        if model:
            varied.use_model(model)
        if output_type is not None:
            varied._set_output(output_type)
        return [varied]

    def choose_model(self, host: HostView) -> Model:
        return super().choose_model(self.host if self.model or self.host.settings.model else host)

    def choose_providers(self, session: Session) -> list[ContextProvider]:
        installed = [each for each in session.host.providers.values() if each.guards or self._uses(each.plugin)]
        providers = list(dict.fromkeys([*installed, *super().choose_providers(session)]))
        conversation = session.state.conversations.get(self.name)
        had_form = conversation and OutputProvider.was_told(conversation.notes)
        return [*providers, OutputProvider(self._form)] if self._form or had_form else providers

    def choose_tools(self, session: Session) -> list[Tool]:
        own = super().choose_tools(session)
        installed = [*(each for each in session.host.tools.values() if self._uses(each.plugin)), read_result]
        usable = (each for each in installed if all(session.service(name) is not None for name in each.needs))
        return [*own, *(each for each in usable if all(each.name != other.name for other in own))]

    def _uses(self, plugin: str) -> bool:
        return self._use is None or plugin in self._use

    def instructions(self, session: Session) -> str:
        default = LEAN_INSTRUCTIONS if session.lean else DEFAULT_INSTRUCTIONS
        opening = default if self._harness_instructions is None else self._harness_instructions
        return "\n\n".join(filter(None, [opening, self.system_prompt]))

    def answer_data(self, session: Session, text: str) -> Any:
        with suppress(ValidationError):
            if self._form and not session.parent:
                return self._form.adapter.dump_python(self._form.parse(text), mode="json", by_alias=True)
        return text

    def output(self, answer: str) -> Any:
        with suppress(ValidationError):  # possible only if the settings have switched the rule off
            return self._form.parse(answer) if self._form else None
        return None
