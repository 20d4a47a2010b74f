"""`harness chat`."""

import sys
from dataclasses import replace

import click

from harness_host import SetupError, events
from harness_host.cli import Launch, RunCommand, at_terminal, interruptible, run_options
from harness_plugin_chat.sessions import recent, stored


@click.command(cls=RunCommand)
@click.argument("message", required=False)
@click.option("--session", metavar="NAME", help="Name the session. A known one goes on, with the options it was given.")
@click.option("--continue", "-c", "latest", is_flag=True, help="Go on with this workspace's latest session.")
@click.option("--allow-changes", is_flag=True, help="Go on even without tools or rules that the session began with.")
@run_options
def chat(launch: Launch, message: str | None, session: str | None, latest: bool, allow_changes: bool) -> None:
    """Talk to the agent in the terminal.

    MESSAGE is the first message. /help shows the commands and keys.
    """
    if latest and session:
        raise SetupError("Give --session or --continue, not both.")
    if not (at_terminal() and sys.stdout.isatty()):
        raise SetupError("The chat needs a terminal. In a pipe or a script, use `harness run --session NAME TASK`.")
    interruptible(_converse(launch, message, session, latest, allow_changes))


async def _converse(launch: Launch, message: str | None, name: str | None, latest: bool, allow_changes: bool) -> None:
    from harness_plugin_chat.chat import Chat

    onlooker = replace(launch, runs_agents=False)  # this folder's settings may not be the session's
    if latest and not (name := await anext((name async for name, _ in recent(onlooker, 1)), None)):
        raise SetupError("This workspace has no session to continue. Start one with `harness chat`.")
    if name and any(map(events.TURN_STARTED.matches, await onlooker.store.read(name))):
        launch = await stored(onlooker, name, click.get_current_context().params["workspace"])
    await Chat(launch, allow_changes).run(name, message)
