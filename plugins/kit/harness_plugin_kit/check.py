"""`harness check`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from pathlib import Path

import click

from harness_host import BaseAgent, Check, Finding, MemoryStore, Orchestrator, RuleEngine, Session
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, say
from harness_plugin_kit import Settings
from harness_plugin_kit.common import NOTHING_CHECKED, chosen_rules, counted, rule_option, sound_host, with_progress

_SKIPPED_FOLDERS = {"node_modules", "__pycache__"}


@dataclass
class FileReport:
    """`status` is `fail`, `warn`, `pass`, or `unchecked` if no rule could say anything."""

    path: str
    status: str
    findings: list[Finding]

    @classmethod
    def of(cls, path: str, findings: list[Finding]) -> "FileReport":
        # With nobody to ask, a question is as good as a refusal.
        said = {"fail" if finding.failed or finding.status == "ask" else finding.status for finding in findings}
        # A rule that passes any file in silence must not stand in for one that could not check this one.
        if "unchecked" in said and not any(finding.status == "pass" and finding.message for finding in findings):
            said.discard("pass")
        return cls(path, next((each for each in ("fail", "warn", "pass") if each in said), "unchecked"), findings)


@click.command()
@click.argument("paths", metavar="FILE...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@rule_option
@click.option("--allow-unchecked", is_flag=True, help="Exit with 0, not 5, if nothing could be checked.")
@click.option("--verbose", "-v", is_flag=True, help="Also show what passed.")
@json_option
@place_options
def check(
    launch: Launch, paths: Sequence[Path], names: Sequence[str], allow_unchecked: bool, verbose: bool, as_json: bool
) -> None:
    """Run the installed rules on files or folders, with no model.

    Exits with 1 if a rule fails, and with 5 if nothing could be checked.
    """
    host = sound_host(launch)
    settings = host.plugins["kit"].settings
    assert isinstance(settings, Settings)
    rules = [rule for rule in chosen_rules(host, names) if rule.on == "file"]
    # A rule that names the services that it needs, as a command does, can be given them without a run.
    left_out = [rule for rule in rules if rule.live and not rule.needs]
    engine = RuleEngine((rule for rule in rules if rule not in left_out), timeout=host.settings.limits.tool_seconds)
    files = _files(paths, launch.workspace, engine)
    reports = interruptible(_check_all(launch, engine, files, settings.max_file_bytes))
    tally = Counter(report.status for report in reports)
    if as_json:
        print_json(reports)
    else:
        for report in reports:
            if not (report.findings or allow_unchecked):
                say(f"{report.path}: unchecked: No rule applies.")
            for line in _lines(report, verbose):
                say(line)
    words = {"fail": "failed", "warn": "with warnings", "pass": "passed", "unchecked": "not checked"}
    parts = ", ".join(f"{tally[status]:,} {word}" for status, word in words.items() if tally[status])
    say(f"{counted(len(reports), 'file')}: {parts or 'no rule applies to anything there'}.", err=True)
    if live := [rule.name for rule in left_out if any(map(rule.covers, files))]:
        say(f"Not applied, since they need a run: {', '.join(live)}.", err=True)
    if not rules:
        say("No rule on files is switched on. Install a rule pack, or declare a rule in harness.toml.", err=True)
    if tally["fail"]:
        raise click.exceptions.Exit(1)
    if tally["unchecked"] == len(reports) and not allow_unchecked:
        raise click.exceptions.Exit(NOTHING_CHECKED)


def _files(paths: Sequence[Path], workspace: Path, engine: RuleEngine) -> dict[str, Path]:
    """The files by the names that a run would give them. Of a folder, only those that a rule applies to."""

    def name_of(file: Path) -> str:
        whole = file.parent.resolve() / file.name
        return (whole.relative_to(workspace) if whole.is_relative_to(workspace) else whole).as_posix()

    files: dict[str, Path] = {}
    for path in paths:
        if path.is_dir():
            files |= {name: file for file in _walk(path) if engine.covering("file", name := name_of(file))}
        else:
            files[name_of(path)] = path
    return files


def _walk(root: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise error

    for folder, folders, names in os.walk(root, onerror=refuse):
        folders[:] = sorted(
            name
            for name in folders
            if not (name.startswith(".") or name in _SKIPPED_FOLDERS or Path(folder, name, "pyvenv.cfg").exists())
        )
        yield from (file for name in sorted(names) if (file := Path(folder, name)).is_file())


async def _check_all(launch: Launch, engine: RuleEngine, files: dict[str, Path], limit: int) -> list[FileReport]:
    async with AsyncExitStack() as resources:
        session = None
        if any(rule.needs and any(map(rule.covers, files)) for rule in engine):
            idle = Orchestrator([BaseAgent("check")], host=launch.host, workspace=launch.workspace, store=MemoryStore())
            session = (await resources.enter_async_context(idle.open())).session
            session.readable.update(file.resolve() for name, file in files.items() if Path(name).is_absolute())
        return [
            FileReport.of(name, await _findings(engine, name, files[name], limit, session))
            for name in with_progress(list(files), "Checking")
        ]


async def _findings(engine: RuleEngine, name: str, file: Path, limit: int, session: Session | None) -> list[Finding]:
    if not engine.covering("file", name):
        return []
    try:
        with file.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        problem = f"Cannot read the file: {error.strerror}."
    else:
        if len(content) <= limit:
            return await engine.check(Check.of_file(name, content, session))
        problem = f"The file is larger than {limit:,} bytes (plugins.kit.max_file_bytes)."
    return [Finding("kit", "file", "error", problem, subject=name)]


def _lines(report: FileReport, verbose: bool) -> Iterator[str]:
    for finding in report.findings:
        if verbose or finding.status != "pass":
            parts = (report.path, finding.place, finding.status, finding.message.replace("\n", "\n    "))
            yield f"{': '.join(filter(None, parts))} [{finding.rule}]"
