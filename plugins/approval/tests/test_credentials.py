"""Every credential here is made up."""

import subprocess

import pytest
from harness_plugin_approval.credentials import MASK, mask

from harness_host import tool
from harness_host.testing import call

YES = {"approval": {"yes": True}}


@pytest.mark.parametrize(
    "text",
    [
        "https://me:plum@example.invalid/a.git",
        "url = https://plum0123456789@example.invalid/a.git",
        "https://plum0123456789:x-oauth-basic@example.invalid",
        "https://me@example.invalid:plum@example.invalid",
        '{"db": "redis://:p@plum$#1@localhost:6379"}',
        "extraheader = AUTHORIZATION: basic plum0123456789==",
    ],
)
def test_a_credential_is_masked_once(text):
    assert "plum" not in (masked := mask(text)) and masked.count(MASK) == 1 and mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "ssh://git@example.invalid/a.git https://someone@example.invalid",
        "postgres://postgres:postgres@localhost http://user:pass@host amqp://app:app@host",
        "postgres://${USER}:${PASSWORD}@db f'https://{user}:{key}@host' https://oauth2:$CI_TOKEN@host",
        "http://localhost:3000/@scope/name http://localhost:3000?to=a@example.invalid",
        "docker://alpine:3.20.1@sha256:00ff",
        "Authorization: Bearer YOUR_ACCESS_TOKEN",
    ],
)
def test_other_text_is_left_alone(text):
    assert mask(text) == text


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
    assert all(MASK in each.text for each in state.calls)
    assert "plum" not in run.model.seen() + str(state.events) + str(state.calls)
    allowed = {"approval": {"allow": ["secret_files"]}}
    harness.run([looks[0], "Done."], plugins=allowed).assert_model_saw("me:plum@")


def test_a_password_survives_edits_and_its_marker_is_never_written(harness):
    file = harness.use("approval", "files", "shell").write("db.yml", "url: mysql://app:plum@db\npool: 1\n")
    script = [
        call("read_file", path="db.yml"),
        call("edit_file", path="db.yml", old="pool: 1", new="pool: 2"),
        call("write_file", path="db.yml", content=f"url: mysql://{MASK}@db\n"),
        call("shell", command=f"echo 'url: mysql://{MASK}@db' > db.yml"),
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
    harness.run([call("read_file", path="notes.txt"), "Done."]).assert_model_saw(f"the key is {MASK}.")
