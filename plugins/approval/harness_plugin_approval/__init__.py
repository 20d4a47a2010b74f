"""Asks a human before an agent acts, remembers the answers, and enforces `--allow` and `--deny`."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator, Field

from harness_host import (
    PATH_LIMITS,
    Command,
    ContextProvider,
    Diagnostic,
    Event,
    Flag,
    Host,
    Middleware,
    Observer,
    Options,
    Rule,
    RuleSource,
    Service,
    Session,
    SetupError,
    Tool,
    ToolError,
    hookimpl,
    tool,
)
from harness_plugin_approval.asking import FROM_WORKSPACE, Approval
from harness_plugin_approval.claude import ClaudeSettings
from harness_plugin_approval.denying import DeniedPaths, Deny
from harness_plugin_approval.grants import REVOKED, Grant, Revoked, WorkspaceGrants, in_session
from harness_plugin_approval.levels import Levels
from harness_plugin_approval.needs import CLAUDE_SETTINGS
from harness_plugin_approval.patterns import SECRET, Pattern
from harness_plugin_approval.validation import CoversCheck, NameCheck, checked_rule
from harness_plugin_approval.withholding import SecretsStayInFiles, Withholding

RuleText = Annotated[str, AfterValidator(checked_rule)]


class Settings(Options):
    """The table `[plugins.approval]`."""

    yes: Annotated[bool, Flag("--yes")] = Field(
        default=False, description="Approve ordinary tool effects without asking."
    )
    accept_edits: Annotated[bool, Flag("--accept-edits")] = Field(
        default=False, description="Approve edits that can be undone without asking, and ask about the rest."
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
    """Gives an agent the rule that asks a human, and the commands `/approval` and `/grants`."""

    name, guards = "approval", True

    def __init__(self, settings: Settings, claude: ClaudeSettings) -> None:
        self._levels = Levels("yes" if settings.yes else "edits" if settings.accept_edits else "ask")
        self._rule, self._claude = Approval(self._levels, _parsed(settings.allow)), claude

    def open(self, session: Session) -> None:
        if session.workspace and FROM_WORKSPACE not in session.root.local:
            session.root.local[FROM_WORKSPACE] = self._claude.read(session.workspace).rules["allow"]

    def rules(self, session: Session) -> Iterable[Rule]:
        return [self._rule]

    def commands(self, session: Session) -> Iterable[Command]:
        grants = Command("grants", "List what is not asked about again, or revoke it.", _grants, hint="[revoke ID]")
        return [self._levels.command, grants]

    def status(self, session: Session) -> str | None:
        level = self._levels.of(session)
        return None if level == "ask" else f"approval: {level}"


def _parsed(rules: Iterable[str]) -> list[Pattern]:
    return [Pattern.parse(text) for text in rules]


async def _grants(session: Session, text: str) -> str:
    kept = WorkspaceGrants(session.host.home, session.workspace)
    grants = [*kept.all(), *in_session(session.state)]
    match text.split():
        case []:
            return "\n".join(f"{each.id}  {each.scope:9}  {each}" for each in grants) or "There are no grants."
        case ["revoke", id] if any(each.id == id for each in grants):
            if not kept.revoke(id):
                session.append(REVOKED, Revoked(id=id))
                await session.commit()
            return "Revoked."
    raise SetupError("Use /grants, or /grants revoke ID with an id from that list.")


@hookimpl
def harness_context_providers(settings: Settings, host: Host) -> list[ContextProvider]:
    return [Approvals(settings, ClaudeSettings(host))]


@hookimpl
def harness_middleware(settings: Settings, host: Host) -> list[Middleware]:
    allowed, denied = _parsed(settings.allow), _parsed(settings.deny)
    withholding = Withholding(host, shows_passwords=SECRET in settings.allow)
    return [withholding, CoversCheck(), *([NameCheck(allowed, denied)] if allowed or denied else [])]


@hookimpl
def harness_tools() -> list[Tool]:
    return [ask_user]


@hookimpl
def harness_verifier_rules(settings: Settings) -> list[Rule]:
    return [SecretsStayInFiles(), *([Deny(_parsed(settings.deny))] if settings.deny else [])]


@hookimpl
def harness_rule_sources(host: Host) -> list[RuleSource]:
    return [RuleSource("claude_settings", ClaudeSettings(host).rules)]


@hookimpl
def harness_trusted_files() -> list[str]:
    return list(CLAUDE_SETTINGS)


@hookimpl
def harness_diagnostics(host: Host) -> list[Diagnostic]:
    return [Diagnostic("Claude settings", ClaudeSettings(host).examine)]


@hookimpl
def harness_services(settings: Settings, host: Host) -> list[Service]:
    def create(session: Session) -> DeniedPaths | None:
        patterns = _parsed(settings.deny)
        if session.workspace:
            patterns += ClaudeSettings(host).read(session.workspace).rules["deny"]
        return DeniedPaths(patterns, session.workspace) or None

    return [Service(PATH_LIMITS, create)]


@hookimpl
def harness_observers(host: Host) -> list[Observer]:
    def keep(event: Event) -> None:
        if event.type == "decision" and (grant := Grant.of(event)) and grant.scope == "workspace":
            WorkspaceGrants(host.home, event.data["request"]["workspace"]).add(grant)

    return [Observer("grants", keep)]
