"""The two tools. They touch only the session; what a child then does is checked call by call."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any, Literal

from pydantic import Field

from harness_host import Session, Tool, ToolError, ToolResult, shorten, suggest, tool
from harness_plugin_subagents.files import known_name
from harness_plugin_subagents.reports import (
    STARTED,
    Report,
    Started,
    described,
    has_ended,
    heading,
    is_over,
    mark_told,
    ours,
    short_id,
    untold,
)
from harness_plugin_subagents.roster import Roster
from harness_plugin_subagents.settings import GENERAL


class StartAgent(Tool):
    """Starts a background agent, or gives one that has ended a new task."""

    name, effects = "start_agent", ()

    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.description = (
            "Give a self-contained task to a background agent, which cannot see this conversation. "
            "With id, continue an agent that has ended."
        )
        self.input_schema = {"task": str, "id": str | None, "agent": str | None}  # a file may name one at any time
        if roster.agents.keys() - {GENERAL}:
            lines = (f"\n- {name}: {each.description}".removesuffix(": ") for name, each in roster.agents.items())
            self.description += f" The agents:{''.join(lines)}"

    async def execute(self, session: Session, task: str, agent: str | None = None, id: str | None = None) -> ToolResult:
        key, roster = session.call.key, self._roster
        if not task.strip():
            raise ToolError("The task is empty. Say what the agent is to do, with all that it needs to know.")
        earlier = _find(session, id) if id else None
        if earlier and earlier["key"] != key and not is_over(earlier, session):
            raise ToolError(f"Agent {short_id(earlier)} has not ended. Wait for it, or cancel it.")
        offered = roster.offered(session)
        name = earlier["agent"] if earlier else known_name(agent or GENERAL, offered, session)
        if name not in offered:
            raise ToolError(f"There is no agent {name!r}. {suggest(name, offered)}")
        # An answer that the model has not seen would be lost under the new turn's.
        unseen = [each for each in untold(session) if earlier and each["key"] == earlier["key"] != key]
        child = await session.spawn(
            roster.build(name, session), task, id=earlier["session"] if earlier else None, timeout=roster.timeout(name)
        )
        session.append(STARTED, Started(key=key))
        started = f"Started agent {short_id(child.report)}. You will get its answer when it ends."
        return ToolResult(data=_facts(child.report), text="\n\n".join([*map(described, unseen), started]))


@tool(effects=[])
async def manage_agents(
    session: Session,
    action: Literal["list", "wait", "cancel"],
    id: str | None = None,
    seconds: Annotated[float, Field(ge=0)] | None = None,
) -> ToolResult:
    """List background agents, wait for their answers (at most seconds), or cancel them. Without id: all."""
    if action == "list":
        reports = [_find(session, id)] if id else list(ours(session).values())
        lines = (f"{heading(each)} Task: {shorten(each['task'], 80)}" for each in reports)
        return ToolResult(data=[_facts(each) for each in reports], text="\n".join(lines) or "There are no agents.")
    reports = [_find(session, id)] if id else untold(session)
    children = [child for each in reports if (child := session.child(each["session"]))]
    with suppress(TimeoutError), session.off_the_clock():
        async with asyncio.timeout(seconds if action == "wait" else None):
            for child in children:
                await (child.wait() if action == "wait" else child.cancel())
    reports = [session.state.children.get(each["session"], each) for each in reports]
    for report in filter(has_ended, reports):
        mark_told(session, report, session.call.id)
    text = "\n\n".join(map(described, reports)) or "No agent is running, and you have seen every answer."
    return ToolResult(data=[_facts(each) for each in reports], text=text)


def _find(session: Session, id: str) -> Report:
    known = ours(session)
    if not (report := known.get(id.strip().rpartition(".")[2])):
        raise ToolError(f"No agent has the id {id!r}. {suggest(id, known)} To start a new one, give no id.")
    return report


def _facts(report: Report) -> dict[str, Any]:
    names = ("agent", "status", "reason", "answer", "error")
    return {"id": short_id(report), **{name: report[name] for name in names if report.get(name) is not None}}
