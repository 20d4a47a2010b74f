import json
import random
import shutil
import subprocess
import sys
import time
import tracemalloc

import pytest
from harness_plugin_files import diffs, edits

from harness_host import Ask, Fail, Middleware, Session, ToolError, hookimpl, rule, run_sync, tool
from harness_host.testing import call


@pytest.fixture(autouse=True)
def with_files(harness):
    harness.use("files")


def edit(old, new, path="a"):
    return call("edit_file", path=path, old=old, new=new)


def write(content, path="a"):
    return call("write_file", path=path, content=content)


def changes(result):
    return [event.data for event in result.state.events["files.changed"]]


@pytest.mark.parametrize(
    ("before", "change", "after"),
    [
        (b"a\r\nb\r\nc\r\n", edit("a\nb", "x\ny\nz"), b"x\r\ny\r\nz\r\nc\r\n"),
        (b"x\r\nx\nx", call("edit_file", path="a", old="x", new="1\n2", replace_all=True), b"1\r\n2\r\n1\n2\n1\n2"),
        (b"x", call("edit_file", path="a", old="x", new="y", replace_all=""), b"y"),
        (b"", edit("", "new"), b"new"),
        (b"1\tx\n", write("1\tx\n2\ty\n"), b"1\tx\n2\ty\n"),
        (b"id\tname\n", write("1\tx\n"), b"1\tx\n"),
        (b"a\r\nb", edit("b", "b\nc"), b"a\r\nb\r\nc"),
        (b"a\r\nb\nc\r\n", edit("a\nb\nc", "a\nB\nc"), b"a\r\nB\nc\r\n"),
        (b"caf\xe9 a=1\n", edit("a=1", "a=2"), b"caf\xe9 a=2\n"),
        (b"\xef\xbb\xbfa\n", edit("a", "é"), b"\xef\xbb\xbf\xc3\xa9\n"),
        (b"\xef\xbb\xbfa\r\n", write("b\nc\n"), b"\xef\xbb\xbfb\r\nc\r\n"),
    ],
)
def test_a_change_keeps_every_other_byte(harness, before, change, after):
    file = harness.write("a", before)
    harness.run([change, "Done."])
    assert file.read_bytes() == after


@pytest.mark.parametrize(
    ("before", "change", "said"),
    [
        (b"x\nx\n", edit("x", "y"), "2 times, at lines 1, 2"),
        (b"aaa", edit("aa", "b"), "2 times"),
        (
            b"a\ndef add(x):\n    return x\n",
            edit("def add(y):\n    return x", "z"),
            "line 2:\ndef add(x):\n    return x",
        ),
        (b"x\n", edit("1\tx", "y"), "Leave out the number"),
        (b"x\ny\n", edit("x\n2\ty", "z"), "Leave out the number"),
        (b"x\ny\n", edit("x\ny", "1\tx\n2\tz"), "Leave out the number"),
        (b"x\ny\n", write("1\tx\nnew\n2\ty\n"), "Leave out the number"),
        (b"\tx = 1", edit("    x = 1", "y"), "other whitespace"),
        (b"x", edit("", "y"), "must be text"),
        (b"x", edit("x", "y", "none"), "does not exist"),
        (b"\xe9 x", edit("x", "é"), "not UTF-8"),
        (b"\xe9 x", write("\ufffd y"), "not UTF-8"),
        (b"x", write("y", "a/b"), "is a file"),
        (b"x", write("y", "new/"), "is a folder"),
        (b"x", write("y", "../a"), "outside"),
        (b"x", call("delete_file", path="."), "is a folder"),
        (b"x", call("delete_file", path="link"), "is a link to a"),
    ],
)
def test_a_bad_change_says_why_and_loses_nothing(harness, before, change, said):
    file = harness.write("a", before)
    file.with_name("link").symlink_to("a")
    harness.run([change, "Done."]).assert_model_saw(said)
    assert file.read_bytes() == before and len(list(harness.workspace.iterdir())) == 2


def test_an_edit_is_the_plain_replacement_whatever_the_line_ends():
    rng, done = random.Random(1), 0
    for _ in range(3000):
        content = "".join(rng.choices(["a", "b", "é", "\n", "\r\n"], k=12))
        flat, start = content.replace("\r\n", "\n"), rng.randrange(12)
        old, new = flat[start : start + rng.randint(1, 6)], "".join(rng.choices("aé\n", k=rng.randrange(5)))
        try:
            edited = edits.replaced(content.encode(), old, new)[0].decode()
        except ToolError:
            assert old == new or flat.find(old) != flat.rfind(old)
            continue
        assert edited.replace("\r\n", "\n") == flat.replace(old, new)
        kept_head = content[
            : len(flat[:start]) and len(content) - len(content.split("\n", flat.count("\n", 0, start))[-1])
        ]
        assert edited.startswith(kept_head)
        done += 1
    assert done > 1000


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("seed", range(10))
def test_git_can_apply_the_diff(harness, seed):
    rng = random.Random(seed)
    old = [str(rng.randrange(9)) for _ in range(40)]
    padding = ["same"] * rng.choice([0, 40_000])
    new = [line if rng.random() < 0.9 else "x\ny" for line in old if rng.random() < 0.95]
    ends = [""] if padding else ["", "\n"]
    before, after = (("\n".join(padding + lines + padding) + rng.choice(ends)).encode() for lines in (old, new))
    file = harness.write("a", before)
    subprocess.run(["git", "apply"], input=diffs.diff("a", before, after).encode() + b"\n", cwd=file.parent, check=True)
    assert file.read_bytes() == after


def test_two_edits_in_one_reply_both_land_and_are_reported(harness):
    file = harness.write("a", "one\ntwo\n")
    run = harness.run([call("read_file", path="a"), [edit("one", "1"), edit("two", "2")], "Done."])
    assert file.read_text() == "1\n2\n"
    assert [each["diff"].split("@@\n")[1] for each in changes(run.result)] == ["-one\n+1\n two", " 1\n-two\n+2"]


@pytest.mark.parametrize("change", [write("mine"), edit("one", "1"), call("delete_file", path="a")])
def test_a_file_that_changed_since_it_was_read_is_left_alone_until_it_is_read_again(harness, change):
    read = call("read_file", path="a")
    agent = harness.agent([read, "Done.", change, read, change, "Done."])
    harness.write("a", "one")
    agent.run("Read.", session="s")
    harness.write("a", "one, and theirs")
    trace = agent.run("Change.", session="s").trace
    assert "has changed since" in trace[0]["error"]
    assert (trace[1]["data"], trace[2]["outcome"]) == ("one, and theirs", "ok")


@rule(on="tool_call")
def asks(check):
    return Ask("Really?")


def test_a_file_that_changed_since_the_approval_is_left_alone(harness):
    def approve_late(request):
        harness.write("a", "theirs")
        return "approve"

    harness.run([write("mine"), "Done."], rules=[asks], on_need_human=approve_late).assert_model_saw("has changed")
    assert (harness.workspace / "a").read_text() == "theirs"


def test_a_file_that_changes_while_the_rules_run_is_left_alone(harness):
    @rule(on="tool_call")
    def slow(check):
        harness.write("a", "theirs")

    harness.run([write("mine"), "Done."], rules=[slow]).assert_model_saw("has changed")
    assert (harness.workspace / "a").read_text() == "theirs"


@pytest.mark.parametrize("change", [edit("KEY=h", "", ".env"), edit("KEY=x", "", ".env"), write("A=1", ".env")])
def test_a_change_to_a_secret_file_tells_nothing_of_it(harness, change):
    harness.write(".env", "KEY=hunter2\nOTHER=swordfish\n")
    agent = harness.agent([change, "Done."], rules=[asks])
    [request] = agent.run("Go.", session="s").pending
    assert request.action["permissions"] == ["secret_files"]
    agent.setup.on_need_human = lambda request: "approve"
    agent.resume("s")
    journal = json.dumps([event.data for event in run_sync(agent.store.read("s"))])
    assert "unter2" not in journal and "swordfish" not in journal


def test_a_rule_on_files_sees_what_is_written(harness):
    @rule(on="file", files=["*.json"])
    def parses(check):
        return None if check.value.endswith("}") else Fail("It is cut short.")

    run = harness.run([write("{", "./d/a.json"), "Done.", edit("{", "{}", "d/a.json"), "Done."], rules=[parses])
    run.assert_completed().assert_model_saw("parses (d/a.json): It is cut short.")
    assert len(run.model.requests) == 4


KILLED = """
import os, sys
from harness_host import HarnessAgent, Host
from harness_host.testing import ScriptedModel, call
from harness_plugin_files import writing

def make(*arguments, real=writing._Change.make):
    if sys.argv[2] == "after":
        real(*arguments)
    os.kill(os.getpid(), 9)

writing._Change.make = make
model = ScriptedModel([call("edit_file", path="a", old="x", new="xx")])
HarnessAgent(model, host=Host(only=["files"]), workspace=".", store=sys.argv[1]).run("Go.", session="s")
"""


@pytest.mark.parametrize("moment", ["before", "after"])
def test_an_edit_that_is_killed_lands_once(harness, tmp_path, moment):
    file, store = harness.write("a", "x"), f"sqlite:///{tmp_path}/j.db"
    assert subprocess.run([sys.executable, "-c", KILLED, store, moment], cwd=file.parent).returncode == -9
    agent = harness.agent(["Done."], store=store)
    result = agent.resume("s")
    assert (result.status, result.dead_letters, file.read_text()) == ("completed", [], "xx")
    assert [each["diff"].count("+xx\n") for each in changes(result)] == [1]


def test_middleware_that_rewrites_the_content_has_its_way(harness):
    class Upper(Middleware):
        async def tool(self, session, given, call_next):
            given.arguments["content"] = given.arguments["content"].upper()
            return await call_next(given)

    class Plugin:
        @hookimpl
        def harness_middleware(self):
            return [Upper()]

    harness.use(upper=Plugin()).run([write("x"), "Done."])
    assert (harness.workspace / "a").read_text() == "X"


@tool(effects=["exec"])
def sh(command: str, session: Session) -> str:
    """Run a command."""
    time.sleep(0.02)  # past a step of the file system's clock
    return subprocess.run(command, shell=True, cwd=session.workspace, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "between", [[], [call("sh", command="true")], [call("sh", command="wc notes")], [edit("old", "older", "notes")]]
)
def test_a_change_by_the_user_is_kept_though_the_file_was_read_by_a_command(harness, between):
    file, cat = harness.use("snapshots").write("notes", "old"), call("sh", command="cat notes")
    agent = harness.agent([cat, "Done.", *between, write("mine", "notes"), "Done."], tools=[sh])
    agent.run("Look.", session="s")
    file.write_text("old, and theirs")
    assert "has changed since" in agent.run("Write.", session="s").trace[-1]["error"]
    assert "theirs" in file.read_text()


def test_a_change_by_the_user_that_a_command_has_shown_can_be_replaced(harness):
    file, cat = harness.write("notes", "old"), call("sh", command="cat -n notes")
    agent = harness.agent([cat, "Done.", cat, write("mine", "notes"), "Done."], tools=[sh])
    agent.run("Look.", session="s")
    file.write_text("old\nand theirs\n")
    agent.run("Write.", session="s")
    assert file.read_text() == "mine"


def test_the_agents_own_command_does_not_make_it_read_a_file_again_before_an_edit(harness):
    file, read = harness.use("snapshots").write("a", "one two three"), call("read_file", path="a")
    script = [read, call("sh", command="sed -i s/one/1/ *"), edit("two", "2"), edit("three", "3"), write("x")]
    trace = harness.run([*script, "Done."], tools=[sh]).result.trace
    assert file.read_text() == "1 2 3" and "has changed since" in trace[-1]["error"]
    harness.run([read, call("sh", command="mv a b"), write("anew"), "Done."], tools=[sh])
    assert file.read_text() == "anew"


@pytest.mark.parametrize("command", ["cat notes", "echo new > notes", "true"])
def test_a_file_that_only_the_agent_has_touched_can_be_replaced(harness, command):
    file = harness.use("snapshots").write("notes", "old")
    harness.run([call("sh", command=command), write("mine", "notes"), "Done."], tools=[sh])
    assert file.read_text() == "mine"


EDITOR = """
import sys
from harness_host import HarnessAgent, Host
from harness_host.testing import ScriptedModel, call

edits = [call("edit_file", path="a", old=f"{sys.argv[1]}{i}=todo", new=f"{sys.argv[1]}{i}=done") for i in range(60)]
agent = HarnessAgent(ScriptedModel([*edits, "Done."]), host=Host(only=["files"]), workspace=".")
print("ready", flush=True), input()
print(sum(step["outcome"] == "ok" for step in agent.run("Go.").trace))
"""


def test_two_processes_lose_no_acknowledged_edit(harness):
    file = harness.write("a", "".join(f"{who}{i}=todo\n" for who in "xy" for i in range(60)))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": file.parent, "bufsize": 0}
    both = [subprocess.Popen([sys.executable, "-c", EDITOR, who], **pipes) for who in "xy"]
    assert [each.stdout.readline().strip() for each in both] == [b"ready", b"ready"]
    for each in both:
        each.stdin.write(b"\n")
    assert sum(int(each.communicate(timeout=120)[0]) for each in both) == file.read_text().count("done") > 0


@pytest.mark.parametrize(
    "change", [edit("needle", "é\nthread"), call("edit_file", path="a", old="mark", new="m", replace_all=True)]
)
def test_an_edit_takes_less_than_three_times_the_files_size(harness, change):
    half = "mark \N{ROCKET}\r\n".encode() + b"a short line\r\n" * 700_000
    file = harness.use("snapshots", "code", "secrets").write("a", half + b"needle\r\n" + half)
    agent = harness.agent([change, "Done."])
    tracemalloc.start()
    outcome = agent.run("Go.").trace[0]["outcome"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert outcome == "ok" and peak < 2.6 * file.stat().st_size


def test_line_numbers_that_are_copied_into_a_file_are_pointed_out(harness):
    harness.run([write("1\tx\n2\ty\n"), "Done."]).assert_model_saw("write it again without them")
    harness.run([write("1\tx\ny\n"), "Done."]).assert_model_never_saw("write it again")
