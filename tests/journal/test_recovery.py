import json
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness_host.testing import call

TOOLS = """
import os, signal
from pathlib import Path
from harness_host import Session, tool

def act(session, name):
    first = not Path("log").exists()
    with open("log", "a") as log:
        print(name, session.call.key, file=log)
    if first and os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
    return "x" * 50_000

@tool(effects=["network"])
def send(session: Session, n: int = 0):
    return act(session, f"send{n}")

@tool(effects=["network"], idempotent=True)
def put(session: Session):
    return act(session, "put")
"""


@pytest.fixture
def run(harness):
    harness.use("models", "approval", "retry").write("own.py", TOOLS)
    harness.write(
        "flow.toml", '[loop]\nbase_delay = 0\n[[agents]]\nname = "a"\nkind = "react"\ntools = ["own:send", "own:put"]'
    )
    command = ("run", "--flow", "flow.toml", "--session", "s", "--yes")
    return lambda server, **options: harness.cli(*command, *server.flags, **options)


def log(harness):
    return (harness.workspace / "log").read_text().splitlines()


def test_after_a_kill_inside_a_send_the_model_is_told_and_a_repeat_needs_a_human(harness, run):
    server = harness.serve([call("send"), call("send")])
    assert run(server, env={"DIE": "1"}).returncode == -signal.SIGKILL
    assert json.loads(harness.cli("sessions", "--json").stdout)[0]["status"] == "interrupted"
    result = json.loads(harness.cli("resume", "s", "--json").stdout)
    assert "Outcome unknown" in server.requests[1]["messages"][-1]["content"]
    assert (result["status"], result["dead_letters"][0]["outcome"], len(log(harness))) == ("waiting", "unknown", 1)


def test_after_a_kill_an_idempotent_call_runs_again_with_its_key(harness, run):
    run(harness.serve([call("put"), "Done."]), env={"DIE": "1"})
    assert harness.cli("resume", "s").stdout == "Done.\n"
    first, second = log(harness)
    assert first == second


def test_a_dead_model_server(harness, run):
    with socket.socket() as deaf:  # it keeps the port from other tests' servers
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        failed = run(SimpleNamespace(flags=("--model", "openai-chat:m", "--base-url", url)))
    assert failed.returncode == 1 and "harness resume s" in failed.stderr
    assert harness.cli("resume", "s", *harness.serve(["Done."]).flags).stdout == "Done.\n"


def test_a_full_disk(harness, run):
    def next_send(body):
        step = sum(message["role"] == "assistant" for message in body["messages"])
        return call("send", n=step) if step < 12 else "Done."

    full = run(harness.serve(next_send), preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (600_000,) * 2))
    assert full.returncode == 1 and "Cannot use the journal" in full.stderr and "Traceback" not in full.stderr
    assert 0 < len(log(harness)) < 12
    assert harness.cli("resume", "s").stdout == "Done.\n"
    sent = [line.split()[0] for line in log(harness)]
    assert sent == [f"send{n}" for n in range(12)]


def test_a_few_dozen_kills_at_random_instants(harness):
    soak = [sys.executable, Path(__file__).parents[2] / "benchmarks/soak/soak.py", "--kills", "24", "--jobs", "2"]
    done = subprocess.run(soak, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert sum(each["kills"] for each in json.loads(done.stdout).values()) >= 24
