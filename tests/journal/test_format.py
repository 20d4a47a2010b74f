"""What a released version stored opens, whole, in every later one."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from harness_host import Agent, HarnessAgent, HITLManager, Orchestrator, SetupError, SQLiteStore, tool
from harness_host.testing import ScriptedModel

PLUGINS = ["approval", "files", "retry", "termination", "todo"]


def sender(sent):
    @tool(effects=["network"])
    def send(text: str) -> str:
        sent.append(text)
        return "Sent."

    return send


def make_agent(host, store, workspace, script, sent):
    return HarnessAgent(ScriptedModel(script), host=host, store=store, workspace=workspace, tools=[sender(sent)])


def make_pipeline(host, store, sent):
    return Orchestrator([Agent("courier", [sender(sent)])], host=host, store=store)


@pytest.fixture
def journal(tmp_path):
    with closing(sqlite3.connect(file := tmp_path / "journal.db")) as database:
        database.executescript(Path(__file__).with_name("format-1.sql").read_text(encoding="utf-8"))
    return file


def test_format_1_reads_back(harness, journal):
    harness.use(*PLUGINS, "report")
    store = ("--store", f"sqlite:///{journal}")
    statuses = {row["session"]: row["status"] for row in json.loads(harness.cli("sessions", "--json", *store).stdout)}
    assert statuses == {"finished": "completed", "waiting": "waiting", "killed": "interrupted"}
    assert json.loads(harness.cli("show", "finished", "--json", *store).stdout)["answer"] == "Saved."
    assert harness.cli("show", "finished", "--html", "report.html", *store).returncode == 0


def test_format_1_sessions_go_on(harness, journal):
    host, store, sent = harness.use(*PLUGINS).host(), SQLiteStore(journal), []
    client = HITLManager(store, host=host)
    agent = make_agent(host, store, harness.workspace, ["Greeted.", "It was 4711."], sent)

    client.decide(client.pending("waiting")[0].id, "approve")
    assert agent.resume("waiting", allow_changes=True).answer == "Greeted."  # the workspace has moved
    assert "Sign it, too." in agent.model.seen()

    assert agent.run("What was it?", session="finished", allow_changes=True).success
    assert "The launch code is 4711. 合计" in agent.model.seen()

    assert make_pipeline(host, store, sent).resume("killed").dead_letters[0].outcome == "unknown"
    assert sent == ["hello"]
    store.close()


def test_a_journal_of_a_newer_format_is_refused_untouched(harness, journal):
    with closing(sqlite3.connect(journal)) as database:
        database.execute("PRAGMA user_version = 99")
    before = journal.read_bytes()
    refused = harness.use("retry").cli("resume", "waiting", "--store", f"sqlite:///{journal}")
    assert refused.returncode == 2 and "newer format 99" in refused.stderr
    assert journal.read_bytes() == before


def test_a_session_of_a_newer_format_is_refused_untouched(harness, journal):
    with closing(sqlite3.connect(journal)) as database, database:
        database.execute("UPDATE events SET data = json_set(data, '$.format', 99) WHERE seq = 1")
    agent = harness.agent(store=journal)
    before = asyncio.run(agent.store.read("waiting"))
    with pytest.raises(SetupError, match="newer format 99"):
        agent.resume("waiting")
    assert asyncio.run(agent.store.read("waiting")) == before


@pytest.mark.parametrize("statement", ["CREATE TABLE customers (name)", None])
def test_another_file_is_not_taken_for_a_journal(harness, statement):
    file = harness.write("mine.db", "" if statement else "Not a database, but somebody's notes.")
    if statement:
        with closing(sqlite3.connect(file)) as database:
            database.execute(statement)
    before = file.read_bytes()
    refused = harness.use("retry").cli("sessions", "--store", "sqlite:///mine.db")
    assert refused.returncode and "mine.db" in refused.stderr and "Traceback" not in refused.stderr
    assert file.read_bytes() == before
