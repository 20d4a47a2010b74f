"""`--check COMMAND`."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from harness_host import (
    Check,
    ContextProvider,
    Fail,
    Middleware,
    Pass,
    Rule,
    Session,
    SetupError,
    Verdict,
    head_and_tail,
)

_FEEDBACK_CHARACTERS = 6000
_CLEAN_UP_SECONDS = 30
_PROGRAM_FOLDERS = (".venv/bin", "venv/bin", "node_modules/.bin")
_BROKEN_PIPE = 141


class CommandRule(Rule):
    """The command exits 0. It runs on each proposed answer, when every call and child has ended."""

    on, root_only, live, needs = "answer", True, True, ["executor"]

    def __init__(self, command: str, timeout: float = 600) -> None:
        # The command is part of the name, so that a resume notices if it was dropped or changed.
        self.name, self.command, self._seconds = f"check `{command}`", command, timeout
        self.timeout = timeout + _CLEAN_UP_SECONDS
        if not command.strip():
            raise SetupError("--check needs a command: an empty one would always pass.")

    async def check(self, check: Check, session: Session) -> Verdict:
        assert session.executor
        strict = f"set -o pipefail\n{self.command}" if "|" in self.command else self.command
        result = await session.executor.run(_in_project(strict, session.workspace), timeout=self._seconds)
        if result.exit_code == 0:
            return Pass("It exited with 0.")
        how = f"timed out after {self._seconds:g} s" if result.exit_code is None else f"exited with {result.exit_code}"
        if result.exit_code == _BROKEN_PIPE:
            how += ": a part of the pipe, such as `head`, stopped reading before the part before it had finished"
        return Fail(f"It {how}.\n{head_and_tail(result.output.strip(), _FEEDBACK_CHARACTERS)}".strip())


class Announcement(ContextProvider):
    """Tells the model what must pass. It is a note, because a resume can replace the commands."""

    name, guards, inherited = "checks", True, False

    def note(self, session: Session) -> str | None:
        commands = "".join(f"\n{rule.command}" for rule in _command_rules(session))
        return f"Your answer is accepted only if each of these commands then exits 0:{commands}" if commands else None


class Preflight(Middleware):
    """Stops a run before the first model call if a check's program does not exist."""

    name = "checks"

    async def open(self, session: Session) -> None:
        path = os.pathsep.join([*_program_folders(session.workspace), os.environ.get("PATH", "")])
        for rule in _command_rules(session):
            for program in _programs(rule.command):
                local = str(session.workspace / program) if session.workspace and "/" in program else program
                if shutil.which(local, path=path) or not session.executor:
                    continue
                # It may be built into the shell, or exist only where the executor runs.
                lookup = _in_project(f"command -v -- {shlex.quote(program)}", session.workspace)
                if (await session.executor.run(lookup, timeout=_CLEAN_UP_SECONDS)).exit_code:
                    raise SetupError(
                        f"The check `{rule.command}` cannot run: there is no program {program!r} on PATH or in the "
                        f"project's {', '.join(_PROGRAM_FOLDERS)}. Install it, or correct --check."
                    )


def _command_rules(session: Session) -> list[CommandRule]:
    rules = (rule for bound in session.agents for rule in bound.rules if isinstance(rule, CommandRule))
    return list({rule.command: rule for rule in rules}.values())


def _program_folders(workspace: Path | None) -> list[str]:
    return [str(workspace / name) for name in _PROGRAM_FOLDERS if (workspace / name).is_dir()] if workspace else []


def _in_project(command: str, workspace: Path | None) -> str:
    """The command, with the project's own programs first on `PATH`."""
    found = "".join(f"$PWD/{name}:" for name in _PROGRAM_FOLDERS if workspace and (workspace / name).is_dir())
    return f'export PATH="{found}$PATH"\n{command}' if found else command


def _programs(command: str) -> Iterator[str]:
    """The programs that the line surely needs at the start of the run. It stops where that takes a shell to tell."""
    lexer = shlex.shlex(command.partition("\n")[0], posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError as error:
        if "\n" in command or "$'" in command:
            return
        raise SetupError(f"The check `{command}` cannot be read: {error}. Correct --check.") from None
    if {"||", "(", "()"} & {*words}:
        return
    is_first = expects_program = True
    for word in words:
        if word in ("&&", ";", "|"):
            expects_program = True
        elif expects_program and (word.startswith("PATH=") or word in ("cd", "source", ".", "export", "for", "if")):
            return
        elif expects_program and not re.match(r"\w+=", word):
            # An earlier part of the line may build a program that a later part names by its path.
            if re.fullmatch(r"[\w./+-]+", word) and (is_first or "/" not in word):
                yield word
            is_first = expects_program = False
