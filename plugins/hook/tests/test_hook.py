import json
import random
import sys
from pathlib import Path

import pytest
from harness_plugin_hook.command import reply_to

from harness_host import Profile, ReplayedState, SessionHistory, tool
from harness_host.testing import call

CLIENTS = ("claude", "codex", "gemini")
RECORDED = Path(__file__).with_name("payloads.jsonl").read_text()


def stored(session):
    return Profile().sessions.result(session)


def history(session):
    return SessionHistory(ReplayedState.replay(Profile().sessions.events(session)))


@pytest.mark.parametrize("name", CLIENTS)
def test_a_recorded_session_has_a_call_refused_and_an_answer_sent_back(harness, settings, name):
    settings("""[plugins.kit.rules]
no_touch = { tools = ["shell"], field = "command", forbid = "forbidden", message = "Not that." }
second = { forbid = "Answer 1", message = "Again." }
[rules]
claims_hold.enabled = false
work_finished.enabled = false""")
    rows = [json.loads(line) for line in RECORDED.splitlines()]
    events = [row["stdin"] | {"cwd": str(harness.workspace)} for row in rows if row["client"] == name]
    id = events[0]["session_id"]
    replies = [reply_to(name, json.dumps(event).encode()) for event in events if event["session_id"] == id]
    assert [reply.refusal.splitlines()[1] for reply in replies if any(reply)] == [
        "no_touch: Not that.",
        "second: Again.",
    ]
    result, past = stored(f"{name}-{id}"), history(f"{name}-{id}")
    assert (result.status, result.verified, result.answer) == ("completed", True, "All tests pass. Answer 2.")
    assert past.user_messages == ["Fix it"]
    assert [each.tool for each in past.calls()] == ["shell", "shell"]
    if name != "codex":  # whose exit codes are in its transcript
        assert past.calls()[0].result == {"exit_code": 3, "output": "1 failed"}


def test_codex_exit_codes_come_from_its_transcript(client, tmp_path):
    codex, item = client("codex"), {"type": "CommandExecution", "id": "c1", "exit_code": 3}
    lines = [{"payload": {"item": item}}, {"payload": {"call_id": "c1"}}]
    (tmp_path / "log").write_text("".join(json.dumps(line) + "\n" for line in lines))
    codex.common |= {"transcript_path": str(tmp_path / "log"), "tool_use_id": "c1"}
    codex.result("Bash", "no", command="make")
    assert history(codex.session).last().result == {"exit_code": 3, "output": "no"}


@pytest.mark.parametrize(
    ("name", "response"),
    [
        ("claude", {"stdout": "", "stderr": "", "interrupted": False, "backgroundTaskId": "b1"}),
        ("claude", {"stdout": "..", "stderr": "", "interrupted": True}),
        ("gemini", "Command moved to background (PID: 7)."),
        ("gemini", "Output: ..\nSignal: 9\nProcess Group PGID: 7"),
    ],
)
def test_a_command_that_has_not_exited_has_no_exit_code(client, name, response):
    agent = client(name)
    agent.result(agent.shell, response, command="pytest")
    assert history(agent.session).last().result["exit_code"] is None


def test_a_rule_on_our_file_tools_binds_each_clients_own(harness, settings, client):
    settings('[plugins.kit.rules.docs]\ntools = ["{write,edit,delete}_file"]\nfield = "path"\nforbid = "^docs/"')
    claude, codex, gemini = map(client, CLIENTS)
    patch = "*** Begin Patch\n*** Add File: a\n+x\n*** Update File: b\n*** Move to: {}/b\n@@\n-x\n+y\n*** End Patch"
    for folder, is_refused in [("docs", True), ("src", False), ("src/../docs", True)]:
        replies = [
            claude.call("Edit", file_path=f"{harness.workspace}/{folder}/a", old_string="a", new_string="b"),
            codex.call("apply_patch", command=patch.format(folder)),
            gemini.call("write_file", file_path=f"{folder}/a", content=""),
        ]
        assert ["docs: " in reply.refusal for reply in replies] == [is_refused] * 3
    claude.common["cwd"] = str(harness.workspace / "docs")  # the workspace does not move with the agent
    assert claude.call("Write", file_path="a", content="").refusal


@pytest.mark.parametrize("name", CLIENTS)
def test_corrections_are_counted_and_the_session_fails(harness, settings, client, name):
    settings('[loop]\nmax_corrections = 1\n[plugins.kit.rules.number]\nrequire = "[0-9]"')
    agent = client(name)
    agent.task("How many?")
    assert "number" in agent.answer("Many.").refusal
    ended = harness.cli("hook", name, stdin=agent.event("Stop", "AfterAgent", stop_hook_active=True))
    assert (ended.returncode, json.loads(ended.stdout)["continue"]) == (0, False)
    assert (stored(agent.session).status, stored(agent.session).reason) == ("failed", "verification_failed")


def test_tasks_asks_and_results(settings, client):
    settings("""[plugins.kit.rules]
polite = { on = "task", forbid = "idiot" }
asks = { tools = ["shell"], field = "command", forbid = "deploy", level = "ask" }
warns = { tools = ["shell"], field = "command", forbid = "ls", level = "warn" }
found = { on = "tool_result", tools = ["mcp__db__find"], expect = "result.rows > 0" }""")
    claude = client()
    assert "polite" in claude.task("You idiot.").refusal
    assert not any(claude.task("How many rows?"))
    assert "human's approval" in claude.call("Bash", command="deploy").refusal
    assert not any(claude.call("Bash", command="ls"))
    assert "found" in claude.result("mcp__db__find", [{"type": "text", "text": '{"rows": 0}'}]).refusal
    assert "has yet to pass" in claude.answer("None.").refusal
    assert not any(claude.result("mcp__db__find", [{"type": "text", "text": '{"rows": 2}'}]))
    assert not any(claude.answer("Two.", again=True))


def test_a_limit_is_exact_for_parallel_calls(harness, settings, client):
    settings('[plugins.kit.rules.twice]\ntools = ["shell"]\nlimit = 2')
    event = client().event("PreToolUse", "", tool_name="Bash", tool_input={"command": "ls"})
    file = harness.write("event.json", event)
    with file.open() as a, file.open() as b, file.open() as c:
        processes = [harness.start("hook", "claude", stdin=each) for each in (a, b, c)]
    assert sorted(process.wait(120) for process in processes) == [0, 0, 2]


def test_an_error_of_ours_refuses_and_does_not_loop(harness, settings, client):
    assert harness.cli("hook", "codex", stdin="{").returncode == 2
    for event in (
        b"",
        b"[]",
        b"\xff",
        b'{"hook_event_name": "PreToolUse"}',
        client("gemini").event("", "BeforeTool").encode(),
    ):
        assert reply_to("claude", event).refusal
    settings("[loop")
    claude = client()
    assert "not valid TOML" in claude.call("Bash", command="ls").refusal
    assert claude.answer("Done.").refusal and claude.answer("Done.", again=True).stop


def test_a_regression_that_a_command_made_is_sent_back(harness, settings, client):
    settings(f"[plugins.shell]\nsandbox = 'off'\n[plugins.code]\ntest_command = '{sys.executable} -m pytest -q'")
    harness.write("calc.py", "def add(a, b):\n    return a + b\n")
    harness.write("test_calc.py", "from calc import add\n\ndef test_add():\n    assert add(2, 3) == 5\n")
    claude = client()
    claude.task("Tidy the code.")
    claude.call("Bash", command="./tidy")
    harness.write("calc.py", "def add(a, b):\n    return a\n")
    claude.result("Bash", {"stdout": "", "stderr": ""}, command="./tidy")
    assert "test_add" in claude.answer("Tidied.").refusal
    harness.write("calc.py", "def add(a, b):\n    return b + a\n")
    assert not any(claude.answer("Tidied.", again=True))
    result = stored(claude.session)
    assert result.verified and result.changes == [{"path": "calc.py", "kind": "modified"}]


def test_a_file_past_the_limit_is_not_read_and_the_run_is_not_verified(harness, settings, client):
    settings('[plugins.files]\nmax_file_bytes = 100\n[plugins.kit.rules.clean]\nfiles = ["*.log"]\nforbid = "ERROR"')
    claude = client()
    claude.task("Go.")
    harness.write("big.log", "fine\n" * 100)
    assert not any(claude.answer("Done."))
    result = stored(claude.session)
    assert not result.verified and "max_file_bytes" in str(result.verification)


def test_a_session_that_was_aborted_does_not_complete(client):
    claude = client()
    claude.task("Go.")
    Profile().sessions.abort(claude.session, "Enough.")
    assert claude.answer("Done.").stop == "Enough."
    assert stored(claude.session).status == "stopped"
    assert not any(claude.task("Again.")) and not any(claude.answer("Done."))


def test_half_a_character_is_journaled(client):
    claude, cut = client(), "JavaScript cuts text at any unit: \ud83d"
    replies = [claude.task(cut), claude.call("Bash", command=cut), claude.result("Bash", cut, command=cut)]
    assert not any(map(any, [*replies, claude.answer(cut)]))
    assert [each.ok for each in history(claude.session).calls()] == [True]


def test_a_secret_stays_out_of_the_journal(client):
    token, claude = "ghp_" + "a1B2c3D4e5F6" * 3, client()
    claude.task("Log in.")
    claude.call("Bash", command=f"login {token}")
    claude.result("Bash", {"stdout": token, "stderr": ""}, command=f"login {token}")
    claude.answer("Done.")
    assert token not in str(Profile().sessions.events(claude.session))
    assert [each.ok for each in history(claude.session).calls()] == [True]


POLICY = """[plugins.kit.rules]
known = { tools = ["refund"], after = "find" }
twice = { tools = ["refund"], limit = 2 }
covered = { tools = ["refund"], expect = "args.cents <= last('find').result.cents" }
agreed = { tools = ["refund"], when = "args.cents > 2", expect = "user_message.contains('yes')" }
not_one = { tools = ["f*"], field = "cents", forbid = "^1$" }
no_zero = { tools = ["{find,refund}"], require = "[1-9]" }
"""


@pytest.mark.parametrize("seed", range(6))
def test_a_hook_gives_the_verdicts_of_a_live_run(harness, settings, client, seed):
    @tool(effects=[])
    def find(cents: int) -> dict:
        """Find an order."""
        return {"cents": cents}

    @tool(effects=[])
    def refund(cents: int) -> dict:
        """Refund an order."""
        return {"cents": cents}

    chance = random.Random(seed)
    task = chance.choice(["yes", "no"])
    calls = [(chance.choice(["find", "refund"]), chance.randrange(5)) for _ in range(10)]
    settings(POLICY)
    declared = Profile().settings.plugins
    harness.use("kit").configure(plugins=declared, loop={"max_corrections": 99, "enable_terminator": False})
    live = harness.run(
        [*(call(name, cents=cents) for name, cents in calls), "Done."], task, tools=[find, refund]
    ).result
    agent = client(CLIENTS[seed % 3])
    agent.task(task)
    for name, cents in calls:
        if not agent.call(name, cents=cents).refusal:
            agent.result(name, json.dumps({"cents": cents}), cents=cents)
    agent.answer("Done.")

    def verdicts(result):
        return [
            (each.step, each.rule, each.status, each.message) for each in result.verification if each.on == "tool_call"
        ]

    assert verdicts(stored(agent.session)) == verdicts(live) != []


def test_a_rule_on_web_fetch_sees_each_address(settings, client):
    settings('[plugins.kit.rules.docs]\ntools = ["web_fetch"]\nfield = "url"\nrequire = "^https://docs.example/"')
    gemini = client("gemini")
    assert not gemini.call("web_fetch", prompt="Read https://docs.example/a").refusal
    assert gemini.call("web_fetch", prompt="Read https://docs.example/a and https://other.example/").refusal
