"""pydantic-ai's `Tool`."""

from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, BinaryContent, CallDeferred, ModelRetry, RunContext, Tool, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RunUsage

from harness_host import EFFECTS, Image, Session, ToolError, ToolResult, as_text, resolved, to_json
from harness_plugin_adapters.foreign import ForeignTool, image_at, result_of


class PydanticAITool(ForeignTool):
    """The run's `deps` are its `ctx.deps`, and its annotations say what effects it has."""

    def __init__(self, tool: Tool[Any]) -> None:
        super().__init__(tool.name, tool.description, tool.function_schema.json_schema)
        self._tool, self.timeout = tool, tool.timeout
        if hints := tool.annotations:
            reach = {"network"} if hints.open_world is not False else set()
            self.effects = ({"read"} if hints.read_only else EFFECTS - {"network"}) | reach
            self.idempotent = bool(hints.read_only or hints.idempotent)

    async def needs_approval(self, arguments: dict[str, Any], session: Session) -> bool:
        if (prepared := await self._tool.prepare_tool_def(self._context(session))) is None:
            raise ToolError(f"{self.name} is switched off for this run.")
        return self._tool.requires_approval or prepared.kind == "unapproved"

    async def run(self, arguments: dict[str, Any], session: Session) -> Any:
        context = replace(self._context(session), tool_call_id=session.call.id)
        context.tool_call_approved = await self.needs_approval(arguments, session)  # else it would not be running
        try:
            return await self._call(arguments, context)
        except ApprovalRequired:
            question = f"Allow {self.name}? The tool says that this call needs approval."
            decision = await session.ask(question, kind="approval", preview=to_json(arguments), wait=self.repeatable)
        if not decision.approved:
            raise ToolError(f"The call needs a human's approval, and did not get it. {decision.note}".strip())
        return await self._call(arguments, replace(context, tool_call_approved=True))

    async def _call(self, arguments: dict[str, Any], context: RunContext[Any]) -> Any:
        schema = self._tool.function_schema
        try:
            valid = schema.validator.validate_json(to_json(arguments))
        except ValidationError as error:
            raise ToolError(str(error)) from error
        try:
            if check := schema.adapt_args_validator(self._tool.args_validator):
                await resolved(check(context, **valid))
            return _result(await schema.call(valid, context))
        except (ModelRetry, ToolFailed) as error:
            raise ToolError(error.message) from error
        except CallDeferred:
            raise RuntimeError(f"{self.name} deferred its result, which only pydantic-ai can deliver.") from None

    def _context(self, session: Session) -> RunContext[Any]:
        model, name = FunctionModel(_no_model), self._tool.name
        return RunContext(deps=session.deps, model=model, usage=RunUsage(), tool_name=name, run_id=session.uid)


def _no_model(*_: Any) -> Any:
    raise RuntimeError("`ctx.model` cannot be called outside a pydantic-ai agent. Give the tool a model of its own.")


def _result(value: Any) -> Any:
    if isinstance(value, ToolReturn):
        shown = result_of(map(_part, [*_listed(value.return_value), *_listed(value.content or [])]))
        if _has_files(value.return_value):
            return shown
        return ToolResult(data=value.return_value, text=shown.data if value.content else None, images=shown.images)
    return result_of(map(_part, _listed(value))) if _has_files(value) else value


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _has_files(value: Any) -> bool:
    return any(isinstance(each, BinaryContent) for each in _listed(value))


def _part(value: Any) -> str | Image:
    return image_at(value.data_uri) if isinstance(value, BinaryContent) else as_text(value)
