"""The agent with everything that is installed."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ValidationError

from harness_host.agents.react import ReActAgent
from harness_host.agents.runner import Runner, make_runtime
from harness_host.journal.result import OrchestrationResult
from harness_host.loop.agent import ToolLike
from harness_host.loop.session import Session
from harness_host.plugins.host import Host
from harness_host.records.errors import SetupError, ToolError, suggest
from harness_host.records.extensions import ContextProvider
from harness_host.records.messages import Model
from harness_host.records.rules import Check, Fail, Rule
from harness_host.records.text import as_text, json_values, to_json
from harness_host.records.tools import Tool, tool

DEFAULT_INSTRUCTIONS = """\
Think before you act, and split a large task into parts. Use tools to get facts and to check your results.
At least every four calls, say briefly what you learned and what comes next.
If something fails, change your approach. End with a short summary that answers the task."""
# Given the longer text, a 1.7B model repeats its first call instead of answering.
LEAN_INSTRUCTIONS = "Use tools to get facts and to make changes. Then answer the task in plain words."

_RUNTIME_OPTIONS = inspect.signature(make_runtime).parameters.keys()
_AGENT_OPTIONS = {"rules", "providers", "description", *inspect.signature(ReActAgent).parameters} - {"options"}


@tool(effects=[], lean=False)
async def read_result(id: str, offset: int, session: Session) -> str:
    """Read on in a tool result that was cut."""
    if not (call := session.state.all_calls.get(id)):
        raise ToolError(f"There is no call with the id {id!r}.")
    whole = call.whole_text or (call.text if call.data is None else as_text(call.data))
    start = max(offset, 0)
    end = start + session.limits.result_characters - 100
    return whole[start:end] + (f"\n[{len(whole) - end:,} more from offset={end}]" if end < len(whole) else "")


class OutputRule(Rule):
    """The answer is JSON that fits the agent's `output_type`."""

    name, on, root_only = "output_type", "answer", True

    def __init__(self, model: type[BaseModel]) -> None:
        if not (isinstance(model, type) and issubclass(model, BaseModel)):
            raise SetupError(f"`output_type` is a pydantic model, and not {model!r}. Wrap other types in `RootModel`.")
        self._model = model

    def parse(self, text: str) -> BaseModel:
        candidates = [to_json(value) for value in json_values(text)] or [text]
        for candidate in reversed(candidates[:-1]):
            with suppress(ValidationError):
                self._model.model_validate_json(candidate)
                candidates = [text]  # an earlier value fits too, so which one is meant is not known
        return self._model.model_validate_json(candidates[-1])

    def check(self, check: Check) -> Fail | None:
        try:
            self.parse(check.value)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc'])) or 'the answer'}: {e['msg']}" for e in error.errors()[:10])
            return Fail(f"Answer with one JSON value that fits the schema. {'; '.join(problems)}")
        return None


class HarnessAgent(ReActAgent, Runner):
    """A `ReActAgent` with every installed tool and provider, which runs itself.

    Args:
        model: A spec such as `anthropic:NAME`, or a `Model`.
        tools: Added to the installed ones. One with an installed tool's name replaces it.
        instructions: Added to the default instructions.
        harness_instructions: Replaces the default instructions.
        output_type: The answer must be JSON that fits this model. The result has it as `output`.
        id: Identifies the agent in telemetry; by default, its name.
        **options: Those of `ReActAgent` for the agent, and those of `make_runtime` for its runs.
    """

    has_everything = True

    def __init__(
        self,
        model: Model | str | None = None,
        *,
        tools: Iterable[ToolLike] = (),
        instructions: str = "",
        harness_instructions: str | None = None,
        output_type: type[BaseModel] | None = None,
        name: str = "harness",
        id: str | None = None,
        **options: Any,
    ) -> None:
        known = {*_RUNTIME_OPTIONS, *_AGENT_OPTIONS, *inspect.signature(HarnessAgent).parameters}
        for key in options.keys() - known:
            raise SetupError(f"HarnessAgent has no option {key!r}. {suggest(key, known)}")
        self.runtime = make_runtime(**{key: options.pop(key) for key in options.keys() & _RUNTIME_OPTIONS})
        self._harness_instructions = harness_instructions
        parts = [self.host.settings.instructions, instructions, options.pop("system_prompt", "")]
        super().__init__(name, tools, "\n\n".join(filter(None, parts)), model=model, **options)
        self.id, self.agents, self.output_type = id or name, [self], output_type
        self._output = OutputRule(output_type) if output_type else None
        if self._output:
            self.rules.append(self._output)

    def choose_model(self, host: Host) -> Model:
        return super().choose_model(self.host if self.model or self.host.settings.model else host)

    def choose_providers(self, session: Session) -> list[ContextProvider]:
        return list(dict.fromkeys([*session.host.providers.values(), *super().choose_providers(session)]))

    def choose_tools(self, session: Session) -> list[Tool]:
        own = super().choose_tools(session)
        usable = (
            each
            for each in (*session.host.tools.values(), read_result)
            if (each.lean or not session.lean) and all(session.service(name) is not None for name in each.needs)
        )
        return [*own, *(each for each in usable if all(each.name != other.name for other in own))]

    def instructions(self, session: Session) -> str:
        default = LEAN_INSTRUCTIONS if session.lean else DEFAULT_INSTRUCTIONS
        opening = default if self._harness_instructions is None else self._harness_instructions
        parts = [opening, self.system_prompt, _workspace_instructions(session)]
        if self.output_type and not session.parent:
            parts.append(
                f"Give your final answer as JSON with this schema: {to_json(self.output_type.model_json_schema())}"
            )
        return "\n\n".join(filter(None, parts))

    def answer_data(self, session: Session, text: str) -> Any:
        with suppress(ValidationError):
            if self._output and not session.parent:
                return self._output.parse(text).model_dump(mode="json", by_alias=True)
        return text

    def _finished(self, result: OrchestrationResult) -> OrchestrationResult:
        with suppress(ValidationError):  # possible only if the settings have switched the rule off
            if self._output and result.answer is not None:
                return replace(result, output=self._output.parse(result.answer))
        return result


def _workspace_instructions(session: Session) -> str:
    if not (workspace := session.workspace):
        return ""
    file = next((each for each in sorted(workspace.glob("[Aa][Gg][Ee][Nn][Tt][Ss].[Mm][Dd]")) if each.is_file()), None)
    # A cloned project's link must not send another file, such as a key, to the model.
    if not file or not file.resolve().is_relative_to(workspace) or file.resolve().suffix.lower() != ".md":
        return ""
    if file.stat().st_size > session.limits.message_bytes:
        raise SetupError(f"{file} is larger than {session.limits.message_bytes:,} bytes (limits.message_bytes).")
    text = file.read_text(encoding="utf-8-sig", errors="replace").strip()
    return text and f"The project's own instructions ({file.name}):\n{text}"
