"""An agent and its child with the real shell and file tools, continued by resumes, messages and new turns.

The model is as careless as it can be: it repeats every call that has not succeeded, with another timeout. So only
the harness, and a human who looks at the log when asked, keep a side effect from happening twice.
"""

import itertools
import json
from collections import Counter

from killing import Victim

from harness_host.testing import call

OWN, CHILDS = ["p1", "p2", "p3", "p4"], ["c1", "c2", "c3"]
FILES = ["f1", "f2"]
WAYS_ON = (["resume", "s"], ["resume", "s", "Go on."], ["run", "Go on.", "--session", "s", "--yes"])


def command(name: str) -> str:
    return f"sleep 0.01; echo {name} >> effects.log; sleep 0.01"


def one_session(victim: Victim) -> Counter:
    timeouts = itertools.count(100)

    def first_open(names: list[str]):
        settled = {each.arguments["command"] for each in victim.calls("shell") if each.outcome in ("ok", "denied")}
        name = next((name for name in names if command(name) not in settled), None)
        return name and call("shell", command=command(name), timeout=next(timeouts))

    def reply(body):
        if "Delegate." not in json.dumps(body["messages"]):
            # If both agents chose to make a new call, that would be no fault of the harness's.
            taken = [
                each.arguments.get("command") for each in victim.states()[-1].open_calls if not each.repeats_unknown
            ]
            return first_open([name for name in CHILDS if command(name) not in taken]) or "Done."
        if not victim.calls("start_agent"):
            return call("start_agent", task="Help.")
        written = {each.arguments["path"] for each in victim.calls("write_file") if each.outcome in ("ok", "denied")}
        if name := next((name for name in FILES if name not in written), None):
            return call("write_file", path=name, content=name)
        *children, own = victim.states()
        has_child = any(report["status"] == "running" for report in own.children.values())
        is_starting = bool(own.children) and not children
        return first_open(OWN if has_child or is_starting else OWN + CHILDS) or "Done."

    with victim.serving(reply) as flags:
        arguments = ["run", "Delegate.", "--session", "s", "--yes", *flags]
        while not (victim.run_and_kill(arguments, longest=0.8) and not first_open(OWN + CHILDS)):
            for name in (each.arguments["path"] for each in victim.calls("write_file") if each.outcome == "ok"):
                assert (victim.workspace / name).read_text() == name, "an acknowledged write was lost"
            for request in victim.client.pending():
                has_happened = any(command(name) == request.arguments.get("command") for name in victim.effects())
                victim.client.decide(request.id, "deny" if has_happened else "approve")
                victim.counts["asked_before_a_repeat"] += 1
            state = victim.states()[-1]
            ways = WAYS_ON[:2] if state.status == "waiting" else WAYS_ON[1:] if state.status == "completed" else WAYS_ON
            arguments = [*victim.chance.choice(ways), *flags] if state.stages or state.turn > 1 else WAYS_ON[0]
            victim.counts["new_turns"] += arguments[0] == "run"
    assert not (lost := {*OWN, *CHILDS} - victim.effects()), f"work was lost: {lost}"
    assert all((victim.workspace / name).read_text() == name for name in FILES), "a file was lost"
    unknown = sum(each.outcome == "unknown" for each in victim.calls("shell", "write_file"))
    return Counter(side_effects=len(victim.effects()) + len(FILES), unknown_outcomes=unknown)
