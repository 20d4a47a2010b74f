"""Rules as the guardrails of an openai-agents agent: python with_openai_agents.py BASE_URL MODEL TASK"""

import json
import sys

import agents
from agents import ToolGuardrailFunctionOutput as Ruling
from guard import Guard, get_order, refund
from openai import AsyncOpenAI


@agents.tool_input_guardrail
async def check_call(data: agents.ToolInputGuardrailData) -> Ruling:
    call = data.context
    objections = await call.context.before_call(call.tool_call_id, call.tool_name, json.loads(call.tool_arguments))
    return Ruling.reject_content(objections) if objections else Ruling.allow()


@agents.tool_output_guardrail
async def check_result(data: agents.ToolOutputGuardrailData) -> Ruling:
    objections = await data.context.context.after_call(data.context.tool_call_id, data.output)
    return Ruling.reject_content(objections) if objections else Ruling.allow()


@agents.output_guardrail
async def check_answer(
    run: agents.RunContextWrapper[Guard], agent: agents.Agent, answer: str
) -> agents.GuardrailFunctionOutput:
    objections = await run.context.on_answer(answer)
    return agents.GuardrailFunctionOutput(objections, tripwire_triggered=bool(objections))


base_url, name, task = sys.argv[1:]
agents.set_tracing_disabled(True)  # or the run is sent to OpenAI, whatever the base URL
# With no `failure_error_function`, a tool's exception ends the run. Otherwise it would look like a result.
options = {
    "tool_input_guardrails": [check_call],
    "tool_output_guardrails": [check_result],
    "failure_error_function": None,
}
agent = agents.Agent(
    "shop",
    model=agents.OpenAIChatCompletionsModel(name, AsyncOpenAI(base_url=base_url)),
    tools=[agents.function_tool(each, **options) for each in (get_order, refund)],
    output_guardrails=[check_answer],
)
try:
    print(agents.Runner.run_sync(agent, task, context=Guard(task)).final_output)
except agents.OutputGuardrailTripwireTriggered as tripped:  # this framework does not send an answer back
    sys.exit(f"The answer was refused. {tripped.guardrail_result.output.output_info}")
