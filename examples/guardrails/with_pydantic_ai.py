"""Rules as the guardrails of a pydantic-ai agent: python with_pydantic_ai.py BASE_URL MODEL TASK"""

import sys
from typing import Any

from guard import Guard, get_order, refund
from pydantic_ai import Agent, FunctionToolset, ModelRetry, RunContext, ToolsetTool, WrapperToolset
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


class Guarded(WrapperToolset[Guard]):
    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Guard], tool: ToolsetTool[Guard]
    ) -> Any:
        id = ctx.tool_call_id or ""
        if objections := await ctx.deps.before_call(id, name, tool_args):
            raise ModelRetry(objections)
        result = await super().call_tool(name, tool_args, ctx, tool)
        if objections := await ctx.deps.after_call(id, result):
            raise ModelRetry(objections)
        return result


base_url, name, task = sys.argv[1:]
model = OpenAIChatModel(name, provider=OpenAIProvider(base_url=base_url))
agent = Agent(model, deps_type=Guard, toolsets=[Guarded(FunctionToolset([get_order, refund]))], retries=3)


@agent.output_validator
async def check_answer(ctx: RunContext[Guard], answer: str) -> str:
    if objections := await ctx.deps.on_answer(answer):
        raise ModelRetry(objections)
    return answer


print(agent.run_sync(task, deps=Guard(task)).output)
