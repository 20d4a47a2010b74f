"""`harness run` and `harness resume`."""

import asyncio
import shlex
import signal
import sys
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from harness_host.cli.display import Display, at_terminal
from harness_host.cli.launch import Launch
from harness_host.cli.options import RunCommand, json_option, run_options
from harness_host.cli.output import print_json, say
from harness_host.journal.result import OrchestrationResult
from harness_host.loop.turns import OpenSession
from harness_host.records.errors import SetupError, suggest
from harness_host.records.text import from_json

T = TypeVar("T")

allow_changes_option = click.option(
    "--allow-changes", is_flag=True, help="Go on even without tools or rules that the session began with."
)


@click.command(cls=RunCommand)
@click.argument("task", required=False)
@click.option("--flow", type=click.Path(dir_okay=False, path_type=Path), help="Run the agents of this flow file.")
@click.option("--set", "pairs", metavar="KEY=VALUE", multiple=True, help="Set a value of the context.")
@click.option("--session", metavar="NAME", help="Name the session. A known one gets a new turn.")
@allow_changes_option
@json_option
@run_options
def run(
    launch: Launch, task: str | None, flow: Path | None, pairs: tuple[str, ...], session: str | None, **options: Any
) -> None:
    """Run a task, or a flow.

    With no TASK, or with -, the task is read from stdin. The answer goes to stdout and progress to stderr.
    Exit codes: 0 completed, 1 failed, 2 bad usage or set-up, 3 waiting for a human, 4 stopped, 130 interrupted.
    """
    context = dict(map(context_pair, pairs))
    if flow:
        launch.read_flow(flow)
    if launch.flow:
        task = task or launch.flow.file.task or f"Run {launch.flow.path.name}"
        declared = launch.flow.file.context
        for key in context.keys() - declared.keys():
            if (hint := suggest(key, declared)).startswith("Did you"):
                say(f"Warning: the flow's context has no {key!r}. {hint}", err=True)
        context = declared | context
        launch.readable = _files_named(context, launch.workspace)
    text = task_text(launch, task)
    interruptible(_drive(launch, session, lambda opened: opened.run(text, context), **options))


@click.command(cls=RunCommand)
@click.argument("session")
@click.argument("message", required=False)
@allow_changes_option
@json_option
@run_options
def resume(launch: Launch, session: str, message: str | None, **options: Any) -> None:
    """Continue a session, with the options that it was given.

    MESSAGE joins a turn that is unfinished, and otherwise starts a new one.
    """

    async def resumed() -> None:
        stored = await stored_launch(launch, session)
        await _drive(stored, session, lambda opened: opened.resume(message), **options)

    interruptible(resumed())


async def stored_launch(launch: Launch, session: str) -> Launch:
    launch.runs_agents = False  # this folder's settings are not the session's
    moved = click.get_current_context().params["workspace"]
    return await launch.resumed(session, moved)


def task_text(launch: Launch, task: str | None) -> str:
    """The argument or, if that is absent or `-`, stdin."""
    if task is not None and task != "-":
        return task
    if not sys.stdin or (task is None and sys.stdin.isatty()):
        raise SetupError('Give a task, as in `harness run "Summarise notes.txt"`, or --flow FILE.')
    return sys.stdin.buffer.read(launch.settings.limits.message_bytes + 4).decode("utf-8-sig", "replace")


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
) -> None:
    display = launch.display()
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
    conclude(result, as_json)


def interruptible(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it. Ctrl-C or SIGTERM cancels it, so that it can leave a valid session."""

    async def main() -> T:
        task = asyncio.current_task()
        with suppress(NotImplementedError, RuntimeError):  # Windows, or not the main thread
            assert task
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await coroutine

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


def conclude(result: OrchestrationResult, as_json: bool) -> NoReturn:
    """Print a result, and exit with its code."""
    summarise(result)
    if as_json:
        print_json(result.to_dict())
    elif result.answer is not None:
        say(result.answer)
    raise click.exceptions.Exit(result.exit_code)


def summarise(result: OrchestrationResult, *, err: bool = True) -> None:
    usage, steps = result.usage, f"{result.total_steps} step{'s' * (result.total_steps != 1)}"
    facts = [steps, f"{result.elapsed_seconds:.1f} s"]
    facts += [f"{usage.total_tokens:,} tokens"] if usage.total_tokens else []
    facts += [f"${usage.cost:.4f}"] if usage.cost else []
    lines = [f"{result.status:>9}  {result.reason or ''} ({', '.join(facts)})"]
    lines += [result.error] if result.error and not result.pending else []
    lines += (f"Source: {source.get('title', '')} {source['url']}" for source in result.sources)
    lines += (f"Outcome unknown: {d.tool}, dead letter {d.id}" for d in result.dead_letters if d.outcome == "unknown")
    for request in result.pending:
        command = f"harness decide {request.id} {'|'.join(request.choices)}{_store_flag()}"
        lines += [Display.described(request), f"Answer with: {command}"]
    if result.status in ("waiting", "interrupted") or result.reason == "model_error":
        lines.append(how_to_continue(result.session, result.state.header))
    say("\n".join(lines), err=err)


def how_to_continue(session: str, header: dict[str, Any]) -> str:
    """Whoever made the session may have said who continues it."""
    if continuer := header.get("continued_by"):
        return f"It is continued by {continuer}."
    return f"Continue with: harness resume {shlex.quote(session)}{_store_flag()}"


def _store_flag() -> str:
    context = click.get_current_context(silent=True)
    return f" --store {shlex.quote(context.meta['store'])}" if context and "store" in context.meta else ""
