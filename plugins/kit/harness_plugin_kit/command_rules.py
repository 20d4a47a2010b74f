"""`command`: a declared rule that runs a command in the workspace."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from harness_host import Ask, Check, Session, Verdict
from harness_plugin_kit.declaration import Declaration
from harness_plugin_kit.declared import DeclaredRule

_OUTPUT_CHARACTERS = 4000
_CLEAN_UP_SECONDS = 30
# After one of these, the next word that is no option or assignment is run too.
_RUNS_THE_NEXT = re.compile(
    r"(ba|da|z|k)?sh|python[\d.]*|node|deno|bun|tsx|ruby|perl|php|pwsh|Rscript|source|\.|awk"
    r"|env|exec|time|timeout|[\d.]+[smh]?|uv|poetry|npx|run|if|then|else|do|!"
)
_TAKE_COMMANDS_FROM = {
    "make": ("Makefile", "makefile", "GNUmakefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
}


class CommandRule(DeclaredRule):
    """The command exits 0. If the run has changed a script that it runs, a human decides whether that counts."""

    live, needs = True, ["executor"]

    def __init__(self, name: str, declaration: Declaration) -> None:
        super().__init__(name, declaration)
        self.timeout = declaration.timeout + _CLEAN_UP_SECONDS

    async def check(self, check: Check, session: Session) -> Verdict | None:
        assert session.executor and self.declaration.command
        path = check.path or ""
        command = self.declaration.command.replace("{file}", shlex.quote(f"./{path}" if path[:1] == "-" else path))
        result = await session.executor.run(command, timeout=self.declaration.timeout)
        if result.exit_code != 0:
            ending = "ran out of time" if result.exit_code is None else f"exited with {result.exit_code}"
            return self.refusal(f"`{command}` {ending}.\n{result.output.strip()[-_OUTPUT_CHARACTERS:]}")
        workspace = session.workspace or Path()
        scripts = {_relative(each, workspace) for each in _scripts(self.declaration.command)}
        if changed := [each.path for each in check.changes if each.kind != "added" and each.path in scripts]:
            return Ask(f"`{command}` passes, but this run changed {', '.join(changed)}, which it runs. Does it count?")
        return None


def _relative(path: str, workspace: Path) -> str:
    return PurePath(os.path.relpath(workspace / path, workspace)).as_posix()


def _scripts(command: str) -> Iterator[str]:
    """The paths that the command line runs, as opposed to those that it examines."""
    lexer = shlex.shlex(command.replace("\n", "\n;"), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    folder, is_run, previous = Path(), True, ""
    with suppress(ValueError):  # the shell has its own word on a quote that is not closed
        for word in lexer:
            program = PurePath(word).name or word
            if not word.strip(";&|("):
                is_run = True
            elif previous == "cd":
                folder /= word
            elif is_run and previous == "-c":
                yield from (str(folder / each) for each in _scripts(word))
                is_run = False
            elif is_run and previous == "-n":  # `sh -n` only parses the file
                is_run = False
            elif is_run and not re.match(r"-|\w+=", word):
                names = (f"{word.replace('.', '/')}.py",) if previous == "-m" else (word,)
                yield from (str(folder / name) for name in (*names, *_TAKE_COMMANDS_FROM.get(program, ())))
                is_run = bool(_RUNS_THE_NEXT.fullmatch(program))
            previous = word
