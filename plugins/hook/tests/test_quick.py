from harness_plugin_hook.quick import Folder

from harness_host import Profile, Rule

NO_PUSH = 'tools = ["shell"]\nfield = "command"\nforbid = "git push"\n'


def test_patterns_are_applied_without_loading_the_host(harness, settings, client):
    settings(f"[plugins.kit.rules.no_push]\n{NO_PUSH}")
    claude = client()
    harness.cli("hook", "claude", stdin=claude.event("UserPromptSubmit", "", prompt="Go."))
    for command, code in [("git status", 0), ("git push", 2)]:
        event = claude.event("PreToolUse", "", tool_name="Bash", tool_input={"command": command})
        ran = harness.cli("hook", "claude", stdin=event, env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert ran.returncode == code and "harness_plugin_hook" in ran.stderr and "pydantic" not in ran.stderr
    claude.answer("Done.")
    assert [each["outcome"] for each in Profile().sessions.result(claude.session).trace] == ["unknown", "blocked"]
    assert not Folder(claude.session).path.exists()


def test_a_result_without_a_rules_keys_is_answered_from_the_summary(settings, client, monkeypatch):
    monkeypatch.setattr(Rule, "result_keys", ["rows"], raising=False)
    settings('[plugins.kit.rules.found]\non = "tool_result"\ntools = ["*"]\nexpect = "result.rows > 0"')
    claude = client()
    claude.task("Go.")
    assert not any(claude.result("Bash", {"stdout": "rows", "stderr": ""}, command="ls"))
    assert not any(claude.result("mcp__db__find", "no rows"))
    assert len(Folder(claude.session).backlog()) == 2
    assert "found" in claude.result("mcp__db__find", '{"rows": 0}').refusal


def test_a_change_to_the_rules_applies_to_the_next_call(harness, monkeypatch, client):
    claude = client()
    claude.task("Go.")
    assert not claude.call("Bash", command="git push").refusal
    (harness.home / "rules").mkdir()
    (harness.home / "rules/git.toml").write_text(f"[no_push]\n{NO_PUSH}")
    assert claude.call("Bash", command="git push").refusal
    (harness.home / "rules/git.toml").write_text(f"[no_push]\n{NO_PUSH}".replace("git push", "git pull"))
    assert claude.call("Bash", command="git pull").refusal
    monkeypatch.setenv("HARNESS_RULES__NO_PUSH__ENABLED", "false")
    assert not claude.call("Bash", command="git pull").refusal
    harness.write("harness.toml", "")
    assert "harness trust" in claude.call("Bash", command="ls").refusal


def test_a_backlog_that_a_kill_left_behind_is_journaled_once(client):
    claude = client()
    claude.task("Go.")
    claude.call("Bash", command="ls")
    (file,) = Folder(claude.session).backlog()
    content = file.read_bytes()
    claude.task("And then?")
    file.write_bytes(content)
    claude.answer("Done.")
    assert len(Profile().sessions.result(claude.session).trace) == 1


def test_deleting_a_session_removes_its_backlog(client):
    claude = client()
    claude.task("Go.")
    claude.call("Bash", command="ls")
    assert Folder(claude.session).backlog()
    Profile().sessions.delete(claude.session)
    assert not Folder(claude.session).path.exists()


def test_a_backlog_outlasts_a_change_of_store_and_a_damaged_one_is_named(harness, monkeypatch, client):
    claude = client()
    claude.task("Go.")
    claude.call("Bash", command="ls")
    claude.result("Bash", {"stdout": "a", "stderr": ""}, command="ls")
    damaged = Folder(claude.session).path / "9.event"
    damaged.touch()
    assert f"delete {damaged}" in claude.answer("Done.").refusal
    damaged.unlink()
    monkeypatch.setenv("HARNESS_STORE", f"sqlite:///{harness.home / 'other.db'}")
    assert not any(claude.answer("Done."))
    assert [each["outcome"] for each in Profile().sessions.result(claude.session).trace] == ["ok"]
