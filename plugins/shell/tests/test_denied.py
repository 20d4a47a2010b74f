"""`--deny 'write(...)'` and `--deny 'read(...)'` bind commands."""

import pytest

from harness_host import SetupError


def deny(shell, *rules):
    shell.harness.use("approval")
    shell.harness.configure(
        plugins={"approval": {"yes": True, "deny": list(rules)}, "shell": {"sandbox": shell.sandbox}}
    )


@pytest.mark.parametrize("glob", ["top/private", "top/private/**", "**/private"])
def test_a_folder_that_may_not_be_written_stays_as_it_is(sandboxed, glob):
    file = sandboxed.harness.write("top/private/a", "kept")
    deny(sandboxed, f"write({glob})")
    harms = "rm top/private/a; echo x > top/private/a; touch top/private/b; mv top/private p; mv top t"
    assert sandboxed.each(harms, "touch top/other && cat top/private/a")[1] == "kept"
    assert list(file.parent.iterdir()) == [file]


def test_what_may_not_be_read_is_hidden(sandboxed):
    for name in ("private/a", "deep/b.csv", "node_modules/x/c.csv"):
        sandboxed.harness.write(name, "the-hidden-text")
    sandboxed.harness.write("open", "open-text")
    deny(sandboxed, "read(private)", "read(*.csv)")
    texts = sandboxed.each(
        "grep -r text .", "mv deep/b.csv b; mv private p; cp -r deep d; cat b p/a d/*; grep -r text ."
    )
    assert all("open-text" in text and "the-hidden-text" not in text for text in texts), texts


def test_a_denied_name_cannot_be_created(sandboxed):
    deny(sandboxed, "write(*.lock)", "write(build)")
    assert "sandbox" in sandboxed("touch a.lock kept; mkdir build")
    assert [file.name for file in sandboxed.workspace.iterdir()] == ["kept"]


def test_a_denial_reaches_a_folder_that_the_settings_opened(sandboxed, tmp_path):
    (tmp_path / "extra" / "closed").mkdir(parents=True)
    deny(sandboxed, f"write({tmp_path}/extra/closed)")
    sandboxed("touch ../extra/a ../extra/closed/b", settings={"writable": ["../extra"]})
    assert sorted(file.name for file in (tmp_path / "extra").rglob("*")) == ["a", "closed"]


def test_without_a_sandbox_the_run_does_not_start(harness):
    plugins = {"approval": {"deny": ["write(private)"]}, "shell": {"sandbox": "off"}}
    with pytest.raises(SetupError, match="without a sandbox"):
        harness.use("shell", "approval").run(["Done."], plugins=plugins)


def test_a_command_cannot_remove_the_deny_rules_in_claudes_settings(sandboxed):
    file = sandboxed.harness.write(".claude/settings.json", "{}")
    sandboxed("echo > .claude/settings.json; mv .claude other; rm -r .claude")
    assert file.read_text() == "{}"
