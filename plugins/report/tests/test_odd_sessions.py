"""What the report says of sessions with several turns, attempts, forks and kills."""

import re
from dataclasses import replace

import pytest
from harness_plugin_report import page, summary
from harness_plugin_report.account import Account

from harness_host import (
    Action,
    Agent,
    Ask,
    Fail,
    MemoryStore,
    Message,
    ModelReply,
    Session,
    Unchecked,
    Usage,
    rule,
    run_sync,
    tool,
)
from harness_host.testing import call

GIVE_UP = ["Done."] * 4  # as many answers as are sent back before the turn fails


def account(store, session="s"):
    return run_sync(Account.read(store, session))


def written(form, store, session="s"):
    return run_sync(form.export(store, session)).decode()


def copy_of(events):
    async def copy():
        lease = await store.acquire("s")
        await lease.append([replace(event, seq=0) for event in events])
        await lease.release()

    store = MemoryStore()
    run_sync(copy())
    return store


def write(content, path="a.md"):
    return call("write_file", path=path, content=content)


@rule(on="file", files=["*.md"])
def no_todo(check):
    return Fail("A TODO is left.") if "TODO" in check.value else None


@pytest.fixture
def failed_turn(harness):
    run = harness.use("files").run([write("TODO"), *GIVE_UP], session="s", rules=[no_todo])
    assert run.result.reason == "verification_failed"
    return run.agent.store


def test_a_failure_is_put_right_in_a_later_turn(harness, failed_turn):
    harness.run([write("Fine."), "Done."], session="s", rules=[no_todo], store=failed_turn).assert_completed()
    html = written(page, failed_turn)
    assert "not put right" not in html and "1 failure put right" in html and "+Fine." in html.split("put right")[2]
    assert "**put right** `no_todo (a.md)" in written(summary, failed_turn)


def test_a_failure_whose_rule_was_removed_was_not_put_right(harness, failed_turn):
    assert harness.agent(["Done."], store=failed_turn).run("Go on.", session="s", allow_changes=True).success
    for form in (page, summary):
        assert "no longer applies" in (text := written(form, failed_turn)) and "put right" not in text


def test_a_failure_of_an_abandoned_attempt_was_not_put_right(harness):
    script = [write("TODO"), *GIVE_UP, write("Fine.", "b.md"), "Done."]
    options = {"rules": [no_todo], "plugins": {"snapshots": {"attempts": 2}}}
    store = harness.use("files", "snapshots").run(script, session="s", **options).assert_completed().agent.store
    for form in (page, summary):
        assert "started afresh" in (text := written(form, store)) and "put right" not in text
    assert [(each.path, each.kind) for each in account(store).changes] == [
        ("a.md", "last change undone"),
        ("b.md", "added"),
    ]


def test_a_rule_that_broke_on_a_call_did_not_refuse_it(harness):
    broken = rule(on="tool_call", name="broken")(lambda check: 1 / 0)
    run = harness.use("files").run([write("a")], session="s", rules=[broken])
    assert "- **error** `broken" in written(summary, run.agent.store)


def test_an_unchecked_call_is_not_an_unchecked_outcome(harness):
    unsure = rule(on="tool_call", name="unsure")(lambda check: Unchecked("Who knows?"))
    run = harness.use("files").run([write("a"), "Done."], session="s", rules=[unsure])
    assert "nothing verified the outcome, 1 finding" in account(run.agent.store).explanation


def test_a_file_that_was_replaced_is_not_new_and_a_cut_diff_is_not_counted(harness):
    harness.write("a.md", "old\n")
    harness.write("long.md", "line\n" * 300)
    script = [[call("read_file", path=path), call("delete_file", path=path)] for path in ("a.md", "long.md")]
    run = harness.use("files").run([*script, write("new\n"), "Done."], session="s")
    lines = re.findall(r"<summary>\s+(<code>.*?)</summary>", written(page, run.agent.store), re.DOTALL)
    assert [re.sub("<.*?>", "", line).split() for line in lines] == [
        ["a.md", "modified", "+1", "−1"],
        ["long.md", "deleted"],
    ]


def test_a_file_that_a_command_removed_again_is_not_listed_as_added(harness):
    @tool(effects=["exec"])
    def tidy(session: Session) -> None:
        (session.workspace / "scratch.py").unlink()

    harness.write(".gitignore", "ignored.txt\n")
    script = [write("a"), "Done.", write("b", "scratch.py"), write("c", "ignored.txt"), write("d", "d.md")]
    agent = harness.use("files", "snapshots").agent([*script, call("tidy"), "Done."], tools=[tidy])
    assert all(agent.run(task, session="s").success for task in ("First.", "Second."))
    kinds = {each.path: each.kind for each in account(agent.store).changes}
    assert kinds == {"a.md": "added", "scratch.py": "last change undone", "ignored.txt": "added", "d.md": "added"}


def test_the_time_between_a_kill_and_the_next_turn_is_left_out(harness):
    first = harness.use("files").run([write("a"), "Done."], session="s")
    events = run_sync(first.agent.store.read("s"))
    end = [event.type for event in events].index("call_started") + 1
    store = copy_of(replace(event, time=event.time - 86_400) for event in events[:end])
    harness.run(["Done."], session="s", store=store).assert_completed()
    timeline = account(store).timeline
    assert timeline.clock < 86_400 and [entry.seconds for entry in timeline.calls.values()] == [None]


def test_a_run_that_ends_while_it_is_read_was_not_interrupted(harness):
    events = run_sync(harness.use().run(["Done."], session="s").agent.store.read("s"))

    class EndsAfterOneLook:
        is_running = True

        async def read(self, session):
            was_running, self.is_running = self.is_running, False
            return events[:-1] if was_running else events

        async def owner(self, session):
            was_running, self.is_running = self.is_running, False
            return "a process" if was_running else None

    assert account(EndsAfterOneLook()).result.status == "completed"


def test_a_fork_leaves_out_what_the_originals_child_did_later(harness):
    @tool(effects=[])
    async def delegate(task: str, session: Session) -> str:
        child = await session.spawn(harness.agent([write(task, f"{task}.txt"), "Written."]), task, id="s.child")
        return (await child.wait())["status"]

    script = [call("delegate", task="one"), "Done.", call("delegate", task="two"), "Done."]
    agent = harness.use("files").agent(script, tools=[delegate])
    first = agent.run("First.", session="s")
    agent.sessions.fork("s", name="fork")
    agent.run("Second.", session="s")
    fork = account(agent.store, "fork")
    assert [each.path for each in account(agent.store).changes] == ["one.txt", "two.txt"]
    assert ([each.path for each in fork.changes], fork.steps, fork.calls) == (["one.txt"], first.total_steps, 2)
    agent.sessions.delete("s")
    assert account(agent.store, "fork").steps == first.total_steps


def test_children_of_one_call_each_have_a_line(harness):
    def count() -> int:
        return 3

    @tool(effects=[])
    async def fan_out(session: Session) -> None:
        for name in ("left", "right"):
            await (await session.spawn(Agent(name, [count]), "Count.", id=f"s.{name}")).wait()

    run = harness.use().run([call("fan_out"), "Done."], session="s", tools=[fan_out])
    assert [each.title for each in account(run.agent.store).timeline.entries if each.child] == ["left", "right"]


@pytest.mark.parametrize(("usage", "is_estimated"), [(Usage(), True), (Usage(10, 2), False)])
def test_the_model_that_replied_is_named_and_an_estimate_is_marked(harness, usage, is_estimated):
    store = harness.use().run([ModelReply(Message("assistant", "Hi."), usage, model="spare")], session="s").agent.store
    assert account(store).models == ["spare"] and ("tokens, estimated" in written(page, store)) == is_estimated


def test_all_that_waits_for_approval_is_shown_or_counted(harness):
    @tool(effects=[], describe=lambda arguments, session: Action([], preview="--- first\nsecond\nthird"))
    def act(number: int) -> None: ...

    ask = rule(on="tool_call", name="ask")(lambda check: Ask(f"Do {check.value}?"))
    run = harness.use().run([[call("act", number=n) for n in range(7)]], session="s", tools=[act], rules=[ask])
    assert "--- first" in (html := written(page, run.agent.store)) and "second" in html
    assert "- and 2 more" in written(summary, run.agent.store)
