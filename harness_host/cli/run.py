"""`harness run` and `harness resume`."""

import asyncio
import json
import shlex
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import click

from harness_host.cli.display import Display, at_terminal
from harness_host.cli.launch import Launch
from harness_host.cli.options import RunCommand, json_option, run_options
from harness_host.cli.output import print_json, say
from harness_host.cli.signals import interruptible
from harness_host.cli.stdin import task_text
from harness_host.core.sessions.turns import OpenSession
from harness_host.core.spec.attachments import Attachment, Content
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.events import RESULT, Event
from harness_host.core.spec.result import OrchestrationResult
from harness_host.core.util.spelling import suggest
from harness_host.core.util.text import counted, from_json, head_and_tail, plain, shorten

allow_changes_option = click.option(
    "--allow-changes", is_flag=True, help="Go on even without tools or rules that the session began with."
)
_attach_option = click.option(
    "--attach",
    "attachments",
    type=click.Path(dir_okay=False, path_type=Path),
    multiple=True,
    help="Send this image, PDF or text file too.",
)
_events_option = click.option("--events", "as_events", is_flag=True, help="Print each event as a line of JSON.")


@click.command(cls=RunCommand)
@click.argument("task", required=False)
@click.option("--flow", type=click.Path(dir_okay=False, path_type=Path), help="Run the agents of this flow file.")
@click.option("--set", "pairs", metavar="KEY=VALUE", multiple=True, help="Set a value of the context.")
@click.option("--session", metavar="NAME", help="Name the session. A known one gets a new turn.")
@click.option("--user", metavar="NAME", help="Who the run is for, where a rule counts by user.")
@click.option("--stdin/--no-stdin", default=None, help="Beside a TASK, wait for all of stdin, or leave it unread.")
@_attach_option
@allow_changes_option
@_events_option
@json_option
@run_options
def run(
    launch: Launch,
    task: str | None,
    flow: Path | None,
    pairs: tuple[str, ...],
    session: str | None,
    user: str | None,
    stdin: bool | None,
    attachments: tuple[Path, ...],
    **options: Any,
) -> None:
    """Run a task, or a flow.

    With no TASK, or with -, the task is read from stdin. Text that is piped in beside a TASK is added to it.
    The answer goes to stdout and progress to stderr.
    Exit codes: 0 completed, 1 failed, 2 bad usage or set-up, 3 waiting for a human, 4 stopped, 130 interrupted.
    """
    context = dict(map(context_pair, pairs))
    if flow:
        launch.read_flow(flow)
    if launch.flow:
        stdin = stdin if task else bool(stdin)  # a flow's own task expects no input
        task = task or launch.flow.file.task or f"Run {launch.flow.path.name}"
        declared = launch.flow.file.context
        for key in context.keys() - declared.keys():
            if (hint := suggest(key, declared)).startswith("Did you"):
                say(f"Warning: the flow's context has no {key!r}. {hint}", err=True)
        context = declared | context
        launch.readable = _files_named(context, launch.workspace)
    content: Content = [task_text(launch, task, stdin), *map(Attachment, attachments)]
    interruptible(_drive(launch, session, lambda opened: opened.run(content, context, user=user), **options))


@click.command(cls=RunCommand)
@click.argument("session")
@click.argument("message", required=False)
@_attach_option
@allow_changes_option
@_events_option
@json_option
@run_options
def resume(launch: Launch, session: str, message: str | None, attachments: tuple[Path, ...], **options: Any) -> None:
    """Continue a session, with the options that it was given.

    MESSAGE joins a turn that is unfinished, and otherwise starts a new one.
    """

    content: Content | None = [message or "", *map(Attachment, attachments)] if attachments else message

    async def resumed() -> None:
        stored = await stored_launch(launch, session)
        await _drive(stored, session, lambda opened: opened.resume(content), **options)

    interruptible(resumed())


async def stored_launch(launch: Launch, session: str) -> Launch:
    """The launch that a stored session began with, under this command line's options."""
    launch.runs_agents = False  # this folder's settings are not the session's
    moved = click.get_current_context().params["workspace"]
    return await launch.resumed(session, moved)


def context_pair(text: str) -> tuple[str, Any]:
    """The key and the value of a `--set`."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise SetupError(f"--set takes KEY=VALUE, and {text!r} is not that.")
    if value.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return key.strip(), from_json(value)
    return key.strip(), value


def _files_named(context: dict[str, Any], workspace: Path) -> list[Path]:
    """A file that the user names as a flow's input may be read, wherever it is."""
    files = []
    for value in context.values():
        with suppress(OSError, ValueError):
            if isinstance(value, str) and (file := workspace / value).is_file() and not file.is_symlink():
                files.append(file.parent.resolve() / file.name if ".." in value or Path(value).is_absolute() else file)
    return [file for file in files if not file.is_relative_to(workspace)]


async def _drive(
    launch: Launch,
    session: str | None,
    turn: Callable[[OpenSession], Awaitable[OrchestrationResult]],
    allow_changes: bool,
    as_json: bool,
    as_events: bool,
) -> None:
    if as_json and as_events:
        raise SetupError("Give --json or --events, not both. The last of the events is the result.")
    display = _EventLines() if as_events else launch.display()
    runner = launch.runner(display.ask if at_terminal() else None)
    async with runner.open(session, listener=display.show, allow_changes=allow_changes) as opened:
        display.start(opened.session)
        try:
            result = await turn(opened)
        except asyncio.CancelledError:
            if (result := opened.result()).status != "interrupted":
                raise
        finally:
            display.stop()
    if as_events:
        display.show(Event(result.session, RESULT.name, result.to_dict(), time.time()))
        raise click.exceptions.Exit(result.exit_code)
    conclude(result, as_json)


class _EventLines(Display):
    def show(self, event: Event) -> None:
        click.echo(json.dumps(plain(event)))


def conclude(result: OrchestrationResult, as_json: bool) -> NoReturn:
    """Print a result, and exit with its code."""
    summarise(result)
    if as_json:
        print_json(result.to_dict())
    elif result.answer is not None:
        say(result.answer)
    raise click.exceptions.Exit(result.exit_code)


def summarise(result: OrchestrationResult, *, err: bool = True) -> None:
    """Print how a turn ended, whether it was verified, what it changed and what it waits for."""
    usage = result.usage
    facts = [counted(result.total_steps, "step"), f"{result.elapsed_seconds:.1f} s"]
    facts += [f"{usage.total_tokens:,} tokens"] if usage.total_tokens else []
    facts += [f"${usage.cost:.4f}"] if usage.cost else []
    how = ("verified" if result.verified else "not verified") if result.success else result.reason or ""
    lines = [f"{result.status:>9}  {how} ({', '.join(facts)})"]
    lines += [result.error] if result.error and not result.pending else []
    if result.changes:
        named = shorten(", ".join(change["path"] for change in result.changes), 200)
        lines.append(f"Changed {counted(len(result.changes), 'file')}: {named}")
    if result.unverified_answer and result.status in ("failed", "stopped"):
        lines.append(f"The last answer, which was not accepted:\n{head_and_tail(result.unverified_answer, 4000)}")
    lines += (f"Source: {source.get('title', '')} {source['url']}" for source in result.sources)
    lines += (f"Outcome unknown: {d.tool}, dead letter {d.id}" for d in result.dead_letters if d.outcome == "unknown")
    for request in result.pending:
        command = f"harness decide {request.id} {'|'.join(request.choices)}{_store_flag()}"
        lines += [Display.described(request), f"Answer with: {command}"]
    if result.status in ("waiting", "interrupted") or result.reason == "model_error":
        lines.append(how_to_continue(result.session, result.state.header))
    say("\n".join(lines), err=err)


def how_to_continue(session: str, header: Mapping[str, Any]) -> str:
    """A sentence that tells the user how the session goes on. `header` is the data of its first event."""
    if continuer := header.get("continued_by"):
        return f"It is continued by {continuer}."
    return f"Continue with: harness resume {shlex.quote(session)}{_store_flag()}"


def _store_flag() -> str:
    context = click.get_current_context(silent=True)
    url = context.meta["launch"].settings.store if context and "launch" in context.meta else None
    if not url:
        return ""
    return f" --store {shlex.quote(url) if url.startswith('sqlite:') else 'URL'}"  # another may hold a password
