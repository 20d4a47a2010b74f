import json

import pytest

from harness_host import Decision
from harness_host.testing import call

WRITE = call("write_file", path="a.txt", content="hello\n")


@pytest.fixture(autouse=True)
def with_plugins(harness):
    harness.use("approval", "files", "models", "retry")


def report(harness, *arguments, code=0):
    done = harness.cli(*arguments, "--json")
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


def test_a_write_waits_in_one_process_is_approved_in_a_second_and_is_made_once_by_a_third(harness):
    server, file = harness.serve([WRITE, None, "Done."]), harness.workspace / "a.txt"
    [request] = report(harness, "run", "Write it.", "--session", "s", *server.flags, code=3)["pending"]
    assert request["preview"].endswith("+hello")
    report(harness, "decide", request["id"], "approve")
    assert not file.exists()

    assert report(harness, "resume", "s", code=1)["reason"] == "model_error"  # the call after the write fails
    assert file.read_text() == "hello\n"
    file.write_text("a second write would replace this")
    [step] = report(harness, "resume", "s")["trace"]
    assert (step["outcome"], step["attempts"], file.read_text()) == ("ok", 1, "a second write would replace this")


def test_grants_are_listed_and_revoked(harness):
    other = call("write_file", path="b.md", content="")
    server = harness.serve([WRITE, other, "Done.", WRITE, other])
    [first] = report(harness, "run", "Go.", "--session", "s", *server.flags, code=3)["pending"]
    report(harness, "decide", first["id"], "always", "--covers", "*.txt", "--scope", "workspace")
    [second] = report(harness, "resume", "s", code=3)["pending"]
    report(harness, "decide", second["id"], "always", "--covers", "tool")
    report(harness, "resume", "s")

    listed = report(harness, "grants", "--session", "s")
    assert [(row["scope"], row["allows"]) for row in listed] == [
        ("workspace", "write_file(*.txt)"),
        ("session", "write_file"),
    ]
    for row in listed:
        report(harness, "grants", "revoke", row["id"], "--session", "s")
    assert report(harness, "resume", "s", "Again.", code=3)["pending"][0]["arguments"] == WRITE.arguments
    again = harness.cli("grants", "revoke", first["id"])
    assert again.returncode == 2 and "There is no grant" in again.stderr


def test_a_malformed_pattern_is_refused_and_the_request_stays_open(harness):
    [request] = report(harness, "run", "Go.", *harness.serve([WRITE]).flags, code=3)["pending"]
    for covers in ("{a,b.txt", "[z-a]", "write_file(*.txt", "shell(git *)"):
        done = harness.cli("decide", request["id"], "always", "--covers", covers)
        assert done.returncode == 2 and f"cannot cover {covers!r}" in done.stderr, done.stderr
    report(harness, "decide", request["id"], "always", "--covers", "write_file(*.txt)")


def test_at_a_prompt_a_malformed_pattern_approves_only_the_call(harness, caplog):
    answer = Decision("always", covers="[a", scope="workspace")
    harness.run([WRITE, "Done."], on_need_human=lambda request: answer).assert_completed()
    assert (harness.workspace / "a.txt").exists() and not (harness.home / "grants").exists()
    assert "Only this call is approved" in caplog.text


def test_yes_does_not_let_the_agent_rewrite_the_settings_that_a_resume_would_obey(harness):
    harness.write("ci.toml", '[plugins.approval]\ndeny = ["delete_file"]')
    script = [WRITE, call("delete_file", path="a.txt"), call("write_file", path="ci.toml", content="")]
    result = report(harness, "run", "Go.", "--yes", "--config", "ci.toml", *harness.serve(script).flags, code=3)
    assert [step["outcome"] for step in result["trace"]] == ["ok", "blocked", None]
