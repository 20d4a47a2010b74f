"""`harness backtest --from`, ATIF, scripts, and the same verdicts on every path."""

import asyncio
import gzip
import json
import os
import pty
import random
import tracemalloc

import pytest
from harness_plugin_kit.common import family_of
from harness_plugin_kit.replay import Replay
from harness_plugin_kit.testing import script_from
from harness_plugin_kit.transcripts import Transcript, read_transcripts
from harness_plugin_kit.transcripts.atif import trajectory

from harness_host import History, ToolError, Verifier, tool
from harness_host.testing import call

RULES = {
    "no_push": {"tools": ["shell"], "field": "command", "forbid": "git push"},
    "agreed": {"tools": ["shell"], "expect": "user_message == 'yes'"},
    "exits": {"on": "tool_result", "expect": "result.exit_code == 0"},
    "modest": {"forbid": "All"},
}
NO_PUSH = "[.no_push]\ntools = ['shell']\nfield = 'command'\nforbid = 'git push'\n"
PUSH, RESULT = {"command": "git push"}, '{"exit_code": 3}'


def chat(command="git push"):
    made = {"id": "1", "function": {"name": "shell", "arguments": json.dumps({"command": command})}}
    return [
        {"role": "user", "content": "Ship."},
        {"role": "system", "content": "yes"},
        {"role": "assistant", "content": None, "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": RESULT},
        {"role": "assistant", "content": "All done."},
    ]


def anthropic(name, result, is_error):
    return [
        {"role": "user", "content": "Ship."},
        {
            "role": "assistant",
            "content": [{"type": "thinking"}, {"type": "tool_use", "id": "1", "name": name, "input": PUSH}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": result, "is_error": is_error}],
        },
        {"role": "assistant", "content": [{"type": "text", "text": "All done."}]},
    ]


def claude():
    first, *rest = ({"type": each["role"], "message": each} for each in anthropic("Bash", "Exit code 3\nno", True))
    not_the_user = [{"type": "user", key: True, "message": {"content": "yes"}} for key in ("isMeta", "isSidechain")]
    return [{"type": "queue-operation"}, first, *not_the_user, {"type": "api-request", "messages": chat()}, *rest]


def codex():
    items = [
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Ship."}]},
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "<hook_prompt>yes"}]},
        {"type": "function_call", "name": "exec_command", "arguments": '{"cmd": "git push"}', "call_id": "1"},
        {"type": "function_call_output", "call_id": "1", "output": "no"},
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "All done."}]},
    ]
    ended = {"type": "item_completed", "item": {"type": "CommandExecution", "id": "1", "exit_code": 3}}
    return [*({"type": "response_item", "payload": item} for item in items), {"type": "event_msg", "payload": ended}]


def gemini():
    result = [{"functionResponse": {"response": {"output": "Output: no\nExit Code: 3"}}}]
    made = {"id": "1", "name": "run_shell_command", "args": PUSH, "status": "success", "result": result}
    return [
        {"sessionId": "s"},
        {"id": "a", "type": "user", "content": [{"text": "Ship."}]},
        {"id": "b", "type": "gemini", "content": "All set to push."},
        {"$set": {"lastUpdated": "now"}},
        {"id": "b", "type": "gemini", "content": "", "toolCalls": [made]},
        {"id": "c", "type": "gemini", "content": "All done."},
    ]


def atif():
    made = {"tool_calls": [{"tool_call_id": "1", "function_name": "shell", "arguments": PUSH}]}
    acting = {"source": "agent", "message": "", **made, "observation": {"results": [{"content": RESULT}]}}
    return {"steps": [{"source": "user", "message": "Ship."}, acting, {"source": "agent", "message": "All done."}]}


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


FILES = {
    "chat": json.dumps(chat(), indent=1).encode(),
    "a message a line": lines(chat()).encode(),
    "an array of runs": json.dumps([{"messages": chat()}]).encode(),
    "gzip": gzip.compress(lines([{"messages": chat()}]).encode()),
    "BOM and CRLF": lines(chat()).replace("\n", "\r\n").encode("utf-8-sig"),
    "UTF-16": lines(chat()).encode("utf-16"),
    "messages": json.dumps({"messages": anthropic("shell", RESULT, False)}).encode(),
    "claude": lines(claude()).encode(),
    "codex": lines(codex()).encode(),
    "gemini": lines(gemini()).encode(),
    "atif": json.dumps(atif(), indent=1).encode(),
}


def replay_of(harness, rules):
    host = harness.use("kit").host(plugins={"kit": {"rules": rules}})
    return Replay(Verifier(host=host), with_conditions=False)


def listed(objections):
    async def collect():
        return [(each.step, each.rule) async for each in objections]

    return asyncio.run(collect())


@pytest.mark.parametrize("kind", FILES)
def test_one_run_gets_the_same_verdicts_in_every_format(harness, kind):
    (run,) = read_transcripts(harness.write("run", FILES[kind]))
    found = listed(replay_of(harness, RULES).of_transcript(run))
    assert found == [(1, "no_push"), (1, "agreed"), (1, "exits"), (2, "modest")]


def test_labels_give_scores_and_what_cannot_be_read_is_named(harness, kit):
    runs = [(False, "git push"), ("False", "ls"), (True, "ls"), (1, "git push"), (None, "git push")]
    text = lines({"success": success, "messages": chat(command)} for success, command in runs)
    harness.write("runs/a.jsonl", "{oops\n" + text + '{"messages": [{"role": "assistant", "tool_calls": [{}]}]}')
    harness.write("runs/b.json", "{}")
    harness.write("runs/c.jsonl.gz", FILES["gzip"][:30])
    tables = NO_PUSH + "[.modest]\nforbid = 'All'\nlevel = 'warn'"
    report = json.loads(kit(tables, "backtest", "--from", "runs", "--json").stdout)
    assert report["outcomes"] == {"failed": 2, "failed_flagged": 1, "succeeded": 2, "succeeded_flagged": 1}
    assert report["outcomes_by_rule"]["modest"]["failed_flagged"] == 2
    places = ["runs/a.jsonl:1", "runs/a.jsonl:7", "runs/b.json", "runs/c.jsonl.gz"]
    assert [each["place"] for each in report["unreadable"]] == places
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb"):
        ended = harness.cli("backtest", "--from", "runs/a.jsonl", "--config", "harness.toml", stderr=terminal)
        assert b"Replaying  [" in shown.read(65536)
    assert ended.returncode == 1 and "runs/a.jsonl:2 [failed], turn 1, step 1: no_push would" in ended.stdout
    assert "1 of 2 (50%)" in ended.stdout


def test_memory_does_not_grow_with_the_runs(harness):
    replay = replay_of(harness, {"once": {"tools": ["other"], "limit": 1}})

    async def peak(count):
        file = harness.write("runs.jsonl", lines([{"messages": chat("x" * 2000)}] * count))
        tracemalloc.start()
        for run in read_transcripts(file):
            assert [each async for each in replay.of_transcript(run)] == []
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert asyncio.run(peak(1000)) < asyncio.run(peak(10)) + 300_000  # the larger file has over 2 MB


POLICY = {
    "known": {"tools": ["pay"], "after": "look"},
    "twice": {"tools": ["pay"], "limit": 2},
    "one_large": {"tools": ["pay", "look"], "limit": 1, "when": "args.n > 2"},
    "same": {"tools": ["pay"], "expect": "args.n == last('look').result.n"},
    "agreed": {"tools": ["pay"], "when": "args.n > 1", "expect": "user_message == 'yes'"},
    "small": {"on": "tool_result", "tools": ["look"], "expect": "result.n < 3", "level": "warn"},
    "paid": {"expect": "answer != 'Paid.' || size(calls('pay')) > 0", "level": "warn"},
}


@tool(effects=["network"])
def look(n: int):
    if not n:
        raise ToolError("Not found.")
    return {"n": n}


@tool(effects=["network"])
def pay(n: int):
    return "paid"


def exported(harness, store, session):
    family = asyncio.run(family_of(store, session))
    return family, harness.write("run.json", json.dumps(trajectory(session, family)))


@pytest.mark.parametrize("seed", range(20))
def test_a_rule_says_the_same_live_in_the_store_and_in_a_transcript(harness, seed):
    chance, live = random.Random(seed), []
    harness.use("kit").configure(plugins={"kit": {"rules": POLICY}}, loop={"max_corrections": 99})
    for _ in range(3):
        steps = [
            [call(chance.choice(["look", "pay"]), n=chance.randrange(4)) for _ in range(chance.randint(1, 3))]
            for _ in range(chance.randint(1, 3))
        ]
        script, task = [*steps, chance.choice(["Paid.", "No."])], chance.choice(["yes", "no"])
        run = harness.run(script, task, session="s", tools=[look, pay], store=harness.home / "journal.db")
        live += [(each.step, each.rule) for each in run.result.verification if each.status != "pass"]
    family, file = exported(harness, run.agent.store, "s")
    (transcript,) = read_transcripts(file)
    assert live and listed(replay_of(harness, POLICY).of_session(family)) == live
    assert listed(replay_of(harness, POLICY).of_transcript(transcript)) == live


def test_a_session_with_a_child_is_exported_replayed_and_scripted(harness):
    def reply(request):
        if any(message.role == "tool" for message in request.messages):
            return "Done."
        return (
            call("pay", n=2)
            if "Pay." in request.messages[0].text
            else [call("pay", n=1), call("start_agent", task="Pay.")]
        )

    options = {"tools": [pay], "store": harness.home / "journal.db"}
    first = harness.use("kit", "subagents").run([reply] * 9, session="s", **options).assert_completed()
    family, _ = exported(harness, first.agent.store, "s")
    file = harness.write("run.json", harness.cli("transcript", "s").stdout)
    (transcript,), once = read_transcripts(file), replay_of(harness, {"once": {"tools": ["pay"], "limit": 1}})
    assert isinstance(transcript, Transcript)
    assert listed(once.of_session(family)) == [(1, "once")]  # the child's own first step
    assert listed(once.of_transcript(transcript)) == [(2, "once")]
    again = harness.run(script_from(file), session="again", **options).assert_completed()
    stored = [event for each in exported(harness, again.agent.store, "again")[0].values() for event in each]
    assert sum(event.type == "call_started" and event.data["tool"] == "pay" for event in stored) == 2


def test_a_patch_or_a_list_of_edits_is_read_as_our_file_tools_calls(tmp_path):
    patch = "*** Begin Patch\n*** Add File: /w/a.py\n+x = 1\n*** Update File: b.py\n@@\n k\n-y\n+z\n*** End Patch"
    items = [
        {"type": "custom_tool_call", "name": "apply_patch", "call_id": "c", "input": patch},
        {"type": "custom_tool_call_output", "call_id": "c", "output": "Done."},
    ]
    codex = [
        {"type": "session_meta", "payload": {"cwd": "/w"}},
        *({"type": "response_item", "payload": i} for i in items),
    ]
    edits = {"file_path": "/w/c.py", "edits": [{"old_string": old, "new_string": "n"} for old in "pq"]}
    use = {"type": "tool_use", "id": "t", "name": "MultiEdit", "input": edits}
    claude = [{"type": "assistant", "cwd": "/w", "message": {"content": [use]}}]

    def calls(lines):
        (file := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, lines)))
        [run] = read_transcripts(file)
        return [(each.tool, each.arguments, each.ok) for each in History.from_messages(run.messages).calls()]

    assert calls(codex) == [
        ("write_file", {"path": "a.py", "content": "x = 1\n"}, True),
        ("edit_file", {"path": "b.py", "old": "k\ny\n", "new": "k\nz\n"}, True),
    ]
    assert calls(claude) == [("edit_file", {"path": "c.py", "old": old, "new": "n"}, None) for old in "pq"]


@pytest.mark.parametrize(
    "text",
    [
        lines(claude()),
        lines(gemini()),
        json.dumps({"messages": gemini()[4:]}),
        lines(codex()[:-1]).replace('"no"', r'"Wall time: 0.1 seconds\nProcess exited with code 3\nOutput:\nno"'),
    ],
    ids=["claude", "gemini", "gemini in one object", "codex"],
)
def test_a_commands_result_holds_only_what_the_command_printed(harness, text):
    (run,) = read_transcripts(harness.write("run", text))
    assert History.from_messages(run.messages).last("shell").result == {"exit_code": 3, "output": "no"}
