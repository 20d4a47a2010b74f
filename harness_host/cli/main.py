"""Finds the commands. Listing them imports none of them, and no plugin."""

import ast
import atexit
import gc
import io
import os
import sys
from importlib.metadata import EntryPoint
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from harness_host.core.plugins.discovery import COMMANDS, discover
from harness_host.core.spec.errors import HarnessError, SetupError, describe
from harness_host.core.util.importing import importing
from harness_host.core.version import __version__

_MODULES = {
    "run": "run",
    "resume": "run",
    "plugins": "installation",
    "doctor": "installation",
    "trust": "installation",
    "inspect": "inspection",
}


def _entries() -> dict[str, EntryPoint]:
    own = {name: EntryPoint(name, f"harness_host.cli.{module}:{name}", "") for name, module in _MODULES.items()}
    return own | {name: claims[0] for name, claims in discover(COMMANDS).items() if name not in own}


def _summary(entry: EntryPoint) -> str:
    """The first line of the command's docstring, read from its source."""
    package, *inner = entry.module.split(".")
    try:
        file = Path(getattr(find_spec(package), "origin", ""))
        if inner:
            stem = file.parent.joinpath(*inner)
            file = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
        definitions = (node for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.FunctionDef))
        return next((ast.get_docstring(n) or "" for n in definitions if n.name == entry.attr), "").partition("\n")[0]
    except (OSError, SyntaxError, ValueError, TypeError):
        return ""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_entries())

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, _summary(entry)) for name, entry in _entries().items()])

    @importing()
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if not (entry := _entries().get(cmd_name)):
            from harness_host.core.util.spelling import suggest

            raise click.UsageError(f"There is no command {cmd_name!r}. {suggest(cmd_name, _entries())}", ctx)
        if entry.group and "quick" not in entry.extras:  # a command marked [quick] reads the settings itself
            from harness_host.cli.launch import Launch

            command: click.Command = Launch.before_parsing(ctx.meta.get("arguments", ())).load(entry)
            return command
        return entry.load()  # type: ignore[no-any-return]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = tuple(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        atexit.register(gc.freeze)  # otherwise Python searches all its modules for garbage, only to exit
        # Before Python 3.15, a redirected stream on Windows has a legacy code page, in which an answer may not fit.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except (BrokenPipeError, click.ClickException, click.exceptions.Exit, click.Abort):
            raise  # click deals with these
        except Exception as error:
            if os.environ.get("HARNESS_DEBUG"):
                raise
            from harness_host.cli.output import say

            cause = describe(error)
            if isinstance(error, OSError) and error.filename:
                cause = f"Cannot use {error.filename}: {error.strerror}."
            elif not isinstance(error, HarnessError):
                cause += ". If the input was right, this is a bug: HARNESS_DEBUG=1 shows where."
            say(f"Error: {cause}", err=True)
            ctx.exit(2 if isinstance(error, SetupError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="harness-host")
def main() -> None:
    """Run AI agents whose work is verified, survives a kill, and stays within bounds."""
