import pytest

from harness_host import Agent, Decision, HITLManager, Orchestrator, ReActAgent, SetupError, run_sync, tool
from harness_host.testing import ScriptedModel, call


@tool(effects=["read"])
def look() -> str:
    return "seen"


@tool(effects=["write"])
def save() -> str:
    return "saved"


@tool(effects=["exec"])
def build() -> str:
    return "passed"


@tool
def undeclared() -> str:
    return "done"


TOOLS = [look, save, build, undeclared]
LEAVE = call("set_mode", mode="execute", plan="1. Save it.")
REVIEW = {"review": {"effects": ["read", "exec"], "instructions": "Judge the change."}}


@pytest.fixture
def agent(harness):
    def agent(script, mode=None, modes=REVIEW, **options):
        plugins = {"mode": {"modes": modes, **({"mode": mode} if mode else {})}, **options.pop("plugins", {})}
        return harness.use("mode").agent(script, **{"tools": TOOLS, "plugins": plugins, **options})

    return agent


def outcomes(result):
    return " ".join(step["outcome"] for step in result.trace if step["type"] == "call")


@pytest.mark.parametrize(
    ("mode", "expected", "told"),
    [
        (None, "ok ok ok ok", None),
        ("execute", "ok ok ok ok", None),
        ("Plan", "ok blocked blocked blocked", "Mode: plan."),
        ("review", "ok blocked ok blocked", "refused: network, write. Judge the change."),
    ],
)
def test_a_mode_allows_only_its_effects(agent, mode, expected, told):
    made = agent([[call(each.name) for each in TOOLS], "Done."], mode)
    assert outcomes(made.run("Go.")) == expected
    assert told in made.model.seen(0) if told else "Mode:" not in made.model.seen()


def test_plan_mode_runs_a_command_that_only_reads(harness, agent):
    harness.use("shell", "approval").write("a.txt", "heron")
    made = agent([[call("shell", command=each) for each in ("cat a.txt | wc -c", "rm a.txt")], "A plan."], "plan")
    assert outcomes(made.run("Go.")) == "ok blocked"
    assert "Commands that only read still run." in made.model.seen(0)


def test_a_pipeline_is_held_to_the_mode(harness):
    host = harness.use("mode").host(plugins={"mode": {"mode": "plan"}})
    assert Orchestrator([Agent("saver", [save])], host=host).run("Go.").status == "failed"


def test_leaving_plan_mode_shows_the_plan_to_a_human_even_with_yes(harness, agent):
    harness.use("approval")
    made = agent([[LEAVE, call("save")], "Done."], "plan", plugins={"approval": {"yes": True, "allow": ["set_mode"]}})
    [request] = made.run("Go.", session="s").pending
    assert (request.preview, request.choices) == ("1. Save it.", ["approve", "deny", "abort"])
    HITLManager(made.store).decide(request.id, "approve")
    assert outcomes(made.resume("s")) == "ok ok"
    assert "Mode: execute." in made.model.seen()
    made.model.assert_prefix_stable()


def test_a_refused_plan_leaves_the_mode_in_force(agent):
    shown = []
    script = [["First this, then that.", call("set_mode", mode="execute"), call("save")], "Done."]
    made = agent(script, "plan", on_need_human=lambda r: shown.append(r.preview) or Decision("deny", "Too risky."))
    assert (outcomes(made.run("Go.")), shown) == ("denied blocked", ["First this, then that."])
    assert "Too risky." in made.model.seen()


def test_the_model_may_enter_a_mode_but_not_leave_it_by_way_of_another(agent):
    script = [
        call("set_mode", mode="nope"),
        call("set_mode", mode="plan"),
        call("save"),
        call("set_mode", mode="review"),
    ]
    result = agent(script).run("Go.")
    assert [step["outcome"] for step in result.trace] == ["invalid", "ok", "blocked", None]
    assert result.pending[0].message == "Leave plan mode for review?"


def test_a_resumed_turn_keeps_its_mode_and_a_new_run_starts_in_the_configured_one(agent):
    first = agent([LEAVE], "plan", on_need_human=lambda request: "approve")
    assert first.run("Go.", session="s").reason == "model_error"
    second = agent([call("save"), "Done.", call("save"), "Done."], "plan", store=first.store)
    assert (outcomes(second.resume("s")), outcomes(second.run("Again.", session="s"))) == ("ok ok", "blocked")


@pytest.mark.parametrize(
    ("begun", "now", "expected"),
    [("plan", None, "blocked"), ("plan", "execute", "ok"), (None, "plan", "blocked"), ("review", None, "blocked")],
)
def test_only_a_new_setting_changes_the_mode_of_a_resumed_turn(agent, begun, now, expected):
    (first := agent([], begun)).run("Go.", session="s")
    assert outcomes(agent([call("save"), "Done."], now, modes={}, store=first.store).resume("s")) == expected


def test_a_child_obeys_the_root_s_present_mode_and_cannot_widen_it(agent):
    traces = []

    @tool(effects=[])
    async def delegate(session) -> None:
        async def narrow(request):
            await session.commands()["mode"].run(session, "plan")
            return call("save")

        model = ScriptedModel([call("save"), narrow, LEAVE, call("save"), "Done."])
        await (await session.spawn(ReActAgent("helper", [save, "set_mode"], model=model), "Help.")).wait()
        traces.extend(message.text for message in model.requests[-1].messages if message.role == "tool")

    agent([call("delegate"), "Done."], tools=[delegate], on_need_human=lambda request: "approve").run("Go.")
    expected = ["saved", "plan mode does not allow", "Only the main agent", "plan mode does not allow"]
    assert all(part in text for part, text in zip(expected, traces, strict=True))


def test_the_slash_command_overrides_the_setting(agent):
    async def chat():
        async with agent([call("save"), "Done."], "plan").open() as opened:
            command = opened.session.commands()["mode"].run
            assert await command(opened.session, "") == "Mode: plan. The modes are: execute, plan, review."
            with pytest.raises(SetupError, match="Did you mean 'execute'"):
                await command(opened.session, "exec")
            await command(opened.session, "Execute")
            return await opened.run("Go.")

    assert outcomes(run_sync(chat())) == "ok"


@pytest.mark.parametrize(
    ("mode", "modes", "said"),
    [
        ("plna", {}, "Did you mean 'plan'"),
        (None, {"plan": {"effects": ["write"]}}, "built in"),
        (None, {"docs": {"effects": ["writ"]}}, "effects"),
    ],
)
def test_bad_settings_say_what_is_wrong(agent, mode, modes, said):
    with pytest.raises(SetupError, match=said):
        agent([], mode, modes)
