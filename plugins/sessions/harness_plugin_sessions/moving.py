"""`harness export`, `import` and `delete`. They work on any store."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

import click

from harness_host import NoSuchSession, SessionBusy, SessionClient, SetupError, counted
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, say
from harness_plugin_sessions.transfer import from_line, restore, roots, to_line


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
        client, written, running = SessionClient(launch.store), 0, 0
        for session in dict.fromkeys(sessions) or [root async for root in roots(client)]:
            try:
                members = await client.family(session)
            except NoSuchSession:
                if sessions:  # if not, it has been deleted since it was listed
                    raise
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
    say(f"Exported {counted(written, 'session')}.", err=True)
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
    parsed = lru_cache(maxsize=1)(from_line)

    async def adds_another(line: bytes, session: str) -> bool:
        with suppress(ValueError):  # which is reported when that line's turn comes
            return (name := parsed(line)[0].session) != session and not await store.read(name)
        return False

    async def read() -> None:
        lines = (each for each in enumerate(file, 1) if each[1].removeprefix(b"\xef\xbb\xbf").strip())
        for (number, line), (_, following) in pairwise(chain(lines, [(0, b"")])):
            try:
                events = parsed(line)
                # One disk sync, for the last of the new sessions, makes them all durable.
                is_last = not await adds_another(following, events[0].session)
                counts["imported" if await restore(store, events, sync=is_last) else "present"] += 1
            except (ValueError, SetupError) as error:
                raise SetupError(
                    f"Line {number} of {file.name} was not imported: {str(error).rstrip('.')}. "
                    f"The store has the {counted(sum(counts.values()), 'session')} before it; importing again is safe."
                ) from None

    store = launch.store
    interruptible(read())
    if as_json:
        print_json(counts)
    say(f"Imported {counted(counts['imported'], 'session')}; the store already had {counts['present']:,}.", err=True)


@click.command()
@click.argument("sessions", nargs=-1, required=True)
@json_option
@place_options
def delete(launch: Launch, sessions: tuple[str, ...], as_json: bool) -> None:
    """Delete sessions for good, with their child sessions.

    If one is unknown or running, none is deleted.
    """
    deleted = interruptible(launch.sessions.adelete(*sessions))
    if as_json:
        print_json(deleted)
    say(f"Deleted {counted(len(deleted), 'session')}.", err=True)
