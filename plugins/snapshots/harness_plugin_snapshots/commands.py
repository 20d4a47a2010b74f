"""The slash commands `/diff`, `/undo`, `/fork` and `/rewind`."""

from typing import cast

from harness_host import Command, ContextProvider, Host, Session, SessionClient, SetupError, in_thread
from harness_plugin_snapshots.notices import FORKED, Forked


class Commands(ContextProvider):
    """Offers the commands. It adds nothing to the prompt."""

    name = "snapshots"

    def commands(self, session: Session) -> list[Command]:
        fork = Command("fork", "Go on in a copy of this session.", _fork, hint="[NAME]")
        if not (session.workspace or session.files):
            return [fork]
        return [
            Command("diff", "Show the changes to files, of all turns or of one.", _diff, hint="[TURN]"),
            Command("undo", "Take back the last turn's changes to files.", _undo),
            Command("rewind", "Go back a turn, or to the end of TURN, with the files.", _rewind, hint="[TURN]"),
            fork,
        ]


def _turn(text: str) -> int | None:
    if text.strip() and not text.strip().isdecimal():
        raise SetupError(f"Give the number of a turn, such as 1, and not {text.strip()!r}.")
    return int(text) if text.strip() else None


async def _diff(session: Session, text: str) -> str:
    from harness_plugin_snapshots import diffs, undo

    log = undo.log_of(session)
    await log.since_completed()
    changes = diffs.changes_of(session.state, log.copies, _turn(text))
    patch = await in_thread(lambda: b"".join(map(diffs.patch, changes)))
    return patch.decode(errors="replace").removesuffix("\n") or "No file has changed."


async def _undo(session: Session, text: str) -> str:
    from harness_plugin_snapshots import undo

    return "\n".join((await undo.undo_last_turn(session)).lines)


async def _fork(session: Session, text: str) -> str:
    name = await _copy(session, None, text.strip() or None)
    return await _switch(session, name, f"Forked {session.id} as {name}.")


async def _rewind(session: Session, text: str) -> str:
    from harness_plugin_snapshots import undo

    last = session.state.turn
    if not last:
        raise SetupError("There is no turn to take back yet.")
    if (turn := _turn(text)) is None:
        turn = last - 1
    name = await _copy(session, turn, None)
    report = await undo.undo(session, range(turn + 1, last + 1))
    place = f"the end of turn {turn}" if turn else "the start"
    said = await _switch(session, name, f"Back at {place}, in session {name}. The later turns stay in {session.id}.")
    return "\n".join([*report.lines, said])


async def _copy(session: Session, turn: int | None, name: str | None) -> str:
    await session.commit()
    client = SessionClient(session.store, host=cast(Host, session.host))
    return await client.afork(session.id, turn=turn, name=name)


async def _switch(session: Session, name: str, notice: str) -> str:
    session.append(FORKED, Forked(notice=notice, continue_in=name))
    await session.commit()
    return notice
