"""The skills of several places, as one set that follows the disk."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Self

from harness_host.core.spec import events
from harness_host.core.spec.host import HostView
from harness_host.core.spec.keys import Key
from harness_host.core.spec.session import Session
from harness_host.core.util.threads import in_thread
from harness_host.skills.names import Found, named, rank
from harness_host.skills.skill import LARGEST, Skill
from harness_host.skills.tree import Place, Skipped, Tree
from harness_host.skills.watcher import Watcher


class Snapshot:
    """The catalog at one moment. While nothing changes it is the same object, so comparing costs nothing."""

    def __init__(self, trees: Sequence[Tree]) -> None:
        # A broken file is in `skipped` even while its last good version is in use.
        self.skipped: list[Skipped] = [each for tree in trees for each in tree.found.skipped]
        self.bundles = list(dict.fromkeys(each for tree in trees for each in tree.found.bundles))  # Claude Code plugins
        found = [Found(skill, tree.place) for tree in trees for skill in sorted(tree.found.skills, key=rank)]
        skills = named([each for each in found if each.skill.kind != "agent"], self.skipped)
        agents = named([each for each in found if each.skill.kind == "agent"], self.skipped)
        self.skills = {skill.name: skill for skill, _ in skills}  # with the commands, in the order of their places
        self.places = {skill.name: place for skill, place in skills}  # where each was found
        self.agents = {agent.name: agent for agent, _ in agents}
        self._place_of = dict([*skills, *agents])

    def is_trusted(self, skill: Skill, host: HostView, workspace: Path | None) -> bool:
        """Whether one of its files may grant powers.

        One that came with the workspace, or that the agent could have written, must be trusted as it now is.
        """
        paths = self._place_of[skill].path, skill.folder, skill.path.resolve()
        if workspace and any(path.is_relative_to(workspace) for path in paths):
            return host.trust(workspace).covers(skill.content)
        return True


def scan(places: Iterable[Place], limit: int = LARGEST) -> Snapshot:
    """Read the places once, without watching. Of two skills with one name, that of the earlier place keeps it."""
    trees = [Tree(place, limit) for place in places]
    for tree in trees:
        tree.scan(None)
    return Snapshot(trees)


class Catalog:
    """Like `scan`, but kept up to date until it is closed. Catalogs share what they have read, and one watcher."""

    def __init__(self, places: Iterable[Place], limit: int = LARGEST) -> None:
        self.places = tuple(dict.fromkeys(places))
        self._watcher, self._trees = _watcher(), tuple(_tree(place, limit) for place in self.places)
        self._merged = _merged(self._trees)
        self._at_step: tuple[list[int], Snapshot] | None = None
        self._watcher.use(self._trees, +1)

    def current(self) -> Snapshot:
        """The skills as they are now. If nothing has changed, the cost does not depend on their number."""
        with self._watcher.lock:
            self._watcher.scan(self._trees)
            self._merged.sort_trees()
            return self._merged.snapshot()

    async def at_step(self, session: Session) -> Snapshot:
        """The skills for the session's next model call. The providers that write its notes share one look."""
        step = [len(session.events(each)) for each in (events.TURN_STARTED, events.RESUMED, events.MODEL_REPLIED)]
        if not self._at_step or self._at_step[0] != step:
            self._at_step = step, await self.acurrent()
        return self._at_step[1]

    async def acurrent(self) -> Snapshot:
        """As `current`, with any reading done off the event loop."""
        looks = self._merged.looks
        if self._trees and self._watcher.is_shared(self._trees[-1]):
            await asyncio.sleep(0)  # for the sessions that ask at the same time, one look at the disk will do
        if snapshot := self._if_fresh(looks):
            return snapshot
        async with self._watcher.scanning.turn():
            return self._if_fresh(looks) or await in_thread(self.current)

    def _if_fresh(self, looks: int) -> Snapshot | None:
        """Only a look that began after the first `looks` can have seen all that the caller did."""
        merged = self._merged
        if not self._watcher.lock.acquire(blocking=False):
            return None
        try:
            if merged.last_fresh_look > looks:
                return merged.latest
            merged.looks += 1
            self._watcher.drain()
            if merged.may_be_stale():
                return None
            merged.last_fresh_look = merged.looks
            return merged.snapshot()
        finally:
            self._watcher.lock.release()

    def close(self) -> None:
        """Stop following the disk. Closing it twice does no harm."""
        trees, self._trees = self._trees, ()
        self._watcher.use(trees, -1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


CATALOG = Key[Catalog]("skill_catalog")  # the service through which other plugins reach a session's catalog


class _Merged:
    def __init__(self, trees: Sequence[Tree]) -> None:
        self._trees, self._parts, self.latest = trees, list[object](), Snapshot(())
        self.looks = self.last_fresh_look = 0
        self._missing, self._present = set[str](), list[Tree]()

    def sort_trees(self) -> None:
        """Most places never exist, and one look at a missing folder serves for all the places below it."""
        missing = {tree: tree.missing_folder() for tree in self._trees}
        self._missing = set(filter(None, missing.values()))
        self._present = [tree for tree, folder in missing.items() if not folder]

    def may_be_stale(self) -> bool:
        if self._parts != [tree.found for tree in self._trees]:  # others scan these trees too
            self.sort_trees()
        return any(os.access(each, os.F_OK) for each in self._missing) or any(tree.stale for tree in self._present)

    def snapshot(self) -> Snapshot:
        if (parts := list[object](tree.found for tree in self._trees)) != self._parts:  # compared by identity first
            self.latest = Snapshot(self._trees)
        self._parts = parts
        return self.latest


_watcher, _tree, _merged = lru_cache(Watcher), lru_cache(512)(Tree), lru_cache(16)(_Merged)

if hasattr(os, "register_at_fork"):  # a child has no poller, and would take its parent's events
    for _cache in (_watcher, _tree, _merged):
        os.register_at_fork(after_in_child=_cache.cache_clear)
