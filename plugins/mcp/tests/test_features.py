"""Resources, prompts, progress and a server's questions, against the SDK's own server."""

import asyncio
import json

import pytest

from harness_host import Decision, SetupError
from harness_host.testing import ScriptedModel, call

both_revisions = pytest.mark.parametrize("flags", [(), ("--legacy",)], ids=["present", "legacy"])


def using(harness, **servers):
    return harness.use("mcp").configure(plugins={"mcp": {"servers": servers}})


def results(model):
    return [message.text for message in model.requests[-1].messages if message.role == "tool"]


def answering(*answers):
    """A human who gives these answers in order, and keeps the questions."""

    def human(request):
        human.asked.append(request.message)
        return answers[len(human.asked) - 1]

    human.asked = []
    return human


def test_resources_are_listed_and_read_unless_they_are_filtered_out(harness, stdio):
    reads = [call("mcp__fix__read_resource", uri=uri) for uri in ("note://today", "user://ann", "note://never")]
    using(harness, fix=stdio(), narrow=stdio(tools=["add"]), bare=stdio("--odd"))

    run = harness.run([[call("mcp__fix__list_resources"), *reads], "Done."])

    listing, note, user, missing = results(run.model)
    assert "note://today: Today's note" in listing and "user://{name}" in listing
    assert "Water the plants." in note and "ann is an editor." in user and "no resource note://never" in missing
    offered = {tool.name for tool in run.model.requests[0].tools if "resource" in tool.name}
    assert offered == {"mcp__fix__list_resources", "mcp__fix__read_resource"}


def test_a_prompt_is_a_slash_command(harness, stdio):
    typed = {
        "a.py": "<a.py> for <anything>",
        "a.py what isn't  clear": "<a.py> for <what isn't  clear>",
        '"my file.py" "dead code"': "<my file.py> for <dead code>",
        "focus=speed C:\\my file.py": "<C:\\my file.py> for <speed>",
        "a.py x=1": "<a.py> for <x=1>",
    }
    model = ScriptedModel(["Done."] * len(typed))

    async def converse():
        async with using(harness, fix=stdio()).agent(model).open() as opened:
            assert opened.session.commands()["mcp__fix__review"].hint == "FILE [FOCUS]"
            with pytest.raises(SetupError, match="needs file"):
                await opened.run("/mcp__fix__review")
            for text, expected in typed.items():
                await opened.run(f"/mcp__fix__review {text}")
                assert f"Review {expected}." in model.requests[-1].messages[-1].text

    asyncio.run(converse())


@both_revisions
def test_progress_is_shown_with_its_call(harness, stdio, flags):
    agent = using(harness, fix=stdio(*flags)).agent([call("mcp__fix__count"), "Done."])

    async def watch():
        return [event async for event in agent.stream("Go.")]

    seen = asyncio.run(watch())

    started = next(event.data["id"] for event in seen if event.type == "call_started")
    progress = [(event.data["text"], event.data["call"]) for event in seen if event.type == "progress"]
    assert progress == [("Counting (1 of 2)", started), ("2", started)]


@both_revisions
def test_a_form_is_asked_field_by_field_and_a_bad_answer_again(harness, stdio, flags):
    human = answering("two", "0", "2", "Aisle", "-")

    run = using(harness, fix=stdio(*flags)).run([call("mcp__fix__book"), "Done."], on_need_human=human)

    assert json.loads(results(run.model)[0]) == {"seats": 2, "side": "aisle", "meal": False}
    assert human.asked[0].startswith("MCP server fix asks: Which seats?\n")
    assert "should be a whole number" in human.asked[1] and "minimum of 1" in human.asked[2]
    assert "one of: window, aisle" in human.asked[3]


def test_each_page_is_approved_on_its_own(harness, stdio):
    human = answering(True, False)

    run = using(harness, fix=stdio("--legacy")).run([call("mcp__fix__sign"), "Done."], on_need_human=human)

    assert results(run.model) == ["accept decline"] and "http://127.0.0.1/sign" in human.asked[0]


@both_revisions
def test_with_nobody_at_hand_an_unsafe_call_is_declined_and_a_safe_one_waits(harness, stdio, flags):
    model = ScriptedModel([call("mcp__fix__book"), call("mcp__fix__quote"), "Done."])
    using(harness, fix=stdio(*flags, trusted=True))
    store = f"sqlite:///{harness.workspace.parent}/journal.db"

    waiting = harness.agent(model, store=store).run("Go.")
    assert waiting.status == "waiting" and "Which seats?" in waiting.pending[0].message

    result = harness.agent(model, store=store, on_need_human=answering("1", "window", "yes")).resume(waiting.session)

    declined, quoted = results(model)
    assert result.status == "completed" and declined == "decline"
    assert json.loads(quoted) == {"seats": 1, "side": "window", "meal": True}


def test_a_human_can_abort_at_a_servers_question(harness, stdio):
    run = using(harness, fix=stdio()).run([call("mcp__fix__book"), "Done."], on_need_human=answering(Decision("abort")))

    run.assert_stopped("explicit_abort")
