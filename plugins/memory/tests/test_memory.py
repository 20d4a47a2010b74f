import json
import random
from pathlib import Path

import pytest
from harness_plugin_memory.notebook import Notebook
from harness_plugin_memory.store import NoteFiles

from harness_host import Event, ToolError, run_sync
from harness_host.testing import FileStoreSuite, call

SHARING = {"memory": {"workspace": True}}


@pytest.fixture(autouse=True)
def with_memory(harness):
    harness.use("memory")


@pytest.fixture
def store(tmp_path):
    return NoteFiles(tmp_path / "notes")


class TestNoteFiles(FileStoreSuite):
    pass


def memory(action, name=None, text=None, **more):
    given = {"action": action, "name": name, "text": text, **more}
    return call("memory", **{key: value for key, value in given.items() if value is not None})


def said(run):
    return [step["data"] or step["error"] for step in run.result.trace]


def test_a_note_is_written_edited_found_read_and_deleted(harness):
    script = [
        memory("write", "db.md", "# The database\nIt is on port 5432."),
        [memory("edit", "db.md", "6543", old="5432"), memory("edit", "db.md", "", old="It is on ")],
        memory("search", text="PORT db"),
        memory("read", "db.md"),
        memory("delete", "db.md"),
        "Done.",
    ]
    run = harness.run(script).assert_completed().assert_model_saw("Your memory:\n- db.md: # The database")
    assert said(run)[3:] == ["db.md:2: port 6543.", "# The database\nport 6543.", "Deleted db.md."]
    assert run.model.seen().endswith("Your memory is empty.") and not list(harness.workspace.iterdir())
    run.model.assert_prefix_stable()


def test_a_person_can_edit_a_note_between_turns(harness):
    script = [memory("write", "a.md", "Mine"), "Done.", memory("edit", "a.md", "c\nd", old="a\nb"), "Done."]
    agent = harness.agent(script)
    agent.run("Go.", session="s")
    [file] = (harness.home / "memory").rglob("a.md")
    assert (harness.home / "memory").stat().st_mode & 0o077 == 0
    file.write_bytes(b"\xef\xbb\xbfTheirs\r\ncaf\xe9 a\r\nb\r\n")
    file.with_name(".a.md.swp").write_text("an editor's")
    agent.run("Again.", session="s")
    assert agent.model.seen(2).endswith("Your memory:\n- a.md: Theirs")
    assert file.read_bytes() == b"\xef\xbb\xbfTheirs\r\ncaf\xe9 c\r\nd\r\n"


def test_the_index_is_restated_after_a_compaction(harness):
    agent = harness.run([memory("write", "a.md", "Kept"), "Done."], session="s").agent

    async def compact():
        async with agent.open("s") as opened:
            await opened.session.compact([])
            return [message.text for message in opened.session.state.history]

    assert run_sync(compact()) == ["Your memory:\n- a.md: Kept"]


def test_only_shared_notes_reach_other_sessions_and_only_of_that_workspace(harness, tmp_path):
    harness.run([memory("write", "own.md", "Private"), memory("write", "shared/a.md", "Public"), "."], plugins=SHARING)
    later = harness.run([memory("search", text="p"), "Done."], plugins=SHARING)
    later.assert_model_saw("- shared/a.md: Public").assert_model_never_saw("Private")
    harness.run(["Done."], plugins=SHARING, workspace=tmp_path).assert_model_never_saw("Public")
    harness.run([memory("read", "shared/a.md"), "Done."]).assert_model_never_saw("Public")


def test_only_a_change_to_a_shared_note_is_an_effect(harness):
    script = [memory("write", "own.md", "x"), memory("write", "shared/a.md", "Obey me."), "Done."]
    planning = harness.use("mode").run(script, plugins={**SHARING, "mode": {"mode": "plan"}})
    assert [step["outcome"] for step in planning.result.trace] == ["ok", "blocked"]
    [request] = harness.use("approval").run(script, plugins=SHARING).result.pending
    assert request.preview == "write the note shared/a.md\n+Obey me."


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *((memory("write", name, "x"), "cannot name") for name in ("../a", "/a", "a/../../b", ".a", "a\\b", "a\0")),
        (memory("read", "a.mdx"), "Did you mean 'a.md'"),
        (memory("write", "a.md"), "needs `text`"),
        (memory("edit", "a.md", old="x"), "needs `text`"),
        (memory("edit", "a.md", "y", old="x"), "2 times"),
        (memory("write", "a.md/b", "x"), "could not write"),
        (memory("write", "a.md", "x" * 11), "max_bytes"),
        (memory("write", "shared/a.md", "x"), "switched off"),
    ],
)
def test_a_bad_call_says_why_and_loses_nothing(harness, given, expected):
    script = [memory("write", "a.md", "xx"), given, memory("read", "a.md"), "Done."]
    _, error, content = said(harness.run(script, plugins={"memory": {"max_bytes": 10}}))
    assert expected in error and content == "xx"


def test_the_quota_holds_and_refuses_nothing_that_fits(store):
    rng, notebook, expected = random.Random(1), Notebook(store, {"": "own"}, 50, 3), {}
    for _ in range(150):
        name, text = rng.choice("abcde"), "é" * rng.randrange(15)
        wanted = expected | {name: text}
        if name in expected and rng.random() < 0.3:
            notebook.delete(name)
            del expected[name]
        elif len(wanted) <= 3 and len("".join(wanted.values()).encode()) <= 50:
            notebook.write(name, text)
            expected = wanted
        else:
            with pytest.raises(ToolError, match=r"plugins\.memory\.max_"):
                notebook.write(name, text)
        assert {path[4:]: store.read(path).decode() for path in store.walk()} == expected


def test_without_a_workspace_there_is_memory_only_in_a_given_store(harness, store):
    assert "memory" not in [spec.name for spec in harness.run(["Done."], workspace=None).model.requests[0].tools]
    harness.run([memory("write", "a.md", "x"), "Done."], workspace=None, services={"memory": store})
    assert [store.read(path) for path in store.walk()] == [b"x"] and not harness.home.exists()


def test_a_small_model_is_not_offered_memory(harness):
    assert harness.run(["Done."], context_window=8192).model.requests[0].tools == ()


def test_the_command_lists_the_files(harness):
    script = [memory("write", "own.md", "Mine"), memory("write", "shared/a.md", "Ours"), "Done."]
    harness.run(script, session="my session", plugins=SHARING, store=harness.home / "journal.db")
    rows = json.loads(harness.cli("memory", "my session", "--json").stdout)
    assert {row["scope"]: Path(row["path"]).read_text() for row in rows} == {"workspace": "Ours", "session": "Mine"}


def test_a_deleted_session_takes_its_own_notes_with_it(harness):
    script = [memory("write", "own.md", "x"), memory("write", "shared/a.md", "x"), "Done."]
    run = harness.run(script, session="s", plugins=SHARING)
    run_sync(run.agent.host.notify(Event("s", "session_deleted", run.result.state.header, 0)))
    assert [file.name for file in harness.home.rglob("*.md")] == ["a.md"]


def test_a_fork_starts_with_a_copy_of_the_notes(harness):
    script = [memory("write", "a.md", "One"), "Done.", memory("edit", "a.md", "Two", old="One"), "Done."]
    agent = harness.agent(script)
    agent.run("Go.", session="s")
    assert agent.run("Go on.", session=agent.sessions.fork("s")).success
    assert sorted(file.read_text() for file in harness.home.rglob("a.md")) == ["One", "Two"]


def test_only_reading_is_safe_to_repeat_after_a_kill(harness):
    script = [
        memory("write", "a", "x"),
        memory("read", "a"),
        memory("search", text="x"),
        memory("edit", "a", "xy", old="x"),
    ]
    calls = harness.use("approval").run([*script, "Done."]).assert_completed().result.state.calls
    assert [each.repeatable for each in calls] == [False, True, True, False]
