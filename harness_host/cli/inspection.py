"""`harness inspect`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from harness_host.cli.launch import Launch
from harness_host.cli.options import RunCommand, json_option, run_options
from harness_host.cli.output import print_json, print_table, say
from harness_host.cli.run import interruptible
from harness_host.journal.store import MemoryStore
from harness_host.loop.session import Session
from harness_host.records.errors import SetupError
from harness_host.records.messages import Model
from harness_host.records.text import shorten, to_json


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
        session = opened.session
        for equipment in session.team:
            session.equipment = equipment
            rows += _rows(session, await equipment.instructions(session) if equipment.model else [])
    return rows


def _rows(session: Session, instructions: list[tuple[str, str]]) -> Iterator[dict[str, Any]]:
    def row(kind: str, name: str, plugin: str, detail: str = "", text: str = "") -> dict[str, Any]:
        size = len(text.encode()) if session.equipment.model else 0
        facts = {"kind": kind, "name": name, "plugin": plugin or "-", "bytes": size, "detail": detail}
        return {"agent": session.agent.name, **facts}

    equipment, host = session.equipment, session.host
    owners = {each.name: each.plugin for each in equipment.providers}
    if model := equipment.model:
        window = f"{equipment.context_window:,}-token window{', lean' * equipment.lean}"
        yield row("model", f"{model.provider}:{model.name}".strip(":") or "(none set)", "", window)
    yield from (row("middleware", each.name, each.plugin, f"priority {each.priority}") for each in host.middleware)
    yield from (row("provider", each.name, each.plugin) for each in equipment.providers)
    for name, tool in equipment.tools.items():
        effects = ", ".join(sorted(tool.declared_effects)) or "session only"
        yield row("tool", name, equipment.owners[name], effects + ", idempotent" * tool.idempotent, to_json(tool.spec))
    for rule in equipment.rules:
        scope = f" of {', '.join(names)}" if (names := rule.files or rule.tools) else ""
        yield row("rule", rule.name, rule.plugin, f"on {rule.on}{scope}" + ", only warns" * (rule.level == "warn"))
    yield from (row("condition", c.name, c.plugin, f"priority {c.priority}") for c in session.terminator.conditions)
    yield from (row("classifier", each.name, each.plugin) for each in host.classifiers)
    yield from (row("instructions", name, owners.get(name, ""), text, text) for name, text in instructions)
