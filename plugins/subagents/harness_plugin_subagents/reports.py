"""Tells the parent how its children ended: once each, in a result of `manage_agents` or else in a message."""

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from harness_host import Check, EventType, Key, Outcome, Session, Warn, events, rule, shorten

Report = Mapping[str, Any]


class Started(TypedDict):
    """This plugin started the child's turn that has this key."""

    key: str


class _Told(TypedDict):
    key: str
    call: str | None


STARTED = EventType[Started]("subagents.started")
_TOLD = EventType[_Told]("subagents.told")
_SENT_AT = Key[tuple[int, int]]("subagents.sent_at")  # the turn, and the number of children's reports


def short_id(report: Report) -> str:
    return str(report["session"].rpartition(".")[2])


def has_ended(report: Report) -> bool:
    return report["status"] not in ("running", "waiting", "interrupted")


def is_over(report: Report, session: Session) -> bool:
    """Whether the child has ended, or was left unfinished by an earlier turn."""
    return has_ended(report) or report["session"] not in session.state.children


def ours(session: Session) -> dict[str, Report]:
    """The latest report of each child that this plugin started, in any turn, by its short id."""
    keys = {event.data["key"] for event in session.events(STARTED)}
    return {short_id(event.data): event.data for event in session.events(events.CHILD) if event.data["key"] in keys}


def untold(session: Session) -> list[Report]:
    """The children, of any turn, whose ending the model has yet to see. Running ones are among them."""
    calls = session.state.all_calls
    marks = (event.data for event in session.events(_TOLD))
    # A kill can come between the mark and the result of the call that made it.
    told = {mark["key"] for mark in marks if not mark["call"] or calls[mark["call"]].outcome == Outcome.OK}
    return [report for report in ours(session).values() if report["key"] not in told]


def mark_told(session: Session, report: Report, call: str | None) -> None:
    session.append(_TOLD, _Told(key=report["key"], call=call))


def send_news(session: Session) -> None:
    """Queue a message for each ending that is new. At most steps there is none, which takes no search to tell."""
    now = session.state.turn, len(session.events(events.CHILD))
    if not now[1] or session.local.get(_SENT_AT) == now:
        return
    session.local[_SENT_AT] = now
    for report in untold(session):
        if is_over(report, session):
            hint = "" if has_ended(report) else " An earlier turn left it unfinished. Its id continues it."
            session.send(session.bounded(described(report) + hint), "a background agent")
            mark_told(session, report, None)


def heading(report: Report) -> str:
    reason = f" ({report['reason']})" if report["status"] in ("failed", "stopped") else ""
    return f"Agent {short_id(report)} ({report['agent']}): {report['status']}{reason}."


def described(report: Report) -> str:
    lines = [heading(report), report.get("answer") or report.get("error")]
    lines += (
        f"Its call to {letter['tool']} may or may not have taken effect."
        for letter in report["dead_letters"]
        if letter["outcome"] == "unknown"
    )
    return "\n".join(filter(None, lines))


@rule(on="answer", live=True, verifies=False, fits=lambda check: bool(check.session and check.session.state.children))
async def background_agents(check: Check, session: Session) -> list[Warn]:
    """Warns of each background agent that failed or was stopped. Other rules judge whether the work is done."""

    def failures() -> Iterator[Report]:
        for child in session.state.children.values():
            family: list[Report] = [child, *child["children"]]
            for each in family:
                if each["status"] != "completed" and each["reason"] != "cancelled":
                    yield each

    return [Warn(f"{heading(each)} {shorten(each.get('error') or '', 300)}".strip()) for each in failures()]
