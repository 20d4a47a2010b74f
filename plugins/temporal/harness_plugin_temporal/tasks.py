"""Tasks as they are submitted, one at a time or in a JSON Lines file."""

import json
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import IO, Any

from pydantic import ValidationError, field_validator

from harness_host import Options, SetupError, suggest

_LONGEST_NAME = 200
_LINE_KEYS = ("task", "context", "session", "user")


class Task(Options):
    """
    Args:
        task: What to do. A flow may bring its own.
        session: A name for the session. A known one gets a new turn.
        user: Who the run is for, as in `run(user=)`.
        agent: One of the worker's agents that are built in code.
        flow: A flow file, or its path and text.
        workspace: A folder on the worker: absolute, or relative to the worker's own. Without one, no file tools.
        settings: Keys of `harness.toml`, or layers of them. The worker's own settings bound them.
    """

    task: str | None = None
    context: dict[str, Any] = {}
    session: str | None = None
    user: str | None = None
    agent: str | None = None
    flow: Path | tuple[str, str] | None = None
    workspace: Path | None = None
    settings: list[dict[str, Any]] = []

    def __init__(self, task: str | None = None, **options: Any) -> None:
        try:
            super().__init__(**{"task": task, **options})
        except ValidationError as error:
            first = error.errors()[0]
            key, problem = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            if first["type"] == "extra_forbidden":
                raise SetupError(f"A task has no {key!r}. {suggest(key, Task.model_fields)}") from None
            raise SetupError(f"The {key} is not valid: {problem}.") from None

    @field_validator("settings", mode="before")
    @classmethod
    def _as_layers(cls, given: Any) -> Any:
        return [given] if isinstance(given, dict) else given

    @field_validator("session")
    @classmethod
    def _as_name(cls, name: str | None) -> str | None:
        if name is not None and not (name.strip() and name.isprintable() and len(name) <= _LONGEST_NAME):
            raise ValueError(f"a name is 1 to {_LONGEST_NAME} printable characters")
        return name


def check_text(task: str | None, limit: int) -> None:
    if not (task and task.strip()):
        raise SetupError("The task must be text, and not empty.")
    if len(task.encode(errors="replace")) > limit:
        raise SetupError(f"The task is larger than {limit:,} bytes (limits.message_bytes).")


def read_tasks(file: IO[bytes], shared: Task, limit: int) -> Iterator[Task]:
    """A line is a task in quotes, or an object with keys of a `Task`. `shared` gives what it leaves out."""
    for number in count(1):
        if not (line := file.readline(limit + 1)):
            return
        try:
            if len(line) > limit:
                raise SetupError(f"It is longer than {limit:,} bytes (limits.message_bytes).")
            if text := line.decode("utf-8-sig").strip():
                task = _parsed(json.loads(text), shared)
                if not shared.flow:
                    check_text(task.task, limit)
                yield task
            continue
        except UnicodeDecodeError:
            problem = "It is not UTF-8 text. Save the file as UTF-8."
        except (ValueError, RecursionError):
            problem = 'It is not JSON. Write each task on one line, as {"task": "..."}.'
        except SetupError as error:
            problem = str(error)
        raise SetupError(f"Line {number} of {file.name}: {problem} Nothing was submitted.")


def _parsed(value: Any, shared: Task) -> Task:
    if not isinstance(value, str | dict):
        raise SetupError('It is not a task. Write each task on a line of its own, as {"task": "..."}.')
    fields = {"task": value} if isinstance(value, str) else {key.strip().lower(): each for key, each in value.items()}
    if unknown := sorted(fields.keys() - _LINE_KEYS):
        raise SetupError(f"A task has no {unknown[0]!r}. {suggest(unknown[0], _LINE_KEYS)}")
    own = Task(**fields)
    changes = {"task": shared.task if own.task is None else own.task, "context": shared.context | own.context}
    return shared.model_copy(update={**changes, "session": own.session, "user": own.user})
