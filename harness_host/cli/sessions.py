"""`harness sessions`, `show` and `send`."""

from datetime import datetime
from pathlib import Path
from typing import Any

import click

from harness_host.cli.launch import Launch
from harness_host.cli.options import json_option, place_options
from harness_host.cli.output import print_json, print_table, say
from harness_host.cli.run import summarise
from harness_host.core.journal.story import Story
from harness_host.core.plugins.discovery import EXPORTS, discover
from harness_host.core.sessions.client import SessionClient
from harness_host.core.util.calling import run_sync
from harness_host.core.util.text import shorten


@click.command()
@click.option("--limit", type=click.IntRange(0, 10**9), default=100, show_default=True, help="How many; 0 for all.")
@json_option
@place_options
def sessions(launch: Launch, limit: int, as_json: bool) -> None:
    """List the sessions, newest first."""
    rows = SessionClient(launch.store).sessions(limit or None)
    if as_json:
        return print_json(rows)
    cells = (
        (r.session, r.status, f"{datetime.fromtimestamp(r.updated):%Y-%m-%d %H:%M}", shorten(r.task, 60)) for r in rows
    )
    return print_table(["session", "status", "updated", "task"], cells, empty="There are no sessions yet.")


@click.command()
@click.argument("session")
@click.option("--events", is_flag=True, help="Print the journal itself, as JSON.")
@json_option
@place_options
def show(launch: Launch, session: str, events: bool, as_json: bool, **exports: Any) -> None:
    """Show what a session did, and how its last turn ended."""
    result = SessionClient(launch.store).result(session)
    if wanted := {name: file for name, file in exports.items() if file}:
        for name, file in wanted.items():
            export = launch.load(discover(EXPORTS)[name][0])
            file.write_bytes(run_sync(export(launch.store, session)))
            say(f"Wrote {file}", err=True)
    elif events:
        print_json(run_sync(launch.store.read(session)))
    elif as_json:
        print_json(result.to_dict())
    else:
        story = Story()
        for entry in (entry for event in run_sync(launch.store.read(session)) for entry in story.read(event)):
            if (entry.kind, entry.status) == ("turn", "started"):
                say(f"{'task':>9}  {entry.text}")
            elif entry.is_news:
                say(f"{entry.label:>9}  {entry.summary}")
        summarise(result, err=False)
        if result.answer is not None:
            say(result.answer)


# An export is `async (store, session) -> bytes`, and its entry point's name is its flag.
show.params += (
    click.Option([f"--{name}"], type=click.Path(dir_okay=False, path_type=Path), help=f"Write the session as {name}.")
    for name in discover(EXPORTS)
)


@click.command()
@click.argument("session")
@click.argument("message")
@json_option
@place_options
def send(launch: Launch, session: str, message: str, as_json: bool) -> None:
    """Queue a message for a session's next model call."""
    launch.sessions.send(session, message)
    is_running = run_sync(launch.store.owner(session))
    if as_json:
        print_json({"session": session, "queued": True, "running": bool(is_running)})
    say("Queued." if is_running else "Queued. The session is not running; its next model call gets it.", err=True)
