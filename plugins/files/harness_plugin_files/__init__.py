"""Tools that read, search and change the workspace's files, and the stores beneath them."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from harness_host import (
    FILES,
    Flag,
    Options,
    Service,
    Session,
    SetupError,
    Tool,
    hookimpl,
)
from harness_plugin_files.disk import LARGEST_FILE, DiskFiles
from harness_plugin_files.in_memory import MemoryFiles
from harness_plugin_files.listing import list_files
from harness_plugin_files.reading import read_file
from harness_plugin_files.searching import search_files
from harness_plugin_files.writing import delete_file, edit_file, write_file

__all__ = ["DiskFiles", "MemoryFiles"]


class Settings(Options):
    """The table `[plugins.files]`."""

    roots: Annotated[list[Path], Flag("--root", "DIR")] = Field(
        default=[], description="A further folder that the file tools may use."
    )
    max_file_bytes: int = Field(
        default=LARGEST_FILE, ge=1, description="The largest file that is changed, or read whole."
    )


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
    return [Service(FILES, lambda session: _workspace_files(session, settings))]


@hookimpl
def harness_tools() -> list[Tool]:
    return [read_file, write_file, edit_file, delete_file, list_files, search_files]
