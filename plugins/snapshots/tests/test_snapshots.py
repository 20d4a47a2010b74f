import asyncio
import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from harness_plugin_snapshots import git, stamps, tracker
from harness_plugin_snapshots import log as log_module
from harness_plugin_snapshots.pack import Pack
from harness_plugin_snapshots.store import Store, object_id
from harness_plugin_snapshots.view import Seen, View

from harness_host import CHANGES, Action, EventType, Fail, HarnessAgent, MemoryStore, Session, rule, run_sync, tool
from harness_host.testing import ScriptedModel, call

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
KEY = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2\n-----END OPENSSH PRIVATE KEY-----\n"


@tool(effects=["exec", "write"])
def sh(command: str, session: Session) -> int:
    """Run a command."""
    path = {"PATH": os.defpath, "HOME": os.environ["HOME"]}
    return subprocess.run(command, shell=True, cwd=session.workspace, env=path, check=True).returncode


def run(command):
    return call("sh", command=command)


@pytest.fixture
def agent(harness):
    harness.use("files", "snapshots").configure(loop={"max_corrections": 0})
    return lambda *script, **options: harness.agent(list(script), **{"tools": [sh], **options})


def kinds(result):
    assert result.status == "completed", result.error
    return {change["path"]: change["kind"] for change in result.to_dict()["changes"]}


def slash(agent, name, text="", session="s"):
    async def command():
        async with agent.open(session) as opened:
            return await opened.session.commands()[name].run(opened.session, text)

    return run_sync(command())


def tree(folder):
    def state(file):
        return os.readlink(file) if file.is_symlink() else (file.read_bytes(), file.stat().st_mode)  # noqa: PTH115

    files = (Path(parent, name) for parent, folders, names in os.walk(folder) for name in [*folders, *names])
    return {str(file.relative_to(folder)): state(file) for file in files if file.is_symlink() or file.is_file()}


def copies(harness):
    pack, files = Store(harness.home).pack, harness.home.glob("snapshots/copies/*")
    return [*map(pack.get, pack.sizes()), *map(Path.read_bytes, files)]


def test_rules_see_what_commands_and_tools_changed(harness, agent):
    harness.write(".gitattributes", "* text=auto eol=lf ident")
    harness.write("a", "one\r\n"), harness.write("gone", "x"), harness.write("same", "x")
    seen = {}

    @rule(on="answer")
    def looks(check):
        seen.update({each.path: (each.kind, each.old, each.new) for each in check.changes})

    script = run("printf two > a; rm gone; touch same"), call("write_file", path="d/new", content="n"), "Done."
    agent(*script, rules=[looks]).run("Go.")
    assert seen == {
        "a": ("modified", b"one\r\n", b"two"),
        "gone": ("deleted", b"x", None),
        "d/new": ("added", None, b"n"),
    }


def test_a_file_rule_sees_what_a_command_wrote(harness, agent):
    harness.configure(loop={"max_corrections": 1})

    @rule(on="file", files=["*.json"])
    def parses(check):
        return Fail("It is cut short.") if check.value == "{" else None

    made = agent(run("printf '{' > a.json"), run("printf '{}' > a.json"), "Done.", rules=[parses])
    assert made.run("Go.").status == "completed" and "It is cut short." in made.model.seen(1)


def test_a_run_that_only_reads_stores_nothing(harness, agent):
    harness.write("a", "x")
    assert kinds(agent(call("read_file", path="a"), "Done.").run("Go.")) == {}
    assert not harness.home.exists()


def test_the_users_edits_between_turns_are_not_changes(harness, agent):
    made = agent(run("echo 1 > a"), "Done.", run("echo 2 > b"), "Done.")
    made.run("First.", session="s")
    harness.write("mine", "x")
    assert kinds(made.run("Second.", session="s")) == {"b": "added"}


def test_changes_stand_until_a_turn_completes(harness, agent):
    @rule(on="answer")
    def polite(check):
        return None if check.value == "Please." else Fail("Say please.")

    made = agent(run("echo 1 > a"), "No.", "Please.", rules=[polite])
    assert made.run("First.", session="s").status == "failed"
    assert kinds(made.run("Second.", session="s")) == {"a": "added"}


@pytest.mark.parametrize("has_git", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_an_undo_puts_back_whatever_commands_did(harness, agent, monkeypatch, seed, has_git):
    rng, names = random.Random(seed), ["a", "b c", "d/e", "d/f/g", "-h", "é\n", "[*]"]
    for name in names:
        harness.write(name, rng.randbytes(20)).chmod(rng.choice([0o644, 0o755, 0o600]))
    before = tree(harness.workspace)
    forms = ["rm -rf {0}", "echo x >> {0}", "chmod +x {0}", "mv {0} {1}", "rm -rf {0}; mkdir {0}; echo > {0}/i"]
    forms += ["rm -rf {0}; ln -s a {0}", "echo > $(printf '\\377')"] if has_git else []
    places = [f"'./{name}'" for name in (*names, "d", "new")]
    script = [run(f"({rng.choice(forms).format(*rng.sample(places, 2))}) 2>&-; true") for _ in range(8)]
    if not has_git:
        monkeypatch.setenv("PATH", "")
    made = agent(*script, "Done.")
    assert kinds(made.run("Go.", session="s"))
    assert "Kept" not in slash(made, "undo")
    assert tree(harness.workspace) == before


def test_the_users_repository_is_untouched_and_nested_ones_are_seen(harness, agent):
    harness.write("sub/a", "old")
    subprocess.run("git init -q . && git init -q sub", shell=True, cwd=harness.workspace, check=True)
    before = tree(harness.workspace / ".git")
    result = agent(run("echo new > sub/a; git init -q other; echo > other/b"), "Done.").run("Go.")
    assert kinds(result) == {"sub/a": "modified", "other/b": "added"}
    assert tree(harness.workspace / ".git") == before


def test_the_repositorys_ignore_rules_apply_in_a_subfolder(harness, agent):
    harness.write("../.git/HEAD", ""), harness.write("../.gitignore", "*.log\n/workspace/out/\n/top\n")
    assert kinds(agent(run("mkdir out; touch a.log out/b top"), "Done.").run("Go.")) == {"top": "added"}


def test_no_copy_is_kept_of_a_secret_or_a_large_file(harness, agent):
    harness.configure(plugins={"snapshots": {"max_file_bytes": 200}})
    harness.write(".gitignore", ".env"), harness.write(".env", "KEY=hunter2")
    harness.write("deploy", KEY), harness.write("big", "hunter2" * 100)
    made = agent(run("mv .env moved; echo >> deploy; mv big large"), "Done.")
    assert kinds(made.run("Go.", session="s")).keys() == {".env", "moved", "deploy", "big", "large"}
    assert slash(made, "undo").count("Kept") == 5 and "hunter2" not in slash(made, "diff")
    assert (harness.workspace / "moved").exists() and (harness.workspace / "large").exists()
    assert not any(b"hunter2" in each for each in copies(harness))


def test_no_copy_is_kept_of_a_key_that_starts_with_a_comment(harness, agent):
    harness.write("keys.txt", f"# created: today\nAGE-SECRET-KEY-1{'Q' * 58}\n")
    agent(run("echo > a"), "Done.").run("Go.")
    assert copies(harness) and not any(b"AGE-SECRET" in each for each in copies(harness))


@pytest.mark.parametrize(
    "change", [run("mkdir out/logs/new; echo > out/logs/new/a"), call("write_file", path="out/logs/new/a", content="")]
)
def test_an_undo_leaves_a_folder_that_was_there_and_empty(harness, agent, change):
    (folder := harness.workspace / "out/logs").mkdir(parents=True)
    (made := agent(change, "Done.")).run("Go.", session="s")
    assert "Removed" in slash(made, "undo") and list(folder.iterdir()) == []


@pytest.mark.parametrize("folder", [".", "pkg"])
def test_a_file_that_git_tracks_is_recorded_though_it_is_ignored(harness, agent, folder):
    harness.write(".gitignore", "build/"), harness.write("pkg/build/other", "")
    file = harness.write("pkg/build/tracked", "old")
    subprocess.run("git init -q && git add -f pkg/build/tracked", shell=True, cwd=harness.workspace, check=True)
    made = agent(run(f"echo new > {file}"), "Done.", workspace=harness.workspace / folder)
    assert list(kinds(made.run("Go.", session="s")).values()) == ["modified"]
    assert "Kept" not in slash(made, "undo") and file.read_text() == "old"


@pytest.mark.parametrize(("command", "status"), [("echo bad > a", "completed"), ("echo bad | tee a > x.log", "failed")])
def test_only_what_the_agent_itself_left_behind_prevents_another_attempt(harness, agent, command, status):
    @rule(on="answer")
    def leaves_files(check):
        time.sleep(0.02)  # past a step of the file system's clock
        harness.write("check.log", "ran"), harness.write("report", "ran")
        return Fail("It is bad.") if (harness.workspace / "a").exists() else None

    harness.configure(plugins={"snapshots": {"attempts": 2}}).write(".gitignore", "*.log")
    assert agent(run(command), "Done.", "Done.", rules=[leaves_files]).run("Go.").status == status


def test_an_undo_leaves_files_that_were_only_ignored(harness, agent):
    harness.write(".gitignore", "data/\n*.db"), harness.write("data/a", "mine"), harness.write("x/b.db", "mine")
    made = agent(run("rm .gitignore; echo >> x/b.db; echo > x/new"), "Done.")
    assert kinds(made.run("Go.", session="s")) == {".gitignore": "deleted", "x/b.db": "modified", "x/new": "added"}
    assert "Kept x/b.db" in slash(made, "undo")
    assert tree(harness.workspace).keys() == {".gitignore", "data/a", "x/b.db"}


@pytest.mark.parametrize("is_large", [False, True])
def test_an_undo_keeps_the_users_edits(harness, agent, monkeypatch, is_large):
    if is_large:  # where no look is taken before a command
        monkeypatch.setattr(log_module, "_LARGE_INDEX_BYTES", 0)
        monkeypatch.setattr(log_module, "CLOCK_STEP_NS", 0)
    harness.write("a", "old"), harness.write("b", "old"), harness.write("c", "old")

    def meanwhile(request):
        harness.write("b", "mine")
        return run("sleep 0.05; echo new > c")

    made = agent(run("echo new > a"), meanwhile, "Done.")
    made.run("Go.", session="s")
    harness.write("a", "mine")
    said = slash(made, "undo")
    assert [(harness.workspace / name).read_text() for name in "abc"] == ["mine", "mine", "old"]
    assert "Kept b" in said and Path(said.split("is in ")[1].split(".\n")[0]).read_text() == "old"


def test_an_undo_goes_back_a_turn_at_a_time_and_skips_none_silently(harness, agent):
    made = agent(run("printf 1 > a"), "Done.", run("printf 2 > a"), "Done.", "Nothing to do.", "Fine.")
    for _ in range(3):
        made.run("Go.", session="s")
    file = harness.workspace / "a"
    assert "Turn 3 has no changes" in slash(made, "undo") and file.read_text() == "2"
    assert (slash(made, "undo"), file.read_text()) == ("Undoing turn 2.\nRestored a.", "1")
    assert slash(made, "undo").endswith("Removed a.") and slash(made, "undo") == "There are no changes to undo."
    assert kinds(made.run("Go.", session="s")) == {} and "The user undid your changes to: a." in made.model.seen()


def test_a_childs_changes_are_its_parents(harness, agent):
    @tool(effects=[])
    async def delegate(session: Session) -> str:
        """Start a child."""
        helper = HarnessAgent(ScriptedModel([run("echo > a"), "Done."]), tools=[sh], host=session.host).agents[0]
        return (await (await session.spawn(helper, "Go.")).wait())["status"]

    assert kinds(agent(call("delegate"), "Done.", tools=[delegate]).run("Go.")) == {"a": "added"}


def test_rewind_forks_and_restores(harness, agent):
    made = agent(run("printf 1 > a"), "Done.", run("printf 2 > a"), "Done.")
    made.run("First.", session="s"), made.run("Second.", session="s")
    slash(made, "rewind")
    fork = made.sessions.events("s")[-1].data["continue_in"]
    assert (harness.workspace / "a").read_text() == "1" and made.sessions.result(fork).state.task == "First."
    made.sessions.delete("s")
    assert "+1" in slash(made, "diff", session=fork)
    made.sessions.delete(fork)
    assert copies(harness) == []


@rule(on="answer")
def is_good(check):
    return None if [each.new for each in check.changes] == [b"good"] else Fail("It is not good.")


def test_a_further_attempt_starts_from_the_old_files(harness, agent):
    harness.configure(plugins={"snapshots": {"attempts": 3}}).write("a", "")
    script = [run("printf bad >> a; touch b"), "Done."] * 2
    made = agent(*script, run("printf good >> a"), "Done.", rules=[is_good])
    assert kinds(made.run("Go.")) == {"a": "modified"}
    assert "It is not good." in made.model.seen() and "printf bad" not in made.model.seen()


@pytest.mark.parametrize("first", [call("pay"), run("rm .env"), run("echo > build/x"), run("git init -q")])
def test_there_is_no_further_attempt_after_what_cannot_be_undone(harness, agent, first):
    @tool(effects=["write"])
    def pay() -> str:
        """Pay."""
        return "Paid."

    harness.configure(plugins={"snapshots": {"attempts": 3}})
    harness.write(".env", "A=1"), harness.write(".gitignore", "build"), harness.write("build/x", "")
    result = agent(run("touch a"), first, "Done.", tools=[sh, pay], rules=[is_good]).run("Go.")
    assert result.reason == "verification_failed" and (harness.workspace / "a").exists()
    assert "No further attempt" in result.state.events["snapshots.noticed"][0].data["notice"]


@pytest.mark.parametrize("paths", [None, ["a"]])
def test_another_agents_calls_are_recorded_across_openings(harness, agent, paths):
    made = agent()

    def use(method, *arguments):
        async def once():
            async with made.open("s") as opened:
                log = opened.session.service(CHANGES)
                await getattr(log, method)(*arguments)
                await opened.session.commit()
                return [each.path for each in await log.since_completed()], await log.made_by("one")

        return run_sync(once())

    use("before_call", "one", paths)
    use("before_call", "two", ["b"])
    harness.write("a", "x")
    assert use("after_call", "one") == (["a"], ["a"])
    assert use("mark_completed")[0] == []


def test_files_in_memory_leave_nothing_on_disk(harness, agent):
    from harness_plugin_files import MemoryFiles

    files = MemoryFiles({"a": "old"})
    made = agent(call("edit_file", path="a", old="old", new="new"), "Done.", workspace=None, services={"files": files})
    assert kinds(made.run("Go.", session="s")) == {"a": "modified"}
    assert slash(made, "undo").endswith("Restored a.") and files.read("a") == b"old" and not harness.home.exists()


def test_nothing_is_changed_that_cannot_be_copied(harness, agent):
    harness.home.write_text("not a folder")
    made = agent(run("touch a"), "Done.")
    made.run("Go.")
    assert "no copy can be kept" in made.model.seen() and not tree(harness.workspace)


@pytest.mark.parametrize("limit", [{"keep_days": 1}, {"max_bytes": 5000}])
def test_old_copies_go(harness, agent, limit):
    harness.write("a", b"first" + random.Random(0).randbytes(9000))
    agent(run("rm a"), "Done.").run("Go.")
    for file in harness.home.rglob("*"):
        os.utime(file, (then := file.stat().st_mtime - 2 * 86400, then))
    harness.configure(plugins={"snapshots": limit})
    agent(run("echo second > b"), "Done.").run("Go.")
    assert copies(harness) == [b"second\n"]


KILLED = """
import os, sys
from pathlib import Path
from harness_host import HarnessAgent, Host, tool
from harness_host.testing import ScriptedModel, call

@tool(effects=["exec"])
def sh():
    "Change a file, and die."
    Path("a").write_text("new")
    os.kill(os.getpid(), 9)

HarnessAgent(ScriptedModel([call("sh")]), tools=[sh], host=Host(only=["snapshots"]), workspace=".", store=sys.argv[1]
).run("Go.", session="s")
"""


def test_a_killed_commands_changes_are_undone(harness, agent, tmp_path):
    file, store = harness.write("a", "old"), f"sqlite:///{tmp_path}/j.db"
    assert subprocess.run([sys.executable, "-c", KILLED, store], cwd=file.parent).returncode == -9
    assert slash(agent(store=store), "undo").endswith("Restored a.") and file.read_text() == "old"


def test_diff_fork_and_undo_from_the_command_line(harness, tmp_path):
    (far := tmp_path / "library" / "far").parent.mkdir()
    far.write_text("old")
    near = harness.write("a b", "1\r\n2\r\n3")
    first, second = call("edit_file", path="a b", old="3", new="4"), call("write_file", path=str(far), content="new")
    server = harness.use("files", "snapshots", "models").serve([first, "Done.", second, "Done."])
    for _ in range(2):
        assert harness.cli("run", "Go.", "--session", "s", "--root", far.parent, *server.flags).returncode == 0
    forked = json.loads(harness.cli("fork", "s", "--turn", "1", "--as", "t", "--restore", "--json").stdout)
    assert forked == {"session": "t", "turn": 1, "restored": [str(far.resolve())], "kept": []}
    [change] = json.loads(harness.cli("diff", "t", "--json").stdout)
    assert json.loads(harness.cli("undo", "t", "--json").stdout) == {"restored": ["a b"], "kept": []}
    assert (far.read_text(), near.read_bytes()) == ("old", b"1\r\n2\r\n3")
    subprocess.run(["git", "apply"], input=change["diff"].encode(), cwd=harness.workspace, check=True)
    assert near.read_bytes() == b"1\r\n2\r\n4"


def test_a_further_attempt_may_write_the_same_file_again(harness, agent):
    harness.configure(plugins={"snapshots": {"attempts": 2}}).write("a", "old")
    bad, good = (call("write_file", path="a", content=text) for text in ("bad", "good"))
    assert kinds(agent(run("cat a"), bad, "Done.", good, "Done.", rules=[is_good]).run("Go.")) == {"a": "modified"}


def test_what_the_user_does_afterwards_in_git_or_ignored_files_is_not_named(harness, agent):
    harness.write(".gitignore", "build"), harness.write("build/x", "")
    made = agent(run("touch a"), "Done.")
    made.run("Go.", session="s")
    subprocess.run("sleep 0.05; git init -q; echo > build/x", shell=True, cwd=harness.workspace, check=True)
    assert slash(made, "undo") == "Undoing turn 1.\nRemoved a."


def test_a_tool_that_names_a_folder_has_its_files_recorded(harness, agent):
    @tool(effects=["write"], describe=lambda arguments, session: Action(["write"], ["out"]))
    def export() -> None:
        """Export."""
        harness.write("out/b", "")

    harness.write("out/a", "")
    assert kinds(agent(call("export"), "Done.", tools=[export]).run("Go.")) == {"out/b": "added"}


def test_a_turn_keeps_only_the_first_and_last_version_of_a_large_file(harness, agent):
    start = random.Random(0).randbytes(100_000).hex()
    file = harness.write("a", start + "<0>")
    edits = [call("edit_file", path="a", old=f"<{a}>", new=f"<{b}>") for a, b in ("01", "10", "02", "23", "34", "45")]
    made = agent(*edits[:4], "Done.", *edits[4:], "Done.")
    made.run("First.", session="s"), made.run("Second.", session="s")
    assert sorted(each[-3:] for each in copies(harness)) == [b"<0>", b"<3>", b"<5>"]
    slash(made, "undo"), slash(made, "undo")
    assert file.read_text() == start + "<0>"


def test_a_backup_of_an_earlier_release_is_moved_and_can_be_undone(harness, agent):
    old, new = (hashlib.sha256(content).hexdigest() for content in (b"old", b"new"))
    file, made = harness.write("a", "new"), agent("Done.")
    uid = made.run("Go.", session="s").state.header["uid"]
    (harness.home / "backups" / uid).mkdir(parents=True)
    (harness.home / "backups" / uid / old).write_text("old")
    edit = {"key": "k", "turn": 1, "path": "a", "diff": "", "before": old, "after": new, "mode": 0o640}
    run_sync(made.sessions.post("s", EventType("files.intent"), edit))
    fork = made.sessions.fork("s")
    made.sessions.delete("s")
    assert slash(made, "undo", session=fork).endswith("Restored a.") and not (harness.home / "backups").exists()
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("old", 0o640)


def test_a_baseline_packs_small_files_and_deleting_the_session_erases_them(harness, agent):
    for number in range(300):
        harness.write(f"d/{number}", f"private text {number}")
    harness.write("large", "x" * 200_000), (harness.workspace / "link").symlink_to("large")
    before, made = tree(harness.workspace), agent(run("rm -r d large link"), "Done.")
    made.run("Go.", session="s")
    assert len(list(harness.home.glob("snapshots/copies/*"))) == 1
    assert "Kept" not in slash(made, "undo") and tree(harness.workspace) == before
    made.sessions.delete("s")
    assert not any(b"private text" in file.read_bytes() for file in harness.home.rglob("*") if file.is_file())
    assert not list(harness.home.glob("snapshots/objects/??/*"))


def test_a_link_that_stays_as_it_is_is_not_read_again(harness, agent):
    (link := harness.workspace / "link").symlink_to("somewhere")
    os.utime(link, (1, 1), follow_symlinks=False)  # git distrusts a time that is as new as its index
    uid = agent(run("true"), "Done.").run("Go.").state.header["uid"]
    assert View.load(Store(harness.home).session_folder(uid)).seen == {}


@pytest.mark.parametrize("keeps_index", [False, True])
def test_a_later_session_starts_from_what_the_user_has_changed_since(harness, agent, monkeypatch, keeps_index):
    if keeps_index:  # as for a few changes in a large workspace
        monkeypatch.setattr(tracker, "_INDEX_BYTES_A_FILE", 1)
    for name in ("same", "edited", "d/gone", "becomes_folder"):
        harness.write(name, "first")
    agent(run("true"), "Done.").run("Go.")
    (harness.workspace / "d/gone").unlink(), (harness.workspace / "becomes_folder").unlink()
    harness.write("edited", "mine"), harness.write("new", "mine"), harness.write("becomes_folder/a", "mine")
    before, made = tree(harness.workspace), agent(run("rm new; echo | tee edited d/gone becomes_folder/a"), "Done.")
    changes = {"new": "deleted", "edited": "modified", "d/gone": "added", "becomes_folder/a": "modified"}
    assert kinds(made.run("Go.", session="s")) == changes
    assert "Kept" not in slash(made, "undo") and tree(harness.workspace) == before
    assert (harness.workspace / "d").is_dir()


def test_a_damaged_copy_is_not_put_back(harness, agent):
    file = harness.write("a", "old")
    (made := agent(call("edit_file", path="a", old="old", new="new"), "Done.")).run("Go.", session="s")
    Store(harness.home).object_file(object_id(b"old")).write_text("ol")
    assert "Kept a" in slash(made, "undo") and file.read_text() == "new"


def test_a_slow_journal_does_not_hide_what_a_command_left_behind(harness, agent, monkeypatch):
    @tool(effects=["exec"])
    def build() -> None:
        """Build."""
        harness.write("x.log", "")

    class Slow(MemoryStore):
        async def acquire(self, *arguments, **options):
            lease = await super().acquire(*arguments, **options)
            append = lease.append

            async def slowly(events, *more, **options):
                await asyncio.sleep(0.2 if any(each.type == "call_started" for each in events) else 0)
                return await append(events, *more, **options)

            monkeypatch.setattr(lease, "append", slowly)
            return lease

    harness.configure(plugins={"snapshots": {"attempts": 2}}).write(".gitignore", "*.log")
    result = agent(call("build"), "Done.", "Done.", tools=[build], rules=[is_good], store=Slow()).run("Go.")
    assert "x.log cannot be put back" in result.state.events["snapshots.noticed"][0].data["notice"]


def test_a_file_that_is_saved_while_it_is_being_copied_keeps_a_copy(harness, agent, monkeypatch):
    file, add = harness.write("a", "old"), Pack.add
    monkeypatch.setattr(Pack, "add", lambda *given: (add(*given), file.write_text("new")))
    (made := agent(run("true"), "Done.")).run("Go.", session="s")
    assert "-old" in slash(made, "diff") and "+new" in slash(made, "diff")


def test_a_damaged_pack_is_named(harness, agent):
    harness.write("a", "old"), Store(harness.home).create()
    (harness.home / "snapshots/pack.db").write_text("not a database" * 100)
    (made := agent(run("rm a"), "Done.")).run("Go.")
    assert "pack.db is damaged" in made.model.seen() and tree(harness.workspace)


@pytest.mark.parametrize("change", [run("echo >> log"), call("edit_file", path="log", old="start", new="Start")])
def test_no_copy_is_kept_of_a_long_file_with_a_key_in_it(harness, agent, change):
    harness.write("log", f"start\n{'é' * 600_000}\nAGE-SECRET-KEY-1{'Q' * 58}\n{'x' * 200_000}")
    assert kinds(agent(change, "Done.").run("Go.")) == {"log": "modified"} and copies(harness) == []


def test_a_session_that_is_stuck_in_its_baseline_holds_up_no_other(harness, agent):
    (store := Store(harness.home)).create()
    with store.locked(shared=True):
        assert kinds(agent(run("touch made"), "Done.").run("Go.")) == {"made": "added"}
    assert not (store.folder / "tidied").exists()


@pytest.fixture
def git_calls(monkeypatch):
    """Every file counts as settled, as it does when a model takes seconds for a step."""
    monkeypatch.setattr(stamps, "CLOCK_STEP_NS", 0)
    calls, start = [], git.Git.start
    monkeypatch.setattr(git.Git, "start", lambda self, *words: calls.append(words) or start(self, *words))
    return calls


def test_git_is_not_started_for_a_small_workspace_that_has_not_changed(harness, agent, git_calls):
    (harness.workspace / "a.txt").write_text("a")
    agent(run("true"), "done").run("x", session="one")
    for_one_command = len(git_calls)
    git_calls.clear()
    assert kinds(agent(run("true"), run(":"), run("ls"), "done").run("x", session="three")) == {}
    assert 0 < len(git_calls) <= for_one_command


@pytest.mark.parametrize(
    "command, changes",
    [
        ("cp -p a.txt ../times; printf b > a.txt; touch -r ../times a.txt", {"a.txt": "modified"}),
        ("chmod +x a.txt", {"a.txt": "modified"}),
        ("mv deep moved", {"deep/er/b.txt": "deleted", "moved/er/b.txt": "added"}),
        ("ln -s deep link", {"link": "added"}),
        ("rm -r a.txt deep", {"a.txt": "deleted", "deep/er/b.txt": "deleted"}),
    ],
)
def test_a_change_is_seen_between_looks_that_need_no_git(harness, agent, git_calls, command, changes):
    (harness.workspace / "deep/er").mkdir(parents=True)
    for name in ("a.txt", "deep/er/b.txt"):
        (harness.workspace / name).write_text("a")
    assert kinds(agent(run("true"), run(command), run(":"), "done").run("x")) == changes


def test_a_workspace_that_was_emptied_between_turns_starts_from_nothing(harness, agent):
    (harness.workspace / "a.txt").write_text("a")
    talk = agent(run("true"), "done", run("echo b > b.txt"), "done")
    talk.run("x", session="s")
    (harness.workspace / "a.txt").unlink()
    assert kinds(talk.run("y", session="s")) == {"b.txt": "added"}


def test_a_view_is_amended_only_while_no_file_differs_and_a_torn_line_is_passed_over(tmp_path):
    saved = View("1 0", {"a.txt": Seen("file:1")})
    running = saved._replace(running={"key": None}, looked_ns=5)
    assert not running.amend(tmp_path, saved)  # there is no file yet
    saved.save(tmp_path)
    assert not running._replace(seen={}).amend(tmp_path, saved)
    with (tmp_path / "view.json").open("a") as file:
        file.write('\n{"running": {"k')
    assert running.amend(tmp_path, saved) and View.load(tmp_path) == running._replace(ignored=[])
