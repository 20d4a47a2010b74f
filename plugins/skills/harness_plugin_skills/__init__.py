"""Agent Skills and slash commands for the agent, reloaded while it runs."""

# mypy: disable-error-code="empty-body"
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from harness_host import ContextProvider, Diagnostic, HostView, Pass, Service, Verdict, Warn, hookimpl, hookspec
from harness_host.skills import CATALOG, scan
from harness_plugin_skills.provider import Skills
from harness_plugin_skills.settings import DOT_FOLDERS, WORKSPACE_FOLDERS, Settings, places

__all__ = ["Hooks", "Settings", "Skills"]


class Hooks:
    """The hooks that other plugins may implement."""

    @hookspec
    def skills_plugin_directories(self, settings: Any, host: HostView) -> Iterable[Path]:
        """Root folders of Claude Code plugins. Each may hold `skills/`, `commands/`, `agents/` and a manifest.

        It is called once. All are scanned when a session with a workspace opens, and rank below the user's own.
        """


@hookimpl
def harness_hookspecs() -> list[type]:
    return [Hooks]


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Skills(settings)]


@hookimpl
def harness_services() -> list[Service]:
    return [Service(CATALOG, lambda session: session.local.get(CATALOG))]


@hookimpl
def harness_trusted_files() -> list[str]:
    # `**` does not follow a link, and `*` does.
    skills = [
        f"{folder}/{below}/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]" for folder in WORKSPACE_FOLDERS for below in ("*", "**")
    ]
    tops = [*DOT_FOLDERS, *(f"{folder}/**" for folder in WORKSPACE_FOLDERS)]
    return [*skills, *(f"{top}/{kind}/**/*.[Mm][Dd]" for top in tops for kind in ("commands", "agents"))]


@hookimpl
def harness_diagnostics(settings: Settings, host: HostView) -> list[Diagnostic]:
    def check(workspace: Path) -> Verdict:
        from harness_plugin_skills.unsupported import findings

        found = scan(places(settings, host, workspace), host.settings.limits.skill_bytes)
        loaded, problems = f"{len(found.skills) + len(found.agents)} loaded", [*findings(found, host, workspace)]
        if faults := sum(each.is_fault for each in found.skipped):
            return Warn(" ".join([f"{loaded}, {faults} skipped. `harness skills` gives the causes.", *problems]))
        return Warn(" ".join([f"{loaded}.", *problems])) if problems else Pass(loaded)

    return [Diagnostic("skills", check)]
