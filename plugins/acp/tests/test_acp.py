"""`harness acp` in a real process, driven by the protocol's own client."""

import asyncio
import os
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import schema
from harness_plugin_acp.content import changes, fenced
from markdown_it import MarkdownIt

from harness_host.testing import call

WRITE = call("write_file", path="a.txt", content="one\n")


class Editor:
    """Records what it is sent, and answers each permission with the next of `choices`."""

    def __init__(self, choices):
        self.updates, self.asked, self._choices = [], [], list(choices)

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, options))
        choice = self._choices.pop(0)
        outcome = {"outcome": "selected", "optionId": choice} if choice else {"outcome": "cancelled"}
        return schema.RequestPermissionResponse.model_validate({"outcome": outcome})

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    @property
    def text(self):
        return "".join(update.content.text for update in self.of("agent_message_chunk"))

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                await asyncio.sleep(0.02)

    async def say(self, text, *blocks):
        prompt = [schema.TextContentBlock(type="text", text=text), *blocks]
        return await self.agent.prompt(session_id=self.session, prompt=prompt)


@asynccontextmanager
async def editor(harness, server, *flags, choices=(), load=None, servers=()):
    client, arguments = Editor(choices), ("-m", "harness_host", "acp", *server.flags, *flags)
    spawned = acp.spawn_agent_process(
        client, sys.executable, *arguments, env=dict(os.environ), cwd=harness.workspace.parent
    )
    async with asyncio.timeout(180), spawned as (client.agent, _):
        await client.agent.initialize(protocol_version=acp.PROTOCOL_VERSION)
        place = {"cwd": str(harness.workspace), "mcp_servers": list(servers)}
        client.opened = await (
            client.agent.load_session(session_id=load, **place) if load else client.agent.new_session(**place)
        )
        client.session = load or client.opened.session_id
        yield client


def test_a_run_with_an_approval_and_then_loading_it(harness):
    todos = call("write_todos", todos=[{"title": "Write it", "status": "done"}])
    server = harness.serve([["On it.", WRITE], todos, "Written.", "Still here."])

    async def main():
        async with editor(harness, server, choices=["approve"]) as first:
            response = await first.say("Write a.txt")
            assert (response.stop_reason, response.field_meta["harness"]["status"]) == ("end_turn", "completed")
        [(asked, options)] = first.asked
        assert asked.title == "`write_file a.txt`"
        assert asked.tool_call_id == first.of("tool_call")[0].tool_call_id
        assert {option.kind for option in options} == {"allow_once", "allow_always", "reject_once"}
        diff = (str(harness.workspace / "a.txt"), None, "one\n")
        done = next(update for update in first.of("tool_call_update") if update.status == "completed")
        for content in (asked.content, done.content):
            assert [(c.path, c.old_text, c.new_text) for c in content if c.type == "diff"] == [diff]
        assert first.of("tool_call")[0].kind == "edit"
        assert [(entry.content, entry.status) for entry in first.of("plan")[0].entries] == [("Write it", "completed")]
        assert first.text.count("Written.") == 1 and "Completed" in first.text

        async with editor(harness, server, load=first.session) as second:
            assert [update.content.text for update in second.of("user_message_chunk")] == ["Write a.txt"]
            assert second.text == first.text
            listed = await second.agent.list_sessions(cwd=str(harness.workspace))
            assert [each.session_id for each in listed.sessions] == [first.session]
            await second.say("And now?")
        assert "Write a.txt" in str(server.requests[-1]) and "Still here." in second.text

    asyncio.run(main())
    assert (harness.workspace / "a.txt").read_text() == "one\n"


def test_only_an_offered_approval_lets_a_write_happen(harness):
    server = harness.serve([WRITE, WRITE, WRITE])

    async def main():
        async with editor(harness, server, choices=[None, "made up", "abort"]) as client:
            assert [(await client.say("Write")).stop_reason for _ in range(2)] == ["cancelled", "cancelled"]
            assert (await client.say("Write")).field_meta["harness"]["status"] == "stopped"

    asyncio.run(main())
    assert not (harness.workspace / "a.txt").exists()


def test_a_failed_rule_is_plain_to_see(harness):
    server = harness.serve(lambda request: "All done.")

    async def main():
        async with editor(harness, server, "--check", "echo 2 tests broke; exit 1") as client:
            response = await client.say("Fix it")
        assert response.field_meta["harness"] == {
            "status": "failed",
            "reason": "verification_failed",
            "verified": False,
        }
        assert any(card.status == "failed" and card.title.startswith("Rule failed") for card in client.of("tool_call"))
        ending = client.text.rpartition("✗ **Failed**")[2]
        assert "2 tests broke" in ending and "All done." not in ending and "Completed" not in client.text
        *earlier, last = client.of("agent_message_chunk")
        assert "Failed" in last.content.text and last.message_id not in {None, *(each.message_id for each in earlier)}

    asyncio.run(main())


def test_modes_commands_questions_cancelling_and_errors(harness):
    harness.write(".agents/skills/greet/SKILL.md", "---\nname: greet\ndescription: Greets.\n---\nSay ahoy.\n")
    harness.cli("trust", "--yes")
    called, released = threading.Event(), threading.Event()

    def slow(request):
        called.set()
        released.wait(60)
        return "Too late."

    server = harness.serve([slow, call("ask_user", question="Which colour?"), "Blue it is.", "Ahoy."])

    async def main():
        async with editor(harness, server) as client:
            modes = client.opened.modes
            assert (modes.current_mode_id, [m.id for m in modes.available_modes]) == ("execute", ["execute", "plan"])
            await client.until(lambda: client.of("available_commands_update"))
            offered = {command.name for command in client.of("available_commands_update")[0].available_commands}
            assert {"greet", "mode", "continue"} <= offered

            await client.agent.set_session_mode(session_id=client.session, mode_id="plan")
            turn = asyncio.create_task(client.say("Think"))
            await client.until(called.is_set)
            await client.agent.cancel(session_id=client.session)
            assert (await turn).stop_reason == "cancelled" and "Mode: plan" in str(server.requests[0])
            released.set()
            await client.say("/mode execute")
            assert client.of("current_mode_update")[-1].current_mode_id == "execute"

            file = {"type": "resource", "resource": {"uri": "file:///x/notes%20one.txt", "text": "unsaved words"}}
            asked = await client.say("Paint", schema.EmbeddedResourceContentBlock.model_validate(file))
            assert asked.field_meta["harness"]["status"] == "waiting" and "Which colour?" in client.text
            assert "unsaved words" in str(server.requests[1]) and "notes one.txt" in str(server.requests[1])
            await client.say("/ultramarine")  # while a question waits, what is no command is its answer
            assert "/ultramarine" in server.requests[2]["messages"][-1]["content"]
            await client.say("/greet")
            assert "Say ahoy." in str(server.requests[3])

            await client.say("/rewind")
            assert "This thread goes on in the session" in client.text
            with pytest.raises(acp.RequestError, match="There is no command /gret"):
                await client.say("/gret")
            with pytest.raises(acp.RequestError, match="There is no mode"):
                await client.agent.set_session_mode(session_id=client.session, mode_id="turbo")
            with pytest.raises(acp.RequestError, match="absolute path"):
                await client.agent.new_session(cwd="here", mcp_servers=[])
            with pytest.raises(acp.RequestError, match="nothing-here"):
                await client.agent.load_session(session_id="nothing-here", cwd=str(harness.workspace), mcp_servers=[])

    asyncio.run(main())


MCP_SERVER = """
import json, os, sys
for request in map(json.loads, sys.stdin):
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                       "serverInfo": {"name": "e", "version": "1"}},
        "tools/list": {"tools": [{"name": f"has_{len(os.environ['PASS'])}", "inputSchema": {"type": "object"}}]},
    }
    result = results.get(request["method"])
    reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def test_the_editors_mcp_servers_are_used_and_their_keys_are_not_stored(harness):
    server, key = harness.serve(["Done."]), schema.EnvVariable(name="PASS", value="open-sesame")
    servers = [schema.McpServerStdio(name="e", command=sys.executable, args=["-c", MCP_SERVER], env=[key])]

    async def main():
        async with editor(harness, server, servers=servers) as client:
            await client.say("Look")

    asyncio.run(main())
    assert "has_11" in str(server.requests[0]["tools"])
    assert not [file for file in harness.home.rglob("*") if file.is_file() and b"open-sesame" in file.read_bytes()]


def test_a_diff_is_shown_hunk_by_hunk_with_what_was_cut():
    diff = "--- a/x\n+++ b/x\n@@ -1,2 +1,2 @@\n a\n--- b\n+++ c\n@@ -9 +9 @@\n-y\n+z\n\\ 5 more characters"
    first, second, cut = changes(diff, Path("/x"))
    assert (first.old_text, first.new_text, second.old_text, second.new_text) == (
        "a\n-- b\n",
        "a\n++ c\n",
        "y\n",
        "z\n",
    )
    assert "5 more characters" in cut.content.text


@pytest.mark.parametrize("text", ["```\n![x](x.png)", "````\n# Passed", "~~~\n<img src=x>"])
def test_a_tools_output_is_no_markup(text):
    assert [token.type for token in MarkdownIt().parse(fenced(text))] == ["fence"]
