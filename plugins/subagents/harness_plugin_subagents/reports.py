"""Tells the parent how its children ended: once each, in a result of `manage_agents` or else in a message."""

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

from harness_host import Check, EventType, Outcome, Session, Warn, events, rule, shorten

Report = Mapping[str, Any]


class Started(TypedDict):
    """This plugin started the child's turn that has this key."""

    key: str


class _Told(TypedDict):
    key: str
    call: str | None


STARTED = EventType[Started]("subagents.started")
_TOLD = EventType[_Told]("subagents.told")


def short_id(report: Report) -> str:
    return str(report["session"].rpartition(".")[2])


def has_ended(report: Report) -> bool:
    return report["status"] not in ("running", "waiting", "interrupted")


def ours(session: Session) -> dict[str, Report]:
    """The latest report of each child that this plugin started, in any turn, by its short id."""
    keys = {event.data["key"] for event in session.events(STARTED)}
    return {short_id(event.data): event.data for event in session.events(events.CHILD) if event.data["key"] in keys}


def untold(session: Session) -> list[Report]:
    """This turn's children whose ending the model has yet to see, running ones included."""
    calls = session.state.all_calls
    keys = {event.data["key"] for event in session.events(STARTED)}
    for told in (event.data for event in session.events(_TOLD)):
        if not told["call"] or calls[told["call"]].outcome == Outcome.OK:  # a kill can come before the result
            keys.discard(told["key"])
    return [report for report in session.state.children.values() if report["key"] in keys]


def mark_told(session: Session, report: Report, call: str | None) -> None:
    session.append(_TOLD, _Told(key=report["key"], call=call))


def send_news(session: Session) -> None:
    for report in filter(has_ended, untold(session)) if session.state.children else ():
        session.send(session.bounded(described(report)), "a background agent")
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
    """Shows each background agent that failed or was stopped. Whether the work is done anyway, other rules judge."""

    def failures() -> Iterator[Report]:
        for child in session.state.children.values():
            family: list[Report] = [child, *child["children"]]
            for each in family:
                if each["status"] != "completed" and each["reason"] != "cancelled":
                    yield each

    return [Warn(f"{heading(each)} {shorten(each.get('error') or '', 300)}".strip()) for each in failures()]
