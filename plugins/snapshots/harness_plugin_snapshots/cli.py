"""`harness diff`, `undo` and `fork`."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial

import click

from harness_host import BaseAgent, Host, Orchestrator, ReplayedState, Session, SessionClient, counted, events
from harness_host.cli import Launch, at_terminal, interruptible, json_option, place_options, print_json, say
from harness_plugin_snapshots import diffs
from harness_plugin_snapshots import undo as undoing
from harness_plugin_snapshots.record import standing_steps
from harness_plugin_snapshots.store import Copies


def _state(launch: Launch, session: str) -> ReplayedState:
    sessions = SessionClient(launch.store)  # `launch.sessions` would load every plugin
    return ReplayedState.replay(sessions.events(interruptible(sessions.root_of(session))))


def _restore(launch: Launch, session: str, how: Callable[[Session], Awaitable[undoing.Report]]) -> undoing.Report:
    async def restored() -> undoing.Report:
        begun = await launch.resumed(session)
        # Not the session's own agents, which would want their model and its key.
        runner = Orchestrator([BaseAgent("undo")], host=begun.host, workspace=begun.workspace, store=begun.store)
        async with runner.open(session, create=False) as opened:
            return await how(opened.session)

    return interruptible(restored())


@click.command()
@click.argument("session")
@click.option("--turn", type=int, metavar="N", help="Only that turn's changes.")
@json_option
@place_options
def diff(launch: Launch, session: str, turn: int | None, as_json: bool) -> None:
    """Show what a session did to the files, as a patch."""
    state = _state(launch, session)
    copies = Copies(Host(only=()).home, state.header["uid"])
    copies.store.migrate()
    changes = diffs.changes_of(state, copies, turn)
    shown = ((change, diffs.patch(change)) for change in changes)
    if as_json:
        print_json([{"path": c.path, "kind": c.kind, "diff": patch.decode(errors="replace")} for c, patch in shown])
    elif not changes:
        say("No file has changed.", err=True)
    elif sys.stdout.isatty():
        for _, patch in shown:
            say(patch.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n"))
    else:  # byte for byte, for `git apply`
        sys.stdout.buffer.writelines(patch for _, patch in shown)


@click.command()
@click.argument("session")
@json_option
@place_options
def undo(launch: Launch, session: str, as_json: bool) -> None:
    """Take back the changes to files of a session's last turn.

    Used again, it goes further back. It exits with 1 if a file had to be kept as it is.
    """
    report = _restore(launch, session, undoing.undo_last_turn)
    if as_json:
        print_json({"restored": report.restored, "kept": report.kept})
    say("\n".join(report.lines), err=as_json)
    raise click.exceptions.Exit(bool(report.kept))


@click.command()
@click.argument("session")
@click.option("--turn", type=int, metavar="N", help="Copy up to the end of that turn; 0 is the start.")
@click.option("--as", "name", metavar="NAME", help="The new session's name.")
@click.option("--restore/--no-restore", default=None, help="Also undo the later turns' changes to files.")
@json_option
@place_options
def fork(launch: Launch, session: str, turn: int | None, name: str | None, restore: bool | None, as_json: bool) -> None:
    """Copy a session, to go on from one of its turns in another way."""
    name = launch.sessions.fork(session, turn=turn, name=name)
    state, report = _state(launch, session), undoing.Report()
    last = sum(map(events.TURN_STARTED.matches, launch.sessions.events(name)))
    if later := {step.path for step in standing_steps(state) if step.turn > last and step.by_call}:
        changed = f"Later turns changed {counted(len(later), 'file')}."
        if restore is None and at_terminal() and not as_json:
            restore = click.confirm(f"{changed} Undo that too?", err=True)
        if restore:
            report = _restore(launch, session, partial(undoing.undo, turns=range(last + 1, state.turn + 1)))
        else:
            report.lines.append(f"{changed} That stays; `harness undo {session}` takes back a turn at a time.")
    say("\n".join([*report.lines, f"Go on with: harness resume {name} MESSAGE"]), err=True)
    if as_json:
        print_json({"session": name, "turn": last, "restored": report.restored, "kept": report.kept})
    else:
        say(name)
    raise click.exceptions.Exit(bool(report.kept))
