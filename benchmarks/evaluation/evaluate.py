"""Runs each task with rules and correction off and on, and prints what came of it. See docs/evaluation.md."""

import asyncio
import json
import re
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import click
from rules import RULES
from tasks import TASKS, Task

from harness_host import HarnessAgent, HarnessError, Host, Message, Model, ModelReply, ModelRequest, digest
from harness_host.cli import print_table, say

ARMS = {"off": "no rules", "rules": "rules, no correction", "correction": "rules and correction"}
PLUGINS = ["files", "kit", "retry", "termination"]
MAX_STEPS, MAX_OUTPUT_TOKENS = 8, 160


class Paired(Model):
    """Gives the same request the same reply, so a task's arms differ only from where a rule steps in.

    That takes sampling out of the comparison, and spares a slow model the steps that the arms share.
    """

    def __init__(self, model: Model, file: Path) -> None:
        self._model, self._file = model, file
        self.provider, self.name = model.provider, model.name
        self._replies: dict[str, Any] = json.loads(file.read_bytes()) if file.exists() else {}

    async def __aenter__(self) -> Self:
        self.context_window = (await self._model.__aenter__()).context_window
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._model.__aexit__(*exception)

    async def complete(self, request: ModelRequest) -> ModelReply:
        history = [(m.role, m.text, [(c.name, c.arguments) for c in m.calls]) for m in request.messages]
        if (key := digest(request.system, request.tools, history)) not in self._replies:
            reply = await self._model.complete(replace(request, model=self._model))
            self._replies[key] = {"message": reply.message.to_dict(), "stop": reply.stop}
            save(self._file, self._replies)
        return ModelReply(Message.from_dict(self._replies[key]["message"]), stop=self._replies[key]["stop"])


def save(file: Path, value: Any) -> None:
    unfinished = file.with_suffix(".part")
    unfinished.write_text(json.dumps(value, indent=1), encoding="utf-8")
    unfinished.replace(file)


async def attempt(task: Task, arm: str, model: Model, options: dict[str, Any]) -> dict[str, Any]:
    settings = {
        "loop": {"max_steps": MAX_STEPS, **({"max_corrections": 0} if arm == "rules" else {})},
        "model_options": options,
        "lean": True,
        "plugins": {"kit": {"rules": {"form": task.form} if task.form and arm != "off" else {}}},
    }
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder, "workspace")
        workspace.mkdir()
        for name, text in task.files.items():
            (workspace / name).write_text(text, encoding="utf-8")
        host = Host(settings, only=PLUGINS, home=Path(folder, "home"))
        agent = HarnessAgent(model, host=host, workspace=workspace, verifier=[] if arm == "off" else RULES)
        async with agent.open() as opened:
            result = await opened.run(task.prompt)
            history = opened.session.state.history
        if result.reason == "model_error":  # it says nothing of the task, so it is left to be run again
            raise HarnessError(f"The model failed on {task.name}: {result.error}")
        return {
            "status": result.status,
            "reason": result.reason,
            "solved": task.solved(workspace, result.answer or ""),
            "steps": result.total_steps,
            "failed_rules": [asdict(finding) for finding in result.verification if finding.failed],
            "history": [message.to_dict() for message in history],
        }


async def evaluate(model: Model, tasks: list[Task], folder: Path, options: dict[str, Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for task in tasks:
        paired = Paired(model, folder / f"{task.name}.replies.json")
        for arm in ARMS:
            if not (file := folder / f"{task.name}.{arm}.json").exists():
                save(file, record := await attempt(task, arm, paired, options))
                say(f"{task.name}, {ARMS[arm]}: {outcome(record)} in {record['steps']} steps", err=True)


def outcome(record: dict[str, Any]) -> str:
    if record["status"] == "completed":
        return "solved" if record["solved"] else "false claim"
    return "right, not completed" if record["solved"] else "reported failure"


def report(folder: Path) -> None:
    """Only tasks that have all their arms count, so that a partial table compares like with like."""
    files = {task.name: [folder / f"{task.name}.{arm}.json" for arm in ARMS] for task in TASKS}
    done = {
        name: [json.loads(file.read_bytes()) for file in each]
        for name, each in files.items()
        if all(file.exists() for file in each)
    }
    rows = ([name, *map(outcome, records)] for name, records in done.items())
    print_table(["task", *ARMS.values()], rows, empty=f"There are no results in {folder}.")
    say(f"\n{len(done)} of {len(TASKS)} tasks\n")
    kinds = ["solved", "false claim", "reported failure", "right, not completed"]
    totals = (
        [label, *(sum(outcome(r) == kind for r in records) for kind in kinds), sum(r["steps"] for r in records)]
        for label, records in zip(ARMS.values(), zip(*done.values(), strict=True), strict=False)
    )
    print_table(["arm", *kinds, "steps"], totals)


@click.command()
@click.option("--model", "spec", default="local", show_default=True, help="Any model's spec.")
@click.option("--base-url", help="The model service's address.")
@click.option("--max-output-tokens", default=MAX_OUTPUT_TOKENS, show_default=True, help="More for a reasoning model.")
@click.option("--task", "names", multiple=True, type=click.Choice([task.name for task in TASKS]), help="Only this one.")
@click.option("--results", type=click.Path(file_okay=False, path_type=Path), help="[default: results/SPEC, here]")
@click.option("--report", "only_report", is_flag=True, help="Print the table of the results so far, and run nothing.")
def main(
    spec: str, base_url: str | None, max_output_tokens: int, names: list[str], results: Path | None, only_report: bool
) -> None:
    """Measure what rules and correction do for a model. A second call goes on where the first one stopped."""
    folder = results or Path(__file__).with_name("results") / re.sub(r"[^\w.-]+", "-", spec)
    tasks = [task for task in TASKS if not names or task.name in names]
    try:
        if not only_report:
            asyncio.run(evaluate(Host().model(spec, base_url), tasks, folder, {"max_output_tokens": max_output_tokens}))
    except HarnessError as error:
        raise click.ClickException(str(error)) from None
    report(folder)


if __name__ == "__main__":
    main()
