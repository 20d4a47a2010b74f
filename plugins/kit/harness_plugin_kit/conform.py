"""`harness conform`."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

import click

from harness_host import Fail, Pass, Plugin, Session, SetupError, Verdict, counted, shorten, suggest, to_json
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, print_table, say
from harness_plugin_kit import conformance
from harness_plugin_kit.common import with_progress

_PROBE_SECONDS = 300
_PATIENCE_SECONDS = 1  # for a plugin that waits, as for the network, and so uses no CPU
# Sets come out in another order, and the two dates are never the same.
_SURROUNDINGS = ({"PYTHONHASHSEED": "1", "TZ": "WEST+12"}, {"PYTHONHASHSEED": "2", "TZ": "EAST-14"})


class _ProbeFailed(Exception):
    pass


@click.command()
@click.argument("names", metavar="[PLUGIN]...", nargs=-1)
@click.option("--judge", "with_judge", is_flag=True, help="Also run the examples of `judge` rules, on the set model.")
@json_option
@place_options
def conform(launch: Launch, names: Sequence[str], with_judge: bool, as_json: bool) -> None:
    """Check that installed plugins, by default all, keep the host's contract.

    It looks at import time, hooks, settings, schemas, effects, name clashes, the prompt's determinism and each
    rule's examples. Exits with 1 if a check fails.
    """
    installed = launch.host.plugins
    if launch.untrusted:
        raise launch.untrusted
    wanted = [name if name in installed else name.removeprefix("harness-plugin-") for name in names]
    for name in wanted:
        if name not in installed:
            raise SetupError(f"No plugin named {name!r} is installed. {suggest(name, installed)}")
        if installed[name].status == "disabled":
            raise SetupError(f"Plugin {name} is disabled, so it cannot be checked.")
    plugins = [installed[name] for name in dict.fromkeys(wanted or installed) if installed[name].status != "disabled"]
    rows = interruptible(_examine(launch, plugins, with_judge))
    failed = {row["plugin"] for row in rows if row["status"] == "fail"}
    if as_json:
        print_json(rows)
    else:
        print_table(["plugin", "check", "status", "detail"], (list(row.values()) for row in rows))
    say(f"{counted(len(plugins), 'plugin')} checked: {', '.join(sorted(failed)) or 'none'} failed.", err=True)
    raise click.exceptions.Exit(bool(failed))


async def _examine(launch: Launch, plugins: list[Plugin], with_judge: bool) -> list[dict[str, str]]:
    model = launch.host.model() if with_judge else None
    rows: list[dict[str, str]] = []
    async with AsyncExitStack() as resources:
        session: Session | None = None
        prompts: list[Any] | Fail
        try:
            session = await resources.enter_async_context(conformance.scratch_session(launch, model))
            prompts = [_probe(launch, ["prompts"], each) for each in _SURROUNDINGS]
        except Exception as error:  # any plugin's provider may raise anything
            prompts = Fail(f"No agent can be assembled: {error}")
        for plugin in with_progress(plugins, "Checking"):
            verdicts = await _verdicts(launch, plugin, session, prompts, with_judge)
            rows += ({"plugin": plugin.name, "check": c, "status": v.status, "detail": v.message} for c, v in verdicts)
    return rows


async def _verdicts(
    launch: Launch, plugin: Plugin, session: Session | None, prompts: list[Any] | Fail, with_judge: bool
) -> list[tuple[str, Verdict]]:
    if plugin.error:
        return [("hooks", Fail(f"It does not load: {plugin.error}"))]
    return [
        ("import", _import_time(launch, plugin.name)),
        ("hooks", conformance.hooks(plugin)),
        ("settings", conformance.settings(plugin)),
        ("schemas", conformance.schemas(plugin, session)),
        ("effects", conformance.effects(plugin, session)),
        ("names", conformance.names(plugin, launch.host.plugins.values(), session)),
        ("prompt", prompts if isinstance(prompts, Fail) else _same_prompt(*(each[plugin.name] for each in prompts))),
        *[
            (f"rule {name}", verdict)
            async for name, verdict in conformance.examples(plugin, session, launch, with_judge)
        ],
    ]


def _import_time(launch: Launch, plugin: str) -> Verdict:
    """Measured against the host's own start, so that a slow or busy machine changes little."""
    for _ in range(2):  # the first import may have had to compile
        try:
            cost = _probe(launch, ["import", plugin], {})
        except _ProbeFailed as error:
            return Fail(str(error))
        (cpu, wall), (host_cpu, host_wall) = cost["plugin"], cost["host"]
        said = f"{cpu * 1000:.0f} ms of CPU time, beside the host's {host_cpu * 1000:.0f}"
        said += f"; it imports {', '.join(cost['packages'])}" if cost["packages"] else ""
        if wall > host_wall + _PATIENCE_SECONDS:
            said += f"; {wall:.1f} s on the clock"
        elif cpu <= host_cpu:
            return Pass(said)
    return Fail(f"{said}. Every run pays this: import libraries and do slow work when they are first needed.")


def _same_prompt(first: dict[str, str], second: dict[str, str]) -> Verdict:
    if varying := [part for part in {**first, **second} if first.get(part) != second.get(part)]:
        return Fail(f"Two processes differ in {', '.join(varying)}, which defeats caching. Put what varies in a note.")
    if list(first) != list(second):
        return Fail("Two processes list the tools in different orders, which defeats caching. Sort them.")
    return Pass(f"{sum(len(text.encode()) for text in first.values()):,} bytes, the same in two processes")


def _probe(launch: Launch, arguments: list[str], variables: dict[str, str]) -> Any:
    try:
        ended = subprocess.run(
            [sys.executable, "-P", Path(__file__).with_name("probe.py"), *arguments],
            input=to_json({"workspace": launch.workspace, "config": launch.config, "flags": launch.flags}).encode(),
            env={**os.environ, **variables},
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise _ProbeFailed(f"A fresh process took more than {_PROBE_SECONDS} s.") from None
    if ended.returncode:
        last_line = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _ProbeFailed(f"A fresh process failed: {shorten(last_line, 300)}")
    return json.loads(ended.stdout)
