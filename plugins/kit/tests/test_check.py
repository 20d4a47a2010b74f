import json
import os
import pty
import shlex
from pathlib import Path

import yaml

NO_TODO = "[.no_todo]\nfiles = ['*.md']\nforbid = 'TODO'\nmessage = 'Finish it.'\n"


def test_findings_have_their_place_and_fail_the_command(harness, kit):
    harness.write("docs/a.md", "Fine.\nTODO\n")
    for path in ("docs/b.md", "docs/c.txt"):
        harness.write(path, "Fine.")
    for path in ("node_modules/x.md", ".git/x.md", "env/x.md", "env/pyvenv.cfg"):
        harness.write(path, "TODO")
    ended = kit(NO_TODO, "check", ".", "docs/a.md")
    assert (ended.returncode, ended.stdout) == (1, "docs/a.md: line 2: fail: Finish it. [no_todo]\n")
    assert ended.stderr == (
        "2 files: 1 failed, 1 passed.\n"
        "Skipped (made by tools): .git/, env/, node_modules/\n"
        "Skipped (no rule applies): docs/c.txt, harness.toml\n"
    )


def test_hidden_folders_are_checked_and_what_is_skipped_is_named(harness, kit):
    harness.write(".github/a.md", "TODO")
    harness.write("short.md", "Fine.")
    (harness.workspace / "gone.md").symlink_to("nowhere")
    ended = kit(NO_TODO + "[.long]\nfiles = ['*.md']\nwhen = 'size(text) > 99'\nrequire = '^#'", "check", ".")
    assert ended.stdout == ".github/a.md: line 1: fail: Finish it. [no_todo]\n"
    assert "(not a regular file): gone.md" in ended.stderr and "(by long): .github/a.md, short.md" in ended.stderr


def test_json_has_a_row_for_each_file(harness, kit):
    harness.write("a.md", "Fine.")
    harness.write("b.txt", "TODO")
    ended = kit(NO_TODO, "check", "a.md", "b.txt", "--json")
    assert ended.returncode == 0
    assert [(row["path"], row["status"]) for row in json.loads(ended.stdout)] == [
        ("a.md", "pass"),
        ("b.txt", "unchecked"),
    ]


def test_checking_nothing_is_not_passing_except_for_pre_commit(harness, kit):
    harness.write("b.txt", "TODO")
    assert kit(NO_TODO, "check", "b.txt").returncode == 5
    (hook,) = yaml.safe_load((Path(__file__).parents[3] / ".pre-commit-hooks.yaml").read_text())
    ended = kit(NO_TODO, *shlex.split(hook["entry"])[1:], "b.txt")
    assert (ended.returncode, ended.stdout) == (0, "")


def test_the_settings_downgrade_and_switch_off(harness, kit):
    harness.write("a.md", "TODO")
    warned = kit(NO_TODO + "[rules.no_todo]\nlevel = 'warn'", "check", "a.md")
    assert warned.returncode == 0 and "warn: Finish it." in warned.stdout
    off = NO_TODO + "[rules.no_todo]\nenabled = false"
    assert kit(off, "check", "a.md").returncode == 5
    assert kit(off, "check", "a.md", "--rule", "no_todo").returncode == 1


def test_rules_that_were_left_out_never_look_like_a_pass(harness, kit, install):
    harness.write("a.md", "Fine.")
    assert "Did you mean 'no_todo'" in kit(NO_TODO, "check", "a.md", "--rule", "no_tod").stderr
    untrusted = harness.cli("check", "a.md")
    assert untrusted.returncode == 2 and "not trusted" in untrusted.stderr
    install("broken", "raise ImportError('no luck')")
    broken = kit(NO_TODO, "check", "a.md")
    assert broken.returncode == 2 and "no luck" in broken.stderr


def test_a_rule_that_raises_asks_or_needs_a_run(harness, kit, install):
    install(
        "pack",
        """
        @hookimpl
        def harness_verifier_rules():
            return [
                rule(on="file", files=["a"], name="raises")(lambda check: 1 / 0),
                rule(on="file", files=["b"], name="asks")(lambda check: Ask("Sure?\\x1b[2J")),
                rule(on="file", files=["c"], name="alive", live=True)(lambda check: None),
            ]
        """,
    )
    ended = kit("", "check", *(harness.write(name, "") for name in "abc"))
    assert "a: error: The rule raised ZeroDivisionError" in ended.stdout and "\x1b" not in ended.stdout
    assert "2 failed, 1 not checked" in ended.stderr and "c: unchecked: It needs a live session." in ended.stdout


def test_a_silent_pass_does_not_cover_for_a_rule_that_could_not_check(harness, kit):
    tables = NO_TODO + "[.accents]\nfiles = ['*.md']\nforbid = 'é'"
    assert kit(tables, "check", harness.write("a.md", "café".encode("cp1252"))).returncode == 5


def test_a_file_past_the_limit_fails(harness, kit):
    ended = kit(NO_TODO + "[plugins.kit]\nmax_file_bytes = 3", "check", harness.write("a.md", "Fine."))
    assert ended.returncode == 1 and "max_file_bytes" in ended.stdout


def test_a_command_runs_on_each_file(harness, kit, tmp_path):
    harness.use("shell").write("bad.sh", "if")
    (outside := tmp_path / "good.sh").write_text("true")
    ended = kit("[.parses]\nfiles = ['*.sh']\ncommand = 'sh -n {file}'", "check", "bad.sh", outside, "--json")
    assert [row["status"] for row in json.loads(ended.stdout)] == ["fail", "pass"]


def test_many_files_show_progress_on_a_terminal(harness, kit):
    for number in range(30):
        harness.write(f"{number}.md", "Fine.")
    assert kit(NO_TODO, "check", ".").stderr.startswith("30 files: 30 passed.\n")
    harness.write("0.md", "Fine.\n" * 100_000)
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown, os.fdopen(terminal, "wb"):
        harness.cli("check", ".", "--config", "harness.toml", stderr=terminal)
        output = b""
        while b"30 files" not in output:
            output += shown.read(65536)
        assert b"/30" in output and b"Checking 0.md (0.6 MB)" in output
