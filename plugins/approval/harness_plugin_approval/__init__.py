"""Asks a human before an agent acts, remembers the answers, and enforces `--allow` and `--deny`."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, Field

from harness_host import (
    PATH_LIMITS,
    Command,
    ContextProvider,
    Event,
    Flag,
    Host,
    Middleware,
    Observer,
    Options,
    Rule,
    Service,
    Session,
    SetupError,
    Tool,
    ToolError,
    hookimpl,
    tool,
)
from harness_plugin_approval.asking import Approval
from harness_plugin_approval.denying import Deny
from harness_plugin_approval.grants import REVOKED, Grant, WorkspaceGrants, in_session
from harness_plugin_approval.patterns import Pattern, check_spelling

RuleText = Annotated[str, AfterValidator(lambda text: str(Pattern.parse(text)))]


class Settings(Options):
    yes: Annotated[bool, Flag("--yes")] = Field(
        default=False, description="Approve ordinary tool effects without asking."
    )
    allow: Annotated[list[RuleText], Flag("--allow", "RULE")] = Field(
        default=[], description="Never ask about this: a tool, as in write_file or 'shell(git status*)', or network."
    )
    deny: Annotated[list[RuleText], Flag("--deny", "RULE")] = Field(
        default=[], description="Always refuse this: a tool or an effect, as in delete_file or 'write(docs/*)'."
    )


@tool(effects=[], lean=False)
async def ask_user(question: str, session: Session) -> str:
    """Ask the user something that you cannot find out yourself."""
    if not question.strip():
        raise ToolError("The question is empty.")
    decision = await session.ask(question)
    if not decision.approved:
        return f"There is no answer, so use your own judgement. {decision.note}".strip()
    return decision.note or "The user agreed, and said no more."


class Approvals(ContextProvider):
    name, guards = "approval", True

    def __init__(self, settings: Settings) -> None:
        self._rule = Approval(settings.yes, [Pattern.parse(text) for text in settings.allow])

    def rules(self, session: Session) -> Iterable[Rule]:
        return [self._rule]

    def commands(self, session: Session) -> Iterable[Command]:
        return [Command("grants", "List what is not asked about again, or revoke it.", _grants, hint="[revoke ID]")]


class Spelling(Middleware):
    """Middleware, so that the rules of a run without the provider are checked too."""

    name = "approval"

    def __init__(self, rules: Iterable[str]) -> None:
        self._patterns = [Pattern.parse(text) for text in rules]

    def open(self, session: Session) -> None:
        if not session.parent:
            tools = {name for each in session.agents for name in each.tools}
            check_spelling(self._patterns, tools | {*session.host.tools})


async def _grants(session: Session, text: str) -> str:
    kept = WorkspaceGrants(session.host.home, session.workspace)
    grants = [*kept.all(), *in_session(session.state)]
    match text.split():
        case []:
            return "\n".join(f"{each.id}  {each.scope:9}  {each}" for each in grants) or "There are no grants."
        case ["revoke", id] if any(each.id == id for each in grants):
            if not kept.revoke(id):
                session.append(REVOKED, {"id": id})
                await session.commit()
            return "Revoked."
    raise SetupError("Use /grants, or /grants revoke ID with an id from that list.")


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Approvals(settings)]


@hookimpl
def harness_middleware(settings: Settings) -> list[Middleware]:
    return [Spelling(rules)] if (rules := settings.allow + settings.deny) else []


@hookimpl
def harness_tools() -> list[Tool]:
    return [ask_user]


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    return [Deny(settings.deny)] if settings.deny else []


@hookimpl
def harness_services(settings: Settings) -> list[Service]:
    """For a tool that reads files which its call does not name, as a search does."""
    return [Service(PATH_LIMITS, Deny(settings.deny).limits)] if settings.deny else []


@hookimpl
def harness_observers(host: Host) -> list[Observer]:
    def keep(event: Event) -> None:
        if event.type == "decision" and (grant := Grant.of(event)) and grant.scope == "workspace":
            WorkspaceGrants(host.home, event.data["request"]["workspace"]).add(grant)

    return [Observer("grants", keep)]
