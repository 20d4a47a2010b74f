"""`harness acp`."""

import click

from harness_host import SetupError
from harness_host.cli import Launch, RunCommand, at_terminal, interruptible, run_options


@click.command(cls=RunCommand)
@run_options
def acp(launch: Launch) -> None:
    """Be the agent of an editor, over the Agent Client Protocol.

    The editor starts this command, and names the workspace of each session.
    """
    if at_terminal():
        raise SetupError(
            "This command is for an editor to start. Add it there as an ACP agent, or use `harness chat` here."
        )
    from harness_plugin_acp.agent import serve

    interruptible(serve(launch))
