"""LangChain's `BaseTool`."""

from contextlib import suppress
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.utils.function_calling import convert_to_openai_function
from pydantic import ValidationError

from harness_host import Image, Session, SetupError, ToolError, ToolResult, as_text, from_json
from harness_plugin_adapters.foreign import ForeignTool, image_at, result_of


class LangChainTool(ForeignTool):
    """The run's `deps` are in its config, as `config["configurable"]["deps"]`."""

    def __init__(self, tool: BaseTool) -> None:
        schema = convert_to_openai_function(tool)["parameters"]
        super().__init__(tool.name, tool.description, schema)
        self._tool = tool
        for name, field in getattr(tool.args_schema, "model_fields", {}).items():
            is_call_id = any(
                each is InjectedToolCallId or isinstance(each, InjectedToolCallId) for each in field.metadata
            )
            is_shown = {name, field.alias} & schema.get("properties", {}).keys()
            if field.is_required() and not (is_shown or is_call_id):
                raise SetupError(
                    f"Tool {tool.name} needs its caller to inject {name}. Wrap it in one that passes that."
                )

    async def run(self, arguments: dict[str, Any], session: Session) -> Any:
        call = {"type": "tool_call", "name": self._tool.name, "args": arguments, "id": session.call.id}
        try:
            message = await self._tool.ainvoke(call, {"configurable": {"deps": session.deps}})
        except (ToolException, ValidationError) as error:
            raise ToolError(str(error)) from error
        if not isinstance(message, ToolMessage):
            raise TypeError(f"{self.name} ran, and returned a {type(message).__name__}, which only a graph can apply.")
        if message.status == "error":
            raise ToolError(message.text)
        if not isinstance(message.content, str):
            is_plain = all(isinstance(each, str) for each in message.content)
            return message.content if is_plain else result_of(map(_part, message.content_blocks))
        with suppress(ValueError):  # LangChain has turned the tool's data into JSON text, and rules need the data
            if isinstance(data := from_json(message.content), dict | list):
                return ToolResult(data=data, text=message.content)
        return message.content


def _part(block: Any) -> str | Image:
    match block:
        case {"type": "text" | "text-plain", "text": str(text)}:
            return text
        case {"base64": data, "mime_type": kind}:
            return image_at(f"data:{kind};base64,{data}")
        case {"type": "non_standard", "value": value}:
            return as_text(value)
    return image_at(block.get("url"))
