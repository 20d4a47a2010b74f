"""Git in a clone, a worktree and a subfolder."""

import threading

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
    assert all("[Exit code 1]" in text for text in texts[len(DAY) :])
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


def test_git_does_not_show_a_committed_secret_file(shell):
    for name, text in {
        ".env": "A=plum\n",
        "old dir/.env": "B=plum\n",
        ".env.test": "C=pear\n",
        "z": "D=fig.key:\n",
    }.items():
        shell.harness.write(name, text)
    for line in ("init", "add -A", "commit -m first", "rm 'old dir/.env'", "commit -m second"):
        shell.git(line)
    listings = ["git log -p", "git grep =", "git grep = HEAD~"]
    texts = shell.each(*listings, "git show HEAD:.env", "git blame .env", settings={"readable": [".env.test"]})
    assert all("plum" not in text and "withheld the text of .env" in text for text in texts)
    assert all("pear" in text and "fig" in text for text in texts[: len(listings)])


def test_under_landlock_any_setting_of_the_users_own_survives_a_running_command(landlock, eventually):
    def meanwhile():
        eventually((landlock.workspace / "started").exists)
        landlock.git("config alias.mine status")
        (landlock.workspace / "go").touch()

    landlock.git("init")
    (user := threading.Thread(target=meanwhile)).start()
    said = landlock("touch started; until test -e go; do sleep 0.05; done")
    user.join()
    assert said == "(no output)" and "alias.mine" in landlock.git("config --list")


def test_git_does_not_show_a_remotes_token(shell):
    shell.git("init"), shell.git("remote add origin https://me:plum@example.invalid/a.git")
    shell.git("config http.extraheader 'AUTHORIZATION: basic plum'")
    texts = shell.each("git remote -v", "git config --list", "cat .git/config")
    assert all("plum" not in text and "@example.invalid/a.git" in text for text in texts)
