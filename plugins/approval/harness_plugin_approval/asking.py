"""The rule that asks a human, unless what the call needs has been granted."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

from harness_host import CHANGES, Action, Ask, Check, Key, Rule, Session, shorten
from harness_plugin_approval import paths
from harness_plugin_approval.grants import Grant, WorkspaceGrants, call_id, in_session
from harness_plugin_approval.levels import Levels
from harness_plugin_approval.needs import needs_of
from harness_plugin_approval.patterns import Pattern, matches_text

FROM_WORKSPACE = Key[Sequence[Pattern]]("approval.from_workspace")  # the allow rules of its trusted files


class Approval(Rule):
    """Reads inside the workspace run. Every other effect needs a grant or a human."""

    name, on, live = "approval", "tool_call", True

    def __init__(self, levels: Levels, allowed: Sequence[Pattern]) -> None:
        self._levels = levels
        self._permitted = {each.name for each in allowed if each.glob is None}
        self._allowed = list(map(_as_grant, allowed))

    def fits(self, check: Check) -> bool:
        return bool(check.action and (check.action.effects or check.action.permissions))

    async def check(self, check: Check) -> Ask | None:
        action, session = check.action, check.session
        assert action and session
        needs = [need for need in needs_of(action, session) if need.permission not in self._permitted]
        level = self._levels.of(session)
        is_ordinary_ok = (
            level == "yes" or _only_reads_inside(action, session) or (level == "edits" and _can_be_undone(check))
        )

        def suffice(grants: Sequence[Grant]) -> bool:
            are_met = all(_cover([each for each in grants if each.meets(need)], check) for need in needs)
            return are_met and (is_ordinary_ok or _cover(grants, check))

        if suffice(self._allowed):  # without a look at the disk or the history
            return None
        grants = [*self._allowed, *WorkspaceGrants(session.host.home, session.workspace).all()]
        grants += map(_as_grant, session.root.local.get(FROM_WORKSPACE, ()))
        grants += (grant for each in session.lineage for grant in in_session(each.state))
        if suffice(grants):
            return None
        # The message identifies the request, so it must not depend on what has been granted.
        what = f" on {shorten(', '.join(action.paths), 200)}" if action.paths else ""
        return Ask(" ".join([f"Allow {check.tool}{what}?", *map(str, needs_of(action, session))]), remember=True)


def _as_grant(rule: Pattern) -> Grant:
    """A rule extends to a secret or a protected file only if it names that file without a wildcard."""
    named = posixpath.normpath(rule.glob) if rule.glob and "*" not in rule.glob else None
    return Grant("", "settings", rule.name, rule.glob, paths=[named, named.lstrip("/")] if named else [])


def _can_be_undone(check: Check) -> bool:
    """Whether the call only changes files that it names, inside the workspace, where changes are recorded."""
    action, session = check.action, check.session
    assert action and session
    tool = session.tools.get(check.tool or "")
    is_edit = tool is not None and "files" in tool.needs and set(action.effects) <= {"read", "write"}
    return is_edit and bool(action.paths) and all(map(_is_relative, action.paths)) and bool(session.service(CHANGES))


def _is_relative(path: str) -> bool:
    return not Path(path).is_absolute() and ".." not in Path(path).parts


def _only_reads_inside(action: Action, session: Session) -> bool:
    return set(action.effects) <= {"read"} and all(_is_inside(path, session) for path in action.paths)


def _is_inside(path: str, session: Session) -> bool:
    """The further roots and the readable paths count as the workspace: the user or a plugin has named them."""
    if _is_relative(path):
        return True
    if session.files is None:
        real = Path(session.workspace or "", path).resolve()
        return any(real.is_relative_to(each) for each in (*session.readable, session.workspace) if each)
    try:
        return bool(session.files.resolve(path))
    except OSError:
        return False


def _effect_on_paths(action: Action) -> str | None:
    """`write` or `read`, if all that the call does is that, to the paths that it names."""
    if not action.paths or not set(action.effects) <= {"read", "write"}:
        return None
    return "write" if "write" in action.effects else "read"


def _cover(grants: Sequence[Grant], check: Check) -> bool:
    """Whether one grant takes in the whole call, or each of its parts matches some grant's pattern."""
    action, tool = check.action, check.tool or ""
    assert action and check.session
    effect = _effect_on_paths(action)
    grants = [grant for grant in grants if Pattern(grant.tool).names(tool) or grant.tool == effect]
    if any(grant.call is None and grant.pattern is None for grant in grants):
        return True
    calls = {grant.call for grant in grants if grant.call}
    if calls and call_id(tool, check.arguments, action.paths) in calls:
        return True
    globs, workspace = [grant.pattern for grant in grants if grant.pattern], check.session.workspace

    def is_matched(subject: str) -> bool:
        if subject in action.paths:
            return any(paths.allows(glob, subject, workspace) for glob in globs)
        return any(matches_text(glob, subject) for glob in globs)

    subjects = [each for each in action.subjects or action.paths if each not in action.harmless]
    return bool(subjects) and not action.opaque and all(map(is_matched, subjects))
