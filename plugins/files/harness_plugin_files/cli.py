"""`harness undo`."""

from typing import Any

import click

from harness_host import BaseAgent, Orchestrator
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, say
from harness_plugin_files import undo as undoing


@click.command()
@click.argument("session")
@json_option
@place_options
def undo(launch: Launch, session: str, as_json: bool) -> None:
    """Take back the file-tool edits of a session's last turn.

    Used again, it goes further back. It exits with 1 if a file had to be kept as it is.
    """

    async def undone() -> dict[str, Any]:
        begun = await launch.resumed(session)
        # Not the session's own agents, which would want their model and its key.
        runner = Orchestrator([BaseAgent("undo")], host=begun.host, workspace=begun.workspace, store=begun.store)
        async with runner.open(session, create=False) as opened:
            return await undoing.undo(opened.session)

    report = interruptible(undone())
    if as_json:
        print_json({"restored": report["restored"], "kept": report["kept"]})
    say("\n".join(report["lines"]) or undoing.NOTHING, err=as_json)
    raise click.exceptions.Exit(bool(report["kept"]))
