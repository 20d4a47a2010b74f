"""The command line, the chat and the report tell one story."""

import asyncio
import io
import re
import time
from types import SimpleNamespace

import pytest
from harness_plugin_chat import render
from harness_plugin_chat.transcript import Transcript
from harness_plugin_report import page, summary
from rich.console import Console

from harness_host import (
    Ask,
    Attachment,
    Event,
    EventType,
    Fail,
    Failure,
    Message,
    ModelReply,
    ReplayedState,
    Session,
    Story,
    TransientError,
    events,
    rule,
    run_sync,
    tool,
)
from harness_host.cli import Display, summarise
from harness_host.testing import call

HOST_TYPES = {each.name for each in vars(events).values() if isinstance(each, EventType)}
ODD_SHAPES = [{"notice": None}, {"todos": 3}, {"todos": [1]}, {"diff": 1, "path": 2}, {"restored": True}, {}]
# Events that the run below does not write, in the form of their types.
OTHERS = {
    "plan_made": {"steps": [{"step": 1, "tool_name": "fetch", "purpose": "Look it up", "arguments": {}}]},
    "calls_planned": {"calls": []},
    "turn_restarted": {"feedback": "Try another way."},
    "granted": {"rule": "fetch"},
    "dead_letter_closed": {"id": "none", "note": ""},
    "abort_requested": {"detail": "Stop."},
}
NEVER_STORED = {
    "reasoning_delta": {"text": "Hmm."},
    "text_delta": {"text": "It"},
    "result": {},
    "session_deleted": {"uid": "u"},
    "session_forked": {"uid": "v", "source": "s", "source_uid": "u"},
}


@pytest.fixture
def run(harness):
    """A real run's result, and all that its listener was given."""
    failures, heard = [TransientError("The line is busy.")], []

    @tool(effects=["network"])
    async def fetch(session: Session) -> str:
        if failures:
            raise failures.pop()
        session.progress("Half way.")
        session.append("stranger.said", {"notice": "The cache is cold."})
        for data in ODD_SHAPES:
            session.append("stranger.odd", data)
        await session.ask_model("Aside?")
        session.send("Hurry.")
        return "forty-two"

    @tool(effects=["network"])
    def pay() -> str:
        raise TimeoutError("No reply came.")

    async def main():
        async with agent.open("s", listener=heard.append) as opened:
            await opened.run(["Find it.", Attachment("a.txt", b"a")])
            await opened.session.compact([Message("user", "So far.")])
            (request,) = await agent.sessions.apending("s")
            await agent.sessions.adecide(request.id, "approve")
            return await opened.resume()

    confirm = rule(on="answer", name="confirm", root_only=True)(
        lambda check: Ask("Accept?") if "42" in check.value else Fail("Give the figure.")
    )
    script = [Failure("openai", 503, message="Overloaded."), call("fetch"), "Yes.", call("pay")]
    script += [
        call("start_agent", task="Check."),
        *["A lot."] * 3,
        *[ModelReply(Message("assistant", "It is 42."))] * 4,
    ]
    options = {"tools": [fetch, pay], "verifier": [confirm], "store": harness.home / "journal.db"}
    agent = harness.use("retry", "subagents").agent(script, **options)
    return SimpleNamespace(result=asyncio.run(main()), heard=heard, store=agent.store)


def chat_of(state):
    session = SimpleNamespace(id="s", workspace=None, state=state)
    return Transcript(session, conversation=True)


def test_every_event_type_passes_through_all_three(run, capsys):
    stored = run_sync(run.store.read("s"))
    others = [Event("s", type, data, time.time()) for type, data in OTHERS.items()]
    live = [*stored[:1], *run.heard, *others, *(Event("s", type, data, 0) for type, data in NEVER_STORED.items())]
    assert {event.type for event in live} >= HOST_TYPES

    plain, transcript = Display(), chat_of(run.result.state)
    console = Console(file=io.StringIO(), width=200)
    for event in live:
        plain.show(event)
        for part in transcript.add(event):
            console.print(part)
    for event in others:
        run_sync(run.store.post(event))
    assert run_sync(summary.export(run.store, "s"))
    shown = [capsys.readouterr().err, console.file.getvalue(), run_sync(page.export(run.store, "s")).decode()]
    for said in ("The cache is cold.", "Overloaded.", "The line is busy.", "forty-two", "Give the figure.", "afresh"):
        assert [said in each for each in shown] == [True] * 3, said


def test_an_answer_that_was_not_accepted_is_shown_as_such(harness, capsys):
    never = rule(on="answer", name="never")(lambda check: Fail("No."))
    result = harness.use("chat").run(["A lot."] * 9, rules=[never]).result
    summarise(result, err=False)
    Console().print(render.outcome(result))
    assert len(re.findall(r"which was not accepted:\s+A lot.", capsys.readouterr().out)) == 2


def test_a_session_that_used_its_fallback_model(harness, terminal):
    server = harness.serve(lambda body: "Fine." if body["model"] == "spare" else Failure(status=401, message="No."))
    screen = terminal("chat", "Go.", "--session", "s", "--fallback-model", "openai-chat:spare", *server.flags)
    screen.see("takes over").see("completed, ")
    for flags in ((), ("--html", "-")):
        assert "takes over" in harness.cli("show", "s", *flags).stdout


def test_a_long_wait_counts_down(monkeypatch, capsys):
    def failed(at):
        return Event("s", "model_failed", {"error": "Slow down.", "category": "rate_limit", "delay": 500}, at)

    transcript = chat_of(ReplayedState("s"))
    list(transcript.add(failed(time.time() - 200)))
    assert 200 < int(re.fullmatch(r"Retrying in (\d+) s", transcript.activity)[1]) <= 300
    assert Story().read(failed(0))[0].seconds == 500

    async def log():
        (plain := Display()).show(failed(time.time() - 200))
        printed = ""
        async with asyncio.timeout(60):
            while len(re.findall(r"retry  in (?:2\d\d|300) s", printed)) < 2:
                await asyncio.sleep(0.01)
                printed += capsys.readouterr().err
        plain.stop()

    monkeypatch.setattr("harness_host.cli.display._COUNTDOWN_SECONDS", 0.01)
    asyncio.run(log())
