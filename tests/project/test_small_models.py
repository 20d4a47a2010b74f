"""Each script is a way in which a 3B model went wrong."""

import pytest

from harness_host.testing import call

READ = call("read_file", path="a.txt")


@pytest.fixture
def harness(harness):
    harness.write("a.txt", "one\n")
    return harness.use("files", "project", "snapshots", "claims").configure(lean=True)


def test_it_is_shown_the_paths_and_no_optional_parameter_that_it_would_misuse(harness):
    run = harness.run([call("read_file", path="a.txt", offset=1), "One."]).assert_completed()
    [spec] = [spec for spec in run.model.requests[0].tools if spec.name == "read_file"]
    assert list(spec.parameters["properties"]) == ["path"] and "offset" not in spec.description
    run.assert_model_saw("Paths in the workspace: a.txt").model.assert_prefix_stable()


def test_what_follows_its_reads_in_one_reply_is_left_out(harness):
    run = harness.run([[READ, call("write_file", path="b.txt", content="a guess")], "One."]).assert_completed()
    assert [step["tool"] for step in run.result.trace] == ["read_file"]


def test_it_must_read_a_file_before_it_replaces_it(harness):
    blind, informed = (call("write_file", path="a.txt", content=text) for text in ("...\ntwo\n", "one\ntwo\n"))
    run = harness.run([blind, READ, informed, "Done."]).assert_completed()
    assert [step["outcome"] for step in run.result.trace] == ["invalid", "ok", "ok"]


def test_a_made_up_folder_is_not_the_end(harness):
    script = [call("read_file", path="/path/to/a.txt"), "Please provide a relative path.", READ, "One."]
    run = harness.run(script).assert_completed().assert_model_saw("If you meant a.txt")
    assert run.result.answer == "One."


@pytest.mark.parametrize("lean", [True, False])
def test_saying_that_it_cannot_reach_files_is_sent_back(harness, lean):
    script = ["I'm unable to access files. Please provide the file.", READ, "One."]
    assert harness.run(script, settings={"lean": lean}).result.answer == "One."


def test_a_change_that_is_only_shown_is_sent_back(harness):
    script = [READ, "Here it is: two", call("edit_file", path="a.txt", old="one", new="two"), "Done."]
    assert harness.run(script, "Change the word in a.txt.").assert_completed().result.changes
    assert harness.run([READ, "It is already right."], "Change the word in a.txt.").result.success


def test_a_call_under_its_tools_name_is_no_answer(harness):
    assert harness.run(['{"read_file": {"path": "a.txt"}}', READ, "One."]).result.answer == "One."


def test_tests_that_the_task_asks_for_must_pass_or_be_admitted(harness):
    harness.write("calc.py", "def add(a, b):\n    return a - b\n")
    harness.write(
        "test_calc.py",
        "import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self): assert calc.add(2, 3) == 5\n",
    )
    script = [call("edit_file", path="calc.py", old="-", new="*"), "That is all.", "The tests still fail."]
    harness.configure(plugins={"code": {"test_command": "python3 -m unittest"}})
    run = harness.use("code", "shell").run(script, "Fix calc.py so that the tests pass.", settings={"lean": False})
    assert run.assert_model_saw("The task asks for passing tests.").result.answer == "The tests still fail."
