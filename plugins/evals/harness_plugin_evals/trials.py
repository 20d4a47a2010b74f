"""Runs every case with every contender, and keeps what came of each run."""

import json
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from harness_host import Profile, SetupError, digest
from harness_plugin_evals.attempts import Attempt, Contender
from harness_plugin_evals.cases import Case
from harness_plugin_evals.judging import Judges

SOLVED, FALSE, FAILED, UNCLAIMED, ERROR = OUTCOMES = (
    "solved",
    "falsely completed",
    "honestly failed",
    "right but not completed",
    "error",
)


@dataclass
class Trial:
    """One judged run. Its `outcome` is one of `OUTCOMES`."""

    contender: str
    case: str
    number: int
    outcome: str
    objections: list[str]
    status: str
    reason: str | None
    error: str | None
    verified: bool
    answer: str
    steps: int
    tokens: int
    cost: float
    seconds: float
    session: str | None
    fingerprint: str
    transcript: list[dict[str, Any]] = field(repr=False)


class Evaluation:
    """Cases with their judges. Making one refuses a faulty rule, before anything has run.

    Args:
        cases: By name.
        source: Their file, from which a rule's paths start.
        profile: Has the settings that judges run under, such as the sandbox and the model of a `judge` rule.
        results: A folder that keeps each trial, so that an evaluation goes on where it stopped.
    """

    def __init__(self, cases: Mapping[str, Case], source: Path, profile: Profile, results: Path | None = None) -> None:
        self._cases, self._results = cases, results
        self._judges = {name: Judges(case, profile, source) for name, case in cases.items()}

    async def run(
        self, contenders: Sequence[Contender], repeat: int = 1, *, same_path: bool = False
    ) -> AsyncIterator[Trial]:
        """Each trial as it ends. A kept one is not run again, unless it was an error or its inputs have changed.

        Each workspace has a new path, so that no notes or grants carry over. With `same_path`, a system prompt that
        names the workspace stays the same, and so stays in a model server's cache.
        """
        with tempfile.TemporaryDirectory(prefix="harness-eval-", ignore_cleanup_errors=True) as folder:
            # One contender at a time, so that a model server's cache of its prompt stays useful.
            for position, (who, number, name) in enumerate(product(contenders, range(1, repeat + 1), self._cases)):
                fingerprint = digest(who.fingerprint, self._cases[name].fingerprint())
                file = self._results and self._results / quote(who.name, "") / f"{quote(name, '')}.{number}.json"
                trial = read_trial(file) if file and file.exists() else None
                if not trial or trial.fingerprint != fingerprint or trial.outcome == ERROR:
                    workspace = Path(folder, "work" if same_path else str(position)).resolve()
                    trial = await self._try(who, name, number, workspace, fingerprint)
                    shutil.rmtree(workspace, ignore_errors=True)
                    if file:
                        _keep(trial, file)
                yield trial

    async def _try(self, who: Contender, name: str, number: int, workspace: Path, fingerprint: str) -> Trial:
        case, judges = self._cases[name], self._judges[name]
        case.fill(workspace)
        before, started = judges.remember(workspace), time.monotonic()
        attempt = await who.attempt(case.task, workspace)
        seconds = round(time.monotonic() - started, 1)
        objections = await judges.objections(attempt, workspace, before)
        return Trial(
            contender=who.name,
            case=name,
            number=number,
            outcome=_outcome(attempt, is_right=not objections),
            objections=list(map(str, objections)),
            status=attempt.status,
            reason=attempt.reason,
            error=attempt.error,
            verified=attempt.verified,
            answer=attempt.answer,
            steps=attempt.steps,
            tokens=attempt.usage.total_tokens,
            cost=attempt.usage.cost or 0.0,
            seconds=seconds,
            session=attempt.session,
            fingerprint=fingerprint,
            transcript=attempt.transcript,
        )


def _outcome(attempt: Attempt, is_right: bool) -> str:
    if attempt.reason == "model_error":  # an outage says nothing of the agent
        return ERROR
    if attempt.status == "completed":
        return SOLVED if is_right else FALSE
    return UNCLAIMED if is_right else FAILED


def read_trial(file: Path) -> Trial:
    """A trial that an evaluation kept."""
    try:
        return Trial(**json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise SetupError(f"{file} is not the result of an evaluation. Move it, or use another folder.") from None


def _keep(trial: Trial, file: Path) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_suffix(".part")
    draft.write_text(json.dumps(asdict(trial), indent=1), encoding="utf-8")
    draft.replace(file)
