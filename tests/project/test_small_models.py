"""Each script is a way in which a 3B model went wrong."""

from pathlib import Path

import pytest

from harness_host import Failure, Message, ModelReply
from harness_host.testing import call

READ = call("read_file", path="a.txt")
EDIT = call("edit_file", path="a.txt", old="one", new="two")


@pytest.fixture
def harness(harness):
    harness.write("a.txt", "one\n")
    return harness.use("files", "project", "snapshots", "claims", "lean").configure(lean=True)


def test_it_is_shown_the_paths_and_no_optional_parameter_that_it_would_misuse(harness):
    run = harness.run([call("read_file", path="a.txt", offset=1), "One."]).assert_completed()
    [spec] = [spec for spec in run.model.requests[0].tools if spec.name == "read_file"]
    assert list(spec.parameters["properties"]) == ["path"] and "offset" not in spec.description
    run.assert_model_saw("Paths in the workspace: a.txt").model.assert_prefix_stable()


def test_it_must_read_a_file_before_it_replaces_it(harness):
    blind, informed = (call("write_file", path="a.txt", content=text) for text in ("...\ntwo\n", "one\ntwo\n"))
    run = harness.run([blind, READ, informed, "Done."]).assert_completed()
    assert [step["outcome"] for step in run.result.trace] == ["invalid", "ok", "ok"]


def test_a_faulty_call_is_not_the_end(harness):
    script = [call("edit_file", path="/path/to/a.txt", old="1", new="2"), "Please provide a path.", READ, "One."]
    run = harness.run(script).assert_completed().assert_model_saw("If you meant a.txt")
    assert run.result.answer == "One."


def test_giving_up_to_hand_in_an_answer_is_not_the_end(harness):
    give_up = call("give_up", reason="The word is one.")
    assert harness.run([READ, give_up, "One."]).assert_completed().result.answer == "One."
    assert harness.run([READ, give_up, give_up]).result.reason == "gave_up"


@pytest.mark.parametrize("lean", [True, False])
def test_saying_that_it_cannot_reach_files_is_sent_back(harness, lean):
    script = ["I'm unable to access files. Please provide the file.", READ, "One."]
    assert harness.run(script, settings={"lean": lean}).result.answer == "One."


def test_a_change_that_is_only_shown_is_sent_back_and_a_call_is_forced(harness):
    run = harness.run([READ, "Here it is: two", EDIT, "Done."], "Change the word in a.txt.").assert_completed()
    assert [request.options.tool_choice for request in run.model.requests] == [None, None, "required", None]
    assert run.result.changes


@pytest.mark.parametrize(
    ("task", "answer", "is_sent_back"),
    [
        ("a.txt is not right. Fix it.", "It looks fine.", True),
        ("Fix a.txt.", "It looks fine. If not, please provide more details.", True),
        ("Fix a.txt.", "Which word should it have?", False),
        ("Fix a.txt if it is wrong.", "It looks fine.", False),
    ],
)
def test_only_a_question_or_a_condition_excuses_an_ordered_change(harness, task, answer, is_sent_back):
    assert bool(harness.run([READ, answer, EDIT, "Done."], task).assert_completed().result.changes) == is_sent_back


def test_neither_saying_that_it_is_right_nor_writing_the_same_text_changes_a_file(harness):
    script = [READ, "It is already right.", call("write_file", path="a.txt", content="one"), EDIT, "Done."]
    harness.run(script, "Change the word in a.txt.").assert_completed().assert_model_saw("has exactly this text")
    assert (harness.workspace / "a.txt").read_text() == "two\n"


@pytest.mark.parametrize(("task", "choice"), [("Change the word in a.txt.", "required"), ("What is in a.txt?", None)])
def test_a_reply_that_runs_on_is_followed_by_a_call_if_a_change_is_due(harness, task, choice):
    endless = ModelReply(Message("assistant", "I will do it. " * 50), stop="length")
    assert harness.run([READ, endless, EDIT, "Done."], task).model.requests[2].options.tool_choice == choice


def test_a_service_that_cannot_force_a_call_is_asked_without(harness):
    script = [READ, "Here it is: two", Failure(status=400, message="tool_choice is not supported"), EDIT, "Done."]
    run = harness.use("retry").run(script, "Change the word in a.txt.").assert_completed()
    assert [request.options.tool_choice for request in run.model.requests[2:4]] == ["required", None]


def test_a_call_under_its_tools_name_is_no_answer(harness):
    assert harness.run(['{"read_file": {"path": "a.txt"}}', READ, "One."]).result.answer == "One."


@pytest.mark.parametrize("lean", [True, False])
def test_tests_that_the_task_asks_for_must_pass_or_be_admitted_by_a_large_model(harness, lean):
    harness.write("calc.py", "def add(a, b):\n    return a - b\n")
    harness.write(
        "test_calc.py",
        "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self): assert calc.add(2, 3) == 5\n",
    )
    wrong, right = (
        call("edit_file", path="calc.py", old="-", new="*"),
        call("edit_file", path="calc.py", old="*", new="+"),
    )
    script = [wrong, "That is all.", "The tests still fail.", right, "Fixed."]
    harness.configure(plugins={"code": {"test_command": "python3 -m unittest"}})
    run = harness.use("code", "shell").run(script, "Fix calc.py so that the tests pass.", settings={"lean": lean})
    answer = run.assert_model_saw("The task asks for passing tests.").result.answer
    assert answer == ("Fixed." if lean else "The tests still fail.")


@pytest.mark.parametrize("lean", [True, False])
@pytest.mark.parametrize(
    ("line", "is_written"),
    [
        ("...other rows...", False),
        ("    # ... rest of the code unchanged", False),
        ("<!-- ... (existing content) -->", False),
        ("    ...otherProps,", True),
        ("    ...", True),
        ("... other people said so, too.", True),
    ],
)
def test_a_placeholder_does_not_replace_a_files_text(harness, lean, line, is_written):
    script = [READ, call("write_file", path="a.txt", content=f"{line}\ntwo\n"), READ, "That is all."]
    harness.run(script, settings={"lean": lean})
    assert ((harness.workspace / "a.txt").read_text() != "one\n") == is_written


def test_the_readmes_example_is_caught_and_then_accepted(harness):
    for file in (Path(__file__).parents[2] / "examples/shop").glob("*.py"):
        harness.write(file.name, file.read_text())
    script = []
    for path in ("rates.py", "shop.py"):
        script += [call("read_file", path=path), call("edit_file", path=path, old="RATE", new="PERCENT"), "Updated."]
    result = harness.use("code", "shell").run(script, "In rates.py, replace RATE with PERCENT.").result
    assert result.verified and [change["path"] for change in result.changes] == ["rates.py", "shop.py"]
