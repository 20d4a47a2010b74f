import json
import tomllib

import pytest

from harness_host import Agent, Fail, Orchestrator, rule, tool
from harness_host.testing import call

NO_PRODUCTION = "[.no_production]\ntools = ['deploy']\nforbid = 'production'\nmessage = 'Stay on staging.'\n"


@pytest.fixture
def deployed(harness):
    """Two stored sessions, and the calls that really ran."""
    ran = []

    @tool(effects=["network"])
    def deploy(to: str):
        ran.append(to)
        return {"errors": len(ran)}

    options = {"tools": [deploy], "store": harness.home / "journal.db"}
    harness.run([call("deploy", to="staging"), "Done."], session="careful", **options).assert_completed()
    script = [call("deploy", to="staging"), call("deploy", to="production"), "All done."]
    harness.run(script, "Ship it.", session="bold", **options).assert_completed()
    return ran


def objections(ended):
    return [(o["session"], o["step"], o["rule"], o["status"]) for o in json.loads(ended.stdout)["objections"]]


def test_a_new_rule_names_the_step_that_it_would_have_stopped(kit, deployed):
    ended = kit(NO_PRODUCTION, "backtest")
    assert ended.stdout == (
        'bold, turn 1, step 2: no_production would have blocked: deploy {"to":"production"}\n    Stay on staging.\n'
    )
    assert ended.returncode == 1 and "2 sessions replayed" in ended.stderr
    assert kit(NO_PRODUCTION, "backtest", "careful").returncode == 0


def test_tasks_results_answers_and_limits_are_replayed(kit, deployed):
    tables = """
        [loop]
        max_steps = 2
        [.polite]
        on = 'task'
        require = '(?i)please'
        [.few_errors]
        on = 'tool_result'
        schema = { properties = { errors = { maximum = 2 } } }
        [.modest]
        forbid = 'All'
        level = 'warn'
    """
    assert objections(kit(tables, "backtest", "--last", "1", "--json")) == [
        ("bold", 0, "polite", "fail"),
        ("bold", 2, "few_errors", "fail"),
        ("bold", 3, "max_steps", "stop"),
        ("bold", 3, "modest", "warn"),
    ]


def test_installed_conditions_and_what_cannot_be_replayed(kit, deployed, install):
    install(
        "pack",
        """
        @termination
        def two_calls(state):
            return Stop("enough") if len(state.calls) >= 2 else None

        @termination
        def warns_first(state):
            return Stop("slow", warning="Hurry.") if state.steps >= 2 else None

        @hookimpl
        def harness_termination_conditions():
            return [warns_first, two_calls]

        @hookimpl
        def harness_verifier_rules():
            return [
                rule(on="answer", name="alive", live=True)(lambda check: Fail("Asked.")),
                rule(on="file", name="of_files")(lambda check: Fail("Asked.")),
                rule(on="tool_call", name="of_subjects")(lambda check: not check.action.subjects),
                rule(on="tool_call", name="offline")(lambda check: "network" not in check.action.effects),
            ]
        """,
    )
    ended = kit("", "backtest", "bold", "--json")
    assert [each[1:3] for each in objections(ended)] == [(1, "offline"), (2, "offline"), (3, "two_calls")]
    assert [each["rule"] for each in json.loads(ended.stdout)["not_replayable"]] == ["alive", "of_files"]
    said = kit("[.mine]\nfiles = ['*.md']\nforbid = 'x'", "backtest", "bold").stdout
    assert "replayable: mine (it needs the workspace's files" in said and "alive" not in said and "--json names" in said
    assert "replayable: alive (" in kit("", "backtest", "--rule", "alive").stdout


def test_what_the_run_heard_then_is_no_news(harness, kit):
    @rule(on="answer")
    def brief(check):
        return Fail("Shorter.") if "very" in check.value else None

    harness.run(["very long", "short"], verifier=[brief], store=harness.home / "journal.db").assert_completed()
    ended = kit("[.brief]\nforbid = 'very'", "backtest")
    assert ended.returncode == 0 and "(as it did then)" in ended.stdout


def test_only_the_last_agent_s_answer_is_judged(harness, kit):
    agents = [Agent(word, [tool(effects=[], name=word)(lambda word=word: word)]) for word in ("draft", "final")]
    flow = Orchestrator(agents, host=harness.host(), store=harness.home / "journal.db")
    assert flow.run("Write.", session="flow").success
    flow.store.close()
    ended = kit("[.nothing]\nforbid = 'draft|final'", "backtest", "--json")
    assert objections(ended) == [("flow", 2, "nothing", "fail")]


def test_nothing_to_replay(kit):
    assert kit(NO_PRODUCTION, "backtest").returncode == 5
    unknown = kit(NO_PRODUCTION, "backtest", "nope")
    assert unknown.returncode == 2 and "no session 'nope'" in unknown.stderr


def test_what_shadow_mode_let_through_is_news_once_it_is_enforced(harness, kit, deployed):
    warned = rule(on="answer", name="brief")(lambda check: Fail("Shorter."))
    settings = {"rules": {"brief": {"level": "warn"}}}
    harness.run(["very long"], verifier=[warned], settings=settings, session="s", store=harness.home / "journal.db")
    ended = kit("[.brief]\nforbid = 'very'", "backtest", "s")
    assert ended.returncode == 1 and "as it did then" not in ended.stdout


def test_a_user_s_limit_is_replayed_across_sessions(kit, deployed):
    ended = kit("[.few]\ntools = ['deploy']\nlimit = { count = 2, per = 'user' }", "backtest", "--json")
    assert objections(ended) == [("bold", 2, "few", "fail")]


def test_rules_counts_each_verdict(harness, kit):
    tables = """
        [.large]
        tools = ['pay']
        when = 'args.n > 1'
        level = 'ask'
        [.odd]
        tools = ['pay']
        forbid = '3'
        level = 'warn'
        [.brief]
        forbid = 'very'
        level = 'ask'
        [.unused]
        forbid = 'x'
        enabled = false
    """
    harness.use("kit").configure(**tomllib.loads(tables.replace("[.", "[plugins.kit.rules.")))
    harness.run(
        [*(call("pay", n=n) for n in (1, 2, 3)), "very long"],
        tools=[tool(effects=[], name="pay")(lambda n: n)],
        on_need_human=lambda request: (request.arguments or {}).get("n") != 2,
        store=harness.home / "journal.db",
    ).assert_completed()
    keys = ("rule", "level", "passed", "failed", "warned", "overruled")
    assert [
        [row[key] for key in keys] for row in json.loads(kit(tables, "rules", "--since", "7d", "--json").stdout)
    ] == [
        ["brief", "ask", 0, 0, 0, 1],
        ["large", "ask", 1, 1, 0, 1],
        ["odd", "warn", 2, 0, 1, 0],
        ["unused", "off", 0, 0, 0, 0],
    ]
    assert not any(row["passed"] for row in json.loads(kit(tables, "rules", "--since", "0.001s", "--json").stdout))
