"""The middleware that records each call's changes, and starts a failed turn afresh."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable

from harness_host import CHANGES, LoopState, Middleware, ReplayedState, Session, ToolCall, ToolError, ToolResult
from harness_plugin_snapshots.notices import NOTICED, Noticed

logger = logging.getLogger("harness_host")


class Recording(Middleware):
    """Looks at the files before and after each call that may change them."""

    name = "snapshots"

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        record = session.call
        if not ("write" in record.effects or "exec" in record.effects):
            return await call_next(call)
        from harness_plugin_snapshots.log import ChangeLog

        if not isinstance(log := session.service(CHANGES), ChangeLog):
            return await call_next(call)
        try:
            await log.before_call(record.key, None if "exec" in record.effects else record.paths or None)
        except OSError as error:
            raise ToolError(
                f"The call was not made, since no copy can be kept in {log.copies.store.folder}: "
                f"{error.strerror or error}. The user must mend that, or pass --disable snapshots."
            ) from None
        try:
            return await call_next(call)
        finally:
            try:
                await log.after_call(record.key)
            except OSError as error:  # the result must not be lost; the next look finds the changes
                logger.warning("The changes of %s could not be recorded yet: %s", call.name, error)


class Attempts(Middleware):
    """Restores the files and starts again when a turn fails its rules, if all that it did can be undone."""

    name = "attempts"

    def __init__(self, attempts: int) -> None:
        self._attempts = attempts

    async def try_again(self, session: Session, reason: str, error: str) -> str | None:
        from harness_plugin_snapshots import undo
        from harness_plugin_snapshots.log import ChangeLog

        state, log = session.state, session.service(CHANGES)
        number = len(state.restarts) + 1
        if session.parent or number >= self._attempts or any(each.status == "error" for each in state.unresolved):
            return None
        if lasting := [tool async for tool in _lasting_calls(session, state, log is not None)]:
            return _decline(session, f"what {lasting[0]} did cannot be undone")
        if isinstance(log, ChangeLog):
            await log.since_completed(look_again=True)
            kept, not_the_agents = await undo.obstacles(session)
            if not kept:
                report = await undo.undo(session, [state.turn], tell_model=False)
                kept = [path for path in report.kept if path not in not_the_agents]
            if kept:
                return _decline(session, f"{undo.summary(kept)} cannot be put back")
        return session.bounded(
            f"Attempt {number} at this task failed, and its changes to files were undone. It failed because:\n{error}\n"
            "Take another approach."
        )


def _decline(session: Session, why: str) -> str | None:
    session.append(NOTICED, Noticed(notice=f"No further attempt is made: {why}."))
    return None


async def _lasting_calls(session: Session, state: LoopState, has_log: bool) -> AsyncIterator[str]:
    """The tools of the turn's calls, children's included, that may have changed anything but the workspace."""
    for call in state.calls if state is session.state else state.all_calls.values():
        effects = set(call.effects)
        only_fetches = call.repeatable and effects <= {"read", "network"}
        stays_here = has_log and "network" not in effects and ("exec" in effects or bool(call.paths))
        if not (effects <= {"read"} or only_fetches or stays_here):
            yield call.tool
    for name in state.children:
        async for tool in _lasting_calls(session, ReplayedState.replay(await session.store.read(name)), has_log):
            yield tool
