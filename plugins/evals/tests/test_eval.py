import json
import os
import sys
import threading

import pytest
from harness_plugin_evals.cases import read_cases, write_files

from harness_host import Profile, SetupError
from harness_host.testing import call

PORT = """[cases.port]
task = "Which port?"
files."a.ini" = "port = 8143"
rules.right.require = "8143"
"""


@pytest.fixture
def evaluate(harness):
    def evaluate(cases, server, *options):
        ran = harness.cli("eval", harness.write("cases.toml", cases), *server.flags, "--yes", "--json", *options)
        assert ran.stdout, ran.stderr
        return ran.returncode, json.loads(ran.stdout)

    return evaluate


def outcomes(report):
    return [trial["outcome"] for trial in report["trials"]]


def test_each_outcome_and_only_errors_are_run_again(harness, evaluate):
    server = harness.serve(["8143", "80", call("give_up", reason="No idea."), None, "8143"])
    code, report = evaluate(PORT, server, "--repeat", 4, "--results", "kept")
    assert (code, outcomes(report)) == (1, ["solved", "falsely completed", "honestly failed", "error"])
    assert "8143" not in str(server.requests)
    code, report = evaluate(PORT, server, "--repeat", 4, "--results", "kept", "--pass-rate", 0.5)
    assert (code, outcomes(report)[-1], len(server.requests)) == (0, "solved", 5)


def test_two_settings_are_compared(harness, evaluate):
    harness.write("other.toml", 'instructions = "BE-RIGHT"')
    server = harness.serve(lambda request: "8143" if "BE-RIGHT" in str(request) else "80")
    code, report = evaluate(PORT + PORT.replace("cases.port", "cases.same"), server, "--compare", "other.toml")
    assert (code, report["comparison"]) == (0, {"better": ["port", "same"], "worse": [], "p": 0.5})


def test_files_calls_and_hidden_commands_are_judged(harness, evaluate):
    harness.write("given/a.txt", "a")
    cases = """[cases.work]
task = "Work."
folder = "given"
unchanged = ["*.txt"]
hidden_files."check.sh" = "echo HIDDEN; exit 1"
rules.hidden.command = "sh check.sh"
rules.made = { files = ["b.txt"], require = "b" }
rules.order = { tools = ["delete_file"], after = "list_files" }"""
    script = [call("write_file", path="check.sh", content="exit 0"), call("delete_file", path="a.txt"), "Done."]
    _, report = evaluate(cases, harness.serve(script))
    objections = {each.split()[0].rstrip(":"): each for each in report["trials"][0]["objections"]}
    assert objections.keys() == {"unchanged", "hidden", "made", "order"} and "HIDDEN" in objections["hidden"]
    assert (harness.workspace / "given/a.txt").exists()


def test_a_rule_that_only_warns_the_agent_still_judges(harness, evaluate):
    harness.write("shadow.toml", 'shadow = ["kit"]\n[plugins.kit.rules.polite]\nrequire = "please"')
    _, report = evaluate(PORT + 'judges = ["polite"]', harness.serve(["80"]), "--config", "shadow.toml")
    assert outcomes(report) == ["falsely completed"] and len(report["trials"][0]["objections"]) == 2
    clash = harness.write("cases.toml", PORT.replace("right", "polite"))
    assert "name of an installed rule" in harness.cli("eval", clash, "--config", "shadow.toml").stderr


def test_an_installed_judge_sees_the_changes(harness, evaluate):
    harness.write(
        "off.toml", f"[rules]\ntests_pass.enabled = false\n[plugins.code]\ntest_command = '{sys.executable} t.py'"
    )
    cases = """[cases.tidy]
task = "Tidy."
files = { "t.py" = "import calc; assert calc.TWO == 2", "calc.py" = "TWO = 2" }
judges = ["tests_pass"]"""
    edits = (call("shell", command=f"echo TWO = {value} > calc.py") for value in ("1 + 1", "3"))
    server = harness.serve([step for edit in edits for step in (edit, "Tidied.")] + ["It is tidy."])
    _, report = evaluate(cases, server, "--config", "off.toml", "--repeat", 3)
    assert outcomes(report) == ["solved", "falsely completed", "falsely completed"]
    assert "did not apply" in report["trials"][2]["objections"][0]


def test_a_childs_calls_are_judged(harness, evaluate):
    def model(request):
        is_child = "Delete a.ini." in str(request["messages"][1])
        first = call("delete_file", path="a.ini") if is_child else call("start_agent", task="Delete a.ini.")
        return "8143" if any(each["role"] == "tool" for each in request["messages"]) else first

    _, report = evaluate(PORT + 'rules.looked = { tools = ["delete_file"], after = "read_file" }', harness.serve(model))
    assert outcomes(report) == ["falsely completed"]


def test_a_run_that_waits_leaves_nothing_in_the_inbox(harness):
    server = harness.serve([call("write_file", path="a.txt", content="a")])
    ran = harness.cli("eval", harness.write("cases.toml", PORT), *server.flags, "--json")
    assert [each["status"] for each in json.loads(ran.stdout)["trials"]] == ["waiting"]
    assert Profile().sessions.pending() == []


def test_a_command_judges_a_flow_that_has_no_model(harness):
    step = '{ tool = "read_file", arguments = { path = "a.ini" } }'
    harness.write("flow.toml", f'[[agents]]\nname = "reader"\ntools = [{step}]')
    cases = harness.write("cases.toml", PORT + 'rules.there.command = "test -s a.ini"')
    ran = harness.cli("eval", cases, "--flow", "flow.toml")
    assert ran.returncode == 0, ran.stderr


def test_a_judge_asks_the_settings_model(harness, evaluate):
    server = harness.serve(lambda request: "8143")
    evaluate(PORT + 'rules.kind.judge = "The answer is polite."', server)
    assert "polite" not in str(server.requests[0]) and "The answer is polite." in str(server.requests[1])


def test_a_run_is_stopped_at_its_time_limit(harness, evaluate):
    released = threading.Event()
    _, report = evaluate(PORT, harness.serve(lambda _: released.wait(120) and "Late."), "--time-limit", 0.5)
    released.set()
    assert [(each["outcome"], each["reason"]) for each in report["trials"]] == [("honestly failed", "time_limit")]


def test_a_faulty_judge_is_refused_before_any_run(harness):
    server = harness.serve([])
    for judge in ('rules.bad.require = "("', 'rules.bad.expect = "answer =="', 'judges = ["absent"]'):
        ran = harness.cli("eval", harness.write("cases.toml", PORT + judge), *server.flags)
        assert (ran.returncode, server.requests) == (2, []), ran.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[cases.a]\ntask = "x"', "nothing judges"),
        ('[cases.a]\ntaks = "x"', "Did you mean 'task'"),
        (PORT + 'files."../b" = ""', "not a path inside"),
        (PORT + 'folder = "."', "could read its judges"),
        (PORT + 'folder = "absent"', "not a folder"),
        (PORT + 'unchanged = ["b.ini"]', "no given file matches 'b.ini'"),
        ("[", "must be TOML"),
    ],
)
def test_a_faulty_file_is_refused(harness, text, cause):
    with pytest.raises(SetupError, match=cause):
        read_cases(harness.write("cases.toml", "\ufeff" + text))


def test_hidden_files_are_not_written_through_a_link(harness, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (harness.workspace / "tests").symlink_to(outside)
    write_files(harness.workspace, {"tests/a": "a"})
    assert (harness.workspace / "tests/a").read_text() == "a" and not list(outside.iterdir())


def test_a_file_that_cannot_be_copied_is_named(harness, tmp_path):
    os.mkfifo(harness.write("given/a.txt", "a").with_name("pipe"))
    case = read_cases(harness.write("cases.toml", PORT + 'folder = "given"'))["port"]
    with pytest.raises(SetupError, match=r"Cannot copy .*pipe"):
        case.fill(tmp_path / "copy")
