"""`harness grants`."""

import time

import click

from harness_host import Event, SetupError, run_sync
from harness_host.cli import Launch, json_option, place_options, print_json, print_table, say
from harness_plugin_approval.grants import REVOKED, WorkspaceGrants, in_session


@click.command()
@click.argument("action", type=click.Choice(["list", "revoke"], False), default="list")
@click.argument("id", required=False)
@click.option("--session", metavar="NAME", help="Include this session's own grants.")
@json_option
@place_options
def grants(launch: Launch, action: str, id: str | None, session: str | None, as_json: bool) -> None:
    """List what is not asked about again in this workspace, or revoke it."""
    kept = WorkspaceGrants(launch.host.home, launch.workspace)
    found = kept.all() + (in_session(launch.sessions.result(session).state) if session else [])
    if action == "list":
        if as_json:
            return print_json([{**grant._asdict(), "allows": str(grant)} for grant in found])
        empty = "There are no grants." if session else "The workspace has no grants. --session lists a session's."
        return print_table(["id", "scope", "allows"], ((each.id, each.scope, each) for each in found), empty=empty)
    if id is None:
        raise SetupError("Name the grant: harness grants revoke ID")
    if all(grant.id != id for grant in found):
        raise SetupError(f"There is no grant {id!r} here. `harness grants` lists them; a session's need --session.")
    if not kept.revoke(id) and session:
        run_sync(launch.store.post(Event(session, REVOKED.name, {"id": id}, time.time(), id)))
    return print_json({"id": id, "revoked": True}) if as_json else say("Revoked.", err=True)
