"""Background agents: child sessions that the model can start, list, wait for, continue and cancel."""

from collections.abc import Awaitable, Callable, Iterable

from harness_host import ContextProvider, Middleware, OrchestrationResult, Rule, Session, Tool, counted, hookimpl
from harness_plugin_subagents import files
from harness_plugin_subagents.reports import background_agents, has_ended, is_over, send_news, untold
from harness_plugin_subagents.roster import Roster
from harness_plugin_subagents.settings import Profile, Settings
from harness_plugin_subagents.tools import StartAgent, manage_agents

__all__ = ["Profile", "Settings"]


class Subagents(ContextProvider):
    """Offers the two tools, lists the agents that files define, and passes on the children's answers."""

    name = "subagents"

    def __init__(self, settings: Settings) -> None:
        self._roster = Roster(settings)
        self._has_named = bool(settings.agents)
        self._tools = [StartAgent(self._roster), manage_agents]

    def before_answer(self, session: Session) -> None:
        send_news(session)

    def tools(self, session: Session) -> Iterable[Tool]:
        may_spawn = len(session.lineage) <= session.limits.child_depth
        # A small model gets the tools only for agents that the user has named.
        in_settings = self._has_named if session.lean else self._roster.agents
        return self._tools if may_spawn and (in_settings or files.are_defined(session)) else ()

    def rules(self, session: Session) -> Iterable[Rule]:
        if not session.parent:
            self._roster.check(session)  # the first moment at which the parent's tools are known
        return [background_agents] if StartAgent.name in session.tools else ()

    async def note(self, session: Session) -> str | None:
        # News goes as a message: unlike a note, that is never repeated and outlasts a compaction.
        send_news(session)
        if StartAgent.name not in session.tools:
            return None
        was_told = f"{self.name}:" in session.state.conversation.notes
        return await files.listing(session) or ("The agents listed earlier are gone." if was_told else None)

    def status(self, session: Session) -> str | None:
        running = sum(not has_ended(report) for report in session.state.children.values())
        return f"{counted(running, 'agent')} running" if running else None


class Resumer(Middleware):
    """Takes up the children of a turn that is resumed."""

    name = "subagents"

    def __init__(self, settings: Settings) -> None:
        self._roster = Roster(settings)

    async def run(
        self, session: Session, call_next: Callable[[], Awaitable[OrchestrationResult]]
    ) -> OrchestrationResult:
        for report in untold(session) if session.state.children else ():
            if not is_over(report, session):
                agent, timeout = self._roster.build(report["agent"], session), self._roster.timeout(report["agent"])
                await session.spawn(agent, report["task"], key=report["key"], id=report["session"], timeout=timeout)
        return await call_next()


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Subagents(settings)]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Resumer(settings)]
