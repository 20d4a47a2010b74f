"""A rule or a limit never silently does nothing, and cost follows the request."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from pydantic import BaseModel

from harness_host import Agent, Fail, Globs, Message, ModelReply, ReActAgent, SetupError, rule, tool
from harness_host.testing import call


@pytest.mark.parametrize(
    ("glob", "matched", "missed"),
    [
        ("**/*.py", "a.py src/x/a.py", "a.pyc"),
        ("src/**/*.py", "src/a.py src/x/a.py", "lib/src/a.py"),
        ("*.{py,js}", "a.py x/a.js", "a.ts"),
        ("/a.py", "a.py", "x/a.py"),
        ("./src/*.py", "src/a.py", "src/x/a.py"),
        ("private", "private private/a x/private/a", "privates"),
    ],
)
def test_rules_have_the_one_glob_dialect(glob, matched, missed):
    scoped = rule(on="file", files=[glob])(lambda check: None)
    for covers in (scoped.covers, Globs([glob]).matches):
        assert all(map(covers, matched.split())) and not covers(missed)


@pytest.mark.parametrize(
    ("scope", "said"), [({"tools": ["remov"]}, "Did you mean 'remove'"), ({"fields": ["txt"]}, "argument 'txt'")]
)
def test_a_misspelt_scope_stops_the_run_at_set_up(harness, ledger, scope, said):
    never = rule(on="tool_call", **{"tools": ["remove"], **scope})(lambda check: Fail("No."))
    with pytest.raises(SetupError, match=said):
        harness.run([call("remove"), "Done."], tools=[ledger.tool("remove")], rules=[never])
    assert not ledger.runs


def test_the_token_budget_holds_when_no_usage_is_reported(harness, ledger):
    silent = [ModelReply(Message("assistant", "", (call("look", text=str(n)),))) for n in range(50)]
    run = harness.use("termination").run(
        silent, tools=[ledger.reader("look")], plugins={"termination": {"max_tokens": 500}}
    )
    assert len(run.assert_stopped("budget").model.requests) < 10


def test_the_time_limit_stops_a_running_call(harness):
    @tool(effects=["read"])
    async def wait():
        await asyncio.Event().wait()

    limit = {"termination": {"max_seconds": 0.2}}
    harness.use("termination").run([call("wait")], tools=[wait], plugins=limit).assert_stopped("budget")


def test_a_huge_result_is_not_stored_whole_nor_taken_for_the_whole(harness, ledger):
    options = {"tools": [ledger.reader("dump", "x" * 100_000)], "settings": {"limits": {"stored_characters": 1000}}}
    assert len(harness.run([call("dump"), "Done."], **options).result.trace[0]["data"]) < 1100
    judged = harness.run([call("dump"), "Done."], rules=[rule(name="any")(lambda check: None)], **options).result
    assert "limits.stored_characters" in judged.trace[0]["error"] and not judged.verified


def test_the_default_store_keeps_named_sessions_and_the_latest_others(harness):
    agent = harness.agent(["Done."] * 121)
    agent.run("Go.", session="mine")
    names = [agent.run("Go.").session for _ in range(120)]
    assert {row.session for row in agent.sessions.sessions()} == {"mine", *names[-100:]}


def test_a_run_that_waits_for_the_journals_lock_hears_a_signal(harness, wait_for):
    harness.use("models").cli("run", "Go.", *harness.serve(["Done."]).flags)
    with closing(sqlite3.connect(harness.home / "journal.db", isolation_level=None, check_same_thread=False)) as other:
        process = harness.start(
            "run", "Go.", *harness.serve([lambda _: other.execute("BEGIN IMMEDIATE") and "Done."]).flags
        )
        wait_for(lambda: other.in_transaction)
        process.terminate()
        assert process.wait(60) != 0


def test_a_tools_own_error_about_a_deadline_is_no_unknown_outcome(harness, ledger, orchestrate):
    harness.use("retry")
    adding = ledger.tool("add", ValueError("deadline must be in the future"), effects=["write"])
    assert orchestrate(Agent("a", [adding])).run("Add.").trace[0]["outcome"] == "failed"


def test_a_parameter_named_session_with_another_type_is_the_tools_own():
    class TrainingSession(BaseModel):
        topic: str

    def book(session: TrainingSession): ...

    assert "session" in tool(book).spec.parameters["properties"]


def test_a_final_answer_may_be_in_the_thought(orchestrate):
    agent = ReActAgent("r", [], llm_call=lambda prompt: '{"thought": "At 09:15.", "action": "final_answer"}')
    assert orchestrate(agent).run("When?").answer == "At 09:15."
