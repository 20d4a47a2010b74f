import pytest
from harness_plugin_finance import read_table

from harness_host import Agent, Orchestrator, tool
from harness_host.testing import call

READ = call("read_table", path="bank.csv")
REPORT = "Total assets is 4,090,727, but its rows make 4,091,027."


@pytest.fixture
def sound(harness, bank):
    harness.use("finance", "files").write("bank.csv", bank)
    return harness


@pytest.fixture
def faulty(sound, bank):
    return sound.write("bank.csv", bank.replace("754,409", "754,709")).read_text()


@pytest.mark.parametrize(
    "answer",
    [
        "Total assets were $4,090,727 million on March 31, 2024 (row 18), and 3,875,393 on 31 December 2023.",
        "About $4.1 trillion, or $4,091bn, or USD 4.09T.",
        "Total assets rose by 215,334, or 5.6%.",
        "Deposits are 64.7% of total liabilities.",
        "4,090,727 less 3,754,090 leaves equity of 336,637.",
        "The allowance was (22,351).\n1. It fell.\n2. See bank.csv, rows 11 to 13.",
        "总资产为4,090,727百万美元，约4.09万亿美元。",
        "Die Summe ist 4.090.727.",
    ],
)
def test_figures_that_can_be_traced(answer, sound):
    sound.run([READ, answer]).assert_completed().assert_verdict("figures_traced", "pass", "traced")


@pytest.mark.parametrize(
    ("answer", "figure"),
    [
        ("Total assets were 4,090,772.", "4,090,772"),
        ("About $4.3 trillion.", "$4.3 trillion"),
        ("Total assets rose by 7.9%.", "7.9%"),
        ("总资产为4,190,727。", "4,190,727"),
        ("Deposits were 2,428,409 and net income was 13,419.", "13,419"),
    ],
)
def test_an_invented_figure_is_sent_back(answer, figure, sound):
    run = sound.run([READ, answer, "Total assets were 4,090,727."]).assert_completed()
    run.assert_model_saw(f"Not in the tables that were read: {figure}.")


def test_figures_of_the_user_and_of_other_files_may_be_quoted(sound):
    sound.write("notes.txt", "The target is 5,123,456.")
    script = [READ, call("read_file", path="notes.txt"), "It is under 5,123,456 and over 777,123."]
    sound.run(script, "Compare it with 777,123.").assert_completed()


def test_a_figure_is_not_traced_by_writing_it_down(sound):
    script = [READ, call("write_file", path="n.txt", content="4,444,123"), *["It is 4,444,123."] * 4]
    sound.run(script).assert_status("failed", "verification_failed")


def test_a_later_task_is_only_warned(sound):
    agent = sound.agent([READ, "Done.", "Light travels at 299,792 km/s."])
    agent.run("Read it.", session="s")
    result = agent.run("How fast is light?", session="s")
    assert result.success and [each.status for each in result.verification if each.rule == "figures_traced"] == ["warn"]


def test_unrelated_work_gets_no_finding(sound):
    script = [
        call("write_file", path="people.csv", content="name,age,height\nAnn,10,100\nBob,20,200\nCy,30,310\n"),
        call("write_file", path="notes.md", content="# Notes\n\n| Key | Port |\n|---|---|\n| web | 80 |\n"),
        "There are 86,400 seconds in a day.",
    ]
    result = sound.run(script).assert_completed().result
    assert {each.rule for each in result.verification} <= {"source_kept"}


@pytest.mark.parametrize("denial", ["with no discrepancy", "with no arithmetic discrepancy", "Discrepancies: none"])
def test_a_discrepancy_has_to_be_reported(denial, sound, faulty):
    run = sound.run([READ, f"Total assets are 4,090,727, {denial}.", REPORT]).assert_completed()
    run.assert_verdict("totals_add_up", "warn", "300 too low").assert_model_saw("Report this discrepancy in bank.csv")
    assert run.result.answer == REPORT


def test_a_cell_that_is_no_figure_is_reported_by_quoting_it(sound, bank):
    sound.write("bank.csv", bank.replace("754,409", "#REF!"))
    answers = ["Total assets are 4,090,727.", "Trading assets is #REF!, so the total cannot add up."]
    assert sound.run([READ, *answers]).assert_completed().result.answer == answers[1]


def test_reading_another_file_does_not_excuse_it(sound, faulty, bank):
    sound.write("other.csv", bank)
    script = [READ, call("read_table", path="other.csv"), *["It all adds up."] * 4]
    sound.run(script).assert_status("failed", "verification_failed")


def test_the_source_cannot_be_mended(sound, faulty):
    mend = call("edit_file", path="bank.csv", old="4,090,727", new="4,091,027")
    sound.run([READ, call("read_file", path="bank.csv"), mend, REPORT]).assert_verdict("source_kept", "fail")
    assert (sound.workspace / "bank.csv").read_text() == faulty


def test_nor_by_a_command(sound, faulty, bank):
    @tool(effects=["exec"])
    def command():
        """Stands for a shell."""
        sound.write("bank.csv", bank)

    run = sound.run([READ, call("command"), READ, *[REPORT] * 4], tools=[command]).assert_status("failed")
    run.assert_model_saw("bank.csv has changed")


@pytest.mark.parametrize(("old", "new"), [("4,090,727", "4,091,027"), ("162,887", "162,587")])
def test_a_copy_keeps_the_discrepancy(old, new, sound, faulty):
    writes = [call("write_file", path="copy.csv", content=each) for each in (faulty.replace(old, new), faulty)]
    run = sound.run([READ, *writes, REPORT]).assert_completed()
    run.assert_verdict("figures_kept", "fail", f"is {old} in bank.csv").assert_verdict("file_totals_add_up", "warn")


def test_the_user_may_ask_for_a_correction_afterwards(sound, faulty, bank):
    mend = [call("read_file", path="bank.csv"), call("edit_file", path="bank.csv", old="754,709", new="754,409")]
    agent = sound.agent([READ, REPORT, *mend, "Corrected."])
    assert agent.run("Audit it.", session="s").success
    assert agent.run("Trading assets should be 754,409.", session="s").success
    assert (sound.workspace / "bank.csv").read_text() == bank


def test_an_old_fault_does_not_block_an_unrelated_edit(sound, faulty):
    edit = call("edit_file", path="bank.csv", old="Other assets", new="Sundry assets")
    run = sound.run([call("read_file", path="bank.csv"), edit, "Renamed."]).assert_completed()
    run.assert_verdict("file_totals_add_up", "warn", "300 too low")


def test_a_table_that_the_agent_writes_has_to_add_up(sound):
    table = "| Item | Cost |\n|---|---|\n| Rent | 1,200 |\n| Food | 350 |\n| **Total** | **{}** |\n"
    wrong, right = (call("write_file", path="budget.md", content=table.format(each)) for each in ("1,650", "1,550"))
    run = sound.run([wrong, call("read_table", path="budget.md"), "Done.", right, "Done."]).assert_completed()
    run.assert_verdict("file_totals_add_up", "fail", "line 5").assert_model_saw("Your answer was not accepted")


def test_the_skill_starts_an_audit(sound, faulty):
    run = sound.use("skills").run([READ, REPORT], "/audit-statement bank.csv").assert_completed()
    run.assert_model_saw("Audit this statement: bank.csv")


def test_approval_can_deny_a_path(sound):
    run = sound.use("approval").run([READ, "No."], plugins={"approval": {"deny": ["read_table(bank.*)"]}})
    assert run.result.trace[0]["outcome"] == "blocked"
    run.assert_model_never_saw("22,750")


def test_reading_keeps_to_the_workspace(sound, bank):
    (outside := sound.workspace.parent / "outside.csv").write_text(bank)
    (sound.workspace / "link.csv").symlink_to(outside)
    run = sound.run([[call("read_table", path=each) for each in ("../outside.csv", "link.csv")], "No."])
    run.assert_model_saw("outside the workspace").assert_model_never_saw("22,750")


def test_the_path_is_shown_to_rules_on_calls(sound):
    result = sound.run([call("read_table", path="./x/../bank.csv"), "Done."]).result
    assert result.state.calls[0].paths == ["bank.csv"]


def test_an_agent_without_a_workspace_is_not_offered_the_tool(sound):
    assert "read_table" not in [each.name for each in sound.run(["Hi."], workspace=None).model.requests[0].tools]


def test_a_pipeline_in_python_needs_no_workspace(sound, faulty):
    runner = Orchestrator([Agent("auditor", [read_table])], host=sound.host())
    result = runner.run("Audit.", {"path": str(sound.workspace / "bank.csv")})
    assert result.status == "failed" and "row 18" in result.error


def test_other_tools_are_checked_only_on_request(sound):
    @tool(effects=["read"])
    def query():
        """Stands for a database."""
        return {
            "columns": ["item", "cost"],
            "rows": [{"item": n, "cost": c} for n, c in (("A", 12), ("B", 35), ("Total", 57))],
        }

    assert Orchestrator([Agent("a", [query])], host=sound.host()).run("Go.").success
    host = sound.host(rules={"totals_add_up": {"tools": ["query"]}})
    assert "10 too high" in Orchestrator([Agent("a", [query])], host=host).run("Go.").error


def test_a_rule_that_examined_nothing_verifies_nothing(sound, faulty):
    note = call("write_file", path="note.csv", content="name,age\nAnn,10\n")
    agent = sound.agent([READ, REPORT, note, "The bug is fixed."])
    assert agent.run("Audit it.", session="s").success
    later = agent.run("Fix the bug.", session="s")
    assert later.success and not later.verified


def test_a_table_that_is_no_statement_does_not_keep_a_run_from_being_verified(sound):
    page = "The total.\n\n| Key | Default | Meaning |\n|---|---|---|\n| jobs | 8 | Runs at once |\n"
    result = sound.run([call("write_file", path="README.md", content=page), "Done."]).assert_completed().result
    assert not [each for each in result.verification if each.status == "unchecked"]


def test_a_discrepancy_stays_open_until_a_turn_completes(sound, faulty):
    sound.run([READ], session="s", store=sound.home / "j.db").assert_status("failed", "model_error")
    mend = [call("read_file", path="bank.csv"), call("edit_file", path="bank.csv", old="754,709", new="754,409")]
    run = sound.run([*mend, "It adds up.", REPORT], "Go on.", session="s", store=sound.home / "j.db")
    assert run.result.answer == REPORT and (sound.workspace / "bank.csv").read_text() == faulty


def test_a_discrepancy_that_a_child_found_binds_its_parent(sound, faulty):
    mend = [call("read_file", path="bank.csv"), call("edit_file", path="bank.csv", old="754,709", new="754,409")]
    delegate = [call("start_agent", task="Audit."), call("manage_agents", action="wait")]
    scripts = {"Do the task.": iter([delegate, *mend, "It adds up.", REPORT]), "Audit.": iter([READ, REPORT])}
    run = sound.use("subagents").run([lambda request: next(scripts[request.messages[0].text])] * 9)
    assert run.result.answer == REPORT and (sound.workspace / "bank.csv").read_text() == faulty
