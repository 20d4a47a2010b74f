"""`harness salvage`: builds a sound journal from what can be read of a damaged one."""

import asyncio
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import click

from harness_host import Event, EventType, SetupError, SQLiteStore, Store, counted, events, shorten
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, say
from harness_plugin_sessions.damaged import DamagedJournal, Remains
from harness_plugin_sessions.transfer import restore

_EVENTS_AT_ONCE = 1000
_REASON = "journal_damaged"
_LOST = (
    "The journal was damaged, and part of this session is lost. More may have been done than it shows, "
    "so check before anything is done again."
)


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, resolve_path=True, path_type=Path))
@json_option
@place_options
def salvage(launch: Launch, file: Path | None, as_json: bool) -> None:
    """Keep what can be read of a damaged SQLite journal, and set the damaged file aside.

    FILE is by default the journal in HARNESS_HOME. The exit code is 1 if a session was lost, in whole or in part.
    """
    if not file and launch.settings.store:
        raise SetupError("The store is not the default one. If it is SQLite, name its file: harness salvage FILE")
    file = file or launch.host.home / "journal.db"
    if not file.is_file():
        raise SetupError(f"There is no journal {file}.")
    with TemporaryDirectory(dir=file.parent, prefix=".salvage-") as folder:
        # Copied before the lock is taken: closing a file drops this process's locks on it.
        original, scratch, sound = Path(folder, "original"), Path(folder, "scratch"), Path(folder, "sound.db")
        original.mkdir(mode=0o700)
        for each in filter(Path.exists, (file, Path(f"{file}-wal"))):
            shutil.copy(each, original)
        shutil.copytree(original, scratch)
        with (
            _unused(file) as is_intact,
            closing(DamagedJournal(scratch / file.name)) as damaged,
            closing(SQLiteStore(sound)) as store,
        ):
            report = interruptible(_rebuild(damaged, store))
        is_lossy = bool(report["cut_short"] or report["lost"])
        if is_intact and not is_lossy:
            say(f"{file} is not damaged, and is left as it is.", err=True)
        elif not (report["whole"] or report["cut_short"]):
            raise SetupError(f"No session can be read from {file}. To start an empty journal, move the file away.")
        else:
            report["set_aside"] = _replace(file, sound, original)
            _tell(report)
    if as_json:
        print_json(report)
    raise click.exceptions.Exit(is_lossy)


@contextmanager
def _unused(file: Path) -> Iterator[bool]:
    """Keeps other processes out of the journal, and gives whether SQLite finds it intact."""
    with closing(sqlite3.connect(file, timeout=0, isolation_level=None)) as database:
        try:
            database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
            is_intact = database.execute("PRAGMA integrity_check(1)").fetchone() == ("ok",)
        except sqlite3.DatabaseError as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                raise SetupError(f"Another process has {file} open. End that process, and salvage then.") from None
            is_intact = False
        yield is_intact


async def _rebuild(damaged: DamagedJournal, store: Store) -> dict[str, Any]:
    report: dict[str, Any] = {"whole": 0, "cut_short": [], "lost": [], "set_aside": None}
    harmed = cache(lambda: {each.name for each in damaged.sessions() if not each.is_whole})
    batch, size = list[list[Event]](), 0
    for remains in damaged.sessions():
        # A parent would do again the work of a child whose record is lost.
        awaited = {child["session"] for child in remains.state.children.values() if "reason" not in child}
        if not remains.events:
            report["lost"].append(remains.name)
        elif remains.is_whole and not (awaited and awaited & harmed()):
            batch.append(remains.events)
            report["whole"] += 1
        else:
            batch.append([*remains.events, *_ending(remains)])
            report["cut_short"].append(remains.name)
        if (size := size + len(remains.events)) >= _EVENTS_AT_ONCE:
            await _restore_all(store, batch)
            batch, size = [], 0
    await _restore_all(store, batch)
    return report


async def _restore_all(store: Store, sessions: list[list[Event]]) -> None:
    """Writes that are made at the same time share a transaction."""
    await asyncio.gather(*(restore(store, each, sync=False) for each in sessions))


def _ending(remains: Remains) -> Iterator[Event]:
    """Ends the turn for good, since a resume would repeat the calls whose record is lost. A new turn may follow."""

    def event(type: EventType[events.Data], data: events.Data, ref: str | None = None) -> Event:
        return Event(remains.name, type.name, data, time.time(), ref)

    for id in remains.state.pending:
        withdrawal = events.Decided(id=id, choice="withdrawn", note="", covers="call", scope="session")
        yield event(events.DECISION, withdrawal, id)
    yield event(events.ABORT_REQUESTED, events.AbortRequested(detail=_LOST, fails_as=_REASON))
    yield event(events.TURN_ENDED, events.TurnEnded(status="failed", reason=_REASON, error=_LOST))
    warning: events.MessageQueued = {"id": os.urandom(6).hex(), "text": _LOST, "from": "the harness"}
    yield event(events.MESSAGE_QUEUED, warning)


def _replace(file: Path, sound: Path, original: Path) -> Path:
    """Both files are safe on disk before the journal is touched. Returns the folder that it is in."""
    aside = Path(mkdtemp(dir=file.parent, prefix=f"{file.name}.damaged-"))
    for each in (sound, *original.iterdir()):
        with each.open("r+b") as stream:
            os.fsync(stream.fileno())
    for each in list(original.iterdir()):
        each.rename(aside / each.name)
    for suffix in ("-wal", "-shm"):
        Path(f"{file}{suffix}").unlink(missing_ok=True)
    sound.replace(file)
    return aside


def _tell(report: dict[str, Any]) -> None:
    say(f"Kept {counted(report['whole'], 'session')} whole.", err=True)
    for key, fate in (("cut_short", "Kept up to the damage, and ended as failed"), ("lost", "Lost")):
        if report[key]:
            say(f"{fate}: {counted(len(report[key]), 'session')} ({shorten(', '.join(report[key]), 600)}).", err=True)
    say(f"The damaged file is in {report['set_aside']}.", err=True)
