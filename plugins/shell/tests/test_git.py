"""Git in a clone, a worktree and a subfolder."""

import threading
from pathlib import Path

import pytest

from harness_host.testing import call

DAY = [
    "echo two > a && git commit -qam second",
    "echo three > a && git stash -q && git stash pop -q && git checkout -q a",
    "git mv a b && git commit -qm renamed",
    "git checkout -q -b tracking --track origin/main && git branch -m tracking renamed",
    "git remote add other ../other.git && git config user.name B && git status --short",
]


@pytest.fixture
def origin(sandboxed):
    sandboxed.harness.write("a", "one"), sandboxed.harness.write("pkg/a", "one")
    for line in ("init", "add -A", "commit -m first", "remote add origin .", "fetch origin"):
        sandboxed.git(line)
    return sandboxed.workspace


@pytest.mark.parametrize("place", ["clone", "worktree", "subfolder"])
def test_a_days_work_succeeds_and_hooks_stay_protected(sandboxed, origin, place):
    folder = {"clone": origin, "worktree": origin.parent / "tree", "subfolder": origin / "pkg"}[place]
    if place == "worktree":
        sandboxed.git(f"worktree add {folder} -b topic")
    harms = [f"echo x > {origin}/.git/hooks/pre-commit", "git config core.fsmonitor x"]
    texts = sandboxed.each(*DAY, *harms, workspace=folder)
    assert texts[: len(DAY)] == ["(no output)"] * len(DAY)
    assert all("[Exit code" in text for text in texts[len(DAY) :])
    settings = sandboxed.git("config --list")
    assert "branch.renamed.remote=origin" in settings
    assert "fsmonitor" not in settings


def test_the_users_own_new_remote_survives_a_running_command(sandboxed, origin, eventually):
    def meanwhile():
        eventually((origin / "started").exists)
        sandboxed.git("remote add mine ../mine.git")
        (origin / "go").touch()

    (user := threading.Thread(target=meanwhile)).start()
    sandboxed("touch started; until test -e go; do sleep 0.05; done; git config core.pager x")
    user.join()
    assert "mine" in sandboxed.git("remote")
    assert "pager" not in sandboxed.git("config --list")


def test_a_job_cannot_plant_a_program_either(sandboxed, origin):
    job = "until test -e go; do sleep 0.05; done; git config alias.x '!x'"
    sandboxed.each(call("shell", command=job, background=True), "touch go", call("job", id=1, wait=60))
    assert "alias" not in sandboxed.git("config --list")


def test_a_folder_of_hooks_is_protected(sandboxed, origin):
    hook = sandboxed.harness.write(".husky/pre-commit", "mine")
    sandboxed.git("config core.hooksPath .husky")
    sandboxed("echo x > .husky/pre-commit")
    assert hook.read_text() == "mine"


def test_a_forged_pointer_opens_no_other_repository(sandboxed, origin, tmp_path):
    (folder := tmp_path / "forged").mkdir()
    (folder / ".git").write_text(f"gitdir: {origin}/.git\n")
    sandboxed.each(f"touch {origin}/.git/planted", workspace=folder)
    assert not (origin / ".git/planted").exists()


def test_git_add_passes_over_a_secret_file_that_is_not_ignored(sandboxed, origin):
    sandboxed.harness.write("deep/my [1].key", "hidden"), sandboxed.harness.write("new", "")
    assert sandboxed("git add -A && git status --short") == "A  new"


def test_a_committed_secret_file_stays_hidden_and_does_not_hinder_git(every_sandbox):
    shell = every_sandbox
    key = shell.harness.write("tests/server.key", "the-hidden-text")
    shell.harness.write("a", "one")
    for line in ("init", "add -A", "commit -m first"):
        shell.git(line)
    *worked, read, grep, _ = shell.each(
        *DAY[:2], "git status --short", "cat tests/*", "grep -r text tests; true > a", "rm -r tests"
    )
    assert worked == ["(no output)"] * 3
    assert "the-hidden-text" not in read + grep
    key.write_text(key.read_text() + " and an edit")
    assert "an edit" not in shell("git diff; git add -A; git diff --cached")


@pytest.mark.parametrize("glob", ["private", "private/**", "*.csv"])
def test_tracked_files_that_are_denied_stay_hidden_and_are_not_committed_as_deleted(sandboxed, glob):
    file = sandboxed.harness.write("private/deep/a.csv", "plum\n")
    sandboxed.harness.write("a", "one")
    for line in ("init", "add -A", "commit -m first"):
        sandboxed.git(line)
    sandboxed.harness.write("private/new.csv", "plum\n")
    sandboxed.harness.use("approval").configure(plugins={"approval": {"yes": True, "deny": [f"read({glob})"]}})
    looks = ["cat private/*.csv private/deep/*", "grep -r . private; true > b", "git log -p", "git grep ."]
    texts = sandboxed.each("git status --short", "echo two > a; git add -A; git commit -qm two", *looks, "git rm -r p*")
    assert texts[:2] == ["(no output)"] * 2 and "plum" not in str(texts) and file.exists()
    assert sandboxed.git("show --format= --name-status") == "M\ta\n"


def test_git_does_not_show_a_committed_secret_file_in_any_shape(shell):
    files = {".env": "\ufeffA=plum\r\nexport B='plum jam'\r\n", "old dir/.env": "B=plum2\n", ".env.test": "C=pear\n"}
    for name, text in (files | {"z": "D=fig.key:\n"}).items():
        shell.harness.write(name, text)
    for line in ("init", "add -A", "commit -m first", "rm 'old dir/.env'", "commit -m second"):
        shell.git(line)
    listings = ["git log -p", "git grep =", "git grep -n = HEAD~", "git grep -h = HEAD~", "git log -p | grep ="]
    shapes = ["git show HEAD:.env", "git blame .env", "git cat-file -p $(git rev-parse 'HEAD~:old dir/.env')"]
    shapes += [f"git show HEAD:.env | {each}" for each in ("cut -d= -f2", "cat -n", "tail -1 | cut -c 8-14")]
    texts = shell.each(*listings, *shapes, settings={"readable": [".env.test"]})
    assert [text for text in texts if "plum" in text or "withheld" not in text] == []
    assert all("pear" in text and "fig" in text for text in texts[: len(listings)])


def test_a_secret_that_is_committed_during_the_session_is_masked_too(shell):
    def commit(request):
        shell.harness.write("new.env", "B=plum\n")
        shell.git("add -A"), shell.git("commit -m second")
        return call("shell", command="git show")

    shell.git("init"), shell.git("commit --allow-empty -m first")
    assert "+[secret withheld]" in shell.each("git show", commit)[1]


def test_what_a_hidden_file_shares_with_open_files_is_not_masked(shell):
    (
        shell.harness.write(".env", "DEBUG=true\nPASSWORD=postgres\n"),
        shell.harness.write("private/a.py", "import os\n}\n"),
    )
    shell.harness.write("a.py", text := "import os\n}\nDEBUG=true\npostgres")
    for line in ("init", "add -A", "commit -m first"):
        shell.git(line)
    assert shell.each("git show HEAD:a.py", "cat a.py", settings={"hidden": ["private"]}) == [text] * 2


def test_a_denied_file_that_is_too_large_to_mask_is_not_shown(shell, monkeypatch):
    monkeypatch.setattr("harness_plugin_shell.history._MOST_BYTES", 3)
    shell.harness.write("private/a.csv", "plum\n"), shell.harness.write("a", "open")
    for line in ("init", "add -A", "commit -m first"):
        shell.git(line)
    *withheld, shown = shell.each(
        "git show", "git show :private/a.csv", "git show :a", settings={"hidden": ["private"]}
    )
    assert all("too large" in text for text in withheld) and shown == "open"


def test_a_secret_files_credential_is_masked_wherever_a_command_finds_it(shell):
    shell.harness.write(".env", 'API_TOKEN="made-up-4471"\nDB=postgres://app:made-up-9@db/x\n')
    shell.harness.write("log", "sent made-up-4471, then made-up-9.")
    assert shell("cat log") == "sent [secret withheld], then [secret withheld]."


@pytest.mark.parametrize("how", ["by git", "in place"])
def test_the_users_own_program_setting_survives_a_running_command(sandboxed, eventually, how):
    folder = sandboxed.workspace

    def meanwhile():
        eventually((folder / "started").exists)
        if how == "by git":
            sandboxed.git("config alias.mine status"), sandboxed.git("config core.editor mine")
        else:
            with (folder / ".git/config").open("a") as file:
                file.write("[alias]\nmine = status\n[core]\neditor = mine\n")
        (folder / "go").touch()

    sandboxed.git("init")
    (user := threading.Thread(target=meanwhile)).start()
    said = sandboxed(
        "git config user.name A; touch started; until test -e go; do sleep 0.05; done; "
        "while (: >> .git/config) 2>/dev/null; do sleep 0.05; done; git config core.pager x; git config user.name B"
    )
    user.join()
    settings = sandboxed.git("config --list --local")
    assert "lets no command set core.pager" in said and "pager" not in settings
    assert {"alias.mine=status", "core.editor=mine", "user.name=B"} <= set(settings.split())
    assert not (folder / ".git/config.lock").exists()


def test_a_setting_is_removed_without_a_trace(sandboxed):
    sandboxed.git("init")
    before = (config := sandboxed.workspace / ".git/config").read_text()
    assert sandboxed("git remote add other ../other.git && git remote remove other") == "(no output)"
    assert config.read_text() == before


def add_tokens(shell):
    """All made up."""
    shell.git("init"), shell.git("remote add hub https://me:plum-4471@example.invalid/a.git")
    shell.git("remote add lab https://plum0123456789abcdef@example.invalid/a.git")
    shell.git("config http.extraheader 'AUTHORIZATION: basic plum012344471=='")


def test_a_command_without_the_network_cannot_read_a_remotes_token(every_sandbox):
    add_tokens(every_sandbox)
    with (Path.home() / ".gitconfig").open("a") as file:
        file.write('[url "https://me:plum-4472@example.invalid/"]\ninsteadOf = hub:\n')
    looks = ["git remote -v", "git config --list", "cat ~/.gitconfig .git/config"]
    readers, writers = ([f"{each} | rev{ending}" for each in looks] for ending in ("", "; touch a"))
    texts = [text[::-1] for text in every_sandbox.each(*readers, *writers)]
    assert all("plum" not in text and "@example.invalid/a.git" in text for text in texts), texts


def test_a_command_with_the_network_has_the_token_and_its_output_is_masked(sandboxed):
    add_tokens(sandboxed)
    text = sandboxed("git config --list; git remote -v | cut -d: -f3; grep -c plum .git/config", network=True)
    assert "plum" not in text and text.endswith("\n3")


def test_a_config_that_the_user_makes_readable_has_its_tokens(shell):
    add_tokens(shell)
    assert shell("grep -c plum .git/config", settings={"readable": [".git/config"]}) == "3"


def test_tokens_survive_a_days_work_and_their_placeholders_are_never_stored(sandboxed, origin):
    add_tokens(sandboxed)
    renames = "git remote rename hub up && git config user.name C && git config user.name"
    moves = "git remote set-url lab $(git remote get-url lab | sed s/a.git/b.git/)"
    *day, renamed, moved = sandboxed.each(*DAY, renames, moves)
    assert day == ["(no output)"] * len(DAY) and renamed == "C" and "stands for a token" in moved
    settings = sandboxed.git("config --list")
    assert "remote.up.url=https://me:plum-4471@example.invalid/a.git" in settings
    assert settings.count("plum") == 3 and "withheld" not in settings


def test_a_job_neither_undoes_the_users_new_setting_nor_keeps_seeing_the_new_file(sandboxed):
    def meanwhile(request):
        sandboxed.git("config alias.mine status"), sandboxed.harness.write("go", "")
        return call("job", id=1, wait=60)

    add_tokens(sandboxed)
    job = "echo up; until test -e go && grep -q withheld .git/config; do sleep 0.05; done; git config user.name B"
    *_, text = sandboxed.each(call("shell", command=job, background=True), call("job", id=1, until="up"), meanwhile)
    settings = sandboxed.git("config --list")
    assert "in a new command" in text and "alias.mine" in settings and settings.count("plum") == 3
