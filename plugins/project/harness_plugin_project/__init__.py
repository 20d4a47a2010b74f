"""Tells the agent the date, git's state and the project's own instructions."""

from datetime import date

from pydantic import Field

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
        if session.lean:  # a small model takes most notes for its task, and makes up paths unless it is shown some
            return (
                {"files": await in_thread(_top_level, session), **notes} if files and _is_starting(session) else notes
            )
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


def _is_starting(session: Session) -> bool:
    return not session.state.stage.steps and "read_file" in session.tools


def _top_level(session: Session) -> str:
    limits, folder = session.service(PATH_LIMITS), session.workspace
    entries = sorted(each for each in folder.iterdir() if each.name[0] not in "._") if folder else []
    shown = [each for each in entries if not (limits and limits.denies("read", each.name))]
    names = [f"{each.name}/" if each.is_dir() else each.name for each in shown[:_NAMES_LISTED]]
    return f"Paths in the workspace: {', '.join(names)}{', ...' if len(shown) > len(names) else ''}" if names else ""


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Project(settings)]
