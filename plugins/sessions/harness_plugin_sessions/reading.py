"""`harness sessions` and `show`. They load no plugin that the store does not need, so they start quickly."""

import json
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from harness_host import Event, SessionClient, SetupError, Story, run_sync, shorten
from harness_host.cli import (
    Display,
    Launch,
    exports,
    interruptible,
    json_option,
    place_options,
    print_json,
    print_table,
    say,
    summarise,
)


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
@click.option("--follow", "-f", is_flag=True, help="Keep up with a running turn until it ends, and exit as it does.")
@click.option("--events", is_flag=True, help="Print the journal itself, as JSON; with --follow, an event a line.")
@json_option
@place_options
def show(launch: Launch, session: str, follow: bool, events: bool, as_json: bool, **files: Any) -> None:
    """Show what a session did, and how its last turn ended."""
    client, wanted = SessionClient(launch.store), {name: files[_key(name)] for name in exports() if files[_key(name)]}
    if events and as_json and follow:
        raise SetupError("With --follow, give --json or --events, not both.")
    is_story = not (wanted or events or as_json)
    if follow:
        interruptible(_follow(client, session, is_story, events))
    result = client.result(session)
    for name, file in wanted.items():
        _write(file, run_sync(launch.load(exports()[name])(launch.store, session)))
    if is_story:
        story = Story()
        for event in () if follow else client.events(session):
            _tell(story, event)
        summarise(result, err=False)
        if result.answer is not None:
            say(result.answer)
    elif events and not follow:
        print_json(client.events(session))
    elif as_json:
        print_json(result.to_dict())
    if follow:
        raise click.exceptions.Exit(result.exit_code)


def _key(export: str) -> str:
    return "export_" + export.replace("-", "_")


_FILE = click.Path(dir_okay=False, allow_dash=True, path_type=Path)
show.params += (
    click.Option([f"--{name}", _key(name)], type=_FILE, help=f"Write the session as {name}; - is stdout.")
    for name in exports()
)


def _write(file: Path, content: bytes) -> None:
    if file == Path("-"):
        click.echo(content, nl=False)
    else:
        file.write_bytes(content)
        say(f"Wrote {file}", err=True)


def _tell(story: Story, event: Event) -> None:
    for entry in story.read(event):
        if (entry.kind, entry.status) == ("turn", "started"):
            say(f"{'task':>9}  {entry.text}")
        elif entry.is_news:
            say(entry.line)
        if entry.kind in ("turn", "message") and entry.paths:
            say(f"{'attached':>9}  {', '.join(entry.paths)}")


async def _follow(client: SessionClient, session: str, as_story: bool, as_events: bool) -> None:
    story, progress = Story(), Display()
    async for event in client.follow(session):
        if as_story:
            _tell(story, event)
        elif as_events:
            click.echo(json.dumps(asdict(event)))
        else:  # stdout is kept for the result
            progress.show(event)
