"""Counts the outcomes of trials, and compares two contenders."""

from collections import Counter
from collections.abc import Sequence
from math import comb
from typing import Any

from harness_host import counted
from harness_host.cli import print_table, say
from harness_plugin_evals.trials import ERROR, OUTCOMES, SOLVED, Trial


def scores(trials: Sequence[Trial]) -> dict[str, dict[str, Any]]:
    """For each contender, how many runs had each outcome, and what they used."""
    table: dict[str, dict[str, Any]] = {}
    for name in dict.fromkeys(trial.contender for trial in trials):
        own = [trial for trial in trials if trial.contender == name]
        outcomes = Counter(trial.outcome for trial in own)
        used = {key: round(sum(getattr(t, key) for t in own), 4) for key in ("steps", "tokens", "cost", "seconds")}
        table[name] = {"runs": len(own), **{outcome: outcomes[outcome] for outcome in OUTCOMES}, **used}
    return table


def comparison(trials: Sequence[Trial], first: str, second: str) -> dict[str, Any]:
    """The cases that the second contender solved more often and less often, and a two-sided sign test on them.

    The unit is a case, since the repeats of one case are not independent.
    """
    better, worse = list[str](), list[str]()
    for case in dict.fromkeys(trial.case for trial in trials):
        one, other = (
            [t.outcome == SOLVED for t in _runs(trials, case, who) if t.outcome != ERROR] for who in (first, second)
        )
        if one and other and (gain := sum(other) * len(one) - sum(one) * len(other)):
            (better if gain > 0 else worse).append(case)
    differing = len(better) + len(worse)
    tail = sum(comb(differing, count) for count in range(min(len(better), len(worse)) + 1))
    return {"better": better, "worse": worse, "p": min(1.0, 2 * tail / 2**differing)}


def print_scores(trials: Sequence[Trial]) -> None:
    """Print a row for each case, a row for each contender and, if there are two, how they differ."""
    table = scores(trials)
    cases = dict.fromkeys(trial.case for trial in trials)
    rows = ([case, *(_summary(_runs(trials, case, name)) for name in table)] for case in cases)
    print_table(["case", *table], rows, empty="There are no results.")
    if not table:
        return
    columns = [key for key in next(iter(table.values())) if key in OUTCOMES[:3] or any(r[key] for r in table.values())]
    say()
    print_table(["agent", *columns], ([name, *(row[key] for key in columns)] for name, row in table.items()))
    if len(table) == 2:
        first, second = table
        found = comparison(trials, first, second)
        say(
            f"\n{second} did better than {first} on {counted(len(found['better']), 'case')}, and worse on "
            f"{len(found['worse'])} (sign test: p = {found['p']:.2g})."
        )


def progress_line(trial: Trial) -> str:
    """How a trial ended, in one line."""
    causes = [trial.reason] if trial.status != "completed" and trial.reason else []
    causes += [trial.error or ""] if trial.outcome == ERROR else trial.objections[:1]
    session = f", session {trial.session}" if trial.session else ""
    facts = f"{counted(trial.steps, 'step')}, {trial.seconds:g} s{session}"
    return "; ".join([f"{trial.case}, {trial.contender}: {trial.outcome} ({facts})", *causes]).partition("\n")[0]


def _runs(trials: Sequence[Trial], case: str, contender: str) -> list[Trial]:
    return [trial for trial in trials if (trial.case, trial.contender) == (case, contender)]


def _summary(runs: Sequence[Trial]) -> str:
    outcomes = Counter(trial.outcome for trial in runs)
    return ", ".join(f"{outcomes[each]} {each}" if len(runs) > 1 else each for each in OUTCOMES if outcomes[each])
