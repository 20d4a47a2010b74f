"""Tools that read, search and change the workspace's files, and the stores beneath them."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from harness_host import (
    Command,
    ContextProvider,
    Event,
    Flag,
    Host,
    Observer,
    Options,
    Service,
    Session,
    SetupError,
    Tool,
    hookimpl,
)
from harness_plugin_files.backups import Backups, discard
from harness_plugin_files.disk import LARGEST_FILE, DiskFiles
from harness_plugin_files.in_memory import MemoryFiles
from harness_plugin_files.reading import read_file
from harness_plugin_files.searching import list_files, search_files
from harness_plugin_files.undo import undo_last_turn
from harness_plugin_files.writing import delete_file, edit_file, write_file

__all__ = ["DiskFiles", "MemoryFiles"]


class Settings(Options):
    roots: Annotated[list[Path], Flag("--root", "DIR")] = Field(
        default=[], description="A further folder that the file tools may use."
    )
    max_file_bytes: int = Field(default=LARGEST_FILE, ge=1, description="The largest file that is read or written.")
    backup_days: float = Field(default=30, gt=0, description="Days that a session's replaced files are kept.")


class Undo(ContextProvider):
    name = "files"

    def commands(self, session: Session) -> list[Command]:
        undo = Command("undo", "Take back the last turn's file-tool edits.", lambda session, _: undo_last_turn(session))
        return [undo] if session.files else []


def _workspace_files(session: Session, settings: Settings) -> DiskFiles | None:
    if not session.workspace:
        return None
    roots = [(session.workspace / root.expanduser()).resolve() for root in settings.roots]
    for root in roots:
        if not root.is_dir():
            raise SetupError(f"The root {root} is not a folder. Create it, or take it out of plugins.files.roots.")
    # An agent that could write its own journal or grants would answer its own requests.
    private = session.private_paths
    return DiskFiles(
        session.workspace, roots=roots, readable=session.readable, private=private, max_bytes=settings.max_file_bytes
    )


@hookimpl
def harness_services(settings: Settings) -> list[Service]:
    return [
        Service("files", lambda session: _workspace_files(session, settings)),
        Service("file_backups", lambda session: Backups(session, settings.backup_days)),
    ]


@hookimpl
def harness_tools() -> list[Tool]:
    return [read_file, write_file, edit_file, delete_file, list_files, search_files]


@hookimpl
def harness_context_providers() -> list[ContextProvider]:
    return [Undo()]


@hookimpl
def harness_observers(host: Host) -> list[Observer]:
    def tidy(event: Event) -> None:
        if event.type == "session_deleted":
            discard(host.home, event.data["uid"])

    return [Observer("file_backups", tidy)]
