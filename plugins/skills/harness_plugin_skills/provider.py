"""The context provider: the catalog and its changes as notes, `load_skill`, and the slash commands."""

import logging
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

from harness_host import (
    Command,
    ContextProvider,
    Key,
    Session,
    Tool,
    ToolError,
    ToolSpec,
    digest,
    in_thread,
    printable,
    shorten,
    suggest,
)
from harness_host.skills import Catalog, Skill, Skipped, Snapshot
from harness_plugin_skills import wording
from harness_plugin_skills.grants import approval_rules, may_grant
from harness_plugin_skills.resources import file_list, read_resource
from harness_plugin_skills.settings import Settings, places

log = logging.getLogger("harness_host")

_WARNINGS = 5
_CATALOG = Key[Catalog]("skills.catalog")


class LoadSkill(Tool):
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
            if not (path and own.name in _loaded(session)):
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
        if path:
            text = await in_thread(read_resource, skill, path, session)
            end = (start := max(offset or 0, 0)) + room - 100
            return text[start:end] + (f"\n[{len(text) - end:,} more from offset={end}]" if end < len(text) else "")
        files = await in_thread(file_list, skill)
        files = files and f"\n\nIts files, for load_skill's path: {files}"
        given = _start(session, snapshot, skill, "", room - len(files))
        return (given or f"The instructions of {skill.name} follow in the next message.") + files


class Skills(ContextProvider):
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
            session.local[_CATALOG] = Catalog(found, session.limits.skill_bytes)

    def close(self, session: Session) -> None:
        if catalog := session.local.pop(_CATALOG, None):
            catalog.close()

    def tools(self, session: Session) -> list[Tool]:
        return [self._tool] if _CATALOG in session.local else []

    async def note(self, session: Session) -> dict[str, str] | None:
        if _CATALOG not in session.local:
            return None
        snapshot, compactions = await _catalog(session).acurrent(), len(session.events("compacted"))
        key = f"skills.told {session.agent.name}"
        told, told_after, loads = session.local.get(key, (None, None, None))
        if told is snapshot and (told_after, loads) == (compactions, len(session.events("skills.loaded"))):
            return None
        self._warn(session, snapshot)
        room = self._settings.catalog_characters
        room = min(max(session.context_window * 8 // 100, 1000), 16_000) if room is None else room
        if told_after == compactions:
            catalog = "" if told is snapshot else wording.changes(told, snapshot, room)
        else:
            was_told = f"{self.name}:catalog" in session.state.conversation.notes
            catalog = wording.listing(snapshot, room) or "There are no skills any more." * was_told
        notes = {"catalog": catalog, **dict(_restated(session, snapshot))}
        session.local[key] = snapshot, compactions, len(session.events("skills.loaded"))
        return notes

    def commands(self, session: Session) -> list[Command]:
        if _CATALOG not in session.local:
            return []
        snapshot = _catalog(session).current()
        others = (each for each in session.providers if each is not self)
        taken = {command.name for provider in others for command in provider.commands(session)}
        commands = {"skills": Command("skills", "List the skills, or search them.", _list_skills, hint="[QUERY]")}
        for name_of in (command_name, lambda skill: skill.path.parent.name):
            for skill in snapshot.skills.values():
                # A skill from a cloned project must not be able to pose as /mode or /undo.
                if skill.user_invocable and (name := name_of(skill)) not in taken and name not in commands:
                    run = partial(_run_command, snapshot, skill)
                    commands[name] = Command(name, skill.description, run, starts_turn=True, hint=skill.argument_hint)
        return list(commands.values())

    def status(self, session: Session) -> str | None:
        return shorten(f"skill: {', '.join(names)}", 40) if (names := _loaded(session)) else None

    def _warn(self, session: Session, snapshot: Snapshot) -> None:
        faults, known = {each for each in snapshot.skipped if each.is_fault}, self._warned.pop(session.workspace, set())
        if faults:
            self._warned[session.workspace] = faults
        for fault in (new := sorted(faults - known))[:_WARNINGS]:
            log.warning("Skill not loaded: %s", printable(f"{fault.path}: {fault.problem}"))
        if len(new) > _WARNINGS:
            log.warning("%d more skills were not loaded. `harness skills` gives the causes.", len(new) - _WARNINGS)


def command_name(skill: Skill) -> str:
    return _slug(skill.name)


def _slug(name: str) -> str:
    return "-".join(name.lower().split())


def _catalog(session: Session) -> Catalog:
    return session.local[_CATALOG]


def _named(skills: Iterable[Skill], name: str) -> Skill | None:
    wanted = _slug(name).removeprefix("/")
    near = [skill for skill in skills if wanted in (command_name(skill), skill.path.parts[-2].lower())]
    return min(near, key=lambda skill: (skill.name != name, command_name(skill) != wanted), default=None)


def _loaded(session: Session) -> dict[str, dict[str, Any]]:
    """For each skill that this agent has loaded, the latest record of what it was given."""
    events = session.events("skills.loaded")
    return {event.data["name"]: event.data for event in events if event.data["agent"] == session.agent.name}


def _text(session: Session, skill: Skill, arguments: str) -> str:
    # As many characters as the window has tokens: about a quarter of it.
    return wording.instructions(skill, arguments, session.context_window)


def _record(session: Session, skill: Skill, arguments: str, given: str | None) -> None:
    """`given` is the text that is entering the history, and so the journal."""
    facts = {"name": skill.name, "path": skill.path, "agent": session.agent.name, "arguments": arguments}
    version = {"digest": given and digest(given), "compactions": len(session.events("compacted"))}
    session.append("skills.loaded", facts | version)


def _make_readable(session: Session, skill: Skill) -> None:
    if session.workspace and not skill.folder.is_relative_to(session.workspace):
        session.readable.add(skill.folder)


def _start(session: Session, snapshot: Snapshot, skill: Skill, arguments: str, room: int | None = None) -> str | None:
    """Take up a skill, and return its text. One that is longer than `room` is left for the next note."""
    text = _text(session, skill, arguments)
    given = text if room is None or len(text) <= room else None
    _record(session, skill, arguments, given)
    _make_readable(session, skill)
    if skill.allowed_tools and may_grant(skill, snapshot.places[skill.name], session.host, session.workspace):
        granted = {event.data["rule"] for event in session.events("granted")}
        for rule in approval_rules(skill):
            if rule not in granted and rule.partition("(")[0] in session.tools:
                session.append("granted", {"rule": rule, "source": f"skill {skill.name}"})
    return given


def _restated(session: Session, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """The loaded skills whose present text the model does not have: it changed, or the history was compacted."""
    for name, last in _loaded(session).items():
        if not (skill := snapshot.skills.get(name)):
            continue
        _make_readable(session, skill)
        text = _text(session, skill, last["arguments"])
        has_changed = last["digest"] not in (None, digest(text))
        if last["digest"] != digest(text) or last["compactions"] != len(session.events("compacted")):
            _record(session, skill, last["arguments"], text)
            lead = "This skill has changed. Follow this text in place of the earlier one.\n" * has_changed
            yield f"text {len(session.events('skills.loaded'))}", lead + text


def _run_command(snapshot: Snapshot, skill: Skill, session: Session, arguments: str) -> str:
    return f"Follow this skill now. {_start(session, snapshot, skill, arguments)}"


async def _list_skills(session: Session, query: str) -> str:
    from harness_plugin_skills.search import search

    snapshot, loaded = await _catalog(session).acurrent(), _loaded(session)
    skills = list(snapshot.skills.values())
    if query:
        skills = await in_thread(search, skills, query)
    names = [f"{'/' if skill.user_invocable else ' '}{command_name(skill)}" for skill in skills[:50]]
    lines = [
        f"{name:{max(map(len, names))}}  {'(loaded) ' * (skill.name in loaded)}{shorten(skill.description, 90)}"
        for name, skill in zip(names, skills, strict=False)
    ]
    if len(skills) > len(names):
        lines.append(f"And {len(skills) - len(names):,} more. Search them with /skills QUERY.")
    lines += [f"Not loaded: {each.path}: {each.problem}" for each in snapshot.skipped if each.is_fault][:_WARNINGS]
    return "\n".join(lines) or (
        "No skill matches." if query else "There are no skills. Put one in skills/NAME/SKILL.md."
    )
