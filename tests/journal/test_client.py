import asyncio
import threading

import pytest

from harness_host import Event, Host, SessionBusy, SessionClient, SetupError, SQLiteStore
from harness_host.testing import call


def test_a_fork_goes_on_from_a_turn_and_leaves_the_original(harness):
    agent = harness.agent(["One.", "Two.", "Three."])
    agent.run("First.", session="s"), agent.run("Second.", session="s")
    before = agent.sessions.events("s")
    agent.run("Instead.", session=agent.sessions.fork("s", turn=1, name="t"))
    assert "One." in agent.model.seen() and "Second." not in agent.model.seen()
    assert agent.sessions.events("s") == before
    for options, said in (({"turn": 3}, "turn 0 to 2"), ({"name": "t"}, "already")):
        with pytest.raises(SetupError, match=said):
            agent.sessions.fork("s", **options)


def test_deleting_takes_the_children_too(harness):
    def reply(request):
        is_first = len(request.messages) == 1 and request.messages[0].text == "Delegate."
        return call("start_agent", task="Help.") if is_first else "Done."

    agent = harness.use("subagents").agent([reply] * 9)
    agent.run("Delegate.", session="s")
    with pytest.raises(SetupError):
        agent.sessions.delete("s", "unknown")
    assert len(agent.sessions.delete("s")) == 2 and not agent.sessions.sessions()


def test_following_gives_the_events_as_they_are_stored(harness):
    agent = harness.agent(["Done."])
    agent.run("Go.", session="s")

    async def follow():
        await agent.store.post(Event("s", "a.from_a_slow_clock", {}, time=1.0))
        return [event async for event in agent.sessions.follow("s")]

    assert asyncio.run(follow()) == agent.sessions.events("s")


def test_another_process_follows_sends_to_and_aborts_a_run(harness, wait_for):
    steps = [threading.Event(), threading.Event()]
    server = harness.serve([lambda _, gate=gate: gate.wait(60) and call("list_files") for gate in steps])
    process = harness.use("models", "files").start("run", "Go.", "--session", "s", *server.flags)
    wait_for(lambda: server.requests)
    client = SessionClient(SQLiteStore(harness.home / "journal.db"), host=Host(only=()))
    with pytest.raises(SessionBusy):
        client.delete("s")

    async def steer():
        seen = []
        async for event in client.follow("s"):
            seen.append(event)
            if event.type == "turn_started":
                await client.asend("s", "Mind the tide.")
                steps[0].set()
                await asyncio.to_thread(wait_for, lambda: len(server.requests) == 2)
                await client.aabort("s", "Enough.")
                steps[1].set()
        return seen

    seen = asyncio.run(steer())
    assert process.wait(60) == 4 and seen == client.events("s") and client.result("s").error == "Enough."
    assert "Mind the tide." in str(server.requests[1])
    client.store.close()
