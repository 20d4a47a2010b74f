import asyncio
import json
import stat
from contextlib import closing

import pytest
from click.testing import CliRunner
from harness_plugin_sessions import moving
from harness_plugin_sessions.transfer import from_line, restore, to_line

from harness_host import Agent, Ask, Session, SQLiteStore, rule, tool
from harness_host.testing import call


@tool(effects=[])
def look() -> str:
    """Look."""
    return "nul \x00, line \u2028 separator, 合计"


@tool(effects=[])
async def delegate(session: Session) -> str:
    """Hand over to a child."""
    return (await (await session.spawn(Agent("child", [look]), "Look.")).wait())["answer"]


def pay() -> str:
    """Pay."""
    return "paid"


@rule(on="tool_call", tools=["pay"])
def confirm(check):
    return Ask("Pay?")


OPTIONS = {"tools": [delegate, pay], "verifier": [confirm]}


@pytest.fixture
def local(harness):
    """The CLI's own journal, with a finished session and a waiting one that has a child."""
    harness.use("sessions")
    with closing(SQLiteStore(harness.home / "journal.db")) as store:
        harness.run(["Hello."], session="done", store=store).assert_completed()
        harness.run([call("delegate"), call("pay")], session="open", store=store, **OPTIONS).assert_status("waiting")
        yield store


def contents(store):
    return {row: asyncio.run(store.read(row.session)) for row in asyncio.run(store.sessions())}


def test_an_export_is_private_and_importing_it_twice_is_safe(harness, local):
    assert harness.cli("export", "-o", "all.jsonl").returncode == 0
    assert stat.S_IMODE((harness.workspace / "all.jsonl").stat().st_mode) == 0o600
    for counts in ({"imported": 3, "present": 0}, {"imported": 0, "present": 3}):
        assert json.loads(harness.cli("import", "all.jsonl", "--store", "sqlite:///b.db", "--json").stdout) == counts
    with closing(SQLiteStore(harness.workspace / "b.db")) as other:
        assert contents(other) == contents(local)


def test_a_file_that_was_cut_short_yields_no_partial_session(harness, local):
    lines = harness.cli("export", "open").stdout
    done = harness.cli("import", "-", "--store", "sqlite:///other.db", stdin=lines[:-200])
    assert done.returncode == 2 and "Line 2" in done.stderr and "cut short" in done.stderr
    with closing(SQLiteStore(harness.workspace / "other.db")) as other:
        assert [row.parent for row in contents(other)] == ["open"]


def test_nothing_is_overwritten(harness, local):
    before, line = contents(local), harness.cli("export", "done").stdout
    done = harness.cli("import", "-", stdin=line.replace("Hello.", "Other."))
    assert done.returncode == 2 and "another session named done" in done.stderr
    assert contents(local) == before
    file = harness.write("kept.jsonl", "mine")
    assert "exists already" in harness.cli("export", "-o", file).stderr
    assert file.read_text() == "mine"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[" * 100_000, "not JSON"),
        (b'{"task": "Say hello"}', "not a session"),
        (b'{"session": "s", "events": [["a.b", null, 1, {}]]}', "damaged"),
        (b'{"session": "s", "events": [["session_started", null, 1, {}]]}', "damaged"),
    ],
    ids=["utf-16", "deep", "tasks", "no header", "empty header"],
)
def test_a_bad_line_is_explained(line, cause):
    with pytest.raises(ValueError, match=cause):
        from_line(line)


def test_a_running_session_is_neither_exported_nor_deleted(harness, local):
    asyncio.run(local.acquire("open"))
    exported = harness.cli("export")
    assert exported.returncode == 1 and "Left out open" in exported.stderr
    assert json.loads(exported.stdout)["session"] == "done"
    assert "in use" in harness.cli("delete", "done", "open").stderr
    assert len(contents(local)) == 3


def test_a_child_is_deleted_with_its_parent_and_not_alone(harness, local):
    [child] = [row.session for row in contents(local) if row.parent]
    assert "goes with its parent" in harness.cli("delete", child).stderr
    assert json.loads(harness.cli("delete", "open", "--json").stdout) == ["open", child]
    assert [row.session for row in contents(local)] == ["done"]


def test_an_import_syncs_the_last_session_that_it_adds(harness, tmp_path, monkeypatch):
    agent, synced = harness.agent(["Done."] * 4), []
    lines = [to_line(agent.sessions.events(agent.run("Go.", session=name).session)) for name in "abcd"]

    async def noting(store, events, *, sync):
        synced.extend([events[0].session] if (is_added := await restore(store, events, sync=sync)) and sync else [])
        return is_added

    monkeypatch.setattr(moving, "restore", noting)
    for given in (lines[3:], lines):
        options = ["-", "--store", f"sqlite:///{tmp_path}/other.db"]
        assert CliRunner().invoke(moving.import_, options, input=b"".join(given)).exit_code == 0
    assert synced == ["d", "c"]
