import json
import random
import sqlite3
import struct
from contextlib import closing

import pytest
from harness_plugin_sessions.damaged import DamagedJournal

from harness_host import SessionClient, SQLiteStore, tool
from harness_host.testing import call

PAGE = 4096
NAMES = [f"s{number}" for number in range(12)]
paid = []


@tool(effects=[])
def pay(to: str) -> str:
    """Pay."""
    paid.append(to)
    return f"receipt-for-{to}-" + "x" * 900


def stored(file):
    with closing(SQLiteStore(file)) as store:
        client = SessionClient(store)
        return {row.session: client.events(row.session) for row in client.sessions()}


@pytest.fixture
def journal(harness):
    file = harness.use("sessions").home / "journal.db"
    with closing(SQLiteStore(file)) as store:
        for name in NAMES:
            script = [*(call("pay", to=f"{name}{letter}") for letter in "abcdef"), "Paid."]
            harness.run(script, session=name, tools=[pay], store=store).assert_completed()
    return file


def overwrite(file, offset, content):
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(content)


def salvage(harness):
    done = harness.cli("salvage", "--json")
    return done.returncode, json.loads(done.stdout)


def test_a_session_that_lost_events_is_kept_up_to_them_and_repeats_nothing(harness, journal):
    before = stored(journal)
    overwrite(journal, journal.read_bytes().rindex(b"receipt-for-s5d") // PAGE * PAGE, bytes(PAGE))
    damaged = journal.read_bytes()
    assert "harness salvage" in harness.cli("show", "s5").stderr
    code, report = salvage(harness)
    assert (code, report["whole"], report["cut_short"], report["lost"]) == (1, 11, ["s5"], [])
    assert [file.read_bytes() for file in harness.home.glob("journal.db.damaged-*/journal.db")] == [damaged]
    after = stored(journal)
    assert {**after, "s5": None} == {**before, "s5": None} and journal.stat().st_mode & 0o077 == 0

    paid.clear()
    result = harness.agent([call("pay", to="again")], tools=[pay], store=journal).resume("s5")
    assert (result.status, result.reason, paid) == ("failed", "journal_damaged", [])
    run = harness.run(["Checked."], session="s5", tools=[pay], store=journal)
    run.assert_completed().assert_model_saw("More may have been done")


@pytest.mark.parametrize("page", [0, 1, 5], ids=["header and schema", "list of sessions", "index of events"])
def test_nothing_is_lost_with_a_page_that_holds_no_events(harness, journal, page):
    before = stored(journal)
    overwrite(journal, page * PAGE, random.Random(1).randbytes(PAGE))
    assert "harness salvage" in harness.cli("export").stderr
    code, report = salvage(harness)
    assert (code, report["whole"]) == (0, 12) and stored(journal) == before


def test_a_file_that_was_cut_short_keeps_its_earlier_sessions(harness, journal):
    before, content = stored(journal), journal.read_bytes()
    journal.write_bytes(content[: content.index(b"receipt-for-s9c")])
    code, report = salvage(harness)
    after = stored(journal)
    assert code == 1 and all(after[name] == before[name] for name in NAMES[:9])
    assert report["cut_short"] == ["s9"] and report["lost"] == ["s10", "s11"]


@pytest.mark.parametrize("junk", [b'"\\x', b"\xff\xfe\xfd"], ids=["not JSON", "not UTF-8"])
def test_damage_within_a_row(harness, journal, junk):
    overwrite(journal, journal.read_bytes().rindex(b"receipt-for-s2c"), junk)
    assert "harness salvage" in harness.cli("show", "s2").stderr
    assert salvage(harness)[1]["cut_short"] == ["s2"]


def test_a_name_that_damage_turned_into_anothers_loses_neither_session(harness, journal):
    content = journal.read_bytes()
    overwrite(journal, content.index(b"s3" + struct.pack(">d", stored(journal)["s3"][-1].time)), b"s2")
    code, report = salvage(harness)
    assert (code, report["whole"]) == (0, 12) and stored(journal).keys() == {*NAMES, "salvaged-4"} - {"s3"}


def test_whichever_pages_are_lost_a_session_called_whole_is_whole(journal, tmp_path):
    before, content, dice = stored(journal), journal.read_bytes(), random.Random(7)
    whole = 0
    for trial in range(8):
        (copy := tmp_path / str(trial) / "copy.db").parent.mkdir()
        copy.write_bytes(content)
        for page in dice.sample(range(len(content) // PAGE), 3):
            overwrite(copy, page * PAGE, dice.choice([bytes(PAGE), dice.randbytes(PAGE)]))
        with closing(DamagedJournal(copy)) as damaged:
            for remains in damaged.sessions():
                original = before[remains.name]
                assert remains.events == (original if remains.is_whole else original[: len(remains.events)])
                whole += remains.is_whole
    assert whole > 8 * len(NAMES) / 2


def test_a_journal_that_is_sound_or_in_use_is_left_alone(harness, journal):
    content = journal.read_bytes()
    assert "not damaged" in harness.cli("salvage").stderr and journal.read_bytes() == content
    with closing(SQLiteStore(journal)):
        assert "Another process has" in harness.cli("salvage").stderr
    assert not list(harness.home.glob("*.damaged-*"))


def test_a_file_that_is_no_journal_is_left_alone(harness):
    notes = harness.write("notes.txt", "My notes.\n" * 1000)
    with closing(sqlite3.connect(harness.workspace / "other.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    for name, said in (("notes.txt", "No session can be read"), ("other.db", "another program's")):
        done = harness.cli("salvage", name)
        assert done.returncode == 2 and said in done.stderr
    assert notes.read_text() == "My notes.\n" * 1000 and len(list(harness.workspace.iterdir())) == 2
