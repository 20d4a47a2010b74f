"""Runs the tasks of cases.toml with this harness and with its peers, on one model. See docs/evaluation.md."""

import asyncio
import json
import os
import re
import shutil
import sys
from pathlib import Path

import click
from harness_plugin_evals.attempts import Attempt, Contender, contender
from harness_plugin_evals.cases import read_cases
from harness_plugin_evals.scores import print_scores, progress_line
from harness_plugin_evals.trials import Evaluation, read_trial

from harness_host import HarnessError, Layer, Profile, Usage, digest
from harness_host.cli import say

HERE = Path(__file__).resolve().parent
CASES = read_cases(HERE / "cases.toml")
OURS, PEERS = "harness-host", ("deepagents", "agent-framework")
WARM_UP_SECONDS = 600
OPTIONAL_PLUGINS = ["finance", "mcp", "secrets"]  # those in .venv that would change what the agent is given


def peer(name: str, venvs: Path, model: str, base_url: str | None, steps: int, seconds: float) -> Contender:
    """A peer, in a process of its own that serves one task after another, so that its imports are paid once."""
    if not (python := venvs / name / "bin" / "python").exists():
        raise HarnessError(f"{python} does not exist. Run benchmarks/setup.sh.")
    if not (model.startswith("openai-chat:") and base_url and shutil.which("bwrap")):
        raise HarnessError(
            f"{name} needs bubblewrap, and --model openai-chat:NAME with --base-url. Or give --harness {OURS}."
        )
    driver = HERE / "peers" / f"run_{name.replace('-', '_')}.py"
    process = None

    async def attempt(task: str, workspace: Path) -> Attempt:
        nonlocal process
        pipe = asyncio.subprocess.PIPE
        process = process or await asyncio.create_subprocess_exec(python, driver, stdin=pipe, stdout=pipe, limit=2**26)
        job = {"task": task, "workspace": str(workspace), "model": model.partition(":")[2], "base_url": base_url}
        limits = {"steps": steps, "seconds": WARM_UP_SECONDS if task == WARM_UP else seconds}
        process.stdin.write(json.dumps(job | limits).encode() + b"\n")
        if not (line := await process.stdout.readline()):
            raise HarnessError(f"{driver} ended early.")
        said = json.loads(line)
        return Attempt(**said | {"usage": Usage(**said["usage"])})

    return Contender(name, attempt, digest(model, steps, seconds))


WARM_UP = "Reply with the word OK."


def warmed(timed: Contender, untimed: Contender) -> Contender:
    """Has the model read the system prompt before the first task, which would otherwise pay for it in time."""
    is_warm = False

    async def attempt(task: str, workspace: Path) -> Attempt:
        nonlocal is_warm
        if not is_warm:
            aside = workspace.rename(workspace.with_name("aside"))  # the prompt may name the workspace's path
            workspace.mkdir()
            await untimed.attempt(WARM_UP, workspace)
            shutil.rmtree(workspace)
            aside.rename(workspace)
            is_warm = True
        return await timed.attempt(task, workspace)

    return Contender(timed.name, attempt, timed.fingerprint)


def default_profile(model: str, base_url: str | None, steps: int) -> Profile:
    """The default settings and `--yes`, whatever the user's own files and variables say."""
    settings = {
        "model": model,
        "base_url": base_url,
        "loop": {"max_steps": steps},
        "plugins": {"approval": {"yes": True}},
        "disable": OPTIONAL_PLUGINS,
    }
    profile = Profile(HERE)
    profile.layers = [Layer("the evaluation", settings, is_command_line=True)]
    return profile


async def run(evaluation: Evaluation, contenders: list[Contender]) -> None:
    async for trial in evaluation.run(contenders, same_path=True):
        shutil.rmtree(Path(os.environ["HARNESS_HOME"], "memory"), ignore_errors=True)  # notes are kept by path
        say(progress_line(trial), err=True)


@click.command()
@click.option("--model", default="openai-chat:smollm3", show_default=True, help="Any spec, for this harness alone.")
@click.option("--base-url", help="The model server's address.")
@click.option("--harness", "harnesses", multiple=True, type=click.Choice([OURS, *PEERS]), help="Only this one.")
@click.option("--task", "names", multiple=True, type=click.Choice(list(CASES)), metavar="NAME", help="Only this one.")
@click.option("--first", type=click.IntRange(1), help="Only this many tasks.")
@click.option("--steps", default=10, show_default=True, help="Model calls for one task.")
@click.option("--seconds", default=90.0, show_default=True, help="Time for one task.")
@click.option("--venvs", default=HERE.parent / "venvs", type=Path, help="Where setup.sh put the peers.")
@click.option("--results", type=Path, help="[default: benchmarks/results/evaluation/MODEL]")
@click.option("--report", is_flag=True, help="Print the results so far, and run nothing.")
def main(model, base_url, harnesses, names, first, steps, seconds, venvs, results, report) -> None:
    """Count the tasks that each harness solves, falsely completes and honestly fails. A second call goes on."""
    results = (results or HERE.parent / "results" / "evaluation" / re.sub(r"[^\w.-]+", "-", model)).resolve()
    harnesses, names = harnesses or (OURS, *PEERS), list(names or CASES)[:first]
    if not report:
        os.environ["HARNESS_HOME"] = str(results / "home")
        profile = default_profile(model, base_url, steps)
        try:
            contenders = []
            for name in harnesses:
                if name == OURS:
                    timed, untimed = (
                        contender(name, profile, seconds),
                        contender(name, default_profile(model, base_url, 1)),
                    )
                else:
                    timed = untimed = peer(name, venvs, model, base_url, steps, seconds)
                contenders.append(warmed(timed, untimed))
            asyncio.run(
                run(
                    Evaluation({name: CASES[name] for name in names}, HERE / "cases.toml", profile, results), contenders
                )
            )
        except HarnessError as error:
            sys.exit(f"Error: {error}")
    files = (results / harness / f"{name}.1.json" for harness in harnesses for name in names)
    print_scores([read_trial(file) for file in files if file.exists()])


if __name__ == "__main__":
    main()
