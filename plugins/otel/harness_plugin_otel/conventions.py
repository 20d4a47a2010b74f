"""Every name that is emitted. They follow OpenTelemetry's GenAI conventions 0.1.0, which are still in development.

What the conventions have no name for starts with `harness.`.
"""

from typing import Any

from opentelemetry.metrics import Histogram, Meter

from harness_host import (
    Check,
    Finding,
    Message,
    ModelReply,
    ModelRequest,
    OrchestrationResult,
    Rule,
    Session,
    ToolCall,
    Usage,
    events,
)

Attributes = dict[str, Any]

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
ERROR = "error.type"
VERDICT = "harness.rule.verdict"
FIRST_CHUNK = "gen_ai.response.time_to_first_chunk"
ARGUMENTS, RESULT, FINDINGS = "gen_ai.tool.call.arguments", "gen_ai.tool.call.result", "harness.rule.messages"
ATTEMPT_FAILED = "harness.model.attempt_failed"

# Only these go on metrics: each of their values makes a series.
DIMENSIONS = (
    *("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.response.model"),
    *("gen_ai.agent.name", "gen_ai.workflow.name", "gen_ai.tool.name", "gen_ai.tool.type"),
    *("harness.status", "harness.rule.name", "harness.rule.on", VERDICT, ERROR),
)
_PROVIDERS = {"openai-chat": "openai", "azure": "azure.ai.openai", "gemini": "gcp.gemini"}
_TOKENS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cache_read.input_tokens",
    "cache_write_tokens": "cache_write.input_tokens",
    "reasoning_tokens": "reasoning.output_tokens",
}
_OPTIONS = {
    **{name: name for name in ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")},
    **{"max_output_tokens": "max_tokens", "stop": "stop_sequences", "reasoning_effort": "reasoning.level"},
}
_FINISH_REASONS = {"end": "stop", "refusal": "content_filter", "unreadable": "error"}
_WORST_FIRST = ("fail", "ask", "warn", "unchecked", "pass")


class Instruments:
    def __init__(self, meter: Meter) -> None:
        def seconds(name: str, description: str, least: float = 0.01) -> Histogram:
            buckets = [least * 2**power for power in range(14)]
            return meter.create_histogram(name, "s", description, explicit_bucket_boundaries_advisory=buckets)

        self.agent = seconds("gen_ai.invoke_agent.duration", "An agent's turn.", 0.1)
        self.workflow = seconds("gen_ai.invoke_workflow.duration", "A turn of several agents.", 0.1)
        self.model = seconds("gen_ai.client.inference.duration", "A model call, with its retries.")
        self.first_chunk = seconds("gen_ai.client.inference.time_to_first_chunk", "The wait for a reply's first text.")
        self.tool = seconds("gen_ai.execute_tool.duration", "One attempt of a tool call.")
        self.rule = seconds("harness.rule.duration", "One rule's check.", 0.001)
        self._tokens = {
            field: meter.create_counter(f"gen_ai.client.inference.usage.{name}", "{token}")
            for field, name in _TOKENS.items()
        }

    def count(self, usage: Usage, dimensions: Attributes) -> None:
        for field, counter in self._tokens.items():
            if tokens := getattr(usage, field):
                counter.add(tokens, {**dimensions, "gen_ai.token.modality": "unknown"})


def of_run(session: Session) -> tuple[str, Attributes]:
    shared = {
        "gen_ai.conversation.id": session.id,
        "harness.turn": session.state.turn,
        "harness.parent.conversation.id": session.parent.id if session.parent else None,
    }
    if len(session.agents) > 1:
        name = ", ".join(each.agent.name for each in session.agents)
        return f"invoke_workflow {name}", {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": name,
            **shared,
        }
    agent, model = session.agent, session.model if session.has_model else None
    return f"invoke_agent {agent.name}", {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": agent.name,
        "gen_ai.agent.id": getattr(agent, "id", None),
        "gen_ai.agent.description": agent.description or None,
        "gen_ai.request.model": model.name if model else None,
        **shared,
    }


def of_result(result: OrchestrationResult) -> Attributes:
    return {
        "harness.status": result.status,
        "harness.reason": result.reason,
        "harness.verified": result.verified,
        "harness.steps": result.total_steps,
        **_of_usage(result.usage),
    }


def of_request(session: Session, request: ModelRequest) -> tuple[str, Attributes]:
    model = request.model
    return f"chat {model.name}".strip(), {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(model.provider, model.provider or "unknown"),
        "gen_ai.request.model": model.name or None,
        "gen_ai.conversation.compacted": bool(request.purpose == "step" and session.events(events.COMPACTED)) or None,
        "harness.purpose": request.purpose,
        **{f"gen_ai.request.{name}": getattr(request.options, field) for field, name in _OPTIONS.items()},
        **_of_place(session),
    }


def of_reply(reply: ModelReply) -> Attributes:
    return {
        "gen_ai.response.id": reply.id,
        "gen_ai.response.model": reply.model,
        "gen_ai.response.finish_reasons": [_finish_reason(reply)],
        **_of_usage(reply.usage),
    }


def of_failed_attempt(failure: events.ModelFailed) -> Attributes:
    return {ERROR: failure["category"], "harness.retry.delay": failure["delay"]}


def of_call(session: Session, call: ToolCall) -> tuple[str, Attributes]:
    tool = session.tools[call.name]
    return f"execute_tool {call.name}", {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": call.name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": call.id,
        "harness.tool.effects": sorted(tool.declared_effects),
        "harness.tool.attempt": session.call.attempts,
        **_of_place(session),
    }


def of_rule(session: Session, rule: Rule, check: Check) -> tuple[str, Attributes]:
    attributes = {"harness.rule.name": rule.name, "harness.rule.on": check.on, "gen_ai.tool.name": check.tool}
    return f"verify {rule.name}", attributes | _of_place(session)


def verdict(findings: list[Finding]) -> str:
    return next((status for status in _WORST_FIRST if any(each.status == status for each in findings)), "error")


def request_content(request: ModelRequest) -> Attributes:
    return {
        "gen_ai.system_instructions": [_text(request.system)] if request.system else None,
        "gen_ai.input.messages": [_message(each) for each in request.messages],
        "gen_ai.tool.definitions": [{"type": "function", "name": tool.name} for tool in request.tools] or None,
    }


def reply_content(reply: ModelReply) -> Attributes:
    return {"gen_ai.output.messages": [{**_message(reply.message), "finish_reason": _finish_reason(reply)}]}


def result_content(result: OrchestrationResult) -> Attributes:
    answer = {**_message(Message("assistant", result.answer or "")), "finish_reason": "stop"}
    return {
        "gen_ai.input.messages": [_message(Message("user", result.task))],
        "gen_ai.output.messages": [answer] if result.success else None,
    }


def _of_place(session: Session) -> Attributes:
    return {"gen_ai.conversation.id": session.id, "gen_ai.agent.name": session.agent.name}


def _of_usage(usage: Usage) -> Attributes:
    tokens = {f"gen_ai.usage.{name}": getattr(usage, field) or None for field, name in _TOKENS.items()}
    return {**tokens, "harness.cost": usage.cost}


def _finish_reason(reply: ModelReply) -> str:
    return "tool_call" if reply.stop == "end" and reply.message.calls else _FINISH_REASONS.get(reply.stop, reply.stop)


def _text(content: str) -> dict[str, Any]:
    return {"type": "text", "content": content}


def _message(message: Message) -> dict[str, Any]:
    parts: list[dict[str, Any]]
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    else:
        parts = [_text(message.text)] if message.text else []
        parts += [{"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in message.calls]
    return {"role": message.role, "parts": parts}
