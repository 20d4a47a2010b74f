"""`harness memory`."""

import click

from harness_host.cli import Launch, json_option, place_options, print_json, print_table
from harness_plugin_memory.notebook import session_folder, workspace_folder
from harness_plugin_memory.store import NoteFiles


@click.command()
@click.argument("session", required=False)
@json_option
@place_options
def memory(launch: Launch, session: str | None, as_json: bool) -> None:
    """List the files that hold this workspace's notes, and a session's."""
    store, folders = NoteFiles(launch.host.home / "memory"), {"workspace": workspace_folder(launch.workspace)}
    if session:
        folders["session"] = session_folder(session, launch.sessions.result(session).state.header["uid"])
    files = [(scope, store.root / name) for scope, folder in folders.items() for name in store.walk(folder)]
    rows = [{"scope": scope, "bytes": file.stat().st_size, "path": str(file)} for scope, file in files]
    if as_json:
        return print_json(rows)
    empty = "There are no notes." if session else "The workspace has no notes. Name a session to list its own."
    return print_table(["scope", "bytes", "path"], ([*row.values()] for row in rows), empty=empty)
