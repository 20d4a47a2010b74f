import pytest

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
