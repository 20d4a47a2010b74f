"""Runs a parent with two children again and again, killed at each event in turn, and resumes it. Prints JSON lines."""

import json
import os
import signal
import sys
from itertools import count
from multiprocessing import get_context
from pathlib import Path

from harness_host import HarnessAgent, Host, tool
from harness_host.testing import ScriptedModel, call

folder, host = Path(sys.argv[1]), Host(only=["subagents"])


@tool(effects=["write"])
async def pay(who: str, session) -> str:
    with (folder / f"{session.root.id}.ledger").open("a") as ledger:
        ledger.write(who)
    return "Paid."


def reply(request):
    task, replies = request.messages[0].text, sum(each.role == "assistant" for each in request.messages)
    if task != "root":
        return f"<{task} is done>" if replies else call("pay", who=task)
    if not replies:
        return [call("start_agent", task="a"), call("manage_agents", action="wait"), call("start_agent", task="b")]
    seen = "".join(each.text for each in request.messages)
    return f"{seen.count('<a is done>')} {seen.count('<b is done>')}"


def agent():
    return HarnessAgent(ScriptedModel([reply] * 20), tools=[pay], host=host, store=folder / "journal.db")


def run_until_killed(name, events):
    numbers = count()
    agent().run(
        "root", session=name, listener=lambda _: next(numbers) == events and os.kill(os.getpid(), signal.SIGKILL)
    )


def resume(name):
    result, ledger = agent().resume(name), folder / f"{name}.ledger"
    outcome = {
        "answer": result.answer,
        "paid": ledger.read_text() if ledger.exists() else "",
        "unknown": [each.arguments["who"] for each in result.dead_letters],
        "children": len(result.state.children),
    }
    print(json.dumps(outcome), flush=True)


def in_new_process(function, *arguments):
    process = get_context("fork").Process(target=function, args=arguments)
    process.start()
    process.join(60)
    process.kill()
    return process.exitcode


for point in count():
    if in_new_process(run_until_killed, f"s{point}", point) != -signal.SIGKILL:
        break
    assert in_new_process(resume, f"s{point}") == 0
