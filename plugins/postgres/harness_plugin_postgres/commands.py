"""`harness export`, `import` and `delete`. They work on any store."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import click

from harness_host import Event, SessionBusy, SetupError
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, say
from harness_plugin_postgres.transfer import family, from_line, known_family, restore, roots, to_line


@contextmanager
def _written(file: Path | None) -> Iterator[IO[Any]]:
    """Standard output, or a file that appears only when it is whole, and that only this user can read."""
    if file is None:
        yield click.open_file("-", "wb")
        return
    if file.exists():
        raise SetupError(f"{file} exists already. Delete it, or name another file.")
    if not file.parent.is_dir():
        raise SetupError(f"There is no folder {file.parent}. Create it, or name another file.")
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.", delete=False) as partial:
        try:
            yield partial
            partial.flush()
            os.fsync(partial.fileno())
            partial.close()
            Path(partial.name).rename(file)
        finally:
            partial.close()
            Path(partial.name).unlink(missing_ok=True)


def _counted(number: int) -> str:
    return f"{number:,} session{'s' * (number != 1)}"


@click.command()
@click.argument("sessions", nargs=-1)
@click.option("--output", "-o", type=click.Path(path_type=Path), help="A new file to write. [default: stdout]")
@place_options
def export(launch: Launch, sessions: tuple[str, ...], output: Path | None) -> None:
    """Write sessions as JSON Lines, for `harness import`.

    With no SESSIONS, all are written. Child sessions go with their parent. A running session is left out, and
    the exit code is then 1.
    """

    async def write(stream: IO[bytes]) -> tuple[int, int]:
        store, written, running = launch.store, 0, 0
        for session in dict.fromkeys(sessions) or [root async for root in roots(store)]:
            try:
                members = await (known_family if sessions else family)(store, session)
            except SessionBusy as busy:
                say(f"Left out {session}, which is in use by {busy.owner}.", err=True)
                running += 1
            else:
                stream.writelines(map(to_line, members))
                written += len(members)
        stream.flush()
        return written, running

    with _written(output) as stream:
        written, running = interruptible(write(stream))
    say(f"Exported {_counted(written)}.", err=True)
    raise click.exceptions.Exit(bool(running))


@click.command("import")
@click.argument("file", type=click.File("rb"))
@json_option
@place_options
def import_(launch: Launch, file: IO[bytes], as_json: bool) -> None:
    """Add the sessions that `harness export` wrote to the store.

    FILE may be - for stdin. Nothing is overwritten, so an import is safe to repeat.
    """
    counts = {"imported": 0, "present": 0}

    async def read() -> None:
        for number, line in enumerate(file, 1):
            if not line.removeprefix(b"\xef\xbb\xbf").strip():
                continue
            try:
                counts["imported" if await restore(store, from_line(line)) else "present"] += 1
            except (ValueError, SetupError) as error:
                raise SetupError(
                    f"Line {number} of {file.name} was not imported: {str(error).rstrip('.')}. "
                    f"The store has the {_counted(sum(counts.values()))} before it; importing again is safe."
                ) from None

    store = launch.store
    interruptible(read())
    if as_json:
        print_json(counts)
    say(f"Imported {_counted(counts['imported'])}; the store already had {counts['present']:,}.", err=True)


@click.command()
@click.argument("sessions", nargs=-1, required=True)
@json_option
@place_options
def delete(launch: Launch, sessions: tuple[str, ...], as_json: bool) -> None:
    """Delete sessions for good, with their child sessions.

    If one is unknown or running, none is deleted.
    """

    async def remove() -> list[str]:
        store, deleted = launch.store, []
        headers = [events[0] for session in sessions for events in await known_family(store, session)]
        for header in reversed(headers):  # parents first: one that outlived its child would do the child's work again
            if await store.delete(header.session):
                deleted.append(header.session)
                # Plugins then remove what they keep beside the journal, such as backups.
                gone = Event(header.session, "session_deleted", {"uid": header.data["uid"]}, time.time())
                await launch.host.notify(gone)
        return deleted

    deleted = interruptible(remove())
    if as_json:
        print_json(deleted)
    say(f"Deleted {_counted(len(deleted))}.", err=True)
