"""`harness plugins`, `doctor` and `trust`. They work whatever state the plugins are in."""

import platform
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click

from harness_host.cli.launch import Launch
from harness_host.cli.options import json_option, place_options
from harness_host.cli.output import print_json, print_table, say
from harness_host.core.plugins.discovery import COMMANDS, DISPLAYS, EXPORTS, discover, owner
from harness_host.core.plugins.loader import Plugin
from harness_host.core.plugins.settings import FILE_NAME, file_layer
from harness_host.core.spec.errors import SetupError, describe
from harness_host.core.spec.hooks import RECORDS
from harness_host.core.spec.rules import Fail, Pass, Verdict, Warn
from harness_host.core.util.calling import run_sync
from harness_host.core.version import __version__


@click.command()
@json_option
@place_options
def plugins(launch: Launch, as_json: bool) -> None:
    """List the installed plugins, and what each provides."""
    provided = _provided(launch.host.plugins.values())
    rows = [
        {"name": p.name, "version": p.version, "status": p.status, "error": p.error, "provides": provided[p.name]}
        for p in launch.host.plugins.values()
    ]
    if as_json:
        return print_json(rows)
    cells = ((row["name"], row["version"], row["status"], row["error"] or _in_words(row["provides"])) for row in rows)
    print_table(["plugin", "version", "status", "provides"], cells, empty="No plugin is installed.")
    return say("\nTo add one: harness add NAME_PATH_OR_URL", err=True)


def _provided(plugins: Iterable[Plugin]) -> dict[str | None, dict[str, list[str]]]:
    """For each plugin, the names of what it provides, by kind."""
    provided: dict[str | None, dict[str, list[str]]] = {
        plugin.name: {hook.removeprefix("harness_"): [*map(_name, got)] for hook, got in plugin.records.items() if got}
        for plugin in plugins
    }
    for group in (COMMANDS, EXPORTS, DISPLAYS):
        for name, (entry, *_) in discover(group).items():
            provided.get(owner(entry), {}).setdefault(group.rpartition(".")[2], []).append(name)
    return provided


def _name(record: Any) -> str:
    if isinstance(record, Path | str):
        return str(record)
    return str(getattr(record, "name", None) or getattr(record, "__name__", type(record).__name__))


def _in_words(provided: Any) -> str:
    def listed(kind: str, names: list[str]) -> str:
        return str(len(names)) if RECORDS.get(f"harness_{kind}") in (Path, str) else ", ".join(names)

    return "; ".join(f"{kind.replace('_', ' ')}: {listed(kind, names)}" for kind, names in provided.items())


@click.command()
@json_option
@place_options
def doctor(launch: Launch, as_json: bool) -> None:
    """Check the settings, the plugins, the journal and the machine."""
    rows = [{"name": name, "status": v.status, "detail": v.message} for name, v in _examine(launch)]
    if as_json:
        print_json(rows)
    else:
        print_table(["check", "status", "detail"], (list(row.values()) for row in rows))
    raise click.exceptions.Exit(any(row["status"] == "fail" for row in rows))


def _examine(launch: Launch) -> Iterator[tuple[str, Verdict]]:
    def settings() -> Verdict:
        _ = launch.settings
        files = [layer.source for layer in launch.layers if layer.is_file]
        return Fail(str(launch.untrusted)) if launch.untrusted else Pass(", ".join(files) or "defaults; no file")

    def journal() -> Verdict:
        run_sync(launch.store.sessions(1))
        return Pass(str(getattr(launch.store, "path", type(launch.store).__name__)))

    def model() -> Verdict:
        chosen = launch.host.model()
        return Pass(f"{chosen.provider}:{chosen.name} (not called)")

    yield "host", Pass(f"harness-host {__version__} on Python {platform.python_version()}")
    yield "settings", (verdict := _tried(settings))
    if isinstance(verdict, Fail) and "settings" not in vars(launch):
        return
    host = launch.host
    yield from (("plugins", Fail(problem)) for problem in host.problems)
    yield "plugins", Pass(f"{sum(plugin.status == 'loaded' for plugin in host.plugins.values())} loaded")
    yield "journal", _tried(journal)
    yield "model", _tried(model, Fail if host.settings.model else Warn)
    yield from ((each.name, _tried(partial(each.check, launch.workspace))) for each in host.diagnostics)


def _tried(check: Callable[[], Verdict], otherwise: type[Verdict] = Fail) -> Verdict:
    try:
        return check()
    except Exception as error:
        return otherwise(describe(error))


@click.command()
@click.option("--revoke", is_flag=True, help="Stop trusting the workspace.")
@json_option
@place_options
def trust(launch: Launch, revoke: bool, as_json: bool) -> None:
    """Trust the workspace's harness.toml and other files that grant powers, as they are now."""
    files = []
    if revoke:
        launch.host.trust(launch.workspace).revoke()
    else:
        patterns = (FILE_NAME, *launch.host.trusted_files)
        files = sorted({file for pattern in patterns for file in launch.workspace.glob(pattern) if file.is_file()})
        if (own := launch.workspace / FILE_NAME) in files:
            file_layer(own)  # a broken file is reported now, and not at the next run
        try:
            launch.host.trust(launch.workspace).grant(files)
        except OSError as error:
            raise SetupError(f"Cannot record the trust: {error}.") from None
    if as_json:
        return print_json({"workspace": launch.workspace, "trusted": not revoke, "files": files})
    lines = [f"{'No longer trusting' if revoke else 'Trusting'} {launch.workspace}"]
    return say("\n  ".join([*lines, *(str(file.relative_to(launch.workspace)) for file in files)]))
