import io
import json
import os
import pty
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from harness_plugin_temporal.tasks import Task, read_tasks

from harness_host import SetupError
from harness_host.testing import call

BENCHMARK = Path(__file__).parents[3] / "benchmarks/cluster.py"


def write_then_answer(body):
    has_written = any(message["role"] == "tool" for message in body["messages"])
    return "Written." if has_written else call("write_file", path="out.txt", content="hello")


def test_submit_decide_and_wait_as_a_user_would(fleet):
    harness = fleet.harness.use("models", "files", "approval")
    patient = {"HARNESS_PLUGINS__TEMPORAL__REFUSAL_SECONDS": "3600"}  # so that a refused session is there to cancel
    worker = harness.start("worker", *fleet.flags, *harness.serve(write_then_answer).flags, env=patient)
    waiting = harness.cli("submit", "Write it.", "--session", "s", "--wait", "--json", *fleet.flags)
    assert waiting.returncode == 3, waiting.stderr
    [request] = json.loads(waiting.stdout)["pending"]
    assert harness.cli("decide", request["id"], "approve", "--store", fleet.url).returncode == 0
    done = harness.cli("submit", "--resume", "s", "--wait", *fleet.flags)
    assert (done.returncode, done.stdout) == (0, "Written.\n")
    assert (harness.workspace / "out.txt").read_text() == "hello"

    harness.write("harness.toml", "[plugins.approval]\nyes = true")
    looser = harness.cli("submit", "Write it.", "--config", "harness.toml", *fleet.flags).stdout.strip()
    assert "plugins.approval.yes" in fleet.until(lambda: fleet.events(looser, "temporal.refused"))[0].data["error"]
    assert harness.cli("cancel", looser, *fleet.flags).returncode == 0
    assert fleet.cluster().result(looser, timeout=120).status == "stopped"

    worker.send_signal(signal.SIGTERM)
    log = worker.communicate(timeout=120)[1]
    assert worker.returncode == 0 and "s: completed" in log
    assert fleet.url.partition("@")[0].rpartition(":")[2] not in log


def test_a_session_that_began_with_run_goes_on_with_the_workers(fleet):
    harness = fleet.harness.use("models", "files", "approval")
    model = harness.serve(write_then_answer).flags
    [request] = json.loads(harness.cli("run", "Write.", "--store", fleet.url, "--json", *model).stdout)["pending"]
    fleet.cluster().desk.decide(request["id"], "approve")
    fleet.worker(host=harness.host(model=model[1], base_url=model[3]))
    done = harness.cli("submit", "--resume", request["session"], "--wait", *fleet.flags)
    assert (done.returncode, done.stdout) == (0, "Written.\n"), done.stderr


AGENTS = """
import os
from harness_host import Agent, tool

@tool(effects=[])
def halve(number: int) -> int:
    '''Halve an even number.'''
    return number // 2

@tool(effects=[], idempotent=True)
def crash() -> None:
    '''End the process.'''
    os._exit(9)

def halver():
    return Agent("halver", [halve])

def crasher():
    return Agent("crasher", [crash])
"""


def test_a_file_of_tasks_shows_a_progress_bar_and_returns_results_in_order(fleet):
    harness = fleet.harness
    harness.write("team.py", AGENTS)
    harness.write("tasks.jsonl", "\n".join(json.dumps({"context": {"number": n}}) for n in (2, "many", 8)))
    harness.start("worker", "--agent", "team:halver", *fleet.flags)
    screen, terminal = pty.openpty()
    arguments = ("Halve it.", "--tasks", "tasks.jsonl", "--agent", "team:halver", "--wait", "--json", *fleet.flags)
    done = harness.cli("submit", *arguments, stderr=terminal)
    os.close(terminal)
    shown = b""
    with os.fdopen(screen, "rb", 0) as stream, suppress(OSError):
        while chunk := stream.read(4096):
            shown += chunk
    assert b"3/3" in shown and b"2 completed, 1 failed" in shown
    assert (done.returncode, [result["data"] for result in json.loads(done.stdout)]) == (1, [1, None, 4])


def test_a_session_that_kills_its_workers_is_given_up(fleet):
    fleet.harness.write("team.py", AGENTS)
    worker = fleet.harness.start("worker", "--agent", "team:crasher", *fleet.flags)
    cluster = fleet.cluster(heartbeat_seconds=6)
    session = cluster.submit("Crash.", agent="team:crasher")
    assert worker.wait(120) == 9
    fleet.worker(max_takeovers=0)
    assert cluster.result(session, timeout=120).reason == "workers_lost"


def test_without_temporal_nothing_is_stored(harness):
    harness.use("temporal")
    assert "address is not set" in harness.cli("submit", "Go.", env={"TEMPORAL_ADDRESS": ""}).stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        done = harness.cli("submit", "Go.", "--temporal", f"127.0.0.1:{closed.getsockname()[1]}")
    assert done.returncode == 1 and "Error: Cannot use Temporal at 127.0.0.1:" in done.stderr
    assert harness.cli("sessions", "--json").stdout == "[]\n"


def tasks_in(content):
    file = io.BytesIO(content)
    file.name = "tasks.jsonl"
    return list(read_tasks(file, Task(context={"shared": 1}), limit=100))


def test_a_task_file_may_be_saved_as_people_do():
    clean = tasks_in(b'{"task": "One"}\n{"task": "Two", "session": "s", "context": {"own": 2}}\n')
    assert clean == tasks_in(b'\xef\xbb\xbf"One"\r\n\r\n {"Task": "Two", "SESSION": "s", "context": {"own": 2}}')
    assert [task.context for task in clean] == [{"shared": 1}, {"shared": 1, "own": 2}]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"Do the thing", "not JSON"),
        (b'["One", "Two"]', "not a task"),
        (b'{"tsk": "One"}', "Did you mean 'task'"),
        (b'{"task": 5}', "task is not valid"),
        (b'{"context": {}}', "not empty"),
        (b'{"task": "One", "session": "a\\nb"}', "printable"),
        (b'"caf\xe9"', "UTF-8"),
        (b'"' + b"x" * 200 + b'"', "longer than 100"),
    ],
)
def test_a_bad_line_is_named(line, cause):
    with pytest.raises(SetupError, match=f"Line 2 of tasks.jsonl: .*{cause}"):
        tasks_in(b'"Fine"\n' + line)


def test_a_kill_a_freeze_and_a_database_crash_lose_and_repeat_nothing(servers):
    small = ["faults", "--sessions", "24", "--concurrency", "4", "--heartbeat", "4"]
    done = subprocess.run([sys.executable, BENCHMARK, *small], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert report["problems"] == {} and report["takeovers"] >= 2 and report["events_acknowledged"] > 24 * 40


def test_the_example_in_the_manual(fleet):
    example = (Path(__file__).parents[1] / "README.md").read_text().partition("```python\n")[2].partition("```")[0]
    environment = os.environ | {"HARNESS_STORE": fleet.url, "TEMPORAL_ADDRESS": fleet.settings["address"]}
    assert subprocess.check_output([sys.executable, "-c", example], env=environment, timeout=120) == b"[2, 4]\n"


def test_a_message_and_a_dead_letters_retry_reach_a_workers_session(fleet):
    harness = fleet.harness.use("models", "files", "approval")
    harness.write("mailer.py", "from pathlib import Path\n\ndef mail():\n    return Path('ready').read_text()")
    harness.write("flow.toml", '[[agents]]\nname = "clerk"\nkind = "react"\ntools = ["mailer:mail"]')
    model = harness.serve([call("mail"), "It failed."])
    assert harness.cli("submit", "--flow", "flow.toml", "--session", "s", *fleet.flags).stdout == "s\n"
    assert harness.cli("send", "s", "Be brief.", "--store", fleet.url).returncode == 0
    allowed = {"HARNESS_PLUGINS__TEMPORAL__MODULES": '["mailer"]', "HARNESS_LOOP__BASE_DELAY": "0"}
    harness.start("worker", "--yes", *fleet.flags, *model.flags, env=allowed)
    [letter] = fleet.cluster().result("s", timeout=120).dead_letters
    assert "Be brief." in json.dumps(model.requests[0])
    harness.write("ready", "sent")
    assert harness.cli("dead-letters", "retry", letter.id, "--store", fleet.url).stdout == "sent\n"


def test_checks_travel_with_a_task_and_credentials_do_not(fleet):
    harness = fleet.harness.use("checks", "shell")
    harness.write("own.toml", '[plugins.checks]\ncommands = ["make a"]\n[plugins.shell.env]\nTOKEN = "hunter2"')
    variables = {"HARNESS_CHECK": "make b", "HARNESS_RULES__STYLE__LEVEL": "fail", "HARNESS_MODEL": "my:laptop"}
    session = harness.cli("submit", "Go.", "--config", "own.toml", *fleet.flags, env=variables).stdout.strip()
    stored = json.dumps(fleet.events(session, "temporal.submitted")[0].data)
    assert all(text in stored for text in ("make a", "make b", '"style"'))
    assert not any(text in stored for text in ("hunter2", "laptop", "postgresql:"))
