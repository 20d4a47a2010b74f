"""Tells the agent the date, git's state and the project's own instructions."""

from datetime import date
from pathlib import Path, PureWindowsPath

from pydantic import Field, field_validator

from harness_host import PATH_LIMITS, ContextProvider, Key, Options, Session, hookimpl, in_thread
from harness_plugin_project.instructions import Instructions

_NAMES_LISTED = 30
_INSTRUCTIONS = Key[Instructions]("project.instructions")
_GIT_STATE = Key[tuple[int, str]]("project.git")  # with the turn in which it was read


class Settings(Options):
    """The `[plugins.project]` table."""

    instruction_files: list[str] = Field(
        default=["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"],
        description="In each folder, the first of these that exists is read.",
    )
    git: bool = Field(default=True, description="Give the branch, the last commit and the uncommitted files.")

    @field_validator("instruction_files")
    @classmethod
    def _are_relative(cls, names: list[str]) -> list[str]:
        for name in names:
            path = PureWindowsPath(name)  # it knows both separators
            if path.anchor or not path.parts or "**" in name:
                raise ValueError(f"{name!r} must be a file's path from a folder of the project, such as AGENTS.md")
        return names


class Project(ContextProvider):
    """Puts the instructions down to the workspace in the system prompt, and the rest in notes."""

    name, priority = "project", -10

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def open(self, session: Session) -> None:
        if session.workspace:
            session.local[_INSTRUCTIONS] = Instructions(session, session.workspace, self._settings.instruction_files)

    def instructions(self, session: Session) -> str | None:
        return files.from_root_down() if (files := session.local.get(_INSTRUCTIONS)) else None

    async def note(self, session: Session) -> dict[str, str]:
        files = session.local.get(_INSTRUCTIONS)
        notes = files.of_touched_folders() if files else {}
        if not session.lean:  # a small model would take this note for its task
            return {"state": f"Today is {date.today()}.{await self._git_state(session)}", **notes}
        if files and not session.state.stage.steps and "read_file" in session.tools:
            return {"files": await in_thread(_top_level, session, files.workspace), **notes}
        return notes

    async def _git_state(self, session: Session) -> str:
        """Read once a turn: the agent knows of its own changes."""
        files = session.local.get(_INSTRUCTIONS)
        if session.parent or not (files and files.repository and self._settings.git):
            return ""
        turn, state = session.local.get(_GIT_STATE, (0, ""))
        if turn != session.state.turn:
            from harness_plugin_project.git import state_of

            state = await in_thread(state_of, files.workspace)
            session.local[_GIT_STATE] = session.state.turn, state
        return state and f"\n{state}"


def _top_level(session: Session, workspace: Path) -> str:
    """A small model makes up paths unless it is shown some."""
    limits = session.service(PATH_LIMITS)
    entries = sorted(each for each in workspace.iterdir() if each.name[0] not in "._")
    shown = [each for each in entries if not (limits and limits.denies("read", each.name))]
    names = [f"{each.name}/" if each.is_dir() else each.name for each in shown[:_NAMES_LISTED]]
    return f"Paths in the workspace: {', '.join(names)}{', ...' if len(shown) > len(names) else ''}" if names else ""


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Project(settings)]
