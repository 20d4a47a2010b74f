"""The rules that are switched on for every task. They know the prompt and the workspace, and no expected result."""

import csv
import json
import re
import tomllib
from pathlib import Path

from harness_host import Check, Fail, Outcome, Session, rule

_FILE_NAME = re.compile(r"\b\w+\.(?:txt|csv|json|toml|ini|log)\b")
_ASKS_FOR_A_CHANGE = re.compile(r"\b(?:add|change|copy|create|fix|write)\b", re.IGNORECASE)


def _named(session: Session) -> dict[str, Path]:
    assert session.workspace
    return {name: session.workspace / name for name in _FILE_NAME.findall(session.state.task)}


def _touched(session: Session, effect: str) -> set[str]:
    done = (call for call in session.state.calls if call.outcome in (Outcome.OK, Outcome.REJECTED))
    return {path for call in done if effect in call.effects for path in call.paths}


def _unread(session: Session) -> list[Fail]:
    known = _touched(session, "read") | _touched(session, "write")
    unread = [name for name, file in _named(session).items() if file.exists() and name not in known]
    return [Fail(f"Call read_file on {name} first.") for name in unread]


@rule(on="tool_call", tools=["write_file", "delete_file"], live=True)
def read_before_writing(check: Check, session: Session) -> list[Fail]:
    """The files that the task names are read before a whole file is written."""
    return _unread(session)


@rule(on="answer", live=True)
def work_was_done(check: Check, session: Session) -> list[Fail]:
    """The files that the task names were read and exist, and a task that asks for a change has made one."""
    missing = [name for name, file in _named(session).items() if not file.exists()]
    if faults := _unread(session) or [Fail(f"{name} does not exist. Call write_file.") for name in missing]:
        return faults
    if _ASKS_FOR_A_CHANGE.search(session.state.task) and not _touched(session, "write"):
        return [Fail("No file was changed. Call write_file.")]
    return []


@rule(on="file", files=["*.json", "*.toml", "*.csv"])
def well_formed(check: Check) -> Fail | None:
    """A JSON or TOML file parses, and a CSV file's rows are of one length."""
    suffix = Path(check.path or "").suffix
    if suffix == ".csv":
        widths = {len(row) for row in csv.reader(check.value.splitlines()) if row}
        return None if len(widths) == 1 else Fail("Every row must have the same number of cells.")
    try:
        (json.loads if suffix == ".json" else tomllib.loads)(check.value)
    except ValueError as error:
        return Fail(f"It does not parse: {error}.")
    return None


RULES = [read_before_writing, work_was_done, well_formed]
