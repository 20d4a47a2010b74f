import asyncio
import time

import pytest

from harness_host import (
    Agent,
    Fail,
    Failure,
    HITLManager,
    LoopConfig,
    Pass,
    Rule,
    RuleEngine,
    SetupError,
    Unchecked,
    Warn,
    hookimpl,
    rule,
)
from harness_host.testing import call


@rule(on="answer")
def names_account(check):
    if "ACC-" not in check.value:
        return Fail("Say which account.")
    return None


@rule(on="tool_result", tools=["look"])
def positive(check):
    return None if check.value > 0 else Fail("It must be positive.")


def test_a_failed_answer_goes_back_and_is_corrected(harness):
    run = harness.run(["It is 5.", "ACC-1 has 5."], rules=[names_account]).assert_completed()
    run.assert_model_saw("Say which account.").assert_verdict("names_account", "fail")
    assert run.result.answer == "ACC-1 has 5."
    assert [finding.resolved for finding in run.result.verification if finding.failed] == [True]


@pytest.mark.parametrize("corrections", [0, 1, 3])
def test_max_corrections(harness, corrections):
    run = harness.run(["No."] * 9, rules=[names_account], loop_config=LoopConfig(max_corrections=corrections))
    run.assert_status("failed", "verification_failed")
    assert len(run.model.requests) == corrections + 1
    assert (run.result.answer, run.result.success, run.result.exit_code) == (None, False, 1)
    assert "Say which account." in run.result.error


def test_a_failed_result_bars_completion_until_it_is_put_right(harness, ledger):
    script = [call("look"), "Done.", call("look", text="again"), "Really done."]
    run = harness.run(script, tools=[ledger.reader("look", -1, 1)], rules=[positive]).assert_completed()
    assert run.result.answer == "Really done."
    run = harness.run([call("look"), *["Done."] * 9], tools=[ledger.reader("look", -1)], rules=[positive])
    run.assert_status("failed", "verification_failed")


def test_a_pass_on_another_subject_puts_nothing_right(harness, ledger):
    @rule(on="tool_result")
    def sound(check):
        subject = check.arguments["text"]
        return Fail("Broken.", subject=subject) if subject == "a" else Pass(subject=subject)

    script = [call("look", text="a"), call("look", text="b"), *["Done."] * 9]
    harness.run(script, tools=[ledger.reader("look")], rules=[sound]).assert_status("failed", "verification_failed")


def test_a_refused_call_never_runs_and_the_run_can_go_on(harness, ledger):
    never = rule(on="tool_call", name="never")(lambda check: Fail("Not on Sundays."))
    run = harness.run([call("send"), "I could not."], tools=[ledger.tool("send")], rules=[never])
    run.assert_completed().assert_model_saw("Not on Sundays.")
    assert ledger.runs == []


def test_a_slow_rule_on_the_task_fails_before_anything_runs(harness, ledger):
    @rule(on="task")
    def slow(check):
        time.sleep(0.1)
        return Fail("Off topic.")

    run = harness.run([call("send"), "Done."], tools=[ledger.tool("send")], rules=[slow])
    run.assert_status("failed", "verification_failed")
    assert ledger.runs == run.model.requests == []


async def never_returns(check):
    await asyncio.Event().wait()


@pytest.mark.parametrize("on", ["task", "tool_call", "tool_result", "answer"])
@pytest.mark.parametrize(
    "check", [lambda c: 1 / 0, lambda c: "looks wrong", never_returns, lambda c: exit(0)], ids=range(4)
)
def test_a_rule_that_breaks_never_looks_like_success(harness, ledger, on, check):
    broken = rule(on=on, name="broken", timeout=0.2)(check)
    run = harness.run([call("look"), "Done.", "Done."], tools=[ledger.reader("look")], rules=[broken])
    run.assert_status("failed", "verification_failed").assert_verdict("broken", "error")


def test_warnings_and_unchecked_are_shown_and_do_not_block(harness):
    @rule(on="answer")
    def unsure(check):
        yield Warn("Rather long.")
        yield Unchecked("No totals.")

    run = harness.run(["Done."], rules=[unsure]).assert_completed()
    assert [each["status"] for each in run.result.to_dict()["verification"]] == ["warn", "unchecked"]


def test_the_class_form_adds_to_the_installed_rules(harness, orchestrate, ledger):
    class Small(Rule):
        name, on, tools = "small", "tool_result", ["look"]

        def check(self, check):
            return None if check.value < 10 else Fail("Too big.")

    class Pack:
        @hookimpl
        def harness_verifier_rules(self):
            return [positive]

    harness.use(pack=Pack())
    engine = RuleEngine()
    engine.register(Small())
    results = [orchestrate(Agent("a", [ledger.reader("look", n)]), verifier=engine).run("Go.") for n in (-1, 5, 50)]
    assert [result.success for result in results] == [False, True, False]


@pytest.mark.parametrize(
    ("table", "status"),
    [({"enabled": False}, None), ({"level": "warn"}, "warn"), ({"tools": ["other"]}, None), ({}, "fail")],
)
def test_settings_switch_off_downgrade_or_scope_a_rule(harness, ledger, table, status):
    harness.configure(rules={"positive": table})
    run = harness.run([call("look"), *["Done."] * 5], tools=[ledger.reader("look", -1)], rules=[positive])
    assert next((f.status for f in run.result.verification if f.rule == "positive"), None) == status
    assert run.result.success == (status != "fail")


def test_a_table_for_a_misspelt_rule_is_refused(harness):
    with pytest.raises(SetupError, match="Did you mean 'positive'"):
        harness.configure(rules={"postive": {"enabled": False}}).run(["Done."], rules=[positive])


def test_a_rule_that_could_never_apply_is_refused():
    with pytest.raises(SetupError, match="Did you mean 'answer'"):
        rule(on="answers")(lambda check: None)


def test_a_written_file_is_checked_again_with_the_answer(harness):
    @rule(on="file", files=["*.txt"])
    def no_todo(check):
        return Fail("It has a TODO.") if "TODO" in check.value else None

    def spoil(request):
        harness.write("a.txt", "TODO")
        return "Done."

    script = [call("write_file", path="a.txt", content="fine"), spoil, *["Done."] * 5]
    harness.use("files").run(script, rules=[no_todo]).assert_status("failed", "verification_failed")


def test_another_tool_in_a_rules_scope_puts_nothing_right(harness, ledger):
    scoped = rule(name="positive", tools=["assets", "staff"])(positive.check)
    tools = [ledger.reader("assets", -1), ledger.reader("staff", 3)]
    run = harness.run([call("assets"), call("staff"), *["Done."] * 5], tools=tools, rules=[scoped])
    run.assert_status("failed", "verification_failed").assert_model_saw("assets has yet to pass positive")


@pytest.mark.parametrize(("cut", "steps"), [([Failure(status=401)] * 2, 100), ([call("look")] * 2, 3)])
def test_a_message_to_an_unfinished_turn_does_not_wipe_its_failures(harness, ledger, cut, steps):
    script = [call("look"), *cut, "Done.", call("look", text="again"), "Really done."]
    look = ledger.reader("look", lambda text: 1 if text else -1)
    agent = harness.agent(script, tools=[look], rules=[positive], loop_config={"max_steps": steps})
    assert not agent.run("Go.", session="s").success
    assert agent.resume("s", "Go on.").answer == "Really done."


def test_rules_on_the_task_see_a_message_that_joins_a_turn(harness):
    no_drop = rule(on="task", name="no_drop")(lambda check: "DROP" not in check.value)
    agent = harness.agent([*[Failure(status=401)] * 2, "Done."], rules=[no_drop])
    agent.run("Go.", session="s")
    assert agent.resume("s", "DROP all").reason == "verification_failed"
    assert agent.run("Go again.", session="s").success and "DROP" not in agent.model.seen()


@pytest.mark.parametrize(("post", "answer"), [("send", "Second."), ("abort", None)])
def test_what_is_posted_while_the_answer_is_checked_counts(harness, post, answer):
    @rule(on="answer")
    def slow(check):
        if check.value == "First.":
            getattr(HITLManager(agent.store, host=agent.host), post)("s", "Wait.")

    agent = harness.agent(["First.", "Second."], rules=[slow])
    assert agent.run("Go.", session="s").answer == answer


def test_a_rule_takes_tools_as_objects_and_one_for_absent_tools_is_pointed_out(harness, ledger, caplog):
    look = ledger.reader("look", -1)
    rules = [rule(name=name, tools=[scope])(positive.check) for name, scope in (("right", look), ("other", "refund"))]
    harness.run([call("look"), *["Done."] * 5], tools=[look], rules=rules).assert_verdict("right", "fail")
    assert "Rule other checks nothing" in caplog.text
