import json
import threading

import pytest
from click.testing import CliRunner
from harness_plugin_sessions.reading import sessions, show

from harness_host import SQLiteStore
from harness_host.testing import call


@pytest.fixture
def running(harness):
    """A run in another process, whose second model call lasts until the gate is set."""
    gate, reached = threading.Event(), threading.Event()

    def slow(body):
        reached.set()
        return gate.wait(120) and call("read_file", path="b.txt")

    harness.use("models", "files").write("b.txt", "b")
    server = harness.serve([call("list_files"), slow, "All done."])
    process = harness.start("run", "Look.", "--session", "s", *server.flags)
    assert reached.wait(120)
    yield process, gate
    gate.set()


def test_a_live_session_is_followed_from_another_process(harness, running):
    follower = harness.start("show", "s", "--follow")
    assert any("list_files ok" in line for line in follower.stdout)
    running[1].set()
    rest = follower.stdout.read()
    assert follower.wait() == 0 and "read_file ok" in rest and "not verified" in rest and rest.endswith("All done.\n")
    lines = harness.cli("show", "s", "--follow", "--events").stdout.splitlines()
    assert list(map(json.loads, lines)) == json.loads(harness.cli("show", "s", "--events").stdout)


def test_following_ends_when_the_run_is_killed(harness, running):
    follower = harness.start("show", "s", "--follow", "--json")
    assert any("list_files ok" in line for line in follower.stderr)
    running[0].kill()
    assert json.load(follower.stdout)["status"] == "interrupted" and follower.wait() == 130


def test_abort_stops_a_run_in_another_process(harness, running):
    assert json.loads(harness.cli("abort", "s", "--note", "Wrong folder.", "--json").stdout)["running"]
    running[1].set()
    assert running[0].wait(120) == 4 and "Wrong folder." in running[0].stderr.read()
    for name, said in (("s", "no turn to abort"), ("nobody", "There is no session")):
        done = harness.cli("abort", name)
        assert done.returncode == 2 and said in done.stderr


def test_listing_and_showing_read_no_other_sessions_events(harness, monkeypatch):
    for name in "abc":
        harness.run(["Done."], session=name, store=harness.home / "journal.db")
    read, original = set(), SQLiteStore.read
    monkeypatch.setattr(SQLiteStore, "read", lambda self, name, *rest: read.add(name) or original(self, name, *rest))
    monkeypatch.chdir(harness.workspace)
    listed = CliRunner().invoke(sessions, ["--limit", "2", "--json"]).stdout
    assert [row["session"] for row in json.loads(listed)] == ["c", "b"] and not read
    assert "Done." in CliRunner().invoke(show, ["b"]).stdout and read == {"b"}
