"""Notes that an agent keeps in plain files, outside the workspace."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from pydantic import Field

from harness_host import (
    Command,
    ContextProvider,
    Event,
    HostView,
    Observer,
    Options,
    Service,
    Session,
    Tool,
    events,
    hookimpl,
    in_thread,
)
from harness_plugin_memory.notebook import Notebook, session_folder
from harness_plugin_memory.store import NoteFiles
from harness_plugin_memory.tool import INDEX, Memory


class Settings(Options):
    """The `[plugins.memory]` table."""

    workspace: bool = Field(default=False, description="Also keep notes that all sessions of a workspace share.")
    max_bytes: int = Field(default=1_000_000, ge=1, description="The quota of a session, and that of a workspace.")
    max_files: int = Field(default=50, ge=1, description="Notes in a session, and in a workspace.")


class Index(ContextProvider):
    """Offers the tool, and tells the model which notes it has."""

    name = "memory"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._tool = Memory(self._notebook, settings.workspace)

    def _notebook(self, session: Session) -> Notebook:
        return Notebook.of(session, self._settings.workspace, self._settings.max_bytes, self._settings.max_files)

    def tools(self, session: Session) -> Iterable[Tool]:
        return [] if session.service("memory") is None else [self._tool]

    async def note(self, session: Session) -> str | None:
        """Read once in a turn and after each change, so that a step costs no disk."""
        if session.tools.get(self._tool.name) is not self._tool:
            return None
        root = session.root
        turn, index = root.local.get(INDEX, (None, ""))
        if turn != root.state.turn:
            notebook = self._notebook(session)
            index = "" if notebook.is_surely_empty() else await in_thread(notebook.index)
            root.local[INDEX] = root.state.turn, index
        if index:
            return f"Your memory:\n{index}"
        return "Your memory is empty." if f"{self.name}:" in session.state.conversation.notes else None

    def commands(self, session: Session) -> Iterable[Command]:
        async def show(session: Session, text: str) -> str:
            notebook = self._notebook(session)
            return "\n".join([await in_thread(notebook.index) or "Memory is empty.", *notebook.places()])

        usable = session.service("memory") is not None
        return [Command("memory", "List the agent's notes, and say where they are kept.", show)] if usable else []


@hookimpl
def harness_services() -> list[Service]:
    """An agent without a workspace keeps nothing on the machine."""
    return [Service("memory", lambda session: session.workspace and NoteFiles(session.host.home / "memory"))]


@hookimpl
def harness_context_providers(settings: Settings) -> list[ContextProvider]:
    return [Index(settings)]


@hookimpl
def harness_observers(host: HostView) -> list[Observer]:
    def folder_of(session: str, uid: str) -> Path:
        return host.home / "memory" / session_folder(session, uid)

    def follow_the_session(event: Event) -> None:
        if events.SESSION_DELETED.matches(event) and (own := folder_of(event.session, event.data["uid"])).is_dir():
            shutil.rmtree(own)
        elif events.SESSION_FORKED.matches(event):
            original = folder_of(event.data["source"], event.data["source_uid"])
            if original.is_dir():
                shutil.copytree(original, folder_of(event.session, event.data["uid"]), symlinks=True)

    return [Observer("memory", follow_the_session)]
