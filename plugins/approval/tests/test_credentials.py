"""Every credential here is made up."""

import subprocess

from harness_host import SECRET_MASK, tool
from harness_host.testing import call

YES = {"approval": {"yes": True}}


def test_no_tool_shows_a_remotes_token_to_the_model_or_the_journal(harness):
    for line in ("init -q", "remote add origin https://me:plum@example.invalid/a.git"):
        subprocess.run(["git", *line.split()], cwd=harness.workspace, check=True)

    @tool(effects=["read"])
    def remotes():
        return {"origin": ["ftp://me:plum@a.invalid"]}

    looks = [call("read_file", path=".git/config"), call("search_files", pattern="url", path=".git/config")]
    looks += [call("shell", command="git remote -v"), call("remotes")]
    run = harness.use("approval", "files", "shell").run([looks, "Done."], tools=[remotes]).assert_completed()
    state = run.result.state
    assert all(SECRET_MASK in each.text for each in state.calls)
    assert "plum" not in run.model.seen() + str(state.events) + str(state.calls)
    allowed = {"approval": {"allow": ["secret_files"]}}
    harness.run([looks[0], "Done."], plugins=allowed).assert_model_saw("me:plum@")


def test_a_password_survives_edits_and_its_marker_is_never_written(harness):
    file = harness.use("approval", "files", "shell").write("db.yml", "url: mysql://app:plum@db\npool: 1\n")
    script = [
        call("read_file", path="db.yml"),
        call("edit_file", path="db.yml", old="pool: 1", new="pool: 2"),
        call("write_file", path="db.yml", content=f"url: mysql://{SECRET_MASK}@db\n"),
        call("shell", command=f"echo 'url: mysql://{SECRET_MASK}@db' > db.yml"),
    ]
    run = harness.run([*script, "Done."], plugins=YES)
    assert file.read_text() == "url: mysql://app:plum@db\npool: 2\n"
    assert "plum" not in run.model.seen() + str(run.result.state.events)


def test_whoever_approves_a_command_sees_all_of_it(harness):
    command = "echo https://a:b;touch+c;@example.invalid"
    run = harness.use("approval", "shell").run([call("shell", command=command)])
    assert run.assert_status("waiting").result.pending[0].preview == command


def test_the_harnesss_own_key_is_masked_in_any_file(harness, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "plum-0123456789")
    harness.use("approval", "files").write("notes.txt", "the key is plum-0123456789.")
    harness.run([call("read_file", path="notes.txt"), "Done."]).assert_model_saw(f"the key is {SECRET_MASK}.")
