"""`harness eval`."""

import tomllib
from dataclasses import asdict, replace
from pathlib import Path

import click

from harness_host import Layer, Profile, SetupError, read_config, refuse_unknown
from harness_host.cli import Launch, RunCommand, interruptible, json_option, print_json, run_options, say
from harness_plugin_evals.attempts import contender
from harness_plugin_evals.cases import read_cases
from harness_plugin_evals.scores import comparison, print_scores, progress_line, scores
from harness_plugin_evals.trials import ERROR, SOLVED, Evaluation, Trial

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("eval", cls=RunCommand)
@click.argument("file", metavar="CASES", type=_FILE)
@click.option("--case", "names", metavar="NAME", multiple=True, help="Run only this case.")
@click.option("--repeat", type=click.IntRange(1), default=1, show_default=True, help="Runs of each case.")
@click.option("--compare", type=_FILE, help="Run each case again, with this file's settings over the others.")
@click.option("--flow", type=_FILE, help="Evaluate the agents of this flow file.")
@click.option(
    "--time-limit", type=click.FloatRange(0, min_open=True), default=600, show_default=True, help="Seconds for one run."
)
@click.option("--pass-rate", type=click.FloatRange(0, 1), default=1, show_default=True, help="The share to solve.")
@click.option(
    "--results", type=click.Path(file_okay=False, path_type=Path), help="Keep each run here, and go on from those."
)
@json_option
@run_options
def eval_command(
    launch: Launch,
    file: Path,
    names: tuple[str, ...],
    repeat: int,
    compare: Path | None,
    flow: Path | None,
    time_limit: float,
    pass_rate: float,
    results: Path | None,
    as_json: bool,
) -> None:
    """Run your own cases against the agent, with rules as the judges.

    Each run has a fresh workspace, and the agent is not told of the judges.
    Exit 1 if a run could not be made, or if the last of the settings solves a smaller share than --pass-rate.
    """
    cases = read_cases(file)
    refuse_unknown(f"{file} has no case", names, cases)
    if flow:
        launch.read_flow(flow)
    evaluation = Evaluation({name: cases[name] for name in names or cases}, file.resolve(), launch, results)
    contenders = [contender("current", launch, time_limit)]
    if compare:
        contenders.append(contender(f"with {compare.name}", _with_settings(launch, compare), time_limit))
    trials: list[Trial] = []

    async def run() -> None:
        async for trial in evaluation.run(contenders, repeat):
            say(progress_line(trial), err=True)
            trials.append(trial)

    interruptible(run())
    table = scores(trials)
    if as_json:
        compared = comparison(trials, *table) if compare else None
        print_json({"scores": table, "comparison": compared, "trials": [asdict(trial) for trial in trials]})
    else:
        print_scores(trials)
    last = table[contenders[-1].name]
    if last[SOLVED] / last["runs"] < pass_rate or any(trial.outcome == ERROR for trial in trials):
        raise click.exceptions.Exit(1)


def _with_settings(profile: Profile, file: Path) -> Profile:
    try:
        values = tomllib.loads(read_config(file, profile.settings.limits.config_bytes).decode("utf-8-sig"))
    except ValueError as error:
        raise SetupError(f"Cannot read {file}, which must be TOML in UTF-8: {error}.") from None
    varied = replace(profile)
    varied.layers = [*profile.layers, Layer(str(file.resolve()), values, is_file=True)]
    return varied
