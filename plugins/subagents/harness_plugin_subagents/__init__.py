"""Background agents: child sessions that the model can start, list, wait for, continue and cancel."""

from collections.abc import Awaitable, Callable, Iterable

from harness_host import ContextProvider, Middleware, OrchestrationResult, Rule, Session, Tool, hookimpl
from harness_plugin_subagents.reports import background_agents, has_ended, send_news, untold
from harness_plugin_subagents.roster import Roster
from harness_plugin_subagents.settings import Profile, Settings
from harness_plugin_subagents.tools import StartAgent, manage_agents

__all__ = ["Profile", "Settings"]


class Subagents(ContextProvider):
    name = "subagents"

    def __init__(self, settings: Settings) -> None:
        self._roster = Roster(settings)
        self._tools = [StartAgent(self._roster), manage_agents]
        self._asked_for = bool(settings.agents)

    def open(self, session: Session) -> None:
        session.children.after_join.append(send_news)

    def tools(self, session: Session) -> Iterable[Tool]:
        has_room = self._asked_for or not session.lean
        may_spawn = len(session.lineage) <= session.limits.child_depth
        return self._tools if self._roster.agents and has_room and may_spawn else ()

    def rules(self, session: Session) -> Iterable[Rule]:
        if not session.parent:
            self._roster.check(session)  # the first moment at which the parent's tools are known
        return [background_agents] if StartAgent.name in session.tools else ()

    def note(self, session: Session) -> str | None:
        # News goes as a message: unlike a note, that is never repeated and outlasts a compaction.
        send_news(session)
        return None

    def status(self, session: Session) -> str | None:
        running = sum(1 for _ in session.children.unfinished())
        return f"{running} agent{'s' * (running > 1)} running" if running else None


class Resumer(Middleware):
    """Takes up the children of a turn that is resumed."""

    name = "subagents"

    def __init__(self, settings: Settings) -> None:
        self._roster = Roster(settings)

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        for report in untold(session) if session.state.children else ():
            if not has_ended(report):
                agent, timeout = self._roster.build(report["agent"], session), self._roster.timeout(report["agent"])
                await session.spawn(agent, report["task"], key=report["key"], id=report["session"], timeout=timeout)
        return await call_next()


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Subagents(settings)]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Resumer(settings)]
