"""A flow of a pipeline, a model-driven agent and a planning agent, continued by `resume`.

Its tools note each side effect in a file.
"""

from collections import Counter

from killing import Victim

from harness_host.testing import call

TOOLS = """
import os, time
from harness_host import tool

def note(line):
    with open("effects.log", "a") as log:
        log.write(line + "\\n")

@tool(effects=["network"])
def send(what: str):
    time.sleep(0.002)
    note(what)
    time.sleep(0.002)
    return f"sent {what}"

@tool(effects=["read"])
def look(what: str):
    time.sleep(0.002)
    return f"saw {what} {os.urandom(4).hex()}"
"""
FLOW = """
[[agents]]
name = "pipeline"
tools = [
  { tool = "own:send", arguments = { what = "p1" } },
  { tool = "own:look", arguments = { what = "p2" } },
  { tool = "own:send", arguments = { what = "p3" } },
]

[[agents]]
name = "react"
kind = "react"
tools = ["own:send", "own:look"]

[[agents]]
name = "planner"
kind = "plan"
tools = ["own:send", "own:look"]
"""
STEPS = 6
SENDS = {"p1", "p3", "n1", "n3", *(f"r{step}" for step in range(STEPS))}


def reply(body):
    """Depends on the request alone, as a model's reply does."""
    step = sum(message["role"] == "assistant" for message in body["messages"])
    if not any(each["function"]["name"] == "submit_plan" for each in body["tools"]):
        calls = [call("look", what=f"a{step}"), call("look", what=f"b{step}"), call("send", what=f"r{step}")]
        return calls if step < STEPS else "Done."
    reports = [message["content"] for message in body["messages"] if "The plan has run" in (message["content"] or "")]
    if reports and "failed" not in reports[-1]:
        return "Done."
    wanted = [("look", f"again{step}")] if reports else [("send", "n1"), ("look", "n2"), ("send", "n3")]
    return call("submit_plan", steps=[{"tool_name": name, "params": {"what": what}} for name, what in wanted])


def one_session(victim: Victim) -> Counter:
    (victim.workspace / "own.py").write_text(TOOLS)
    (victim.workspace / "flow.toml").write_text(FLOW)
    with victim.serving(reply) as flags:
        arguments = ["run", "--flow", "flow.toml", "--session", "s", "--yes", *flags]
        while not victim.run_and_kill(arguments, longest=0.3):
            arguments, effects = ["resume", "s"], victim.effects()
            assert effects <= {each.arguments["what"] for each in victim.calls("send") if each.attempts}, (
                "not on record"
            )
            for request in victim.client.pending():  # a human looks whether it happened
                victim.client.decide(request.id, "skip" if request.arguments["what"] in effects else "retry")
    unknown = {each.arguments["what"] for each in victim.calls("send") if each.outcome == "unknown"}
    # After an unknown outcome in the plan, the scripted model gives up the rest of it.
    excused = unknown | ({"n3"} if len(victim.states()[-1].events["plan_made"]) > 1 else set())
    assert not (lost := SENDS - excused - victim.effects()), f"work was lost: {lost}"
    return Counter(side_effects=len(victim.effects()), unknown_outcomes=len(unknown))
