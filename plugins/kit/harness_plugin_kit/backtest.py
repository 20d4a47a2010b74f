"""`harness backtest`."""

import json
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import click

from harness_host import ContextProvider, counted
from harness_host.cli import Launch, interruptible, json_option, place_options, print_table, say
from harness_plugin_kit.common import (
    NOTHING_CHECKED,
    clear_progress,
    family_of,
    progress_bar,
    rule_option,
    verifier_of,
    with_progress,
)
from harness_plugin_kit.declared import DeclaredRule
from harness_plugin_kit.replay import Objection, Replay
from harness_plugin_kit.transcripts import Unreadable, read_transcripts

_CONSEQUENCES = {
    "task": "would have refused the task",
    "tool_call": "would have blocked",
    "tool_result": "would have rejected the result of",
    "answer": "would have rejected the answer",
    "step": "would have stopped the run before",
    "ask": "would have asked a human about",
    "warn": "would have warned of",
    "error": "broke on",
}
_SUFFIXES = (".json", ".jsonl", ".ndjson")
_UNREADABLE_LISTED = 1000


@dataclass
class Score:
    """How many labelled runs failed and succeeded, and how many of each were flagged."""

    failed: int = 0
    failed_flagged: int = 0
    succeeded: int = 0
    succeeded_flagged: int = 0

    def add(self, success: bool, is_flagged: bool) -> None:
        if success:
            self.succeeded += 1
            self.succeeded_flagged += is_flagged
        else:
            self.failed += 1
            self.failed_flagged += is_flagged

    def cells(self) -> list[str]:
        pairs = (self.failed_flagged, self.failed), (self.succeeded_flagged, self.succeeded)
        return [f"{part:,} of {whole:,}" + (f" ({part / whole:.0%})" if whole else "") for part, whole in pairs]


class Report:
    """Prints each objection as it is found and keeps only counts, so that memory does not grow with the runs."""

    def __init__(self, replay: Replay, as_json: bool) -> None:
        self.runs = self.changed = 0
        self._replay, self._as_json, self._has_begun = replay, as_json, False
        self._unreadable, self._unreadable_count = list[Unreadable](), 0
        self._overall, self._by_rule = Score(), {rule.name: Score() for rule in replay.rules}

    async def add(self, objections: AsyncIterator[Objection], success: bool | None = None) -> None:
        """Report one run, whose label is `success`."""
        objecting, is_changed = set(), False
        async for each in objections:
            objecting.add(each.rule)
            is_changed |= each.new and each.status != "warn"
            self._print(each, success)
        self.runs += 1
        self.changed += is_changed
        if success is not None:
            self._overall.add(success, is_changed)
            for name, score in self._by_rule.items():
                score.add(success, name in objecting)

    def add_unreadable(self, unreadable: Unreadable) -> None:
        clear_progress()
        say(f"Cannot read {unreadable.place}: {unreadable.reason}.", err=True)
        self._unreadable_count += 1
        if len(self._unreadable) < _UNREADABLE_LISTED:
            self._unreadable.append(unreadable)

    def _print(self, each: Objection, success: bool | None) -> None:
        clear_progress()
        if self._as_json:
            row = asdict(each) if success is None else asdict(each) | {"success": success}
            click.echo((",\n" if self._has_begun else '{"objections": [\n') + json.dumps(row), nl=False)
            self._has_begun = True
            return
        consequence = _CONSEQUENCES.get(each.status) or _CONSEQUENCES[each.on]
        label = {None: "", True: " [succeeded]", False: " [failed]"}[success]
        where = f"{each.session}{label}, turn {each.turn}, step {each.step}"
        reason = ": ".join(filter(None, (each.place, each.message))).replace("\n", "\n    ")
        say(f"{where}: {each.rule} {consequence}: {each.what}{'' if each.new else ' (as it did then)'}\n    {reason}")

    def finish(self, noun: str, skipped: dict[str, str], own: Collection[str]) -> None:
        """Print the scores and the summary. Of the rules that were `skipped`, only the user's `own` are named."""
        has_labels = self._overall != Score()
        if self._as_json:
            rest: dict[str, object] = {"sessions": self.runs, "checks": self._replay.checks}
            rest["not_replayable"] = [{"rule": name, "reason": reason} for name, reason in skipped.items()]
            rest["unreadable"] = [asdict(each) for each in self._unreadable]
            if has_labels:
                rest["outcomes"] = asdict(self._overall)
                rest["outcomes_by_rule"] = {name: asdict(score) for name, score in self._by_rule.items()}
            click.echo(("\n]," if self._has_begun else '{"objections": [],') + json.dumps(rest, indent=2)[1:])
        else:
            for name in (name for name in skipped if name in own):
                say(f"Not replayable: {name} ({skipped[name]})")
            if skipped.keys() - own:
                say("Not replayable: the plugins' rules that need a live session or files (--json names them)")
            if has_labels:
                say()
                scores = [*self._by_rule.items(), ("any, except warnings", self._overall)]
                print_table(["rule", "failed runs caught", "good runs alarmed"], ([n, *s.cells()] for n, s in scores))
        replayed = f"{counted(self.runs, noun)} replayed, with {counted(self._replay.checks, 'check')}"
        unread = f" {counted(self._unreadable_count, 'part')} could not be read." if self._unreadable_count else ""
        say(f"{replayed}: {self.changed:,} would have gone otherwise.{unread}", err=True)


@click.command()
@click.argument("given", metavar="[SESSION]...", nargs=-1)
@click.option("--from", "from_files", is_flag=True, help="The arguments are transcripts, or folders of them.")
@rule_option
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only the N latest sessions.")
@json_option
@place_options
def backtest(
    launch: Launch, given: Sequence[str], from_files: bool, names: Sequence[str], last: int | None, as_json: bool
) -> None:
    """Show what today's rules would have stopped in stored sessions, or in transcripts with --from FILE...

    No model or tool is called. Runs that have a `success` label give each rule a score. Exits with 1 if something
    that went through then would not now, and with 5 if nothing could be replayed.
    """
    if given and last:
        raise click.UsageError("Name sessions or files, or give --last; not both.")
    if from_files and not given:
        raise click.UsageError("Name the files to read, as in --from runs.jsonl.")
    verifier = verifier_of(launch, names)
    replay = Replay(verifier, with_conditions=not names)
    report, skipped = Report(replay, as_json), replay.not_replayable
    if from_files:
        interruptible(_replay_files(replay, report, list(_files(map(Path, given)))))
    else:
        interruptible(_replay_sessions(replay, report, launch, given, last))
    for name, provider in launch.host.providers.items() if not names else ():
        if type(provider).rules is not ContextProvider.rules:
            skipped.setdefault(name, "a provider's rules exist only in a live session")
    own = names or {rule.name for rule in verifier if isinstance(rule, DeclaredRule)}
    report.finish("run" if from_files else "session", skipped, own)
    raise click.exceptions.Exit(1 if report.changed else 0 if replay.checks else NOTHING_CHECKED)


async def _replay_sessions(
    replay: Replay, report: Report, launch: Launch, sessions: Sequence[str], last: int | None
) -> None:
    """A child is replayed with its root, since their rules see one history."""
    if sessions:
        for session in sessions:
            await launch.sessions.aevents(session)  # so that an unknown name is refused before any output
        chosen = list(dict.fromkeys([await launch.sessions.root_of(session) for session in sessions]))
    else:
        roots = [each for each in await launch.store.sessions() if not each.parent and each.status != "new"]
        chosen = [each.session for each in reversed(roots[:last])]
    for session in with_progress(chosen, "Replaying"):
        await report.add(replay.of_session(await family_of(launch.store, session)))


def _files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from sorted(f for f in path.rglob("*") if f.name.lower().removesuffix(".gz").endswith(_SUFFIXES))
        elif path.exists():
            yield path
        else:
            raise click.UsageError(f"There is no file {path}.")


async def _replay_files(replay: Replay, report: Report, files: Sequence[Path]) -> None:
    sizes, done = [file.stat().st_size if file.exists() else 0 for file in files], 0
    with progress_bar("Replaying", sum(sizes)) as move_to:
        for file, size in zip(files, sizes, strict=True):
            for run in read_transcripts(file, lambda position: move_to(done + position)):
                if isinstance(run, Unreadable):
                    report.add_unreadable(run)
                else:
                    await report.add(replay.of_transcript(run), run.success)
            move_to(done := done + size)
