"""Agent Skills for the agent, reloaded while it runs."""

from pathlib import Path

from harness_host import ContextProvider, Diagnostic, Host, Pass, Verdict, Warn, hookimpl
from harness_host.skills import scan
from harness_plugin_skills.provider import Skills
from harness_plugin_skills.settings import WORKSPACE_FOLDERS, Settings, places

__all__ = ["Settings", "Skills"]


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Skills(settings)]


@hookimpl
def harness_trusted_files() -> list[str]:
    # `**` does not follow a link, and `*` does.
    return [f"{folder}/{below}/[Ss][Kk][Ii][Ll][Ll].[Mm][Dd]" for folder in WORKSPACE_FOLDERS for below in ("*", "**")]


@hookimpl
def harness_diagnostics(settings: Settings, host: Host) -> list[Diagnostic]:
    def check(workspace: Path) -> Verdict:
        found = scan(places(settings, host, workspace), host.settings.limits.skill_bytes)
        if faults := sum(each.is_fault for each in found.skipped):
            return Warn(f"{len(found.skills)} loaded, {faults} skipped. `harness skills` gives the causes.")
        return Pass(f"{len(found.skills)} loaded")

    return [Diagnostic("skills", check)]
