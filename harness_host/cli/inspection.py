"""`harness inspect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from harness_host.cli.launch import Launch
from harness_host.cli.options import RunCommand, json_option, run_options
from harness_host.cli.output import print_json, print_table, say
from harness_host.cli.signals import interruptible
from harness_host.core.journal.memory import MemoryStore
from harness_host.core.loop.terminator import Terminator
from harness_host.core.plugins.host import Host
from harness_host.core.spec.errors import SetupError
from harness_host.core.spec.messages import Model
from harness_host.core.spec.session import BoundAgent
from harness_host.core.util.text import shorten, to_json


@click.command(cls=RunCommand)
@click.option("--flow", type=click.Path(dir_okay=False, path_type=Path), help="Inspect this flow's agents.")
@json_option
@run_options
def inspect(launch: Launch, flow: Path | None, as_json: bool) -> None:
    """Show the agent that `run` would assemble, and where each part comes from."""
    if flow:
        launch.read_flow(flow)
    launch.store = MemoryStore()
    rows = interruptible(_assembled(launch))
    if as_json:
        return print_json(rows)
    for agent in dict.fromkeys(row["agent"] for row in rows):
        own = [row for row in rows if row["agent"] == agent]
        say(f"Agent {agent}: {sum(row['bytes'] for row in own):,} bytes of prompt")
        cells = ((r["kind"], r["name"], r["plugin"], r["bytes"] or "", shorten(r["detail"], 70)) for r in own)
        print_table(["kind", "name", "plugin", "bytes", "detail"], cells)
        say("\n" + "\n\n".join(row["detail"] for row in own if row["kind"] == "instructions"))
    return None


async def _assembled(launch: Launch) -> list[dict[str, Any]]:
    runner = launch.runner()
    rows: list[dict[str, Any]] = []
    for agent in runner.agents:
        try:
            agent.choose_model(launch.host)
        except SetupError:
            vars(agent)["model"] = Model()  # the agent can be shown before a model is set up
    async with runner.open() as opened:
        for bound in opened.session.agents:
            rows += _rows(launch.host, bound, await opened.instructions(bound) if bound.model else [])
    return rows


def _rows(host: Host, bound: BoundAgent, instructions: list[tuple[str, str]]) -> Iterator[dict[str, Any]]:
    def row(kind: str, name: str, plugin: str, *details: str | None, text: str = "") -> dict[str, Any]:
        size = len(text.encode()) if bound.model else 0
        facts = {"kind": kind, "name": name, "plugin": plugin or "-", "bytes": size}
        return {"agent": bound.agent.name, **facts, "detail": ", ".join(filter(None, details))}

    owners = {each.name: each.plugin for each in bound.providers}
    if model := bound.model:
        name = f"{model.provider}:{model.name}".strip(":") or "(none set)"
        yield row("model", name, "", f"{bound.context_window:,}-token window", "lean" if bound.lean else None)
    yield from (row("middleware", each.name, each.plugin, f"priority {each.priority}") for each in host.middleware)
    yield from (row("provider", each.name, each.plugin) for each in bound.providers)
    for name, tool in bound.tools.items():
        effects = [*(sorted(tool.declared_effects) or ["session only"]), "idempotent" if tool.idempotent else None]
        yield row("tool", name, bound.owners[name], *effects, text=to_json(tool.spec))
    for rule in bound.rules:
        scope = f" of {', '.join(names)}" if (names := rule.files or rule.tools) else ""
        yield row(
            "rule", rule.name, rule.plugin, f"on {rule.on}{scope}", "only warns" if rule.level == "warn" else None
        )
    for condition in Terminator(host.conditions).conditions:
        yield row("condition", condition.name, condition.plugin, f"priority {condition.priority}")
    yield from (row("classifier", each.name, each.plugin) for each in host.classifiers)
    yield from (row("instructions", name, owners.get(name, ""), text, text=text) for name, text in instructions)
