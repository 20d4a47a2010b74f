"""`harness submit`, `worker` and `cancel`."""

import logging
import sys
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from pathlib import Path
from typing import IO, Any

import click

from harness_host import Event, MemoryStore, OrchestrationResult, SetupError, events, shorten
from harness_host.cli import (
    Display,
    Launch,
    RunCommand,
    conclude,
    context_pair,
    interruptible,
    json_option,
    place_options,
    print_json,
    print_table,
    run_options,
    say,
    task_text,
)
from harness_plugin_temporal.cluster import Cluster
from harness_plugin_temporal.orders import SUBMITTED
from harness_plugin_temporal.settings import credentials, portable
from harness_plugin_temporal.tasks import Task, read_tasks
from harness_plugin_temporal.worker import Worker

# In a file or a variable, these describe the submitter's machine. As flags, they are asked of the worker.
_LOCAL = (
    *("model", "base_url", "context_window", "lean", "model_options.*", "disable", "require", "prefer.*"),
    *("plugins.models.*", "plugins.mcp.*", "plugins.otel.*", "plugins.*.env.*", "plugins.*.headers.*"),  # credentials
)


def _temporal_options(command: Callable[..., Any]) -> Callable[..., Any]:
    @click.option("--temporal", "address", metavar="HOST:PORT", help="Temporal. [default: TEMPORAL_ADDRESS]")
    @click.option("--queue", metavar="NAME", help="The task queue. [default: harness]")
    @wraps(command)
    def gathered(launch: Launch, **parameters: Any) -> Any:
        for key in ("address", "queue", "concurrency", "agents"):
            if (value := parameters.pop(key, None)) not in (None, ()):
                launch.flags.setdefault("plugins", {}).setdefault("temporal", {})[key] = value
        return command(launch=launch, **parameters)

    return gathered


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(self.format(record), err=True)


@click.command(cls=RunCommand)
@click.option("--agent", "agents", metavar="MODULE:FACTORY", multiple=True, help="Serve an agent built in code.")
@click.option("--concurrency", type=int, metavar="N", help="Sessions at once. [default: 50]")
@run_options
@_temporal_options
def worker(launch: Launch) -> None:
    """Run submitted sessions, until SIGTERM or Ctrl-C.

    Its options and settings bound every task. Tasks may work in its workspace, and in the folders below it.
    """
    lines, log = _Lines(), logging.getLogger("harness_host")
    lines.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(lines)
    log.getChild("worker").setLevel(logging.INFO)
    Worker(launch.store, workspace=launch.workspace, host=launch.host, origin=launch.origin()).run()


@click.command()
@click.argument("sessions", nargs=-1, required=True)
@click.option("--now", is_flag=True, help="Cut the present call short, though its outcome may then be unknown.")
@place_options
@_temporal_options
def cancel(launch: Launch, sessions: tuple[str, ...], now: bool) -> None:
    """Stop submitted sessions before their next step."""
    cluster, failed = Cluster(launch.store, host=launch.host), False
    for session in sessions:
        try:
            cluster.cancel(session, now=now)
            say(f"Cancelled {session}.", err=True)
        except SetupError as error:
            failed = True
            say(f"Error: {error}", err=True)
    raise click.exceptions.Exit(2 if failed else 0)


@click.command(cls=RunCommand)
@click.argument("task", required=False)
@click.option("--tasks", type=click.File("rb"), help="A JSON Lines file of tasks, or - for stdin.")
@click.option("--flow", type=click.Path(dir_okay=False, path_type=Path), help="Run the agents of this flow file.")
@click.option("--agent", metavar="MODULE:FACTORY", help="Run one of the workers' agents built in code.")
@click.option("--set", "pairs", metavar="KEY=VALUE", multiple=True, help="Set a value of the context.")
@click.option("--session", metavar="NAME", help="Name the session. A known one gets a new turn.")
@click.option("--resume", metavar="SESSION", help="Have the workers continue this session.")
@click.option("--remote-workspace", metavar="DIR", help="A folder that only the workers have; . is their own.")
@click.option("--wait", is_flag=True, help="Wait until each session ends or needs a human, and print the results.")
@click.option("--wait-for-humans", is_flag=True, help="Wait through the decisions of humans too.")
@click.option("--timeout", type=click.FloatRange(0), metavar="SECONDS", help="Wait no longer; the sessions go on.")
@json_option
@run_options
@_temporal_options
def submit(
    launch: Launch, task: str | None, tasks: IO[bytes] | None, resume: str | None, as_json: bool, **options: Any
) -> None:
    """Hand a task, a flow or a file of tasks to the workers.

    Prints the names of the sessions or, with --wait, their results, and then exits as `run` does. A line of the
    file is {"task": ..., "context": {...}, "session": ...}, and what it leaves out comes from the command line.
    """
    if resume and (task or tasks or any(options[key] for key in ("flow", "pairs", "session"))):
        raise SetupError("--resume continues a session as it is. Leave out the task, --flow, --set and --session.")
    if tasks and options["session"]:
        raise SetupError('With --tasks, name each session on its own line: {"session": ...}.')
    if options["flow"]:
        launch.read_flow(options["flow"])
    limit = launch.settings.limits.message_bytes
    if task is not None or not (resume or tasks or launch.flow):
        task = task_text(launch, task)
    chosen = options["remote_workspace"] or click.get_current_context().params["workspace"]
    shared = Task(
        task,
        context=dict(map(context_pair, options["pairs"])),
        session=options["session"],
        agent=options["agent"],
        flow=launch.flow_source,
        workspace=chosen or (None if options["agent"] else launch.workspace),
        settings=_travelling(launch),
    )
    batch = list(read_tasks(tasks, shared, limit)) if tasks else []
    if tasks and not batch:
        raise SetupError(f"{tasks.name} has no tasks. Write one on each line.")
    if isinstance(launch.store, MemoryStore):
        raise SetupError("No worker can read a journal in memory. Give the workers' --store.")
    cluster = Cluster(launch.store, host=launch.host)
    if not launch.settings.store:
        say("No --store is set, so only workers that share this user's own journal can run this.", err=True)

    async def queue() -> list[str]:
        if resume:
            await _resume(cluster, launch, resume, agent=options["agent"], workspace=chosen)
            sessions = [resume]
        else:
            sessions = await cluster.asubmit_all(batch) if batch else [await cluster.asubmit(**dict(shared))]
        if not await cluster.temporal.has_workers():
            say(f"No worker serves the queue {cluster.settings.queue} yet. Start one: harness worker", err=True)
        return sessions

    sessions = interruptible(queue())
    if options["wait"] or options["wait_for_humans"] or options["timeout"] is not None:
        waits = {"timeout": options["timeout"], "for_humans": options["wait_for_humans"]}
        try:
            (_wait_for_all if tasks else _wait_for_one)(cluster, sessions, as_json, waits)
        except KeyboardInterrupt:
            say("\nThe workers go on. `harness sessions` shows how far they are; `harness cancel` stops one.", err=True)
            raise
    elif as_json:
        print_json([{"session": name} for name in sessions] if tasks else {"session": sessions[0]})
    else:
        say("\n".join(sessions))


def _travelling(launch: Launch) -> list[dict[str, Any]]:
    """The settings that belong to the task. The system's and the user's files stay here, but for their `require`."""

    def without_local(values: Mapping[str, Any], local: Sequence[str] = _LOCAL) -> dict[str, Any]:
        return portable(values, [*local, *credentials(launch.host, values)])

    files = {str(launch.workspace / "harness.toml"), str(launch.config)}
    layers = [without_local(layer.values) for layer in launch.layers if layer.source in files]
    layers += [dict(launch.flow.layer.values)] if launch.flow else []
    layers += (without_local(layer.values) for layer in launch.layers if layer.variables)
    bare = Launch(launch.workspace)  # its origin has the variables of plugins' flags, such as HARNESS_CHECK
    bare.host = launch.host
    layers += (without_local(variables) for variables in bare.origin()["flags"])
    layers += (without_local(flags, [key for key in _LOCAL if key != "model"]) for flags in launch.earlier_flags)
    return [layer for layer in (*layers, portable(launch.flags)) if layer]


async def _resume(cluster: Cluster, launch: Launch, session: str, **options: Any) -> None:
    stored = await launch.store.read(session)
    options["settings"] = portable(launch.flags)
    if not (options["agent"] or any(map(SUBMITTED.matches, stored))):  # it began with `harness run`
        began = await launch.resumed(session, click.get_current_context().params["workspace"])
        cluster = Cluster(launch.store, host=began.host, **cluster.settings.model_dump(exclude_defaults=True))
        workspace = options["workspace"] or began.workspace
        options = {"flow": began.flow_source, "workspace": workspace, "settings": _travelling(began)}
    await cluster.aresume(session, **{key: value for key, value in options.items() if value})


def _wait_for_one(cluster: Cluster, sessions: list[str], as_json: bool, waits: dict[str, Any]) -> None:
    display = Display()

    def show(event: Event) -> None:
        display.show(event)
        if events.REQUEST.matches(event) and waits["for_humans"]:
            say(f"{'waiting':>9}  {event.data['message']} See `harness pending`.", err=True)

    conclude(interruptible(cluster.aresult(sessions[0], listener=show, **waits)), as_json)


def _wait_for_all(cluster: Cluster, sessions: list[str], as_json: bool, waits: dict[str, Any]) -> None:
    tally: Counter[str] = Counter()

    def summary() -> str:
        return ", ".join(f"{number:,} {status}" for status, number in tally.most_common())

    def count(result: OrchestrationResult) -> None:
        tally[result.status] += 1
        bar.update(1)

    with click.progressbar(sessions, show_pos=True, item_show_func=lambda _: summary(), file=sys.stderr) as bar:
        results = interruptible(cluster.await_all(sessions, on_result=count, **waits))
    if as_json:
        print_json([result.to_dict() for result in results])
    else:
        rows = ((r.session, r.status, r.reason, shorten(r.answer or r.error or "", 200)) for r in results)
        print_table(["session", "status", "reason", "answer or error"], rows)
    say(summary(), err=True)
    codes = {result.exit_code for result in results}
    raise click.exceptions.Exit(next((code for code in (1, 4, 130, 3) if code in codes), 0))
