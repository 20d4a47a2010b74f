"""Takes back what turns did to the files, and never anybody else's work."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from harness_host import CHANGES, Session, SetupError, counted, events, in_thread
from harness_plugin_snapshots.log import ChangeLog
from harness_plugin_snapshots.record import CHANGED, UNDONE, Step, Undone, standing_steps, stored_step
from harness_plugin_snapshots.stamps import TICK_NS
from harness_plugin_snapshots.store import replace_file
from harness_plugin_snapshots.versions import NO_COPY, Files, content_of, form_of, name_of


@dataclass
class Report:
    """What an undo did: the paths that are back, those that are not, and a sentence for each."""

    restored: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)

    def keep(self, path: str, why: str) -> None:
        """Note that the file stays as it is."""
        self.kept.append(path)
        self.lines.append(f"Kept {path}: {why}.")


def log_of(session: Session) -> ChangeLog:
    """The session's log. Raises `SetupError` if it has none."""
    if not isinstance(log := session.service(CHANGES), ChangeLog):
        raise SetupError(f"Session {session.id} has no workspace, so no changes are on record.")
    return log


async def undo_last_turn(session: Session) -> Report:
    """Undo the latest turn that is not undone yet. If it changed nothing, say so and leave the earlier ones alone."""
    await log_of(session).since_completed()
    changing = {step.turn for step in standing_steps(session.state) if step.by_call}
    if not changing:
        return Report(lines=["There are no changes to undo."])
    latest, passed = max(changing), {turn for event in session.events(UNDONE) for turn in event.data["turns"]}
    if idle := [turn for turn in range(latest + 1, session.state.turn + 1) if turn not in passed]:
        await _record(session, idle, Report())
        return Report(lines=[f"Turn {idle[-1]} has no changes to undo. Undo again for turn {latest}."])
    report = await undo(session, [latest])
    report.lines.insert(0, f"Undoing turn {latest}.")
    return report


async def undo(session: Session, turns: Collection[int], *, tell_model: bool = True) -> Report:
    """Put the files back as they were before those turns, as far as that loses nobody else's work."""
    log = log_of(session)
    report = await _restore(session, turns, act=True)
    await log.since_completed(look_again=True)
    if report.restored and tell_model:
        names = ", ".join(map(_storable, report.restored))
        session.send(session.bounded(f"The user undid your changes to: {names}."), "the harness")
    await _record(session, turns, report)
    return report


async def obstacles(session: Session) -> tuple[list[str], set[str]]:
    """The paths that an undo of the present turn would keep: those that the agent may have changed, and the others.

    The others changed between its calls, as a check's log or build output does. Nothing is changed.
    """
    state = session.state
    kept = (await _restore(session, [state.turn], act=False)).kept
    if state.children or any(isinstance(call.data, dict) and "job" in call.data for call in state.all_calls.values()):
        return kept, set()  # those go on working between the calls
    ends = {event.data["id"]: event.time for event in session.events(events.CALL_FINISHED)}
    times = ((call.started, ends.get(call.id, time.time())) for call in state.calls if call.started)
    spans_ns = [range(int(start * 1e9) - TICK_NS, int(end * 1e9) + 1) for start, end in times]
    own = {step.path for step in standing_steps(state) if step.turn == state.turn and step.by_call}
    own.update(await log_of(session).unrecorded(state.turn, spans_ns))
    return [path for path in kept if path in own], set(kept) - own


async def _restore(session: Session, turns: Collection[int], *, act: bool) -> Report:
    log, report = log_of(session), Report()
    await log.since_completed()
    by_path: dict[str, list[Step]] = {}
    for step in standing_steps(session.state):
        if step.turn in turns:
            by_path.setdefault(step.path, []).append(step)
    unrecorded = [path for turn in turns for path in await log.unrecorded(turn)]

    def restore_all() -> None:
        if log.copies.memory is None:
            log.copies.store.migrate()
            log.copies.create()
        # Removals come first, since a file may have taken the place of a folder.
        for path, steps in sorted(by_path.items(), key=lambda each: (each[1][0].before is not None, each[0])):
            try:
                if session.files and (PurePath(path).is_absolute() or ".." in PurePath(path).parts):
                    session.files.resolve(path, write=True)  # which refuses a path that is out of bounds
                _restore_file(log.files, steps, report, act)
            except OSError as error:
                report.keep(path, error.strerror or str(error))

    await in_thread(restore_all)
    for path in unrecorded:
        report.keep(path, "it changed in that turn, but no copy is kept of ignored files or of git's own data")
    return report


def _restore_file(files: Files, steps: Sequence[Step], report: Report, act: bool) -> None:
    path, own = steps[0].path, [step for step in steps if step.by_call]
    if not own:
        if not files.holds(path, steps[0].before):
            report.keep(path, "it changed while no call was running, so the change may be yours")
        return
    wanted, left = own[0].before, own[-1].after
    differs_in_form_only = wanted != left and name_of(wanted) == name_of(left)
    if not differs_in_form_only and files.holds(path, wanted):
        report.restored.append(path)
        report.lines.append(f"{path} is already as it was.")
        return
    old = content_of(wanted, files.copies)
    if wanted and old is None:
        report.keep(path, NO_COPY.get(form_of(wanted), "its copy has expired (plugins.snapshots.keep_days)"))
    elif not _is_all_the_agents(files, own):
        where = f". Its old content is in {_set_aside(files, wanted, old)}" if act and old is not None else ""
        report.keep(path, f"something else has changed it too{where}")
    elif form_of(left) in NO_COPY:  # it may be the only copy of a file that was moved
        report.keep(path, f"what it holds now would be lost, since {NO_COPY[form_of(left)]}")
    else:
        if act:
            files.put_back(path, form_of(wanted), old)
        report.restored.append(path)
        report.lines.append(f"Restored {path}." if wanted else f"Removed {path}.")


def _is_all_the_agents(files: Files, steps: Sequence[Step]) -> bool:
    """Whether these steps alone lead from the old content to the present one."""
    state = next((step.after for step in reversed(steps) if files.holds(step.path, step.after)), "")
    for step in reversed(steps):
        if state == step.after:
            state = step.before
        elif state != step.before:  # if it is that, the step never took effect
            return False
    return True


def _set_aside(files: Files, version: str | None, content: bytes) -> str:
    if files.copies.memory is not None:
        return "memory only"
    replace_file(file := files.copies.folder / f"old-{name_of(version)[:12]}", content)
    return str(file)


def _storable(path: str) -> str:
    return stored_step(path, None, None)["path"]


async def _record(session: Session, turns: Collection[int], report: Report) -> None:
    restored, kept = (list(map(_storable, paths)) for paths in (report.restored, report.kept))
    session.append(UNDONE, Undone(turns=list(turns), upto=len(session.events(CHANGED)), restored=restored, kept=kept))
    await session.commit()


def summary(paths: Sequence[str]) -> str:
    """A few of the paths, for one line."""
    return ", ".join(map(_storable, paths[:5])) + (f" and {counted(len(paths) - 5, 'other')}" if paths[5:] else "")
