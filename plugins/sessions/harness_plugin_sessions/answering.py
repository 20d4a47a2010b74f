"""`harness send`, `abort`, `pending`, `decide` and `dead-letters`: what a person can tell a session."""

from typing import Any

import click

from harness_host import CallRecord, Outcome, SessionClient, SetupError, run_sync, shorten, to_json
from harness_host.cli import (
    Display,
    Launch,
    allow_changes_option,
    how_to_continue,
    interruptible,
    json_option,
    place_options,
    print_json,
    print_table,
    say,
    stored_launch,
)

session_option = click.option("--session", metavar="NAME", help="Only this session's.")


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


@click.command()
@click.argument("session")
@click.option("--note", default="The run was aborted.", help="Why. It becomes the result's error.")
@json_option
@place_options
def abort(launch: Launch, session: str, note: str, as_json: bool) -> None:
    """Stop a session's present turn before its next step, from any process."""
    result = launch.sessions.result(session)
    if result.status in ("completed", "failed", "stopped"):
        raise SetupError(f"Session {session} has no turn to abort: its last one is {result.status}.")
    launch.sessions.abort(session, note)
    is_running = result.status == "running"
    if as_json:
        print_json({"session": session, "aborted": True, "running": is_running})
    if is_running:
        say("It stops once its running calls are done.", err=True)
    else:
        say(
            f"It stops when it is next taken up. {how_to_continue(session, result.state.header)}",
            err=True,
        )


@click.command()
@session_option
@json_option
@place_options
def pending(launch: Launch, session: str | None, as_json: bool) -> None:
    """List the requests that wait for a human."""
    requests = SessionClient(launch.store).pending(session)
    if as_json:
        return print_json(requests)
    for request in requests:
        say(f"{request.id}  session {request.session}  {'|'.join(request.choices)}\n{Display.described(request)}\n")
    return None if requests else say("Nothing is waiting.", err=True)


@click.command()
@click.argument("request")
@click.argument("choice", type=click.Choice(["approve", "always", "deny", "retry", "skip", "abort"], False))
@click.option("--note", default="", help="Text for the model. To answer a question, approve with a note.")
@click.option("--covers", default="call", metavar="call|tool|PATTERN", help="What `always` allows. [default: call]")
@click.option("--scope", type=click.Choice(["session", "workspace"]), default="session", help="Where `always` holds.")
@json_option
@place_options
def decide(launch: Launch, request: str, choice: str, as_json: bool, **details: Any) -> None:
    """Record a decision. `harness resume` then continues the session."""
    decided = launch.sessions.decide(request, choice, **details)
    if as_json:
        print_json({"id": decided.id, "session": decided.session, "choice": choice})
    header = launch.sessions.events(decided.session)[0].data
    say(f"Recorded. {how_to_continue(decided.session, header)}", err=True)


@click.command()
@click.argument("action", type=click.Choice(["list", "retry", "close"]), default="list")
@click.argument("id", required=False)
@session_option
@click.option("--note", default="", help="Why it is closed.")
@allow_changes_option
@json_option
@place_options
def dead_letters(
    launch: Launch, action: str, id: str | None, session: str | None, note: str, allow_changes: bool, as_json: bool
) -> None:
    """List calls that failed for good or whose outcome is unknown; retry or close one."""
    if action == "list":
        letters = SessionClient(launch.store).dead_letters(session)
        if as_json:
            return print_json(letters)
        rows = (
            (
                d.id,
                d.session,
                f"{d.tool} {shorten(to_json(d.arguments), 50)}",
                d.outcome,
                d.category,
                d.attempts,
                shorten(d.error),
            )
            for d in letters
        )
        return print_table(
            ["id", "session", "call", "outcome", "class", "tries", "error"], rows, empty="There are none."
        )
    if id is None:
        raise SetupError(f"Name the dead letter: harness dead-letters {action} ID")
    if action == "close":
        launch.sessions.close_dead_letter(id, note)
        return print_json({"id": id, "closed": True}) if as_json else say("Closed.", err=True)
    call = interruptible(_retry(launch, id, allow_changes))
    if as_json:
        print_json({"id": id, "outcome": call.outcome, "data": call.data, "error": call.error})
    else:
        say(call.text)
    raise click.exceptions.Exit(call.outcome != Outcome.OK)


async def _retry(launch: Launch, id: str, allow_changes: bool) -> CallRecord:
    client = SessionClient(launch.store)
    root = await client.root_of((await client.adead_letter(id)).session)
    runner = (await stored_launch(launch, root)).runner()
    async with runner.open(root, listener=Display().show, allow_changes=allow_changes) as opened:
        return await opened.retry(id)
