"""`harness transcript`."""

import click

from harness_host.cli import Launch, interruptible, place_options, print_json
from harness_plugin_kit.common import family_of
from harness_plugin_kit.transcripts.atif import trajectory


@click.command()
@click.argument("session")
@place_options
def transcript(launch: Launch, session: str) -> None:
    """Print a stored session, with its children, in ATIF.

    Other tools read that format, as do `harness backtest --from` and a regression test's `script_from`.
    """
    print_json(trajectory(session, interruptible(family_of(launch.store, session))))
