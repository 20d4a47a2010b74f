"""Files, the user's own commands, models, Esc, and what plugins can show."""

import json
import re
import threading

import pytest

from harness_host.testing import call

DONE = "completed, "
PLUGIN = """
import asyncio
from harness_host import *

@tool(effects=[])
async def build(session: Session) -> str:
    "Build."
    session.append("demo.said", {"notice": "The cache is cold."})
    for number in range(8):
        session.progress(f"compiling {number}")
    while not (session.workspace / "go").exists():
        await asyncio.sleep(0.02)
    return "built"

async def branch(session, name):
    name = await SessionClient(session.store).afork(session.id, turn=1, name=name)
    session.append("demo.branched", {"continue_in": name})
    return "Branched."

class Demo(ContextProvider):
    name = "demo"
    def tools(self, session): return [build]
    def commands(self, session): return [Command("branch", "Branch.", branch)]

@hookimpl
def harness_context_providers(): return [Demo()]
"""


@pytest.fixture
def demo(tmp_path):
    """The variables under which a small plugin is installed."""
    (info := tmp_path / "site/demo-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: demo\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[harness_host]\ndemo = demo\n")
    (info.parent / "demo.py").write_text(PLUGIN)
    return {"PYTHONPATH": str(info.parent)}


def test_files_are_completed_and_attached_but_no_secret_is(harness, terminal, tmp_path):
    harness.write("docs/tea list.txt", "oolong-4417")
    harness.write(".env", "colour=ultramarine")
    harness.write("data.bin", b"\0\1")
    (outside := tmp_path / "far away.txt").write_text("sencha-9021")
    server = harness.serve(lambda body: "Fine.")
    screen = terminal("chat", *server.flags).ready()
    screen.type("See @tea")
    screen.see("docs/tea list.txt").type("\t")
    screen.see('@"docs/tea list.txt"').say(f' and @.env, @property @"{outside}"', "○ completed, not verified")
    sent = json.dumps(server.requests[0])
    assert "oolong-4417" in sent and "ultramarine" not in sent and "sencha" not in sent
    assert "Attached: tea list.txt" in screen.text and ".env is not attached" in screen.text
    screen.say("/attach nothing", "There is no file").say(f"/attach '{outside}'", "goes with").say("And this?", DONE)
    assert "sencha-9021" in json.dumps(server.requests[1])
    screen.type("Read @data.bin\r")
    screen.see("Cannot attach").see("❯ Read @data.bin").ready()
    assert len(server.requests) == 2


def test_the_users_own_command_is_shown_live_and_told_to_the_model_once(harness, terminal):
    server = harness.serve(lambda body: "Fine.")
    screen = terminal("chat", *server.flags).say("!echo $((6 * 7))x; exit 3", "Exit code 3").see("42x")
    screen.say("!!echo $((5 * 5))y", "Exit code 0").type("!echo $((4 * 4))z; sleep 600\r")
    screen.see("16z").type("\x1b")
    screen.say("Why?", DONE).say("Again.", DONE)
    sent = json.dumps(server.requests[1])
    assert sent.count("42x") == 1 and "25y" not in sent and "16z" not in sent


def test_a_secret_in_the_output_of_the_users_command_does_not_reach_the_model(harness, terminal):
    harness.write(".env", "SHOP_API_KEY=k7Hq92LmXw41ZpRt88Ab\n")
    server = harness.serve(["Fine."])
    terminal("chat", *server.flags).say("!cat .env", "Exit code 0").say("Why?", DONE)
    sent = json.dumps(server.requests)
    assert "SHOP_API_KEY" in sent and "k7Hq92LmXw41ZpRt88Ab" not in sent


def test_a_private_key_is_known_by_its_content(harness, terminal):
    harness.write("notes", "-----BEGIN OPENSSH PRIVATE KEY-----\nFAKE1x\n-----END OPENSSH PRIVATE KEY-----\n")
    server = harness.serve(["Fine."])
    screen = terminal("chat", *server.flags).say("!cat notes", "Exit code 0").say("What is @notes?", DONE)
    assert "notes is not attached" in screen.text and "FAKE1x" not in json.dumps(server.requests)


def test_the_model_is_switched_with_the_history_and_a_bad_one_changes_nothing(harness, terminal):
    server = harness.serve(lambda body: f"I am {body['model']}.")
    screen = terminal("chat", *server.flags).say("Remember oolong.", "I am scripted.").say("/model", "The model is")
    screen.say("/model anthropic:other", "give the new one's too").say(f"/model nobody:x {server.url}", "/help shows")
    screen.say("Still?", "I am scripted.").say("/model openai-chat:second", "/help shows").say("Who?", "I am second.")
    assert "Remember oolong." in json.dumps(server.requests[-1]) and screen.text.count("Remember oolong.") == 1


def test_esc_interrupts_and_an_arrow_or_alt_enter_does_not(harness, terminal):
    gate = threading.Event()
    server = harness.serve([lambda _: gate.wait(120) and "Late.", call("write_file", path="a", content="a")])
    screen = terminal("chat", "One.", *server.flags).see("Esc stops").until(lambda: server.requests)
    screen.type("\x1b[Aup\x1b\rdown")
    assert "interrupted" not in screen.see("down").text
    screen.type("\x1b")
    screen.see("■ interrupted").ready().type("\r")
    gate.set()
    screen.see("always this tool").see("\n?").type("\x1b")
    screen.see("■ interrupted", 2).ready()
    assert "up\\ndown" in json.dumps(server.requests[1]) and not (harness.workspace / "a").exists()


def test_a_plugins_output_and_notice_are_shown_and_its_command_moves_the_chat(harness, terminal, demo):
    server = harness.serve([call("build"), "Built.", "Second.", "Third."])
    screen = terminal("chat", "First.", *server.flags, env=demo).see("│ compiling 7").see("Esc stops")
    assert re.findall(r"│ compiling (\d)", screen.text) == list("34567")
    harness.write("go", "")
    screen.see(DONE).see("The cache is cold.").say("Forget this.", "Second.")
    assert "compiling" not in screen.text
    screen.say("/branch other", "Session other").say("Go on.", "Third.")
    assert "Built." in json.dumps(server.requests[-1]) and "Forget this." not in json.dumps(server.requests[-1])


def test_rewind_goes_on_without_the_last_turn_and_its_changes(harness, terminal):
    server = harness.serve(["Noted.", call("write_file", path="a.txt", content="a"), "Done.", "Third."])
    screen = terminal("chat", "--yes", *server.flags).say("First.", "Noted.").say("Forget this.", "added a.txt")
    screen.say("/rewind", "/help shows").say("Go on.", "Third.")
    assert screen.text.count("Back at the end of turn 1") == 1 and not (harness.workspace / "a.txt").exists()
    assert "Forget this." not in json.dumps(server.requests[-1])
