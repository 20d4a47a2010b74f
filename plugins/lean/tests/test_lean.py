import pytest
from harness_plugin_lean.labels import LabelledHistory

from harness_host import Message, ModelReply, ToolCall, tool
from harness_host.testing import ScriptedModel, call

READ = call("read_file", path="notes/a.txt")


@pytest.fixture
def harness(harness):
    harness.write("notes/a.txt", "Close the window.\n")
    return harness.use("files", "lean").configure(lean=True)


def test_what_follows_its_reads_in_one_reply_is_left_out(harness):
    run = harness.run([[READ, call("write_file", path="b.txt", content="a guess")], "One."]).assert_completed()
    assert [step["tool"] for step in run.result.trace] == ["read_file"]


def test_a_large_model_is_left_alone(harness):
    run = harness.run([[READ, call("write_file", path="b.txt", content="x")], "One."], settings={"lean": False})
    assert [step["tool"] for step in run.result.trace] == ["read_file", "write_file"]


def test_an_open_model_gets_labelled_results_and_one_call_a_reply(harness, monkeypatch):
    monkeypatch.setattr(ScriptedModel, "parameters", 3_000_000_000)
    run = harness.run([READ, call("list_files"), "One."]).assert_completed()
    run.assert_model_saw("Result of read_file notes/a.txt:\nClose the window.").model.assert_prefix_stable()
    assert run.model.requests[0].options.parallel_calls is False


@pytest.mark.parametrize("path", ["/notes/a.txt", "/path/to/notes/a.txt"])
def test_a_read_in_a_made_up_folder_is_a_read_in_the_workspace(harness, path):
    harness.run([call("read_file", path=path), "One."]).assert_model_saw("Close the window.")


def test_neither_a_real_path_nor_a_write_is_moved(harness, tmp_path_factory):
    real = tmp_path_factory.mktemp("elsewhere") / "notes"
    real.mkdir()
    script = [call("list_files", path=str(real)), call("delete_file", path="/made/up/notes/a.txt"), "One."]
    assert [step["outcome"] for step in harness.run(script).result.trace] == ["invalid", "invalid"]


def test_a_mended_path_is_checked_like_any_other(harness):
    harness.write(".env", "KEY=hidden-value\n")
    run = harness.use("approval").run([call("read_file", path="/app/.env"), "One."])
    assert "hidden-value" not in run.model.seen() and run.result.trace[0]["outcome"] != "ok"


def test_the_path_of_a_users_own_tool_is_not_moved(harness):
    @tool(effects=["read"])
    def get(path: str) -> str:
        """Get a page."""
        return f"The page {path}"

    harness.run([call("get", path="/api/notes"), "One."], tools=[get]).assert_model_saw("The page /api/notes")


def test_a_read_is_run_though_a_later_call_of_its_reply_was_cut_off(harness):
    cut_off = ModelReply(Message("assistant", calls=(READ, call("write_file"))), stop="length")
    harness.run([cut_off, "One."]).assert_model_saw("Close the window.")


def exchange(name):
    asked = ToolCall("read_file", {"path": name}, name)
    return [Message("assistant", calls=(asked,)), Message("tool", "text", call_id=name)]


def test_a_result_is_labelled_once_until_the_history_is_replaced():
    history, start, last = LabelledHistory(), [Message("user", "Go."), *exchange("a")], exchange("b")
    first, second = history.of(start), history.of([*start, *last])
    assert second[2] is first[2] and len(first) == 3
    compacted = history.of([start[0], *exchange("c"), *last])
    assert [each.text for each in compacted[2::2]] == [f"Result of read_file {name}:\ntext" for name in "cb"]


@pytest.mark.parametrize(
    ("change", "is_refused"),
    [
        (call("write_file", path="b.json", content="{\n  "), True),
        (call("write_file", path="b.py", content="def greet(name):\n    return f"), True),
        (call("edit_file", path="notes/a.txt", old="window.", new="print("), True),
        (call("edit_file", path="notes/a.txt", old="Close ", new="Open "), False),
        (call("write_file", path="b.py", content='print("a")\n'), False),
        (call("write_file", path="b.txt", content="half"), False),
    ],
)
def test_a_forced_call_whose_text_stops_before_a_quote_is_refused_once(harness, change, is_refused):
    run = harness.run([change, change, "Done."], settings={"model_options": {"tool_choice": "required"}})
    assert ("where a quote should follow" in run.model.seen()) == is_refused
    assert run.result.trace[1 if is_refused else 0]["outcome"] == "ok"
