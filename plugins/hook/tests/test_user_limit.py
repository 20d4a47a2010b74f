from harness_host.testing import call

LIMIT = '[plugins.kit.rules.few]\ntools = ["write_file"]\nlimit = { count = 3, per = "user" }\n'


def test_a_limit_per_user_counts_every_client_and_our_own_agent(harness, settings, client):
    settings(f'{LIMIT}[plugins.kit.rules.named]\ntools = ["write_file"]\nfield = "path"\nforbid = "bad"')
    assert client().call("Write", file_path="bad", content="").refusal  # which does not count
    assert not client().call("Write", file_path="a", content="").refusal
    server = harness.serve([call("write_file", path="b", content=""), "Done."])
    assert harness.cli("run", "Write.", "--yes", *server.flags).returncode == 0
    two = "*** Begin Patch\n*** Add File: c\n+x\n*** Add File: d\n+x\n*** End Patch"
    assert "limit of 3 calls per user" in client("codex").call("apply_patch", command=two).refusal
    assert not client("gemini").call("write_file", file_path="e", content="").refusal
    assert "limit of 3 calls per user" in client(session="another").call("Write", file_path="f", content="").refusal


def test_sessions_cannot_both_take_the_last_place(harness, settings, client):
    settings(LIMIT.replace("3", "1"))
    call = {"tool_name": "Write", "tool_input": {"file_path": "a", "content": ""}}
    files = [harness.write(name, client(session=name).event("PreToolUse", "", **call)) for name in "ab"]
    with files[0].open() as a, files[1].open() as b:
        processes = [harness.start("hook", "claude", stdin=each) for each in (a, b)]
    assert sorted(process.wait(120) for process in processes) == [0, 2]
