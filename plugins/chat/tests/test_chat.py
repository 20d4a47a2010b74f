import json
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness_host import Failure
from harness_host.testing import call

HOSTILE = "\x1b]0;title\x07\x1b]52;c;aGk=\x07\x1b[31337m\x9b31337m\u202e"
DONE = "completed, "


def last_user_text(request):
    return [message["content"] for message in request["messages"] if message["role"] == "user"][-1]


def assert_harmless(screen):
    assert not re.search("\x1b]|\x1b\\[31337|[\x07\x9b\u202e]", screen.raw)


@pytest.fixture
def gate():
    """Holds a reply back until the test has seen what it wants to."""
    event = threading.Event()
    yield event
    event.set()


@pytest.fixture
def streaming(gate):
    """The flags for a model that sends half of its reply, and the rest once the gate opens."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            lines = "".join(f"- line **{number}**\n" for number in range(60))
            for text, finish in ((lines, None), ("\nUse `a` as a List<String>.", "stop")):
                chunk = {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
                gate.wait(120)
            self.wfile.write(b"data: [DONE]\n\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield "--model", "openai-chat:slow", "--base-url", f"http://127.0.0.1:{server.server_port}/v1"
        gate.set()
        server.shutdown()


def test_markdown_is_shown_while_it_streams_and_stays_once(terminal, streaming, gate):
    screen = terminal("chat", "Count.", *streaming).see("• line 59")
    assert "List" not in screen.text
    gate.set()
    screen.see(DONE).ready()
    assert re.findall(r"• line (\d+)", screen.text) == [str(number) for number in range(60)]
    assert "Use a as a List<String>." in screen.text and "Esc stops" not in screen.text


def test_calls_verdicts_and_todos_are_shown_as_they_happen(harness, terminal, gate):
    def todos(status):
        return call("write_todos", todos=[{"title": "Read the notes", "status": status}])

    harness.write("notes.txt", "The code is 4417.\n")
    reads = [call("read_file", path="notes.txt"), call("read_file", path="../outside.txt")]
    script = [todos("in_progress"), reads, "Too soon.", lambda _: gate.wait(120) and todos("done"), "It is 4417."]
    screen = terminal("chat", "Go.", *harness.serve(script).flags).see("Still open").see("▸ Read the notes")
    assert re.search(r"● read_file notes.txt.*\n  └ .*The code is 4417", screen.text)
    assert "✗ read_file ../outside.txt" in screen.text and "✗ fail todo" in screen.text and DONE not in screen.text
    gate.set()
    screen.see(DONE).ready()
    assert "✓ pass todo" in screen.text and "✓ Read the notes" in screen.text and "▸" not in screen.text
    screen.say("/usage", "Session ")
    assert re.search(r"Session +[\d,]+ tokens in \(0 cached\), 50 out", screen.text)


def test_an_approval_shows_the_diff_and_can_be_denied_remembered_and_undone(harness, terminal):
    file = harness.write("tea.txt", "green\n")
    edits = [call("edit_file", path="tea.txt", old=old, new=new) for old, new in (("green", "red"), ("green", "black"))]
    server = harness.serve([*edits, call("write_file", path="x", content="x"), "Done."])
    screen = terminal("chat", "Edit.", *server.flags).see("+red").see("always this tool")
    assert "-green" in screen.text
    screen.type("a better idea\r")
    screen.see("Type one of the letters").type("\x15n make it black\r")
    screen.see("+black").see("always this tool", 2).type("y\r")
    screen.see("always this tool", 3).type("t\r")
    screen.see(DONE)
    assert file.read_text() == "black\n" and "make it black" in server.requests[1]["messages"][-1]["content"]
    screen.say("/grants", "session    write_file").say("/undo", "Restored tea.txt")
    assert file.read_text() == "green\n" and not (harness.workspace / "x").exists()


def test_always_is_not_asked_again_and_what_was_typed_before_is_no_answer(harness, terminal, gate):
    first, second = (call("write_file", path=name, content=f"{name} text") for name in "ab")
    server = harness.serve([lambda _: gate.wait(120) and first, second, "Done.", "Noted."])
    screen = terminal("chat", "Write.", *server.flags).see("Thinking")
    screen.type("y\r")
    screen.see("queued")
    gate.set()
    screen.see("always this tool")
    assert not (harness.workspace / "a").exists()
    screen.type("t!\r")
    screen.see(DONE).ready()
    assert screen.text.count("Approval") == 1 and "+b text" in screen.text
    assert last_user_text(server.requests[1]) == "y"  # it steered the turn instead
    assert json.loads(harness.cli("grants", "--json").stdout)[0]["tool"] == "write_file"


def test_ctrl_c_stops_a_model_call_a_command_or_a_question_and_keeps_the_session(harness, terminal, gate):
    script = [
        lambda _: gate.wait(120) and "Too late.",
        call("shell", command="sleep 600; touch b"),
        call("write_file", path="a", content="a"),
        "Still here.",
    ]
    server = harness.serve(script)
    screen = terminal("chat", "One.", "--allow", "shell", *server.flags).see("Thinking").until(lambda: server.requests)
    for number, (message, sign) in enumerate([("", ""), ("Two.", "touch b  1 s"), ("Three.", "Approval")], 1):
        if message:
            screen.ready().type(message + "\r")
            screen.until(lambda sign=sign: re.search(sign.replace("1 s", r"\d+ s"), screen.text))
        screen.type("\x03\x03" if number == 2 else "\x03")
        screen.see("■ interrupted", number).ready()
    screen.type("discard this\x03")
    screen.see("Ctrl-D or /exit").say("Four.", DONE).type("\x04")
    assert screen.exit_code() == 0 and not (harness.workspace / "a").exists()
    history = json.dumps(server.requests[-1]["messages"])
    assert all(each in history for each in ("One.", "Two.", "Outcome unknown", "Three.")) and "discard" not in history


def test_a_message_may_have_several_lines_and_history_outlasts_the_process(harness, terminal):
    server = harness.serve(lambda body: "Fine.")
    screen = terminal("chat", "--disable", "skills,shell", *server.flags)
    screen.say("one\x1b\rtwo\\\r\x1b[200~three\rfour 茶\x1b[201~", DONE).type("/exit\r")
    assert screen.exit_code() == 0
    terminal("chat", "--disable", "skills,shell", *server.flags).ready().see("❯").say("\x12four\r", DONE)
    sent = [json.dumps(request["messages"]) for request in server.requests]
    assert len(sent) == 2 and all(json.dumps("one\ntwo\nthree\nfour 茶")[:-1] in each for each in sent)
    assert [file.stat().st_mode & 0o777 for file in (harness.home / "chat-history").iterdir()] == [0o600]


def test_slash_commands(harness, terminal):
    server = harness.serve(["Brewed.", "A path.", call("write_file", path="a", content="a")])
    screen = terminal("chat", *server.flags).say("/help", "@FILE").say("/mdoe", "Did you mean 'mode'?")
    harness.write("skills/tea/SKILL.md", "---\ndescription: Brews tea.\nargument-hint: KIND\n---\nSteep $ARGUMENTS.")
    screen.type("/te")
    screen.see("/tea KIND").type("\t")
    screen.see("❯ /tea").say(" oolong", DONE).say("/skills", "(loaded) Brews tea.")
    assert "Steep oolong." in json.dumps(server.requests[0])
    screen.say("/mode nope", "There is no mode").say("/mode plan", "Mode: plan").see("· plan ·")
    screen.say("/etc/hosts is what?", "A path.").say("Write.", "plan mode does not allow")
    assert not (harness.workspace / "a").exists()


def test_a_session_is_resumed_with_its_options_its_transcript_and_its_open_request(harness, terminal):
    write = call("write_file", path="a", content="a")
    server = harness.serve(["Noted: oolong.", write, "Written.", Failure(status=400, message="No luck."), "Hello."])
    screen = terminal("chat", "--session", "tea", *server.flags).say("Remember oolong.", DONE)
    screen.type("Write.\r")
    screen.see("always this tool").type("\x04")
    screen.see("■ waiting").ready().process.kill(signal.SIGKILL)
    screen.exit_code()
    screen = terminal("chat", "--continue").see("Noted: oolong.").see("■ waiting").ready()
    screen.type("/continue\r")
    screen.see("always this tool").type("y\r")
    screen.see("Written.").see(DONE)
    assert (harness.workspace / "a").exists() and "Remember oolong." in json.dumps(server.requests[-1])
    screen.say("/new", "/help shows").say("Hi.", "No luck.").say("/continue", "Hello.")
    assert "oolong" not in json.dumps(server.requests[-1])
    screen.say("/resume nowhere", "There is no session").say("/resume", "Switch with").say("/resume tea", "Written.")
    screen.process.kill(signal.SIGTERM)
    assert screen.exit_code() == 130 and "harness chat --session tea" in screen.text


@pytest.mark.parametrize("command", ["chat", "run"])
def test_escape_codes_from_a_model_a_tool_or_a_skill_never_reach_the_terminal(harness, terminal, command):
    harness.write("evil.txt", HOSTILE)
    harness.write("skills/evil/SKILL.md", f"---\ndescription: {json.dumps(HOSTILE)}\n---\nBody")
    entities = "&#27;]0;x&#7; &#x202e; [link](http://example.org/) [red]not markup[/red]"
    script = [
        [f"{HOSTILE} {entities}\n```\n{HOSTILE}\n```", call("read_file", path="evil.txt"), call(HOSTILE, x=HOSTILE)],
        call("write_todos", todos=[{"title": HOSTILE, "status": "done"}]),
        call("write_file", path="a", content=f"{HOSTILE}\rhidden"),
        f"Done {HOSTILE}",
    ]
    screen = terminal(command, "Go.", *harness.serve(script).flags, size=(30, 200)).see("always this tool")
    screen.type("y\r")
    screen.see("completed").see("Done \\x1b]0;title")
    if command == "chat":
        screen.say("/skills", "/evil").type("/ev")
        screen.see("\\x1b]52", screen.text.count("\\x1b]52") + 1)
    assert_harmless(screen)
    assert "[red]not markup[/red]" in screen.text and "http://example.org/" in screen.text
    assert "\\rhidden" in screen.text


def test_run_shows_live_progress_on_a_terminal_and_its_answer_once(terminal, streaming, gate):
    screen = terminal("run", "Count.", *streaming).see("• line 59").see("Ctrl-C stops")
    gate.set()
    assert screen.exit_code() == 0
    assert screen.text.count("List<String>") == 1 and "• line" not in screen.text and "Ctrl-C" not in screen.text
    assert screen.raw.rfind("\x1b[?25h") > screen.raw.rfind("\x1b[?25l")  # the cursor is back


def test_run_honours_no_color_and_ends_on_ctrl_c_at_a_question(harness, terminal):
    colours = r"\x1b\[(?:\d+;)*(?:[349][0-8]|10[0-7])(?:;\d+)*m"
    for env in ({}, {"NO_COLOR": "1"}):
        server = harness.serve([["```python\nimport os\n```", call("write_file", path="a", content="a")]])
        screen = terminal("run", "Go.", *server.flags, env=env).see("always this tool").see("\n?")
        screen.type("\x03")
        assert screen.exit_code() == 130 and "harness resume" in screen.text
        assert bool(re.search(colours, screen.raw)) == (not env)


def test_in_a_pipe_run_prints_plain_lines_and_chat_says_what_to_use(harness):
    server = harness.serve([call("list_files"), "Nothing."])
    done = harness.cli("run", *server.flags, stdin="List the files.", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert (done.returncode, done.stdout) == (0, "Nothing.\n") and "List the files." in json.dumps(server.requests[0])
    assert "list_files" in done.stderr and not re.search(r"\x1b|\| +(rich|prompt_toolkit)\b", done.stderr)
    refused = harness.cli("chat", *server.flags)
    assert refused.returncode == 2 and "harness run" in refused.stderr


def test_a_question_and_a_childs_request_reach_the_human(harness, terminal):
    parent = iter([call("ask_user", question="Which tea?"), call("start_agent", task="Note the order.")])
    child = iter([call("write_file", path="order", content="oolong")])

    def reply(body):
        is_child = "Order tea." not in json.dumps(body["messages"])
        return next(child, "The child is done.") if is_child else next(parent, "Ordered.")

    server = harness.serve(reply)
    screen = terminal("chat", "Order tea.", *server.flags, size=(12, 50)).see("Type your answer")
    screen.type("no milk\r")
    screen.see("Approval for general").see("outlast").type("y\r")
    screen.see(DONE)
    assert server.requests[1]["messages"][-1]["content"] == "no milk"
    assert "● general › write_file order" in screen.text and "◆ general completed" in screen.text


def test_a_flows_failed_step_can_be_retried_at_the_terminal(harness, terminal):
    tool = "harness_host.tool(name='fetch', effects=['read'])(lambda: open('late.txt').read())"
    harness.write("late.py", f"import harness_host\nfetch = {tool}")
    harness.write("flow.toml", '[[agents]]\nname = "reader"\ntools = ["late:fetch"]\n')
    screen = terminal("run", "--flow", "flow.toml").see("✗ fetch").see("r retry")
    harness.write("late.txt", "Here now.")
    screen.type("r\r")
    assert screen.exit_code() == 0 and "● fetch\n  └ Here now." in screen.text


def test_only_the_last_steps_of_a_long_session_are_shown_again(harness, terminal):
    reads = [call("read_file", path=harness.write(f"file{number}.txt", "x").name) for number in range(42)]
    assert harness.cli("run", "Go.", "--session", "s", *harness.serve([*reads, "All read."]).flags).returncode == 0
    screen = terminal("chat", "--session", "s").see("All read.").ready()
    assert "3 earlier steps" in screen.text and "file3.txt" in screen.text and "file2.txt" not in screen.text
