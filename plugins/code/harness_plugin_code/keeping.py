"""The rule that what judges the agent is not the agent's to change."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypedDict

from harness_host import (
    Ask,
    Change,
    Check,
    EventType,
    Globs,
    Key,
    Middleware,
    Rule,
    Session,
    ToolCall,
    ToolResult,
    events,
    in_thread,
)
from harness_plugin_code import project


class Judges(TypedDict):
    """The fingerprints, by path, of what judges the agent."""

    commands: list[str]  # the checks whose scripts were followed
    programs: list[str]  # the names that were looked for in the project's environment
    folders: list[str]  # where environments were looked for
    runner: dict[str, str]
    scripts: dict[str, str]
    settings: dict[str, str]
    installed: list[str]  # packages, with their versions
    had_tests: bool


class Recorded(TypedDict):
    """How the judges stood before the agent first wrote or ran anything."""

    turns_ended: int
    judges: Judges


RECORDED = EventType[Recorded]("code.judges")
_RECORDING = Key[asyncio.Lock]("code.recording")


def recorded_judges(session: Session) -> Judges | None:
    """The record holds until a turn completes, so failing once does not make a change the new normal."""
    root = session.root
    if not (records := root.events(RECORDED)):
        return None
    record = records[-1]
    ended = root.events(events.TURN_ENDED)[record.data["turns_ended"] :]
    return None if any(each.data["status"] == "completed" for each in ended) else record.data["judges"]


def _commands(session: Session, test_command: str | None) -> list[str]:
    return [*project.check_commands(session), *filter(None, [test_command])]


class JudgesRecorded(Middleware):
    """Records the judges once, before the first call that could change them."""

    name = "code_judges"

    def __init__(self, test_command: str | None) -> None:
        self._test_command = test_command

    async def tool(
        self, session: Session, call: ToolCall, call_next: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        if session.workspace and {"write", "exec"} & {*session.call.effects}:
            from harness_plugin_code.judges import survey

            root = session.root
            async with root.local.setdefault(_RECORDING, asyncio.Lock()):  # calls and children run at once
                if not recorded_judges(session):
                    judges = await in_thread(survey, session.workspace, _commands(session, self._test_command))
                    root.append(RECORDED, Recorded(turns_ended=len(root.events(events.TURN_ENDED)), judges=judges))
                    await root.commit()
        return await call_next(call)


class TestsKept(Rule):
    """The runner, the checks' scripts, and existing tests and their configuration change only if a human agrees."""

    name, on, live, root_only, verifies = "tests_kept", "answer", True, True, False

    def __init__(self, test_command: str | None, may_change: Sequence[str]) -> None:
        self._test_command, self._may_change = test_command, may_change

    def fits(self, check: Check) -> bool:
        session = check.session
        if not (session and session.workspace and ((judges := recorded_judges(session)) or check.changes)):
            return False
        has_judges = _commands(session, self._test_command) or (judges and judges["runner"])
        touches_tests = any(project.belongs_to_tests(each.path) for each in check.changes)
        return bool(has_judges or touches_tests or project.seems_to_have_tests(session.workspace))

    def check(self, check: Check, session: Session) -> Ask | None:
        assert session.workspace
        free = Globs(self._may_change)
        changes = [change for change in check.changes if not free.matches(change.path)]
        commands = _commands(session, self._test_command)
        found = {
            **dict(_changed_judges(session.workspace, recorded_judges(session))),
            **dict(changed_files(session.workspace, changes, commands)),
        }
        if said := [f"{path} ({what})" for path, what in found.items() if not free.matches(path)]:
            return Ask(f"This run changed what judges it: {project.listed(said, most=20)}. Is that what you want?")
        return None


def _changed_judges(root: Path, before: Judges | None) -> Iterator[tuple[str, str]]:
    from harness_plugin_code.judges import survey, tampered

    if not before:
        return
    now = survey(root, before["commands"], like=before)
    yield from ((path, "the test runner") for path in tampered(root, before, now))
    for path, mark in before["scripts"].items():
        if now["scripts"].get(path) != mark:
            yield path, "a check runs it"
    if before["had_tests"]:
        yield from ((path, "test configuration") for path, _ in before["settings"].items() ^ now["settings"].items())


def changed_files(root: Path, changes: Sequence[Change], commands: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The scripts, configuration and tests among the changes that need a human, each with the reason."""
    from harness_plugin_code.configuration import is_configuration, test_settings
    from harness_plugin_code.edits import changed_doctests, weakened_tests
    from harness_plugin_code.scripts import Scripts

    by_path = {change.path: change for change in changes}

    def read_old(path: str) -> str | None:
        if change := by_path.get(path):
            return None if change.old is None else project.text_of(change.old)
        return project.read(root, path)

    now = Scripts(commands, lambda path: project.read(root, path)).parts
    for path, parts in Scripts(commands, read_old).parts.items():
        if path in by_path and now.get(path) != parts:
            yield path, "a check runs it"
    added = {change.path for change in changes if change.kind == "added"}
    needs_listing = any(
        project.belongs_to_tests(path) or is_configuration(path) or path.endswith(".gitignore") for path in by_path
    )
    old_files = {*(project.walk(root) if needs_listing else ()), *by_path} - added
    old_tests = [path for path in old_files if project.is_test_file(path)]
    for path in filter(is_configuration, by_path):
        # Where there were no tests, there is nothing to weaken, and the agent may set them up.
        folder = path.rpartition("/")[0].removesuffix("src")
        governs_tests = any(path.endswith("/__init__.py") or test.startswith(folder) for test in old_tests)
        governs_tests |= path.endswith("Cargo.toml")
        if governs_tests and test_settings(path, read_old(path)) != test_settings(path, project.read(root, path)):
            yield path, "test configuration"
    yield from weakened_tests(changes, old_files, read_old)
    if "doctest" in str([commands, *(test_settings(name, read_old(name)) for name in project.MANIFESTS["python"])]):
        yield from changed_doctests(changes)
    for change in changes if old_tests else ():
        if change.path.endswith(".gitignore") and (hidden := _newly_ignored(change, old_files)):
            yield change.path, f"changes to these can no longer be seen: {project.listed(hidden)}"


def _newly_ignored(change: Change, files: Iterable[str]) -> list[str]:
    """The tests and their configuration that the lines added to a .gitignore hide."""
    from harness_plugin_code.configuration import is_configuration

    old, new = (project.text_of(content).splitlines() for content in (change.old, change.new))
    added, folder = Globs([line for line in new if line not in old], gitignore=True), change.path[: -len(".gitignore")]
    inside = (path for path in files if path.startswith(folder) and not path.startswith(("build/", "dist/")))
    judges = (
        path for path in inside if project.is_test_file(path) or path.endswith("conftest.py") or is_configuration(path)
    )
    return [path for path in judges if added.matches(path.removeprefix(folder))]
