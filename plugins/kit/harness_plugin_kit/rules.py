"""`harness rules`."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

from harness_host import Event, Outcome, ReplayedState, Rule, Store, events
from harness_host.cli import Launch, interruptible, json_option, place_options, print_json, print_table
from harness_plugin_kit.common import verifier_of, with_progress
from harness_plugin_kit.declaration import seconds_in
from harness_plugin_kit.declared import DeclaredRule
from harness_plugin_kit.shadowed import SHADOWED

_COUNTS = ("passed", "failed", "warned", "unchecked", "overruled")
# The first that a rule said of one check is the one that counts.
_STATUSES = {"fail": "failed", "error": "failed", "warn": "warned", "unchecked": "unchecked", "pass": "passed"}
_COUNTED = {
    each.name for each in (events.TURN_STARTED, events.RESUMED, SHADOWED, events.VERIFIED, events.CALL_FINISHED)
}


@click.command()
@click.option("--since", type=seconds_in, metavar="DURATION", help="Count only this far back, such as 7d or 12h.")
@json_option
@place_options
def rules(launch: Launch, since: float | None, as_json: bool) -> None:
    """List the rules, with how often each passed, failed and was overruled by a human in stored sessions."""
    known = {rule.name: rule for rule in verifier_of(launch, verifier_of(launch).known_names)}
    counts = interruptible(_count(launch.store, known, time.time() - since if since else 0))
    rows = [
        {"rule": name, **_described(known.get(name)), **{key: counts[name][key] for key in _COUNTS}}
        for name in sorted({*known, *counts})
    ]
    if as_json:
        print_json(rows)
    else:
        header = ["rule", "plugin", "on", "level", *_COUNTS]
        print_table(header, (list(row.values()) for row in rows), empty="No rule is installed or declared.")


def _described(rule: Rule | None) -> dict[str, Any]:
    if not rule:  # it is a provider's, or no longer installed
        return dict.fromkeys(("plugin", "on", "level"))
    asks = isinstance(rule, DeclaredRule) and rule.declaration.level == "ask" and rule.level == "fail"
    return {"plugin": rule.plugin, "on": rule.on, "level": "off" if not rule.enabled else "ask" if asks else rule.level}


async def _count(store: Store, known: Mapping[str, Rule], start: float) -> defaultdict[str, Counter[str]]:
    counts = defaultdict[str, Counter[str]](Counter)
    recent = [each for each in await store.sessions() if each.updated >= start or each.status == "running"]
    for each in with_progress(recent, "Counting"):
        root = each.session
        while (stored := await store.read(root)) and stored[0].data["parent"]:
            root = stored[0].data["parent"]
        own = stored if root == each.session else await store.read(each.session)
        for when, rule, verdict in _verdicts(own, stored, known):
            if when >= start:
                counts[rule][verdict] += 1
    return counts


def _verdicts(
    stored: Sequence[Event], of_root: Sequence[Event], known: Mapping[str, Rule]
) -> Iterator[tuple[float, str, str]]:
    """The time, the rule and the verdict of each check in one session. Its root holds the humans' decisions."""
    # Only calls need the states, and replaying takes most of the time.
    state = ReplayedState.replay(stored) if any(map(events.CALL_FINISHED.matches, stored)) else None
    root = ReplayedState.replay(of_root) if state and of_root is not stored else state
    in_force = set[str]()
    for event in (each for each in stored if each.type in _COUNTED):
        said: dict[str, str] = {}
        if events.TURN_STARTED.matches(event) or events.RESUMED.matches(event):
            in_force = {line.partition(" ")[0] for line in event.data["manifest"].get("rules", ())}
        elif SHADOWED.matches(event):
            in_force.update(event.data["rules"])
        elif events.VERIFIED.matches(event):
            for status, verdict in reversed(_STATUSES.items()):
                for each in (each for each in event.data["findings"] if each["status"] == status):
                    said[each["rule"]] = "overruled" if each.get("approved") else verdict
        elif state and root and events.CALL_FINISHED.matches(event):
            call = state.all_calls[event.data["id"]]
            if call.started or call.outcome == Outcome.DENIED:
                silent = in_force & known.keys() - {finding.rule for finding in call.findings}
                said = {
                    name: "passed" for name in silent if known[name].on == "tool_call" and known[name].covers(call.tool)
                }
            for request in root.approvals.get((state.session, call.id), ()):
                if request.rule and (decision := root.decisions.get(request.id)) and decision.choice != "withdrawn":
                    said[request.rule] = "overruled" if decision.approved else "failed"
        yield from ((event.time, rule, verdict) for rule, verdict in said.items())
