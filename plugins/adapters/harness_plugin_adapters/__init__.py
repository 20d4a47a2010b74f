"""Lets tools of LangChain, pydantic-ai and openai-agents be passed to an agent."""

from collections.abc import Collection
from typing import Any

from harness_host import Middleware, Rule, SetupError, Tool, ToolAdapter, hookimpl
from harness_plugin_adapters.foreign import DeclaredApproval, SessionOfCall, valid_name

__all__ = ["adapt"]


def adapt(given: Any, *, effects: Collection[str] | None = None, idempotent: bool = False, name: str = "") -> Tool:
    """Another framework's tool as one of ours, with what that framework cannot declare. The options are `@tool`'s."""
    if (tool := _adapted(given)) is None:
        raise SetupError(f"{given!r} is no tool of LangChain, pydantic-ai or openai-agents.")
    tool.name = valid_name(name or tool.name)
    tool.effects = tool.effects if effects is None else effects
    tool.idempotent = tool.idempotent or idempotent
    return tool


def _adapted(given: Any) -> Tool | None:
    """The kind is told from the names of its classes, so that no library is imported to ask."""
    classes = {f"{each.__module__}.{each.__name__}" for each in type(given).__mro__}
    if "langchain_core.tools.base.BaseTool" in classes:
        from harness_plugin_adapters.for_langchain import LangChainTool

        return LangChainTool(given)
    if "pydantic_ai.tools.Tool" in classes:
        from harness_plugin_adapters.for_pydantic_ai import PydanticAITool

        return PydanticAITool(given)
    if "agents.tool.FunctionTool" in classes:
        from harness_plugin_adapters.for_openai_agents import OpenAIAgentsTool

        return OpenAIAgentsTool(given)
    kind = type(given).__name__
    if "langchain_core.tools.base.BaseToolkit" in classes:
        raise SetupError(f"{kind} is a set of tools. Pass them one by one: tools=toolkit.get_tools().")
    if "pydantic_ai.toolsets.function.FunctionToolset" in classes:
        raise SetupError(f"{kind} is a set of tools. Pass them one by one: tools=toolset.tools.values().")
    if type(given).__module__ == "agents.tool" and not callable(given):
        raise SetupError(f"{kind} works only in the runner of openai-agents. Of its tools, pass a `FunctionTool`.")
    return None


@hookimpl
def harness_tool_adapters() -> list[ToolAdapter]:
    return [ToolAdapter("adapters", _adapted)]


@hookimpl
def harness_middleware() -> list[Middleware]:
    return [SessionOfCall()]


@hookimpl
def harness_verifier_rules() -> list[Rule]:
    return [DeclaredApproval()]
