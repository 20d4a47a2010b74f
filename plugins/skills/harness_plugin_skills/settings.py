"""The settings, and the places that they lead to."""

import sys
from functools import lru_cache
from pathlib import Path
from typing import Annotated

from pydantic import Field

from harness_host import Flag, HostView, Options, SetupError
from harness_host.skills import SHIPPED, Place

WORKSPACE_FOLDERS = ("skills", ".agents/skills", ".claude/skills")
DOT_FOLDERS = (".agents", ".claude")  # in the workspace and in the user's home, each with commands/ and agents/


class Settings(Options):
    """The `[plugins.skills]` table."""

    directories: Annotated[list[Path], Flag("--skills", "DIR")] = Field(
        default=[], description="A folder of skills, which comes before all others."
    )
    catalog_characters: int | None = Field(
        default=None,
        ge=0,
        description="Room for the list of skills; by default 2% of the window, from 1,000 to 16,000.",
    )
    shipped: bool = Field(default=True, description="Offer the skills that come with the host.")


def places(settings: Settings, host: HostView, workspace: Path | None, *, lean: bool = False) -> list[Place]:
    """Where to look, in order. Without a workspace, only where the caller or a plugin of ours says."""
    named = [(workspace or Path.cwd()) / folder.expanduser() for folder in settings.directories]
    for folder in named:
        if folder.is_file():
            raise SetupError(f"--skills takes a folder, and {folder} is a file. Name {folder.parent} instead.")
    found = [Place(folder) for folder in named]
    if workspace:
        within = None if host.trust(workspace).covers_workspace() else workspace
        found += _usual_places(workspace, within, Path.home(), host.home)
        found += (Place(root, holds="plugin") for root in host.collect("skills_plugin_directories"))
    # Installed files seldom change, and watching them would cost every run the import of watchdog.
    installed = [
        Place(folder, watched=not folder.is_relative_to(sys.prefix), label=folder.parent.name)
        for folder in host.collect("harness_skill_directories")
    ]
    if workspace and settings.shipped:
        installed.append(Place(SHIPPED, watched=False, replaceable=True))
    if not lean:  # a list of skills that nobody chose for the task distracts a small model from it
        found += installed
    # A folder that is both the user's and the workspace's is scanned once, as the user's.
    unbounded = {place.path for place in found if not place.within}
    first: dict[Path, Place] = {}
    for place in found:
        first.setdefault(place.path, place._replace(within=None) if place.within and place.path in unbounded else place)
    return list(first.values())


@lru_cache(maxsize=16)  # every session asks, and paths are slow to make and to hash
def _usual_places(workspace: Path, within: Path | None, user_home: Path, harness_home: Path) -> tuple[Place, ...]:
    found = [Place(workspace / folder, within, label="project") for folder in WORKSPACE_FOLDERS]
    found += (each for top in DOT_FOLDERS for each in _commands_and_agents(workspace / top, "project", within))
    for top in (user_home / ".agents", harness_home, user_home / ".claude"):
        found += [Place(top / "skills", label="user"), *_commands_and_agents(top, "user")]
    return tuple(found)


def _commands_and_agents(top: Path, label: str, within: Path | None = None) -> list[Place]:
    return [
        Place(top / "commands", within, holds="command", label=label),
        Place(top / "agents", within, holds="agent", label=label),
    ]
