"""Gives the model a skill's text, with its grants, and gives it again after a change or a compaction."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NotRequired, TypedDict

from harness_host import CallRecord, EventType, Outcome, PlannedCall, Session, digest, events
from harness_host.skills import Skill, Snapshot, our_tools
from harness_plugin_skills import wording
from harness_plugin_skills.placeholders import Call, Template


class Inline(TypedDict):
    """The calls that fill a text's !`command` and @file."""

    calls: list[Call]
    turn: int  # they are made in this turn, or never
    id: str  # their positions begin with it


class Loaded(TypedDict):
    """An agent took up a skill, or was given its text again."""

    name: str
    path: str
    agent: str
    arguments: str
    digest: str | None  # of the text that enters the history; `None` if that is left for the next note
    compactions: int  # how many there had been
    inline: NotRequired[Inline]
    notice: NotRequired[str]


LOADED = EventType[Loaded]("skills.loaded")


def loaded(session: Session) -> dict[str, Loaded]:
    """For each skill that this agent has loaded, the latest record of what it was given."""
    return {event.data["name"]: event.data for event in session.events(LOADED) if _counts(session, event.data)}


def start(
    session: Session, snapshot: Snapshot, skill: Skill, arguments: str, *, turn: int, room: int | None = None
) -> str | None:
    """Take up a skill for that turn, and return its text.

    A text that needs calls, or is longer than `room`, is left for the next note.
    """
    record = Loaded(
        name=skill.name,
        path=str(skill.path),
        agent=session.agent.name,
        arguments=arguments,
        digest=None,
        compactions=len(session.events(events.COMPACTED)),
    )
    calls = Template(skill, arguments, session.workspace).calls()
    if calls := [call for call in calls if call["tool"] in session.tools]:
        record["inline"] = Inline(calls=calls, turn=turn, id=f"skill {len(session.events(LOADED))}")
    text = _text(session, skill, record)
    is_given = not calls and (room is None or len(text) <= room)
    if is_given:
        record["digest"] = digest(text)
    if rules := _new_grants(session, snapshot, skill):
        record["notice"] = f"The {skill.kind} {skill.name} allows, for this session: {', '.join(rules)}."
    session.append(LOADED, record)
    for rule in rules:
        session.append(events.GRANTED, events.Granted(rule=rule, source=f"skill {skill.name}"))
    _make_readable(session, skill)
    return text if is_given else None


def calls_due(session: Session) -> list[PlannedCall]:
    """The calls that skills wait for and that have not been made."""
    waiting = (each["inline"] for each in loaded(session).values() if "inline" in each and not each["digest"])
    if not (wanted := {position: call for inline in waiting for position, call in _positions(inline).items()}):
        return []
    made = {call.position for call in session.state.calls}
    return [PlannedCall(call["tool"], dict(call["arguments"]), at) for at, call in wanted.items() if at not in made]


def restated(session: Session, snapshot: Snapshot) -> Iterator[tuple[str, str]]:
    """The loaded skills whose present text the model does not have: it changed, or the history was compacted."""
    compactions = len(session.events(events.COMPACTED))
    for name, last in loaded(session).items():
        if not (skill := snapshot.skills.get(name)):
            continue
        _make_readable(session, skill)
        text = _text(session, skill, last)
        if (last["digest"], last["compactions"]) == (digest(text), compactions):
            continue
        record: Loaded = {**last, "path": str(skill.path), "digest": digest(text), "compactions": compactions}
        record.pop("notice", None)
        if last["digest"] not in (None, digest(text)):
            record["notice"] = f"The {skill.kind} {name} has changed, and the agent has its new text."
            text = f"This skill has changed. Follow this text in place of the earlier one.\n{text}"
        session.append(LOADED, record)
        yield f"text {len(session.events(LOADED))}", text


def approval_rules(skill: Skill) -> list[str]:
    """Its `allowed-tools`, as the rules of a grant."""
    rules: list[str] = []
    for names, patterns in map(our_tools, skill.allowed_tools if skill.kind != "agent" else ()):
        rules += (f"{names[0]}({pattern})" for pattern in patterns) if patterns else names
    return list(dict.fromkeys(rules))


def _new_grants(session: Session, snapshot: Snapshot, skill: Skill) -> list[str]:
    if not (skill.allowed_tools and snapshot.is_trusted(skill, session.host, session.workspace)):
        return []
    granted = {event.data["rule"] for event in session.events(events.GRANTED)}
    rules = (rule for rule in approval_rules(skill) if rule not in granted)
    return [rule for rule in rules if any(fnmatchcase(tool, rule.partition("(")[0]) for tool in session.tools)]


def _counts(session: Session, record: Loaded) -> bool:
    """Whether the record is this agent's, and not of a text that still waited for its calls when its turn ended."""
    is_abandoned = not record["digest"] and "inline" in record and record["inline"]["turn"] < session.state.turn
    return record["agent"] == session.agent.name and not is_abandoned


def _positions(inline: Inline) -> dict[str, Call]:
    return {f"{inline['id']}.{index}": call for index, call in enumerate(inline["calls"])}


def _text(session: Session, skill: Skill, record: Loaded) -> str:
    results = []
    if inline := record.get("inline"):
        wanted = _positions(inline)
        made = session.state.all_calls.values()
        results = [(wanted[call.position], _result(call)) for call in made if call.position and call.position in wanted]
    template = Template(skill, record["arguments"], session.workspace)
    body = template.filled(results)
    request = "" if template.took_arguments else record["arguments"]
    # As many characters as the window has tokens: about a quarter of it.
    return wording.instructions(skill, body, request, session.context_window)


def _result(call: CallRecord) -> str:
    text = call.to_message().text.strip()
    return text if call.outcome == Outcome.OK else f"[{call.tool} gave no result ({call.outcome}): {text}]"


def _make_readable(session: Session, skill: Skill) -> None:
    for folder in (skill.folder, skill.bundle.root) if skill.bundle else (skill.folder,):
        if session.workspace and not folder.is_relative_to(session.workspace):
            session.readable.add(folder)
