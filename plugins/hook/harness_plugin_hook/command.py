"""`harness hook`."""

import io
import json
import os
import sys
from contextlib import redirect_stdout

import click

from harness_plugin_hook import quick
from harness_plugin_hook.payloads import CLIENTS, HookError, Payload
from harness_plugin_hook.quick import Reply

_client_argument = click.argument("client", type=click.Choice(list(CLIENTS), case_sensitive=False))
_project_option = click.option("--project", is_flag=True, help="Edit this folder's settings, not the user's.")


@click.group()
def hook() -> None:
    """Apply the installed rules to Claude Code, Codex or Gemini CLI."""


def _add_client(client: str) -> None:
    @hook.command(client, help=f"Judge one event of {CLIENTS[client]}, from stdin. Exit 2 refuses, with the reason.")
    def judge() -> None:
        if sys.stdin.isatty():
            raise click.UsageError(
                f"{CLIENTS[client]} runs this command. Set it up with `harness hook install {client}`."
            )
        reply = reply_to(client, sys.stdin.buffer.read())
        if reply.stop:
            click.echo(json.dumps({"continue": False, "stopReason": reply.stop, "systemMessage": reply.stop}))
        elif reply.refusal:
            click.echo(
                "".join(c if c.isprintable() or c in "\n\t" else ascii(c)[1:-1] for c in reply.refusal), err=True
            )
            sys.exit(2)


for _client in CLIENTS:
    _add_client(_client)


def reply_to(client: str, event: bytes) -> Reply:
    """The reply to an event. A client goes ahead when a hook crashes, so every error of ours is a refusal."""
    payload = None
    try:
        try:
            payload = Payload(client, json.loads(event))
        except ValueError as error:
            raise HookError(f"The event on stdin is not JSON: {error}.") from None
        if not payload.kind:
            return Reply()
        if (reply := quick.answer(payload)) is not None:
            return reply
        import asyncio

        from harness_plugin_hook.full import check

        with redirect_stdout(io.StringIO()):  # the client reads stdout as JSON, and a rule may print
            return asyncio.run(check(payload))
    except BaseException as error:
        from harness_host import HarnessError

        if os.environ.get("HARNESS_DEBUG"):
            sys.excepthook(*sys.exc_info())
        cause = str(error) if isinstance(error, HookError | HarnessError) else repr(error)
        problem = f"This is refused because the rules could not be applied. Tell the user the cause: {cause}"
        if payload and payload.kind == "answer" and payload.fields.get("stop_hook_active"):
            return Reply(stop=problem)  # two of the clients would go on answering for ever
        return Reply(problem)


@hook.command()
@_client_argument
@_project_option
@click.option("--print", "only_print", is_flag=True, help="Print the hooks as JSON, and change nothing.")
def install(client: str, project: bool, only_print: bool) -> None:
    """Add the hooks to a client's settings."""
    from harness_host.cli import print_json, say
    from harness_plugin_hook.installing import our_hooks, rewrite, settings_file

    hooks, file = our_hooks(client), settings_file(client, project)
    if only_print:
        print_json({"hooks": {event: [{"hooks": [each]}] for event, each in hooks.items()}})
        return
    say(f"Added the hooks to {file}." if rewrite(file, client, hooks) else f"{file} has the hooks already.")
    if client == "codex":
        say("Codex skips a hook that you have not trusted. Start it, and trust these with /hooks.")


@hook.command()
@_client_argument
@_project_option
def uninstall(client: str, project: bool) -> None:
    """Take the hooks out of a client's settings."""
    from harness_host.cli import say
    from harness_plugin_hook.installing import rewrite, settings_file

    file = settings_file(client, project)
    say(f"Removed the hooks from {file}." if rewrite(file, client, {}) else f"{file} has none of our hooks.")
