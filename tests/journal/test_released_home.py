"""`home-1` is a home folder and a workspace as version 0.1.0 left them. Never edit it.

Only the two folders' paths, and the digest of the workspace's, were replaced by names between `@` signs.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness_host import digest
from harness_host.testing import call

FIXTURE = Path(__file__).with_name("home-1")


@pytest.fixture
def harness(harness):
    def placed(text):
        text = text.replace("@WORKSPACE@", str(harness.workspace)).replace("@HOME@", str(harness.home))
        text = text.replace("work-@PLACE@", f"{harness.workspace.name}-@PLACE@")  # memory's folder bears its name
        return text.replace("@PLACE@", digest(str(harness.workspace)))

    for source, target in ((FIXTURE / "home", harness.home), (FIXTURE / "work", harness.workspace)):
        for file in filter(Path.is_file, source.rglob("*")):
            copy = target / placed(str(file.relative_to(source)))
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(placed(file.read_text(encoding="utf-8")), encoding="utf-8")
    with closing(sqlite3.connect(harness.home / "journal.db")) as database:
        database.executescript((harness.home / "journal.sql").read_text(encoding="utf-8"))
    return harness


def test_its_sessions_are_listed_and_shown(harness):
    statuses = {row["session"]: row["status"] for row in json.loads(harness.cli("sessions", "--json").stdout)}
    assert statuses == {"finished": "completed", "waiting": "waiting"}
    assert json.loads(harness.cli("show", "finished", "--json").stdout)["answer"] == "Recoloured."
    assert harness.cli("show", "finished", "--html", "report.html").returncode == 0


def test_the_waiting_session_resumes(harness):
    [request] = json.loads(harness.cli("pending", "--json").stdout)
    assert harness.cli("decide", request["id"], "approve").returncode == 0
    done = harness.cli("resume", "waiting", *harness.serve(["Greeted."]).flags)
    assert done.stdout == "Greeted.\n", done.stderr
    assert (harness.workspace / "greeting.txt").read_text() == "hello\n"


def test_trust_grants_and_memory_still_hold(harness):
    server = harness.serve([call("edit_file", path="notes.txt", old="blue", new="green"), "Done.", "Blue."])
    assert harness.cli("run", "Make it green.", *server.flags).returncode == 0
    assert "British English" in str(server.requests[0]) and "shared/ports.md" in str(server.requests[0])
    assert "green" in (harness.workspace / "notes.txt").read_text()
    assert "own.md" in harness.cli("memory", "finished", "--json").stdout


def test_the_finished_session_is_undone(harness):
    done = harness.cli("undo", "finished")
    assert done.returncode == 0, done.stderr
    assert (harness.workspace / "notes.txt").read_text() == "The colour is red.\n"
    assert not (harness.workspace / "new.txt").exists()
