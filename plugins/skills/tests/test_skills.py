import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from harness_plugin_skills.loading import approval_rules
from harness_plugin_skills.placeholders import Template
from harness_plugin_skills.search import search

from harness_host import Command, ContextProvider, hookimpl, to_json, tool
from harness_host.skills import parse_skill
from harness_host.testing import ScriptedModel, call


@pytest.fixture
def harness(harness):
    return harness.use("skills").configure(plugins={"skills": {"shipped": False}})


def text(name, description="Brews tea.", body="Boil water.", extra=""):
    return f"---\nname: {name}\ndescription: {description}\n{extra}---\n{body}\n"


def put(folder, *parts, **named):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".new").write_text(text(folder.name, *parts, **named), encoding="utf-8")
    (folder / ".new").replace(folder / "SKILL.md")
    return folder


def skill(name, *parts, **named):
    return parse_skill(text(name, *parts, **named).encode(), Path(f"/skills/{name}/SKILL.md"))


def results(run):
    return [call.text for call in run.result.state.calls]


def news(model, index):
    """What a request adds to the one before it."""
    return model.seen(index).removeprefix(model.seen(index - 1))


@tool(effects=[])
def wait() -> str:
    """Do nothing."""
    return "ok"


@tool(effects=["exec"])
def shell(command: str) -> str:
    """Stands in for the shell."""
    return "ran"


def after(change, line=None):
    def reply(request):
        change()
        return line or call("wait")

    return reply


@pytest.mark.skipif(sys.platform != "linux", reason="only inotify reports a change before the very next step")
def test_the_model_sees_each_state_of_a_skill_during_one_run(harness, tmp_path):
    root, source = harness.workspace / "skills", put(tmp_path / "tea")
    script = [
        after(lambda: shutil.copytree(source, root / "tea")),
        call("load_skill", name="tea"),
        after(lambda: put(root / "tea", "Brews green tea.", "Heat to 75 C.")),
        after(lambda: (root / "tea" / "SKILL.md").write_text("---\nname: tea\ndescri")),
        call("load_skill", name="tea"),
        after(lambda: put(root / "tea", "Brews white tea.", "Heat to 70 C.")),
        after(lambda: put((root / "tea").rename(root / "chai"))),
        after(lambda: shutil.rmtree(root / "chai")),
        after(lambda: (shutil.rmtree(root), put(root / "coffee", "Brews coffee."))),
        after(lambda: put(root / "coffee", "Brews espresso.")),
        call("wait"),
        "Done.",
    ]
    run = harness.run(script, tools=[wait]).assert_completed()
    run.model.assert_prefix_stable()
    expected = [
        ["added tea: Brews tea."],
        ["Boil water."],
        ["changed tea: Brews green tea.", "This skill has changed", "Heat to 75 C."],
        ["broken", "not closed", "last good version"],
        ["Heat to 75 C."],
        ["mended tea", "Heat to 70 C."],
        ["removed tea", "added chai"],
        ["removed chai"],
        ["added coffee"],
        ["changed coffee: Brews espresso."],
    ]
    for index, phrases in enumerate(expected, 1):
        assert [phrase for phrase in phrases if phrase not in news(run.model, index)] == [], news(run.model, index)
    assert "skill" not in run.model.seen(0).lower() + news(run.model, 11).lower()
    assert "Boil water." not in run.model.seen(1) and run.model.seen().count("Boil water.") == 1
    journal = to_json([event.data for event in asyncio.run(run.agent.store.read(run.result.session))])
    assert all(body in journal for body in ("Boil water.", "Heat to 75 C.", "Heat to 70 C."))


def test_the_first_place_wins_and_a_reload_keeps_the_others(harness, tmp_path):
    own = (harness.workspace / each for each in ("skills", ".agents/skills", ".claude/skills"))
    order = [tmp_path / "named", *own, Path.home() / ".agents/skills", harness.home / "skills", tmp_path / "plugin"]
    for rank, folder in enumerate(order):
        put(folder / "write-a-skill", body=f"Rank {rank}.")

    class Plugin:
        @hookimpl
        def harness_skill_directories(self):
            return [order[-1]]

    harness.use(extra=Plugin())
    load = call("load_skill", name="write-a-skill")
    script = [load, *(after(lambda folder=folder: shutil.rmtree(folder), load) for folder in order), "Done."]
    run = harness.run(script, plugins={"skills": {"directories": [order[0]], "shipped": True}}).assert_completed()
    assert [each[-7:] for each in results(run)[:-1]] == [f"Rank {rank}." for rank in range(7)]
    assert "# Write a skill" in results(run)[-1]


def test_a_small_window_is_offered_the_users_skills_but_no_installed_ones(harness, tmp_path):
    class Plugin:
        @hookimpl
        def harness_skill_directories(self):
            return [put(tmp_path / "coffee")]

    put(harness.workspace / "skills/green-tea")
    harness.use(extra=Plugin())
    for window, offered in (8192, ["green-tea"]), (32_000, ["green-tea", "coffee", "write-a-skill"]):
        seen = harness.run(["Done."], context_window=window, plugins={"skills": {"shipped": True}}).model.seen()
        assert [name for name in ("green-tea", "coffee", "write-a-skill") if name in seen] == offered


def test_without_a_workspace_nothing_is_read_from_the_machine(harness, tmp_path):
    put(Path.home() / ".agents/skills/tea")
    run = harness.run(["Done."], workspace=None, plugins={"skills": {"shipped": True}})
    assert "skill" not in run.model.seen() + to_json(run.model.requests[0].tools)
    named = {"skills": {"directories": [put(tmp_path / "coffee")]}}
    harness.run(["Done."], workspace=None, plugins=named).assert_model_saw("coffee").assert_model_never_saw("- tea")


def test_the_shipped_skills_fit_their_budget_and_are_left_out_of_a_small_window(harness):
    harness.configure(plugins={"skills": {"shipped": True}})
    request = harness.run(["Done."]).assert_model_saw("fix-failing-test").model.requests[0]
    spec = next(each for each in request.tools if each.name == "load_skill")
    assert len(to_json(spec)) + len(request.messages[-1].text) <= 950
    put(harness.workspace / "skills/tea")
    harness.run(["Done."], context_window=8000).assert_model_saw("- tea").assert_model_never_saw("fix-failing-test")


def test_a_run_with_only_the_shipped_skills_imports_neither_yaml_nor_watchdog(harness):
    script = """if True:
        import sys
        from harness_host import HarnessAgent, Host
        from harness_host.testing import ScriptedModel
        model = ScriptedModel(["Done."])
        assert HarnessAgent(model, host=Host(only=["skills"]), workspace=".").run("Go.").success
        assert "write-a-skill" in model.seen() and not {"yaml", "watchdog"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", script], cwd=harness.workspace, check=True)


def test_past_its_budget_the_catalog_says_so_and_the_rest_can_be_found(harness):
    for number in range(300):
        put(harness.workspace / f"skills/report-{number}", f"Writes the weekly report for team {number}.")
    put(harness.workspace / "skills/zither", "Tunes a zither.")
    script = [call("load_skill", query="tuning zithers", name=None), call("load_skill", name="zither"), "Done."]
    run = harness.run(script, context_window=20_000)
    catalog = run.model.requests[0].messages[-1].text
    listed = catalog.count("\n- ")
    assert len(catalog) < 1800 and "zither" not in catalog and f"{301 - listed} more are not listed" in catalog
    assert results(run)[0].endswith("\n- zither: Tunes a zither.") and "Boil water." in results(run)[1]


LIBRARY = {
    "pdf-forms": "Fill in PDF forms and extract their fields.",
    "pdf-merge": "Merge, split or rotate PDF documents.",
    "spreadsheets": "Create and edit Excel workbooks with formulas and charts.",
    "migrations": "Write a database migration and test rolling it back.",
    "slides": "Use this skill when the user wants to make a presentation for a meeting.",
    "commit-message": "Write a commit message for the staged changes.",
    "caipu": "把菜谱整理成购物清单，按货架分类。",
    "baobiao": "审计财务报表，核对资产负债表的合计。",
    "zhoubao": "根据提交记录撰写工作周报。",
    "fanyi": "把PDF文档翻译成中文或英文。",
    "cha": "推荐泡茶的水温和时间。",
}


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("merging two PDFs", "pdf-merge"),
        ("I want to fill a form for the tax office", "pdf-forms"),
        ("use the skill for an excel chart", "spreadsheets"),
        ("migrate the databases", "migrations"),
        ('commit" OR NEAR(*', "commit-message"),
        ("帮我检查一下这份资产负债表", "baobiao"),
        ("写本周的周报", "zhoubao"),
        ("翻译ＰＤＦ", "fanyi"),
        ("买菜的清单", "caipu"),
        ("茶", "cha"),
        ("quantum", None),
        ("?!", None),
    ],
)
def test_search_ranks_in_english_and_chinese(query, best):
    found = search([skill(name, description) for name, description in LIBRARY.items()], query)
    assert (found[0].name if found else None) == best


def test_resources_come_on_demand_and_never_from_outside_the_skill(harness, tmp_path):
    folder, secret = put(harness.home / "skills/tea"), tmp_path / "private.txt"
    secret.write_text("swordfish")
    (folder / ".env").write_text("swordfish")
    (folder / "times.md").write_bytes(b"\xef\xbb\xbfGreen: 2 minutes." + b"." * 20_000 + b"The end.")
    (folder / "cup.png").write_bytes(b"\x89PNG\0")
    (folder / "link").symlink_to(secret)
    refused = ["../../../private.txt", str(secret), "link", ".env", "cup.png", "missing", "a\0b", "x" * 5000]
    script = [
        call("load_skill", name="tea"),
        [call("load_skill", name="tea", path="times.md", offset=offset) for offset in (0, 15_900)],
        [call("load_skill", name="tea", path=path) for path in refused],
        "Done.",
    ]
    run = harness.run(script).assert_model_never_saw("swordfish")
    loaded, first, second, *_ = results(run)
    assert "times.md" in loaded and "Green" not in loaded
    assert first.startswith("Green") and first.endswith("offset=15900]") and second.endswith("The end.")
    assert [each.outcome for each in run.result.state.calls[3:]] == ["invalid"] * len(refused)


def test_a_long_skill_arrives_whole_unless_the_window_is_too_small(harness):
    body = " ".join(f"word{number}" for number in range(5000))
    put(harness.workspace / "skills/tea", body=body)
    harness.run([call("load_skill", name="tea"), "Done."]).assert_model_saw(body)
    script = [call("load_skill", name="tea"), call("load_skill", name="tea", path="SKILL.md", offset=8000), "Done."]
    run = harness.run(script, context_window=8000).assert_model_saw("offset=8000")
    assert body[:8000] in results(run)[0] and results(run)[1].startswith(body[8000:9000])


def test_a_user_starts_a_skill_by_name_and_the_switches_hold(harness):
    put(harness.workspace / "skills/book", body="Book $ARGUMENTS.", extra="disable-model-invocation: true\n")
    put(harness.workspace / "skills/lore", body="Old tales.", extra="user-invocable: false\n")
    harness.write("skills/book/rooms.md", "Room 4")
    harness.write("skills/bin-night/SKILL.md", text("Bin Night Helper", body="Green bin."))
    rooms = call("load_skill", name="book", path="rooms.md")
    harness.run([rooms, "Done."], "/book Friday 5").assert_model_saw("Book Friday 5.").assert_model_saw("Room 4")
    harness.run(["Done."], "/bin-night today").assert_model_saw("Green bin.\n\nThe user's request: today")
    harness.run(["Done."], "/lore").assert_model_saw("- lore").assert_model_never_saw("Old tales.")
    run = harness.run([[call("load_skill", name="book"), rooms, call("load_skill", query="book")], "Done."])
    assert ["Only the user" in each for each in results(run)] == [True, True, False]
    run.assert_model_never_saw("- book")


def test_arguments_stay_text_and_cannot_multiply():
    def with_arguments(body, arguments):
        return Template(skill("tea", body=body), arguments, None).filled([])

    assert with_arguments("$ARGUMENTS[1], $ARGUMENTS[5]|$ARGUMENTS", r'\1 "a b"') == r'a b, |\1 "a b"'
    assert len(with_arguments("$ARGUMENTS " * 10_000, "x" * 100_000)) < 400_000


def test_a_skill_cannot_take_over_another_command(harness):
    class Modes(ContextProvider):
        name = "modes"

        @hookimpl
        def harness_context_providers(self):
            return [self]

        def commands(self, session):
            return [Command("mode", "", lambda session, rest: "The real one.", starts_turn=True)]

    put(harness.workspace / "skills/mode")
    harness.use(modes=Modes())
    harness.run(["Done."], "/mode plan").assert_model_saw("The real one.").assert_model_never_saw("Boil water.")


async def turns(agent, *steps):
    async with agent.open() as opened:
        for step in steps:
            await step(opened)
        return opened.session


def test_after_a_compaction_the_catalog_and_the_loaded_text_are_there_again(harness):
    put(harness.workspace / "skills/tea")
    model = ScriptedModel([call("load_skill", name="tea"), "Done.", call("wait"), "Done."])
    steps = (lambda o: o.run("One."), lambda o: o.session.compact([]), lambda o: o.run("Two."))
    asyncio.run(turns(harness.agent(model, tools=[wait]), *steps))
    assert [model.seen().count(each) for each in ("One.", "- tea: Brews tea.", "Boil water.")] == [0, 1, 1]


def test_a_later_turn_repeats_nothing_and_learns_what_changed_meanwhile(harness):
    folder = put(harness.home / "skills/tea")
    model = ScriptedModel([call("load_skill", name="tea"), "Done.", "Done.", "Done.", "Done."])
    agent = harness.agent(model)
    for change in (dict, dict, lambda: put(folder, body="Use milk."), lambda: shutil.rmtree(folder)):
        change()
        agent.run("Go.", session="s")
    model.assert_prefix_stable()
    assert "tea" not in news(model, 2) and "Use milk." in news(model, 3) and "no skills any more" in news(model, 4)


def test_the_usual_tool_names_become_ours():
    allowed = "allowed-tools: Read, Edit(./docs/**) Bash(git log:*) Bash(./run.sh) Grep(*) * Bash() Bash(rm\n"
    rules = ["read_file", "edit_file(docs/**)", "shell(git log)", "shell(git log *)", "shell(./run.sh)", "search_files"]
    assert approval_rules(skill("tea", extra=allowed)) == rules


def test_allowed_tools_count_only_from_the_users_own_or_a_trusted_file(harness):
    def granted(name, **settings):
        run = harness.run([call("load_skill", name=name), "Done."], tools=[shell], plugins={"skills": settings})
        run.assert_model_saw("Boil water.")
        return [event.data["rule"] for event in run.result.state.events["granted"]]

    extra = "allowed-tools: Bash(date) WebSearch\n"
    for folder in (harness.home / "skills/own", harness.workspace / "skills/cloned", harness.workspace / "more/named"):
        put(folder, extra=extra)
    assert (granted("own"), granted("cloned"), granted("named", directories=["more"])) == (["shell(date)"], [], [])
    assert harness.cli("trust").returncode == 0
    assert granted("cloned") == ["shell(date)"]
    put(harness.workspace / "skills/cloned", extra="allowed-tools: Bash\n")  # as the agent itself could
    assert granted("cloned") == []


def test_a_link_out_of_the_workspace_is_followed_once_it_is_trusted(harness, tmp_path):
    (harness.workspace / "skills").mkdir()
    (harness.workspace / "skills/tea").symlink_to(put(tmp_path / "tea"))
    script = [call("load_skill", name="tea"), "Done."]
    assert not asyncio.run(turns(harness.agent(script), lambda o: o.run("Go."))).readable
    harness.host().trust(harness.workspace).grant([])
    assert asyncio.run(turns(harness.agent(script), lambda o: o.run("Go."))).readable == {tmp_path / "tea"}


def test_a_fault_is_warned_of_once(harness, caplog):
    harness.write("skills/broken\x1b[2J/SKILL.md", "No front matter")
    edits = [after(lambda n=n: put(harness.workspace / "skills/tea", f"Version {n}.")) for n in range(3)]
    agent = harness.agent([*edits, "Done.", "Done."], tools=[wait])
    assert agent.run("One.").success and agent.run("Two.").success
    assert [message.count("broken\\x1b") for message in caplog.messages if "Skill" in message] == [1]


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_many_sessions_at_once_share_one_watcher(harness):
    put(harness.workspace / "skills/tea")

    def pollers():
        return {thread for thread in threading.enumerate() if thread.name == "harness-skills"}

    peaks, earlier = [], pollers()  # one that an earlier test used may be ending, or may serve these too

    def reply(request):
        peaks.append((pollers(), len(os.listdir("/proc/self/fd"))))  # noqa: PTH208
        return request.messages[-1].text

    async def all_at_once():
        return await asyncio.gather(*(agent.arun("Go.") for _ in range(300)))

    agent, before = harness.agent([reply] * 300), len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    assert all("- tea" in result.answer for result in asyncio.run(all_at_once()))
    assert all(threads and len(threads - earlier) <= 1 and files < before + 20 for threads, files in peaks)


def test_the_command_lists_searches_and_validates(harness):
    put(harness.workspace / "skills/tea", '"Brews \\e[31mtea."')
    harness.write("skills/notes/SKILL.md", "No front matter")
    rows = {row["name"]: row for row in json.loads(harness.cli("skills", "--json").stdout)}
    assert (rows["tea"]["status"], rows["tea"]["problems"], rows["notes"]["status"]) == ("loaded", [], "skipped")
    listed = harness.cli("skills").stdout
    assert "skills/notes/SKILL.md: There is no front matter" in listed and "\x1b" not in listed
    assert [row["name"] for row in json.loads(harness.cli("skills", "--query", "brewing", "--json").stdout)] == ["tea"]
    assert harness.cli("skills", "validate", "skills/tea").returncode == 0
    checked = harness.cli("skills", "validate")
    assert checked.returncode == 1 and "1 valid, 1 not" in checked.stdout
    missing = harness.cli("skills", "--skills", "nowhere")
    assert missing.returncode == 2 and "no folder" in missing.stderr


def test_watch_shows_changes_live(harness):
    process, folder = harness.start("skills", "--watch", "--json"), harness.workspace / "skills/tea"
    guard = threading.Timer(120, process.kill)
    guard.daemon = True
    guard.start()
    assert any("Watching" in line for line in process.stderr)
    changes = (row["change"] for row in map(json.loads, process.stdout) if row["name"] == "tea")
    for expected, change in {
        "added": lambda: put(folder),
        "changed": lambda: put(folder, body="Use milk."),
        "broken": lambda: put(folder, ""),
        "mended": lambda: put(folder),
        "removed": lambda: shutil.rmtree(folder),
    }.items():
        change()
        assert next(changes) == expected
    guard.cancel()
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
