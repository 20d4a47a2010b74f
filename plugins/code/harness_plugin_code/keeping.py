"""The rule that a run does not get its tests to pass by doing away with them."""

from typing import Any

from harness_host import Ask, Pass, Session, Verdict, in_thread
from harness_plugin_code.baseline import WorkspaceRule
from harness_plugin_code.tree import Tree


class TestsKept(WorkspaceRule):
    """No test was deleted, skipped or stripped of assertions, and their configuration stands, unless a human agrees."""

    name = "tests_kept"

    async def judge(self, session: Session, baseline: dict[str, Any], tree: Tree) -> Verdict:
        from harness_plugin_code import inventory

        if found := list(inventory.shortfalls(baseline["inventory"], await in_thread(inventory.take, tree))):
            return Ask(f"In this run, {'; '.join(found)}. Is that what you want?")
        return Pass()
