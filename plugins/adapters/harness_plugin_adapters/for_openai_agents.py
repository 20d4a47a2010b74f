"""The `FunctionTool` of openai-agents."""

import copy
from typing import Any

from agents import Agent, FunctionTool, RunContextWrapper, ToolOutputFileContent, ToolOutputImage, ToolOutputText
from agents.tool import (
    default_tool_error_function,
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.tool_guardrails import ToolGuardrailFunctionOutput, ToolInputGuardrailData, ToolOutputGuardrailData

from harness_host import Image, Session, ToolError, ToolResult, resolved, to_json
from harness_plugin_adapters.foreign import ForeignTool, image_at, result_of


class OpenAIAgentsTool(ForeignTool):
    """The run's `deps` are its `ctx.context`, and its guardrails run around it."""

    def __init__(self, tool: FunctionTool) -> None:
        super().__init__(tool.qualified_name, tool.description, tool.params_json_schema)
        self.timeout = tool.timeout_seconds
        # The library returns a failure as ordinary text, which would count as a success. Our copy raises it.
        self._tool = set_function_tool_failure_error_function(copy.copy(tool), None)
        wording = resolve_function_tool_failure_error_function(tool)
        self._word_error = None if wording is default_tool_error_function else wording

    async def needs_approval(self, arguments: dict[str, Any], session: Session) -> bool:
        context, is_on, asks = RunContextWrapper(session.deps), self._tool.is_enabled, self._tool.needs_approval
        if not (await resolved(is_on(context, Agent(session.agent.name))) if callable(is_on) else is_on):
            raise ToolError(f"{self.name} is switched off for this run.")
        if not callable(asks):
            return bool(asks)
        # The library also asks when validation changes the arguments, since the function then judged other values.
        from agents.util._approvals import evaluate_function_tool_approval

        verdict = await evaluate_function_tool_approval(self._tool, context, to_json(arguments), session.call.id)
        return verdict.outcome != "invoke"

    async def run(self, arguments: dict[str, Any], session: Session) -> Any:
        tool, text, agent = self._tool, to_json(arguments), Agent[Any](session.agent.name)
        context = ToolContext(session.deps, tool_name=tool.name, tool_call_id=session.call.id, tool_arguments=text)
        for before in tool.tool_input_guardrails or ():
            if refusal := _refusal(
                before.get_name(), await before.run(ToolInputGuardrailData(context, agent)), session
            ):
                raise ToolError(refusal)
        failure = None
        try:
            output = await tool.on_invoke_tool(context, text)
        except Exception as error:
            failure = error
            worded: str | None = await resolved(self._word_error(context, error)) if self._word_error else None
            output = worded or f"{type(error).__name__}: {error}"
        for after in tool.tool_output_guardrails or ():
            verdict = await after.run(ToolOutputGuardrailData(context, agent, output))
            if refusal := _refusal(after.get_name(), verdict, session):
                output = refusal  # the call has had its effect, so only its output is withheld
                break
        if failure:
            return ToolResult(False, error=output, exception=failure)
        parts = [_part(each) for each in (output if isinstance(output, list | tuple) else [output])]
        return result_of(filter(None, parts)) if parts and None not in parts else output


def _refusal(guardrail: str, verdict: ToolGuardrailFunctionOutput, session: Session) -> str | None:
    """What the model reads in place of the output, if the guardrail objects. One that trips also fails the run."""
    if verdict.behavior["type"] == "reject_content":
        return verdict.behavior["message"] or f"The guardrail {guardrail} refused it."
    if verdict.behavior["type"] == "raise_exception":
        message = f"The guardrail {guardrail} stopped the run."
        session.fail("verification_failed", message)
        return message
    return None


def _part(value: Any) -> str | Image | None:
    match value:
        case ToolOutputText():
            return value.text
        case ToolOutputImage(image_url=url) | ToolOutputFileContent(file_url=url) | {"type": "image", "image_url": url}:
            return image_at(url)
    return None
