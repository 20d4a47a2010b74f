"""Tells the agent the date, git's state and the project's own instructions."""

from datetime import date

from pydantic import Field

from harness_host import ContextProvider, Key, Options, Session, hookimpl, in_thread
from harness_plugin_project.instructions import Instructions

_INSTRUCTIONS = Key[Instructions]("project.instructions")
_GIT_STATE = Key[tuple[int, str]]("project.git")  # with the turn in which it was read


class Settings(Options):
    """The `[plugins.project]` table."""

    instruction_files: list[str] = Field(
        default=["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md"],
        description="In each folder, the first of these that exists is read.",
    )
    git: bool = Field(default=True, description="Give the branch, the last commit and the uncommitted files.")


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
        if session.lean:  # a small model takes a note for its task
            return notes
        return {"state": f"Today is {date.today()}.{await self._git_state(session)}", **notes}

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


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Project(settings)]
