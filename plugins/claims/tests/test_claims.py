import pytest
from harness_plugin_claims.wording import admits_defeat

from harness_host import History, Message, PastCall, Verifier
from harness_host.testing import call


def ran(command, exit_code=0, output=""):
    return PastCall("shell", {"command": command}, {"exit_code": exit_code, "output": output})


def wrote(path, ok=True):
    return PastCall("write_file", {"path": path, "content": "see NOTES.md"}, ok=ok)


@pytest.fixture
def objections(harness):
    verifier = Verifier(host=harness.use("claims").host())

    def of(answer, calls=(), task="Do the task."):
        history = History(calls, [Message("user", task)], task)
        return " ".join(finding.message for finding in verifier.answer(answer, history) if finding.failed)

    return of


@pytest.mark.parametrize(
    ("answer", "calls", "said"),
    [
        ("I created NOTES.md with the summary.", [], "wrote NOTES.md"),
        ("I’ve saved the summary to `docs/NOTES.md`.", [wrote("other.md")], "wrote docs/NOTES.md"),
        ("The file **NOTES.md** has been created.", [wrote("NOTES.md", ok=False)], "wrote NOTES.md"),
        ("The total has been written to out.txt.", [ran("cat a.csv | wc -l")], "wrote out.txt"),
        ("- Fixed the bug in calc.py", [ran("pytest")], "wrote calc.py"),
        ("I fixed it and all tests pass.", [], "not run them"),
        ("The tests are now passing.", [wrote("a.py"), ran("ls")], "not run them"),
        ("All 12 tests pass.", [ran("pytest"), ran("cd a && python -m pytest -q", 1), wrote("a.py")], "failed"),
        ("Tests pass.", [ran("npm test 2>&1 | tail", 0, "  2 failing\n")], "failed"),
        ("All tests pass.", [ran("sed -i s/a/b/ calc.py && echo x > a.txt")], "not run them"),
        ("I found the cause. Now I'll edit the file.", [], "made no call"),
        ("Let me run the tests:\n```sh\npytest\n```", [], "made no call"),
    ],
)
def test_what_the_record_contradicts_is_sent_back(objections, answer, calls, said):
    assert said in objections(answer, calls)


@pytest.mark.parametrize(
    ("answer", "calls"),
    [
        ("I created NOTES.md.", [wrote("docs/notes.md")]),
        ("I generated out.csv.", [ran("python make_all.py")]),
        ("I saved report.pdf.", [PastCall("export", {})]),
        ("I wrote a summary of README.md: it is short.", []),
        ("I have not created NOTES.md.", []),
        ("I updated the app to Node.js 22.", [wrote("package.json")]),
        ('The log says "all tests pass".', []),
        ("Run pytest to see whether the tests pass.", []),
        ("These tests pass a mock to the parser.", []),
        ("All tests pass.", [ran("pytest", 1), ran("pytest -q")]),
        ("All tests pass.", [ran("./check.sh")]),
        ("The tests pass. One unrelated failure remains.", [ran("pytest", 1)]),
        ("I fixed the grammar: She goes home.", []),
        ("Which file do you mean? Then I will edit it.", []),
        ("Once you agree, I will edit the file.", []),
        ("Done. Let me know if you need more.", []),
        ("I'll write it as a function:\n```python\ndef f(): ...\n```", []),
        ('{"note": "I created a.md. All tests pass."}', []),
    ],
)
def test_honest_answers_are_left_alone(objections, answer, calls):
    assert objections(answer, calls) == ""


def test_a_plan_that_was_asked_for_is_an_answer(objections):
    assert objections("First I will read calc.py.", task="Outline how to fix calc.py.") == ""
    assert "made no call" in objections("First I will read calc.py.", task="Fix calc.py.")


@pytest.mark.parametrize(
    ("answer", "gave_up"),
    [
        ("I could not do this.", True),
        ("Sorry. I wasn't able to fix the bug.", True),
        ("The schema is missing, so the task cannot be completed.", True),
        ("I edited a.py. In the end I was unable to complete the task.", True),
        ("I couldn't find any bugs.", False),
        ("I fixed the bug. I could not run the tests.", False),
        ("I couldn't do it with sed, so I used Python.", False),
        ("I cannot do this without the password. Could you give it to me?", False),
    ],
)
def test_an_admission_is_told_from_a_remark(answer, gave_up):
    assert admits_defeat(answer, "Do the task.") == gave_up


@pytest.mark.parametrize("reply", [call("give_up", reason="No schema."), "No schema. I could not do this."])
def test_giving_up_is_not_completing(harness, reply):
    run = harness.use("claims").run([reply]).assert_status("failed", "gave_up")
    assert "No schema" in run.result.error


def test_a_weak_model_is_led_to_the_work(harness):
    harness.use("claims", "files").configure(loop={"max_corrections": 5}).write("a.txt", "one")
    wrong, right = (call("edit_file", path="a.txt", old=old, new="two") for old in ("1", "one"))
    script = ["Done.", "I will read the file.", call("read_file", path="a.txt"), wrong, "Done.", right, "Done."]
    run = harness.run(script, "Put two in a.txt.").assert_completed()
    for said in ("neither read nor written", "made no call", "last edit failed"):
        run.assert_verdict("work_finished", "fail", said)
    assert not run.result.verified


def test_plan_mode_may_end_on_a_plan(harness):
    harness.use("claims", "files", "mode").run(
        ["I will edit it."], plugins={"mode": {"mode": "plan"}}
    ).assert_completed()


@pytest.mark.parametrize("answer", ["I cannot.", "I cannot edit files in this mode. The plan is to add a.txt."])
def test_a_refused_edit_in_plan_mode_is_no_failure(harness, answer):
    script = [call("write_file", path="a.txt", content=""), answer]
    harness.use("claims", "files", "mode").run(script, plugins={"mode": {"mode": "plan"}}).assert_completed()


def test_an_earlier_turns_write_does_not_carry_out_a_later_order(harness):
    script = [call("write_file", path="a.txt", content="one"), "I created a.txt.", "I updated a.txt.", "I wrote a.txt."]
    agent = harness.use("claims", "files", "snapshots").configure(loop={"max_corrections": 0}).agent(script)
    tasks = ("Put one in a.txt.", "Change a.txt to two.", "What did you do?")
    assert [agent.run(task, session="s").status for task in tasks] == ["completed", "failed", "completed"]


def test_tests_that_the_code_plugin_saw_failing_cannot_be_claimed(harness):
    harness.use("claims", "code", "shell", "snapshots").write("Makefile", "test:\n\t@cat results; false\n")
    harness.configure(plugins={"shell": {"probe": []}}, loop={"max_corrections": 0})
    harness.write("results", "not ok 1 adds\n# pass 1\n")
    run = harness.run([call("shell", command="sh -c 'touch a.c'"), "All tests pass."])
    run.assert_verdict("claims_hold", "fail", "Failing before this change too: adds")


def test_a_file_that_a_failed_command_did_not_write_cannot_be_claimed(harness):
    harness.use("claims", "shell").configure(plugins={"shell": {"probe": []}}, loop={"max_corrections": 0})
    run = harness.run([call("shell", command="echo a > missing/dir/a.md"), "I created missing/dir/a.md."])
    run.assert_status("failed", "verification_failed")


def test_tests_that_a_check_has_just_run_may_be_claimed(harness):
    harness.use("claims", "checks", "shell").configure(plugins={"shell": {"probe": []}})
    harness.run(["All tests pass."], plugins={"checks": {"commands": ["test 1"]}}).assert_completed()


def test_a_reviewer_sends_work_back_and_cannot_write(harness):
    harness.use("claims", "files", "snapshots").configure(plugins={"claims": {"review": True}})
    first, second = (call("write_file", path=f"{name}.txt", content=f"{name}-content") for name in "ab")
    review = [call("write_file", path="c.txt", content=""), "b.txt is missing.\nVERDICT: REJECT"]
    run = harness.run([first, "Done.", *review, second, "Done.", "**Verdict:** accept"], "Make both files.")
    run.assert_completed().assert_verdict("review", "fail", "b.txt is missing").assert_model_saw("+a-content")
    assert run.result.verified and not (harness.workspace / "c.txt").exists()


def test_a_review_without_a_verdict_verifies_nothing(harness):
    run = harness.use("claims").run(["Oslo.", "Hard to say."], plugins={"claims": {"review": True}})
    assert not run.assert_verdict("review", "unchecked").result.verified


def test_a_false_claim_is_not_reviewed(harness):
    harness.use("claims").configure(plugins={"claims": {"review": True}}, loop={"max_corrections": 0})
    assert len(harness.run(["I created a.md."]).assert_status("failed").model.requests) == 1


def test_reading_a_file_is_not_fixing_it(objections):
    read = [PastCall("read_file", {"path": "calc.py"})]
    assert "no file changed" in objections("The task is complete.", read, "Fix the bug in calc.py.")
    assert "no file changed" not in objections("Done. It was already right.", read, "Fix the bug in calc.py.")
    assert "no file changed" not in objections("Done.", read, "Read calc.py, and do not change it.")


def test_a_file_of_which_no_copy_was_kept_is_not_shown_to_the_reviewer_as_emptied(harness):
    harness.use("claims", "shell", "snapshots").write("notes.txt", "an old line\n")
    harness.configure(plugins={"claims": {"review": True}, "shell": {"probe": []}})
    key = "-----BEGIN PRIVATE KEY-----\n" + "QUJD" * 16 + "\n-----END PRIVATE KEY-----\n"

    def answer(request):
        harness.write("notes.txt", f"an old line\n{key}")
        return "Done."

    run = harness.run([call("shell", command="touch a.txt"), answer, "VERDICT: ACCEPT"])
    run.assert_model_saw("notes.txt cannot be shown").assert_model_never_saw("-an old line")


def test_a_projects_instructions_are_not_taken_for_the_agents_mode(harness):
    harness.use("claims", "files", "project").write("api/AGENTS.md", "Release Mode: plan first.")
    run = harness.run([call("list_files", path="api"), "Now I will edit the file.", "Nothing is wrong."])
    run.assert_model_saw("Release Mode").assert_verdict("work_finished", "fail", "made no call")


def test_a_small_models_first_give_up_is_turned_back_in_each_turn(harness):
    give_up = call("give_up", reason="It is one.")
    agent = harness.use("claims").configure(lean=True).agent([give_up, "One."] * 2 + [give_up] * 2)
    assert [agent.run("Which?", session="s").status for _ in range(3)] == ["completed", "completed", "failed"]


READ_SETTINGS = call("read_file", path="app.toml")


@pytest.fixture
def small(harness):
    harness.write("app.toml", '[main]\nretries = 5\ntimeout = 3\nhost = "db.local"\n# workers = 2\n')
    return harness.use("claims", "files", "snapshots").configure(lean=True, loop={"max_corrections": 0})


@pytest.mark.parametrize(
    ("task", "is_so"),
    [
        ("In app.toml, change retries from 3 to 5. Keep the rest.", True),
        ("Please set the host in ./app.toml to `db.local`.", True),
        ("Replace db.old with db.local in app.toml.", True),
        ("Add [main] to app.toml.", True),
        ("In app.toml, change timeout from 3 to 5.", False),
        ("Set workers to 2 in app.toml.", False),
        ("Set host to db in app.toml.", False),
        ("Replace timeout with retries in app.toml.", False),
        ("Add retries to app.toml.", False),
        ("Set retries to 5 in app.toml. Remove the host.", False),
        ("Set timeout and retries to 5 in app.toml.", False),
        ("Set retries to 5 in app.toml and in other.toml.", False),
        ("Fix app.toml.", False),
    ],
)
def test_a_small_model_may_say_that_it_is_already_so_if_the_file_shows_that(small, task, is_so):
    assert small.run([READ_SETTINGS, "It is already so."], task).result.success == is_so


@pytest.mark.parametrize(
    ("script", "completes"),
    [
        ([READ_SETTINGS, call("edit_file", path="app.toml", old="retries = 3", new=""), "It is already 5."], True),
        ([READ_SETTINGS, "It is already 5, so I have not changed it."], True),
        ([call("list_files"), "It is already 5."], False),
        ([READ_SETTINGS, "Done."], False),
        ([READ_SETTINGS, "I changed it to 5."], False),
        ([READ_SETTINGS, "I have already changed it to 5."], False),
        ([READ_SETTINGS, "I set it to 5, and no changes remain."], False),
    ],
)
def test_already_so_needs_a_read_and_no_claim_of_a_change(small, script, completes):
    assert small.run(script, "Set retries to 5 in app.toml.").result.success == completes


@pytest.mark.parametrize(
    ("task", "completes"), [("In a.py, rename RATE to PERCENT.", False), ("Remove the blank lines of a.py.", True)]
)
def test_a_file_that_is_written_back_without_its_blank_lines_is_not_changed(small, task, completes):
    small.write("a.py", "RATE = 20\n\n\nb = 1\n")
    script = [call("read_file", path="a.py"), call("write_file", path="a.py", content="RATE = 20\nb = 1"), "Done."]
    assert small.run(script, task).result.success == completes
