import asyncio
import json
import stat
from contextlib import closing

import pytest

from harness_host import Agent, Ask, Session, SQLiteStore, rule, tool
from harness_host.testing import call

paid = []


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
    paid.append(1)
    return "paid"


@rule(on="tool_call", tools=["pay"])
def confirm(check):
    return Ask("Pay?")


OPTIONS = {"tools": [delegate, pay], "verifier": [confirm]}


@pytest.fixture
def local(harness):
    """The CLI's own journal, with a finished session and a waiting one that has a child."""
    harness.use("postgres")
    with closing(SQLiteStore(harness.home / "journal.db")) as store:
        harness.run(["Hello."], session="done", store=store).assert_completed()
        harness.run([call("delegate"), call("pay")], session="open", store=store, **OPTIONS).assert_status("waiting")
        yield store


def contents(store):
    return {row: asyncio.run(store.read(row.session)) for row in asyncio.run(store.sessions())}


def test_sessions_move_from_sqlite_and_go_on(harness, local, store, url):
    assert harness.cli("export", "-o", "all.jsonl").returncode == 0
    assert stat.S_IMODE((harness.workspace / "all.jsonl").stat().st_mode) == 0o600
    imported = harness.cli("import", "all.jsonl", "--store", url, "--json")
    assert json.loads(imported.stdout) == {"imported": 3, "present": 0}
    assert contents(store) == contents(local)

    [request] = json.loads(harness.cli("pending", "--json", "--store", url).stdout)
    assert harness.cli("decide", request["id"], "approve", "--store", url).returncode == 0
    assert harness.agent(["Paid."], store=store, **OPTIONS).resume("open").answer == "Paid."
    assert paid == [1]

    again = harness.cli("import", "all.jsonl", "--store", url, "--json")
    assert json.loads(again.stdout) == {"imported": 0, "present": 3}
    back = harness.cli("import", "-", "--json", stdin="\ufeff" + harness.cli("export", "--store", url).stdout + "\r\n")
    assert json.loads(back.stdout) == {"imported": 1, "present": 2}
    assert contents(local) == contents(store)
