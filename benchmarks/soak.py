"""Kills `harness run` at seeded random instants and resumes it, checking promise 2 each time.

A flow of a pipeline, a model-driven agent and a planning agent runs against a scripted server. Its tools note each
side effect in a file. Each process gets SIGKILL at a random instant after it has taken up the session.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from harness_host import HITLManager, Host, ReplayedState, SQLiteStore, run_sync
from harness_host.testing import ModelServer, call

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


def is_paired(messages):
    waiting = set()
    for message in messages:
        if message["role"] == "tool" and message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        elif waiting or message["role"] == "tool":
            return False
        else:
            waiting = {each["id"] for each in message.get("tool_calls", ())}
    return not waiting


def check(folder, state, requests):
    """What must hold after any kill."""
    log = folder / "effects.log"
    effects = Counter(log.read_text().split() if log.exists() else ())
    assert set(effects.values()) <= {1}, f"a side effect happened twice: {effects}"
    started = {each.arguments["what"] for each in state.all_calls.values() if each.tool == "send" and each.attempts}
    assert effects.keys() <= started, "a side effect is not on record"
    assert all(is_paired(body["messages"]) for body in requests), "a request was not validly paired"
    for message in (message for body in requests for message in body["messages"] if message["role"] == "tool"):
        assert message["content"].startswith(state.all_calls[message["tool_call_id"]].text), "a result was lost"
    return effects


def one_session(seed):
    """Kill and resume one session until it completes. Returns counts of what happened."""
    chance, counts, known = random.Random(seed), Counter(), []
    with tempfile.TemporaryDirectory() as name, ModelServer(reply) as server:
        folder = Path(name)
        (folder / "own.py").write_text(TOOLS)
        (folder / "flow.toml").write_text(FLOW)
        environment = {**os.environ, "HARNESS_HOME": str(folder / "home")}
        desk = HITLManager(SQLiteStore(folder / "home/journal.db"), host=Host(only=()))
        arguments = ["run", "--flow", "flow.toml", "--session", "s", "--yes", *server.flags]
        while True:
            command = [sys.executable, "-m", "harness_host", *arguments, "--json"]
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            with subprocess.Popen(command, cwd=folder, env=environment, text=True, **pipes) as process:
                first_line = process.stderr.readline()  # progress begins once the turn is on record
                time.sleep(chance.uniform(0, chance.choice([0.03, 0.1, 0.3])))
                process.kill()
                output, errors = process.communicate()
            assert process.returncode in (-9, 0, 3), first_line + errors
            events = run_sync(desk.store.read("s"))
            assert events[: len(known)] == known, "the journal lost an event"
            state, known, arguments = ReplayedState.replay(events), events, ["resume", "s"]
            effects = check(folder, state, server.requests)
            counts["kills"] += state.status == "running"
            if state.status == "completed" and process.returncode == 0:
                assert json.loads(output)["success"]
                break
            for request in desk.pending():  # a human looks whether it happened
                desk.decide(request.id, "skip" if request.arguments["what"] in effects else "retry")
        desk.store.close()
    unknown = [each for each in state.all_calls.values() if each.outcome == "unknown"]
    # After an unknown outcome in the plan, the scripted model gives up the rest of it.
    excused = {each.arguments["what"] for each in unknown} | ({"n3"} if len(state.events["plan_made"]) > 1 else set())
    assert SENDS - excused <= effects.keys(), f"work was lost: {SENDS - excused - effects.keys()}"
    return counts + Counter(sessions=1, side_effects=len(effects), unknown_outcomes=len(unknown))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=1000, help="at least this many, inside a turn")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    total, seed = Counter(), options.seed
    with ProcessPoolExecutor(options.jobs) as pool:
        while total["kills"] < options.kills:
            total = sum(pool.map(one_session, range(seed, seed + options.jobs)), total)
            seed += options.jobs
            print(f"\r{total['kills']} kills", end="", file=sys.stderr)
    print(file=sys.stderr)
    print(json.dumps(total))


if __name__ == "__main__":
    main()
