"""The context provider: the catalog and its changes as notes, `load_skill`, and the slash commands."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from harness_host import (
    Command,
    ContextProvider,
    Key,
    PlannedCall,
    Session,
    Tool,
    ToolError,
    ToolSpec,
    events,
    in_thread,
    page_of,
    printable,
    shorten,
    suggest,
)
from harness_host.skills import CATALOG, Catalog, Skill, Skipped, Snapshot
from harness_plugin_skills import loading, wording
from harness_plugin_skills.settings import Settings, places

log = logging.getLogger("harness_host")

_WARNINGS = 5


class _Told(NamedTuple):
    """How things stood at an agent's last note."""

    snapshot: Snapshot
    compactions: int
    loads: int


_TOLD = Key[dict[str, _Told]]("skills.told")  # by agent


class LoadSkill(Tool):
    """Loads a skill, searches them all, or reads one of a skill's files."""

    name, effects = "load_skill", ("read",)
    description = "Get a skill's instructions by name, or with path one of its files. query searches all skills."

    @cached_property
    def spec(self) -> ToolSpec:
        # Written out, so that a run that loads no skill builds no validator.
        kinds = {"name": "string", "query": "string", "path": "string", "offset": "integer"}
        properties = {key: {"type": kind} for key, kind in kinds.items()}
        return ToolSpec(self.name, self.description, {"type": "object", "properties": properties})

    async def execute(
        self,
        session: Session,
        name: str | None = None,
        query: str | None = None,
        path: str | None = None,
        offset: int | None = None,
    ) -> str:
        name = name or ""
        snapshot = await _catalog(session).acurrent()
        skills, room = wording.shown(snapshot), session.limits.result_characters
        skill = _named(skills.values(), name)
        if not skill and name and (own := _named(snapshot.skills.values(), name)):
            if not (path and own.name in loading.loaded(session)):
                raise ToolError(f"Only the user can start {own.name}, by typing /{command_name(own)}.")
            skill = own
        if not skill:
            from harness_plugin_skills.search import search

            found = await in_thread(search, list(skills.values()), query or name)
            matches = "\n".join(f"- {wording.entry(each, 400)}" for each in found)
            if query:
                return f"Load one by its name:\n{matches}" if found else "No skill matches. Try other words."
            near = f"These are close:\n{matches}" if found else shorten(suggest(name, skills), 1000)
            raise ToolError(f"There is no skill {name!r}. {near}" if name else "Give a skill's name, or a query.")
        from harness_plugin_skills.resources import file_list, read_resource

        if path:
            return page_of(await in_thread(read_resource, skill, path, session), offset or 0, room)
        files = await in_thread(file_list, skill) if skill.kind == "skill" else ""
        files = files and f"\n\nIts files, for load_skill's path: {files}"
        given = loading.start(session, snapshot, skill, "", turn=session.state.turn, room=room - len(files))
        return (given or _follows(skill)) + files


class Skills(ContextProvider):
    """Tells the model of the skills and their changes, and offers each as a slash command."""

    name, priority = "skills", 50

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings, self._tool = settings or Settings(), LoadSkill()
        self._warned: dict[object, set[Skipped]] = {}  # by workspace

    def open(self, session: Session) -> None:
        found = places(self._settings, session.host, session.workspace, lean=session.lean)
        for place in found[: len(self._settings.directories)]:
            if not place.path.exists() and not session.parent:
                log.warning("The skills folder %s does not exist yet.", printable(place.path))
        if found:
            session.local[CATALOG] = Catalog(found, session.limits.skill_bytes)

    def close(self, session: Session) -> None:
        if catalog := session.local.pop(CATALOG, None):
            catalog.close()

    def tools(self, session: Session) -> list[Tool]:
        return [self._tool] if CATALOG in session.local else []

    def calls(self, session: Session) -> Sequence[PlannedCall]:
        told = session.local.get(_TOLD, {}).get(session.agent.name)
        return () if told and told.loads == len(session.events(loading.LOADED)) else loading.calls_due(session)

    async def note(self, session: Session) -> dict[str, str] | None:
        if CATALOG not in session.local:
            return None
        snapshot, compactions = await _catalog(session).at_step(session), len(session.events(events.COMPACTED))
        by_agent = session.local.setdefault(_TOLD, {})
        told = by_agent.get(session.agent.name)
        if told == (snapshot, compactions, len(session.events(loading.LOADED))):
            return None
        self._warn(session, snapshot)
        room = self._settings.catalog_characters
        room = min(max(session.context_window * 8 // 100, 1000), 16_000) if room is None else room
        if told and told.compactions == compactions:
            catalog = "" if told.snapshot is snapshot else wording.changes(told.snapshot, snapshot, room)
        else:
            was_told = f"{self.name}:catalog" in session.state.conversation.notes
            catalog = wording.listing(snapshot, room) or ("There are no skills any more." if was_told else "")
        notes = {"catalog": catalog, **dict(loading.restated(session, snapshot))}
        by_agent[session.agent.name] = _Told(snapshot, compactions, len(session.events(loading.LOADED)))
        return notes

    def commands(self, session: Session) -> list[Command]:
        if CATALOG not in session.local:
            return []
        snapshot = _catalog(session).current()
        others = (each for each in session.providers if each is not self)
        taken = {"skills", *(command.name for provider in others for command in provider.commands(session))}
        commands = {"skills": Command("skills", "List the skills, or search them.", _list_skills, hint="[QUERY]")}
        for name, skill in _slash_names(snapshot):
            if name in taken:  # a skill from a cloned project must not be able to pose as /mode or /undo
                name = f"{snapshot.places[skill.name].label or skill.kind}:{name}"
            if name not in commands:
                run = partial(_run_command, snapshot, skill)
                commands[name] = Command(name, skill.description, run, starts_turn=True, hint=skill.argument_hint)
        return list(commands.values())

    def status(self, session: Session) -> str | None:
        return shorten(f"skill: {', '.join(names)}", 40) if (names := loading.loaded(session)) else None

    def _warn(self, session: Session, snapshot: Snapshot) -> None:
        faults, known = {each for each in snapshot.skipped if each.is_fault}, self._warned.pop(session.workspace, set())
        if faults:
            self._warned[session.workspace] = faults
        for fault in (new := sorted(faults - known))[:_WARNINGS]:
            log.warning("Skill not loaded: %s", printable(f"{fault.path}: {fault.problem}"))
        if len(new) > _WARNINGS:
            log.warning("%d more skills were not loaded. `harness skills` gives the causes.", len(new) - _WARNINGS)


def command_name(skill: Skill) -> str:
    """What a user types after the slash."""
    return _slug(skill.name)


def _slug(name: str) -> str:
    return "-".join(name.lower().split())


def _catalog(session: Session) -> Catalog:
    return session.local[CATALOG]


def _other_names(skill: Skill) -> Iterator[str]:
    """What else it answers to: its name on disk, and Claude Code's `plugin:name` and `folder:name`."""
    yield _slug(skill.file_name)
    if skill.bundle:
        yield _slug(f"{skill.bundle.name}:{skill.file_name}")
    if skill.kind == "command" and "commands" in (folders := skill.path.parts[-2::-1]):
        yield _slug(":".join([*reversed(folders[: folders.index("commands")]), skill.file_name]))


def _slash_names(snapshot: Snapshot) -> Iterator[tuple[str, Skill]]:
    """Every name that a user can type, with the skills' own names first."""
    skills = [skill for skill in snapshot.skills.values() if skill.user_invocable]
    yield from ((command_name(skill), skill) for skill in skills)
    yield from ((name, skill) for skill in skills for name in _other_names(skill))


def _named(skills: Iterable[Skill], name: str) -> Skill | None:
    wanted = _slug(name).removeprefix("/")
    near = [skill for skill in skills if wanted == command_name(skill) or wanted in _other_names(skill)]
    return min(near, key=lambda skill: (skill.name != name, command_name(skill) != wanted), default=None)


def _run_command(snapshot: Snapshot, skill: Skill, session: Session, arguments: str) -> str:
    text = loading.start(session, snapshot, skill, arguments, turn=session.state.turn + 1)
    request = f" The user's request: {arguments}" if arguments else ""
    return f"Follow this skill now. {text or _follows(skill) + request}"


def _follows(skill: Skill) -> str:
    return f"The instructions of {skill.name} follow in the next message."


async def _list_skills(session: Session, query: str) -> str:
    from harness_plugin_skills.search import search

    snapshot, loaded = await _catalog(session).acurrent(), loading.loaded(session)
    skills = list(snapshot.skills.values())
    if query:
        skills = await in_thread(search, skills, query)
    names = [f"{'/' if skill.user_invocable else ' '}{command_name(skill)}" for skill in skills[:50]]
    lines = [
        f"{name:{max(map(len, names))}}  {'(loaded) ' if skill.name in loaded else ''}" + shorten(skill.description, 90)
        for name, skill in zip(names, skills, strict=False)
    ]
    if len(skills) > len(names):
        lines.append(f"And {len(skills) - len(names):,} more. Search them with /skills QUERY.")
    lines += [f"Not loaded: {each.path}: {each.problem}" for each in snapshot.skipped if each.is_fault][:_WARNINGS]
    return "\n".join(lines) or (
        "No skill matches." if query else "There are no skills. Put one in skills/NAME/SKILL.md."
    )
