"""ATIF, Harbor's trajectory format. It has no field for how a call ended, so ours is in each step's `extra`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

import harness_host
from harness_host import CallRecord, Event, Message, Outcome, ReplayedState, ToolCall, Usage, as_text, events
from harness_plugin_kit.transcripts.clients import in_our_terms
from harness_plugin_kit.transcripts.messages import CHILD, Transcript, result_of, text_of

Json = dict[str, Any]

_CLIENTS = {"claude-code": "claude", "codex": "codex", "gemini-cli": "gemini"}


def add_steps(run: Transcript, trajectory: Json, source: str | None = None) -> None:
    """Add a trajectory's messages. Those of an embedded child follow the step that started it, or else come last."""
    children = {each.get("trajectory_id"): each for each in trajectory.get("subagent_trajectories") or ()}
    for step in trajectory["steps"]:
        text, speaker = text_of(step.get("message")), step.get("source")
        results = (step.get("observation") or {}).get("results") or ()
        if speaker in ("agent", "assistant"):
            _add_agent_step(run, step, results, source)
        elif text:
            run.messages.append(Message("user", text, source=source if speaker == "user" else "note"))
        for reference in (each for result in results for each in result.get("subagent_trajectory_ref") or ()):
            if child := children.pop(reference.get("trajectory_id"), None):
                add_steps(run, child, CHILD)
    for child in children.values():
        add_steps(run, child, CHILD)
    agent = trajectory.get("agent")
    if not source and isinstance(agent, dict) and (client := _CLIENTS.get(str(agent.get("name")))):
        in_our_terms(run, client, {})


def _add_agent_step(run: Transcript, step: Json, results: Sequence[Json], source: str | None) -> None:
    prefix, extra = f"{len(run.messages)}:", step.get("extra") or {}  # a parent and its child may use the same ids
    given = {each.get("tool_call_id", str(number)): each for number, each in enumerate(step.get("tool_calls") or ())}
    calls = [ToolCall.parse(each["function_name"], each.get("arguments"), prefix + id) for id, each in given.items()]
    run.messages.append(Message("assistant", text_of(step.get("message")), tuple(calls), source=source))
    run.refused.update(prefix + id for id in extra.get("not_run", ()))
    # Published files often leave out which call a result is of. Then they are in the calls' order.
    for result, in_order in zip(results, [*given, *[""] * len(results)], strict=False):
        id = result.get("source_call_id") or in_order
        is_error = id in extra["failed"] if "failed" in extra else None
        run.messages.append(result_of(prefix + id, result.get("content"), is_error))


def trajectory(session: str, family: Mapping[str, Sequence[Event]]) -> Json:
    """A stored session in ATIF, with its children embedded. `family` has the events of each, by name."""
    state = ReplayedState.replay(stored := family[session])
    reports = [each.data for each in state.events_of(events.CHILD) if each.data["session"] in family]
    steps = list(_steps(stored, state, {report["key"]: report["session"] for report in reports}))
    usage = sum((Usage(**each.data["usage"]) for each in state.events_of(events.MODEL_REPLIED)), Usage())
    specs = {spec.name: spec for each in state.conversations.values() for spec in each.tools}
    tools = [{"type": "function", "function": asdict(spec)} for spec in specs.values()]
    document = {
        "schema_version": "ATIF-v1.8",
        "session_id": session,
        "trajectory_id": session,
        "agent": {"name": "harness-host", "version": harness_host.__version__, "tool_definitions": tools},
        "steps": [{"step_id": number, **step} for number, step in enumerate(steps, 1)],
        "final_metrics": {f"total_{key}": value for key, value in _metrics(usage).items()},
        "extra": {"status": state.status, "reason": state.reason, "verified": state.verified},
    }
    if children := dict.fromkeys(report["session"] for report in reports):
        document["subagent_trajectories"] = [trajectory(child, family) for child in children]
    return document


def _steps(stored: Sequence[Event], final: ReplayedState, children: Mapping[str, str]) -> Iterator[Json]:
    state, has_replied = ReplayedState(), False
    for event in stored:
        state.apply(event)
        step: Json = {"timestamp": datetime.fromtimestamp(event.time, UTC).isoformat()}
        calls = [final.all_calls[call.id] for call in state.open_calls]
        if events.TURN_STARTED.matches(event):
            for earlier in state.earlier if event.data.get("history") else ():
                yield {"source": "agent" if earlier.role == "assistant" else "system", "message": earlier.text}
            yield step | {"source": "user", "message": event.data["task"]}
        elif events.PROMPT_FIXED.matches(event):
            yield step | {"source": "system", "message": event.data["system"]}
        elif events.MESSAGE.matches(event) and event.data["source"] != "task":
            is_users = event.data["source"] == "sent" and state.last_user_message == event.data["text"]
            yield step | {"source": "user" if is_users else "system", "message": event.data["text"]}
        elif events.MODEL_REPLIED.matches(event):
            step |= {"source": "agent", "message": event.data["message"].get("text", "")}
            step |= {"model_name": event.data["model"], "metrics": _metrics(Usage(**event.data["usage"]))}
            yield step | _calls(calls, children)
        elif events.CALLS_PLANNED.matches(event):
            yield step | {"source": "agent", "message": ""} | _calls(calls, children)
        elif events.ANSWER_PROPOSED.matches(event) and not has_replied:  # a pipeline's answer is no model's reply
            yield step | {"source": "agent", "message": event.data["answer"]}
        if event.type in (events.MODEL_REPLIED.name, events.CALLS_PLANNED.name, events.STAGE_STARTED.name):
            has_replied = event.type == events.MODEL_REPLIED.name


def _calls(calls: Sequence[CallRecord], children: Mapping[str, str]) -> Json:
    if not calls:
        return {}
    results = []
    for call in (call for call in calls if call.outcome):
        result: Json = {"source_call_id": call.id, "content": call.text if call.data is None else as_text(call.data)}
        if call.key in children:
            result["subagent_trajectory_ref"] = [{"trajectory_id": children[call.key]}]
        results.append(result)
    return {
        "tool_calls": [{"tool_call_id": c.id, "function_name": c.tool, "arguments": c.arguments} for c in calls],
        "observation": {"results": results},
        "extra": {
            "failed": [call.id for call in calls if call.outcome not in (Outcome.OK, Outcome.REJECTED)],
            "not_run": [call.id for call in calls if not call.started],
        },
    }


def _metrics(usage: Usage) -> Json:
    tokens = {"prompt": usage.input_tokens, "completion": usage.output_tokens, "cached": usage.cached_tokens}
    cost = {} if usage.cost is None else {"cost_usd": usage.cost}
    return {f"{kind}_tokens": count for kind, count in tokens.items()} | cost
