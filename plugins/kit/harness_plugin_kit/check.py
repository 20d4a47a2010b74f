"""`harness check`."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import click

from harness_host import (
    BaseAgent,
    Check,
    Finding,
    MemoryStore,
    Orchestrator,
    Rule,
    Session,
    Verifier,
    counted,
)
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, say
from harness_plugin_kit import Settings
from harness_plugin_kit.common import NOTHING_CHECKED, clear_progress, rule_option, verifier_of, with_progress

_MADE_BY_TOOLS = {".git", ".hg", ".svn", "node_modules", "__pycache__"}
_MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")  # of a virtualenv, and of a cache
_LISTED = 20
_LONG_BYTES = 300_000


class _File(NamedTuple):
    path: Path
    rules: list[Rule]  # those whose scope takes it in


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
@click.option("--verbose", "-v", is_flag=True, help="Also show what passed, and all that was skipped.")
@json_option
@place_options
def check(
    launch: Launch, paths: Sequence[Path], names: Sequence[str], allow_unchecked: bool, verbose: bool, as_json: bool
) -> None:
    """Run the installed rules on files or folders, with no model.

    Exits with 1 if a rule fails, and with 5 if nothing could be checked.
    """
    verifier = verifier_of(launch, names, where=lambda rule: rule.on == "file")
    settings: Settings = launch.host.settings_of("kit")
    files, skipped = _files(paths, launch.workspace, verifier)
    reports = interruptible(_check_all(launch, verifier, files, settings.max_file_bytes))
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
    for report in reports:
        # A rule that names no files is offered all, and is expected to leave most alone.
        scoped = {rule.name for rule in files[report.path].rules if rule.files and not rule.live}
        for name in sorted(scoped - {finding.rule for finding in report.findings}):
            skipped[f"by {name}"].append(report.path)
    for reason, each in skipped.items():
        more = f", and {len(each) - _LISTED:,} more (--verbose names them)" if len(each) > _LISTED else ""
        say(f"Skipped ({reason}): " + (", ".join(each) if verbose else ", ".join(each[:_LISTED]) + more), err=True)
    if not any(verifier):
        say("No rule on files is switched on. Install a rule pack, or declare a rule in harness.toml.", err=True)
    if tally["fail"]:
        raise click.exceptions.Exit(1)
    if tally["unchecked"] == len(reports) and not allow_unchecked:
        raise click.exceptions.Exit(NOTHING_CHECKED)


def _files(paths: Sequence[Path], workspace: Path, verifier: Verifier) -> tuple[dict[str, _File], dict[str, list[str]]]:
    """The files to check, by the names that a run would give them; and what was skipped in folders, by reason."""
    files: dict[str, _File] = {}
    skipped = defaultdict[str, list[str]](list)

    @cache
    def named(folder: Path) -> Path:
        whole = folder.resolve()
        return whole.relative_to(workspace) if whole.is_relative_to(workspace) else whole

    for path in paths:
        for entry, reason in _walk(path) if path.is_dir() else [(path, None)]:
            name = (named(entry.parent) / entry.name).as_posix()
            if not reason and ((rules := verifier.covering("file", name)) or entry is path):
                files[name] = _File(entry, rules)
            else:
                skipped[reason or "no rule applies"].append(f"{name}/" if entry.is_dir() else name)
    return files, skipped


def _walk(folder: Path) -> Iterator[tuple[Path, str | None]]:
    """Each file below the folder, and each entry that is left out with the reason."""
    for entry in sorted(folder.iterdir()):
        if not entry.is_dir():
            yield entry, None if entry.is_file() else "not a regular file"
        elif entry.is_symlink():
            yield entry, "a link to a folder"
        elif entry.name in _MADE_BY_TOOLS or any((entry / marker).exists() for marker in _MARKERS):
            yield entry, "made by tools"
        else:
            yield from _walk(entry)


async def _check_all(launch: Launch, verifier: Verifier, files: dict[str, _File], limit: int) -> list[FileReport]:
    async with AsyncExitStack() as resources:
        session = None
        # A rule that names the services that it needs, as a command does, can be given them without a run.
        if any(rule.needs for file in files.values() for rule in file.rules):
            idle = Orchestrator([BaseAgent("check")], host=launch.host, workspace=launch.workspace, store=MemoryStore())
            session = (await resources.enter_async_context(idle.open())).session
            session.readable.update(file.path.resolve() for name, file in files.items() if Path(name).is_absolute())
        return [
            FileReport.of(name, await _findings(verifier, name, files[name], limit, session))
            for name in with_progress(list(files), "Checking")
        ]


async def _findings(verifier: Verifier, name: str, file: _File, limit: int, session: Session | None) -> list[Finding]:
    if not file.rules:
        return []
    try:
        with file.path.open("rb") as stream:
            # Asking for `limit` bytes at once would allocate them, for each file.
            content = stream.read(_LONG_BYTES)
            if len(content) == _LONG_BYTES:
                content += stream.read(max(limit + 1 - _LONG_BYTES, 0))
    except OSError as error:
        problem = f"Cannot read the file: {error.strerror}."
    else:
        if len(content) <= limit:
            if len(content) > _LONG_BYTES and sys.stderr.isatty():  # a rule may draw its own bar below this line
                clear_progress()
                say(f"Checking {name} ({len(content) / 1e6:.1f} MB)", err=True)
            return await verifier.check(Check.of_file(name, content, session))
        problem = f"The file is larger than {limit:,} bytes (plugins.kit.max_file_bytes)."
    return [Finding("kit", "file", "error", problem, subject=name)]


def _lines(report: FileReport, verbose: bool) -> Iterator[str]:
    for finding in report.findings:
        if verbose or finding.status != "pass":
            parts = (report.path, finding.place, finding.status, finding.message.replace("\n", "\n    "))
            yield f"{': '.join(filter(None, parts))} [{finding.rule}]"
