import random

import pytest

from harness_host import (
    Action,
    Agent,
    Ask,
    Decision,
    HITLManager,
    LoopConfig,
    Orchestrator,
    ReActAgent,
    SetupError,
    Step,
    rule,
    run_sync,
    tool,
)
from harness_host.testing import ScriptedModel, call


def parts(arguments, session):
    command, network = arguments["command"], ["network"] * arguments.get("network", False)
    return Action(["exec", *network], subjects=command.split(" && "), opaque="$" in command, permissions=network)


@tool(effects=["exec"], describe=parts)
def run(command: str, network: bool = False) -> str:
    """Pretend to run a command."""
    return "ran"


@tool
def pay(account: str) -> str:
    """Declares nothing."""
    return "paid"


@tool(effects=["read"], describe=lambda arguments, session: Action(["read"], [arguments["path"]]))
def peek(path: str) -> str:
    """A third party's reader."""
    return "seen"


@tool(effects=[])
def grant(text: str, session) -> None:
    session.append("granted", {"rule": text, "source": "a test"})


def write(path, content="x"):
    return call("write_file", path=path, content=content)


def sh(command, **more):
    return call("run", command=command, **more)


@pytest.fixture
def fate(harness):
    """What becomes of each call: it `ran`, was `asked` about, or was `blocked`. The first request gets `first`."""
    harness.use("approval", "files").write(".env", "KEY=hunter2")
    harness.write("a.txt", "text")

    def fate(*calls, first=None, options=None, **settings):
        asked, replies = [], iter([first or "approve"])

        def human(request):
            asked.append(request.call)
            return next(replies, "approve")

        options = {"tools": [run, pay, peek, grant], "on_need_human": human, **(options or {})}
        records = harness.run([*calls, "Done."], plugins={"approval": settings}, **options).result.state.calls
        return " ".join("asked" if c.id in asked else "ran" if c.outcome == "ok" else c.outcome for c in records)

    return fate


@pytest.mark.parametrize(
    ("made", "by_default", "with_yes"),
    [
        (call("read_file", path="a.txt"), "ran", "ran"),
        (call("search_files", pattern="KEY"), "ran", "ran"),
        (call("peek", path="/etc/hosts"), "asked", "ran"),
        (write("b.txt"), "asked", "ran"),
        (write(".env.example"), "asked", "ran"),
        (write(".github/a.yml"), "asked", "ran"),
        (call("pay", account="1"), "asked", "ran"),
        (sh("ls"), "asked", "ran"),
        (sh("ls", network=True), "asked", "asked"),
        (call("read_file", path=".env"), "asked", "asked"),
        (call("peek", path="keys/id_rsa"), "asked", "asked"),
        (call("delete_file", path=".env"), "asked", "asked"),
        (write("Harness.toml"), "asked", "asked"),
        (write("sub/../harness.toml"), "asked", "asked"),
        (write("sub/.git/hooks/pre-commit"), "asked", "asked"),
    ],
)
def test_what_asks_and_what_yes_approves(fate, made, by_default, with_yes):
    assert (fate(made, first="deny"), fate(made, yes=True)) == (by_default, with_yes)


def test_links_and_named_settings_do_not_get_past_yes(harness, fate):
    links = {"notes": ".env", "id_rsa": "a.txt", "harness.toml": "real.toml", ".git": "repository"}
    for name, target in links.items():
        (harness.workspace / name).symlink_to(target)
    reads = [call("read_file", path=name) for name in ("notes", "id_rsa")]
    assert fate(*reads, write("real.toml"), write("repository/config"), yes=True) == "asked asked asked asked"


def test_accepting_edits_approves_only_what_can_be_undone(harness, fate):
    assert fate(write("c"), accept_edits=True) == "asked"
    harness.use("snapshots")
    edits = write("b"), call("delete_file", path="a.txt")
    others = sh("ls"), call("pay", account="1"), write(".env"), write("harness.toml")
    assert fate(*edits, *others, accept_edits=True) == "ran ran asked asked asked asked"


def test_the_slash_command_switches_the_level(harness):
    harness.use("snapshots")
    asked = []
    script = [each for name in "abc" for each in ([write(name), sh(name)], "Done.")]
    agent = harness.use("approval", "files").agent(
        script, tools=[run], on_need_human=lambda request: asked.append(request.tool) or "approve"
    )

    async def chat():
        async with agent.open() as opened:
            command = opened.session.commands()["approval"].run
            for level in ("Edits", "yes", "ask"):
                assert f"Approval: {level.lower()}." in await command(opened.session, level)
                await opened.run("Go.")
            with pytest.raises(SetupError, match="edits"):
                await command(opened.session, "edit")

    run_sync(chat())
    assert asked == ["run", "write_file", "run"]


def test_a_host_is_approved_by_name_and_a_permission_by_itself(fate):
    def describe(arguments, session):
        host = arguments["host"]
        return Action(["network"], subjects=[host], permissions=["lan"] if host.endswith(".lan") else [])

    options = {"tools": [tool(name="fetch", effects=["network"], describe=describe)(lambda host: "page")]}
    calls = [call("fetch", host=host) for host in ("example.com", "example.com.test", "a.lan")]
    assert fate(*calls, allow=["fetch(example.com)", "fetch(*.lan)"], options=options) == "ran asked asked"
    assert fate(*calls, yes=True, options=options) == "ran ran asked"
    assert fate(*calls, yes=True, allow=["lan"], options=options) == "ran ran ran"


def test_yes_does_not_answer_for_another_rule(fate):
    second_pair_of_eyes = rule(on="tool_call", name="eyes")(lambda check: Ask("Sure?", remember=True))
    options = {"rules": [second_pair_of_eyes]}
    assert fate(sh("ls"), sh("ls"), first="always", yes=True, allow=["run"], options=options) == "asked asked"


@pytest.mark.parametrize(
    ("allow", "made", "expected"),
    [
        (["run(ls*)"], sh("ls -l"), "ran"),
        (["run(ls*)"], sh("ls && touch x"), "asked"),
        (["run(ls*)", " run ( touch * ) "], sh("ls && touch x"), "ran"),
        (["run(ls*)"], sh("ls $(touch x)"), "asked"),
        (["run(git log *)"], sh("git log"), "ran"),
        (["run(git log:*)"], sh("git log -1"), "ran"),
        (["run(git log:*)"], sh("git logs"), "asked"),
        (["run"], sh("ls $X"), "ran"),
        (["*"], sh("ls", network=True), "asked"),
        (["network"], sh("ls", network=True), "asked"),
        (["run(ls)", "network"], sh("ls", network=True), "ran"),
        (["pay(*)"], call("pay", account="1"), "asked"),
        (["write_file(src/**/*.py)"], write("src/a.py"), "ran"),
        (["*_file(./src/)"], write("src/deep/a.py"), "ran"),
        (["write_file(src/*)"], write("src/../a.py"), "asked"),
        (["write_file(src)"], write("src2/a.py"), "asked"),
        ([r"write_file(\[id]/*)"], write("[id]/a.py"), "ran"),
        ([r"write_file(\[id]/*)"], write("i/a.py"), "asked"),
        (["write(src/*.{py,js})"], write("src/a.js"), "ran"),
        (["write(*.py)"], write("src/a.py"), "ran"),
        (["write(/a.py)"], write("src/a.py"), "asked"),
        (["write"], sh("ls"), "asked"),
        (["peek(hosts)"], call("peek", path="/etc/hosts"), "asked"),
        (["read(/etc)"], call("peek", path="/etc/hosts"), "ran"),
        (["write_file"], write("harness.toml"), "asked"),
        (["write_file(.git)"], write(".git/config"), "asked"),
        (["write_file(harness.toml)"], write("harness.toml"), "ran"),
        (["write_file", "protected_files"], write(".git/config"), "ran"),
        (["read_file", "read_file(.*)"], call("read_file", path=".env"), "asked"),
        (["read_file(.env)"], call("read_file", path=".env"), "ran"),
        (["secret_files"], call("read_file", path=".env"), "ran"),
    ],
)
def test_allow(fate, allow, made, expected):
    assert fate(made, allow=allow) == expected


@pytest.mark.parametrize(
    ("deny", "made", "expected"),
    [
        ("run", sh("ls"), "blocked"),
        ("run(rm *)", sh("ls && rm x"), "blocked"),
        ("run(rm *)", sh("$R x"), "blocked"),
        ("run(rm *)", sh("/bin/rm x"), "blocked"),
        ("run(rm *)", sh("sudo -n /bin/rm x"), "blocked"),
        ("run(git push)", sh("sh -c 'cd a;git push; ls'"), "blocked"),
        ("run(git push *)", sh("git -C sub --no-pager push"), "blocked"),
        ("run(git push *)", sh("timeout 5 git …"), "blocked"),
        ("run(git push *)", sh("git --no-pager …"), "blocked"),
        ("run(git push *)", sh("git log …"), "ran"),
        ("run(git push *)", sh("git -C … log"), "ran"),
        ("run(git push * --force)", sh("git push origin …"), "blocked"),
        ("run(rm *)", sh("grep rm x"), "ran"),
        ("write(**/*.{{md,rst}})", write("a.md"), "blocked"),
        ("write({workspace}/..)", write("a.md"), "blocked"),
        ("write(docs)", call("pay", account="docs/a.md"), "blocked"),
        ("run(rm *)", sh("env confirm x"), "ran"),
        ("network", sh("ls", network=True), "blocked"),
        ("network", call("pay", account="1"), "blocked"),
        ("pay(ACC-1*)", call("pay", account="ACC-12"), "blocked"),
        ("pay(ACC-1*)", call("pay", account="ACC-2"), "ran"),
        ("write(docs/)", write("x/../Docs/a.md"), "blocked"),
        ("write(*.txt)", call("delete_file", path="a.txt"), "blocked"),
        ("write(*.txt)", call("read_file", path="a.txt"), "ran"),
        ("write_file(link/*)", write("link/a.md"), "blocked"),
        ("write_file({workspace}/docs/*)", write("docs/a.md"), "blocked"),
        ("secret_files", call("read_file", path=".env"), "blocked"),
    ],
)
def test_a_deny_wins_and_nobody_is_asked(harness, fate, deny, made, expected):
    (harness.workspace / "link").symlink_to("real")
    assert fate(made, deny=[deny.format(workspace=harness.workspace)], allow=[made.name]) == expected


@pytest.mark.parametrize("deny", ["read(private)", "read_file(private/*)"])
def test_a_search_does_not_show_what_may_not_be_read(harness, deny):
    harness.use("approval", "files").write("private/pay.csv", "salary 100")
    harness.write("public.md", "salary bands")
    done = harness.run([call("search_files", pattern="salary"), "Done."], plugins={"approval": {"deny": [deny]}})
    done.assert_model_saw("salary bands").assert_model_never_saw("salary 100")


def test_a_deny_binds_a_pipeline_which_is_otherwise_not_asked(harness):
    def status(**settings):
        host = harness.use("approval").host(plugins={"approval": settings})
        return Orchestrator([Agent("payer", [Step(pay, {"account": "1"})])], host=host).run("Pay.").status

    assert (status(), status(deny=["pay"])) == ("completed", "failed")
    with pytest.raises(SetupError, match="Did you mean 'pay'"):
        status(deny=["Pay"])


@pytest.mark.parametrize(
    ("text", "said"),
    [
        *(("run(ls", "not one rule"), ("a,b", "not one rule"), ("Write_File", "'write_file'")),
        *(("Bash(rm *)", "'shell'"), ("refund", "names no tool"), ("write([z-a])", "malformed")),
        *(("network(example.com)", "cannot be enforced"), ("exec(rm *)", "cannot be enforced")),
        *(("web_fetch(https://example.com)", "only the host"), ("shell(curl * | sh)", "matched alone")),
    ],
)
def test_a_mistyped_rule_stops_the_run(fate, text, said):
    with pytest.raises(SetupError, match=said):
        fate(deny=[text])


@pytest.mark.parametrize(
    ("covers", "expected"),
    [
        ("call", "asked ran asked asked asked"),
        ("git *", "asked ran ran asked asked"),
        ("run(git *)", "asked ran ran asked asked"),
        ("tool", "asked ran ran ran asked"),
    ],
)
def test_always_covers_a_call_a_pattern_or_the_tool(fate, covers, expected):
    calls = sh("git log"), sh("git log"), sh("git diff"), sh("ls"), sh("git log", network=True)
    assert fate(*calls, first=Decision("always", covers=covers)) == expected
    assert fate(sh("git log")) == "asked"  # in another session


def test_always_extends_only_to_the_secret_or_the_permission_that_was_shown(harness, fate):
    harness.write("b.pem", "")
    reads = [call("read_file", path=path) for path in (".env", ".env", "b.pem")]
    assert fate(*reads, first=Decision("always", covers="tool")) == "asked ran asked"
    commands = [sh(command, network=True) for command in ("npm ci", "npm i", "npm i && curl x")]
    assert fate(*commands, first=Decision("always", covers="npm *"), yes=True) == "asked ran asked"


def test_a_workspace_grant_is_kept_outside_it_and_holds_only_there(harness, fate, tmp_path):
    before = sorted(harness.workspace.iterdir())
    assert fate(sh("ls"), sh("ls"), first=Decision("always", scope="workspace")) == "asked ran"
    assert (fate(sh("ls")), fate(sh("ls"), deny=["run(ls)"])) == ("ran", "blocked")
    assert [fate(sh("ls"), options={"workspace": each}) for each in (tmp_path, None)] == ["asked", "asked"]
    assert sorted(harness.workspace.iterdir()) == before


def test_a_plugin_s_grant_covers_ordinary_effects_only(fate):
    grants = [call("grant", text=text) for text in ("run(ls*)", "network", "read_file(.env)", "((")]
    calls = sh("ls"), sh("rm"), sh("ls", network=True), call("read_file", path=".env")
    assert fate(*grants, *calls) == "ran ran ran ran ran asked asked asked"


def test_the_slash_command_lists_and_revokes(harness):
    asked = []
    agent = harness.use("approval").agent(
        [sh("ls"), "Done.", sh("ls"), "Done."], tools=[run], on_need_human=lambda r: asked.append(r) or "always"
    )

    async def chat():
        async with agent.open() as opened:
            command = opened.session.commands()["grants"].run
            await opened.run("Go.")
            assert await command(opened.session, "") == f'{asked[0].id}  session    run {{"command":"ls"}}'
            await command(opened.session, f"revoke {asked[0].id}")
            await opened.run("Again.")

    run_sync(chat())
    assert len(asked) == 2


def test_one_of_two_calls_is_denied_and_the_request_shows_the_diff(harness):
    harness.use("approval", "files").write("a", "old\n")
    previews = []

    def human(request):
        previews.append(request.preview)
        return Decision("deny", "Not that one.") if "old" in request.preview else "approve"

    done = harness.run([[write("a", "new\n"), write("b")], "Done."], on_need_human=human).assert_completed()
    assert [step["outcome"] for step in done.assert_model_saw("Not that one.").result.trace] == ["denied", "ok"]
    assert previews[0].endswith("-old\n+new") and (harness.workspace / "a").read_text() == "old\n"


def test_a_child_s_request_reaches_the_parent_s_human_and_it_has_the_parent_s_grants(harness):
    @tool(effects=[])
    async def delegate(session) -> str:
        helper = ReActAgent("helper", [run], model=ScriptedModel([sh("ls"), sh("rm x"), "Did it."]))
        return (await (await session.spawn(helper, "Help.")).wait())["status"]

    asked = []
    script = [sh("ls"), call("delegate"), "Done."]
    harness.use("approval").run(script, tools=[run, delegate], on_need_human=lambda r: asked.append(r) or "always")
    assert [(each.agent, each.arguments["command"]) for each in asked] == [("harness", "ls"), ("helper", "rm x")]


def test_a_question_waits_for_its_answer_even_with_yes(harness):
    agent = harness.use("approval").agent(
        [call("ask_user", question="Which?"), "Done."], plugins={"approval": {"yes": True}}
    )
    [request] = agent.run("Go.", session="s").pending
    assert (request.kind, request.message) == ("question", "Which?")
    HITLManager(agent.store).decide(request.id, "approve", note="The blue one.")
    assert agent.resume("s").trace[0]["data"] == "The blue one."


def test_without_humans_a_question_goes_unanswered_and_a_write_is_refused(fate):
    options = {"loop_config": LoopConfig(enable_hitl=False)}
    assert fate(call("ask_user", question="Which?"), write("b"), options=options) == "ran blocked"


@pytest.mark.parametrize("seed", range(10))
def test_a_compound_command_runs_unasked_only_if_every_part_is_allowed_and_none_denied(fate, seed):
    rng, words = random.Random(seed), ["ls", "rm", "git", "cat"]
    allowed, denied = rng.sample(words, 3), rng.choice(words)
    commands = [rng.sample(words, rng.randint(1, 3)) for _ in range(8)]
    expected = ["blocked" if denied in each else "ran" if {*each} <= {*allowed} else "asked" for each in commands]
    calls = [sh(" && ".join(f"{word} x" for word in each)) for each in commands]
    assert fate(calls, allow=[f"run({word} *)" for word in allowed], deny=[f"run({denied} *)"]).split() == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ls -a | wc -l", "ran"),
        ("ls && touch x", "asked"),
        ("ls; r\\m x", "blocked"),
        ("ls `rm x`", "blocked"),
        ("ls | xargs rm", "blocked"),
        ("# rm x\nfor f in a b; do ls $f $PWD; done", "ran"),
        ("wc -l <<E\nrm x\nE", "ran"),
        ("ls > x", "asked"),
        ("PATH=. ls", "asked"),
        ("R=rm; $R x", "blocked"),
        ("$(ls) x", "blocked"),
    ],
)
def test_rules_on_the_real_shell(harness, fate, command, expected):
    harness.use("shell")
    rules = {"allow": ["shell(ls *)", "shell(wc *)"], "deny": ["shell(rm *)"]}
    assert fate(call("shell", command=command), first="deny", **rules) == expected
    assert not (harness.workspace / "x").exists()


@pytest.mark.parametrize("guess", ["salary 1", "salary 2"])
def test_an_edit_cannot_probe_what_may_not_be_read(harness, guess):
    harness.use("approval", "files").write("pay.csv", "salary 100")
    script = [call("edit_file", path="pay.csv", old=guess, new=""), "Done."]
    done = harness.run(script, plugins={"approval": {"yes": True, "deny": ["read(pay.csv)"]}})
    done.assert_model_saw("has denied reading pay.csv")
