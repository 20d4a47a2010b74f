"""Notes how the workspace stood before the agent first changed it, so that only the agent's own doing is judged.

A baseline is in the root session's journal, and holds until a turn completes: failing once does not clear the record.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness_host import Check, Middleware, Rule, Session, ToolCall, ToolResult, Unchecked, Verdict, in_thread
from harness_plugin_code.tree import TooManyFiles, Tree


def since_completion(session: Session, type: str) -> list[dict[str, Any]]:
    """The data of this plugin's events of one type, since the last completed turn."""
    era = _era(session)
    return [event.data for event in session.root.events(type) if event.data["era"] == era]


async def record(session: Session, type: str, data: dict[str, Any]) -> None:
    session.root.append(type, {"era": _era(session), **data})
    await session.root.commit()


def _era(session: Session) -> int:
    return sum(event.data["status"] == "completed" for event in session.root.events("turn_ended"))


def baseline_of(session: Session) -> dict[str, Any] | None:
    return next(iter(since_completion(session, "code.baseline")), None)


async def tree_now(session: Session, baseline: dict[str, Any]) -> Tree:
    if "problem" in baseline:
        raise TooManyFiles(baseline["problem"])
    assert session.workspace
    return await in_thread(Tree, session.workspace, baseline["max_files"] * 2)  # with room for what was added


class Baselines(Middleware):
    name = "code_baseline"

    def __init__(self, max_files: int) -> None:
        self._max_files = max_files

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        effects = session.call.effects
        if session.workspace and ("write" in effects or "exec" in effects):
            async with session.root.local.setdefault("code.lock", asyncio.Lock()):  # child agents work at once
                if not baseline_of(session):
                    await record(session, "code.baseline", await in_thread(self._survey, session.workspace))
            for path in session.call.paths if "write" in effects else ():
                await _note_faults(session, path)
        return await call_next(call)

    def _survey(self, workspace: Path) -> dict[str, Any]:
        from harness_plugin_code import inventory

        try:
            tree = Tree(workspace, self._max_files)
        except TooManyFiles as error:
            return {"problem": str(error)}
        return {
            "max_files": self._max_files,
            "last_change": tree.last_change,
            "languages": tree.fingerprints_by_language(),
            "inventory": inventory.take(tree),
        }


async def _note_faults(session: Session, path: str) -> None:
    """Before the first edit of a file, note whether it parses."""
    from harness_plugin_code.syntax import conflict_fault, parse_fault

    def faults() -> dict[str, bool]:
        with suppress(OSError):
            if session.files and (content := session.files.read(path)).strip():
                return {"broken": bool(parse_fault(path, content)), "conflicted": bool(conflict_fault(path, content))}
        return {}

    if first_seen(session, path) is None:
        await record(session, "code.first_edit", {"path": path, **await in_thread(faults)})


def first_seen(session: Session, path: str) -> dict[str, Any] | None:
    return next((data for data in since_completion(session, "code.first_edit") if data["path"] == path), None)


class WorkspaceRule(Rule):
    """Judges what became of the workspace. If the agent has only read and talked, it has nothing to say."""

    on, live, root_only = "answer", True, True

    def fits(self, check: Check) -> bool:
        return bool(check.session and baseline_of(check.session))

    async def check(self, check: Check, session: Session) -> Verdict | list[Verdict] | None:
        baseline = baseline_of(session)
        assert baseline
        try:
            tree = await tree_now(session, baseline)
        except TooManyFiles as error:
            return Unchecked(str(error))
        return await self.judge(session, baseline, tree)

    async def judge(self, session: Session, baseline: dict[str, Any], tree: Tree) -> Verdict | list[Verdict] | None:
        raise NotImplementedError
