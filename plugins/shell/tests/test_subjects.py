import random
import shlex
import shutil
import subprocess

import pytest
from harness_plugin_shell.subjects import subjects_of

RECORDER = r"""
PATH=/nowhere
command_not_found_handle() { local IFS=$'\1'; local words="$*"; printf '%s\n' "${words//$'\n'/$'\2'}" >> $log; }
"""


@pytest.mark.parametrize(
    ("line", "subjects"),
    [
        ("ls && touch x", ["ls", "touch x"]),
        ("a | b || c; d\ne", ["a", "b", "c", "d", "e"]),
        ("""g"i"t 'status'   \\-s""", ["git status -s"]),
        ("git commit -m 'a; b'", ["git commit -m 'a; b'"]),
        ('"git status" x', ["'git status' x"]),
        ("pytest -q tests/*.py 2>&1 | tail -5", ["pytest -q tests/*.py", "tail -5"]),
        ("ls 2>/dev/null", ["ls"]),
        ("ls \\\n  -l", ["ls -l"]),
        ("grep -n 'a$' \"café \\$x\" ''", ["grep -n a$ 'café $x' ''"]),
        ("git log --format=%s HEAD~2", ["git log --format=%s HEAD~2"]),
    ],
)
def test_plain_lines_are_split_into_their_commands(line, subjects):
    assert subjects_of(line) == (subjects, False)


@pytest.mark.parametrize(
    "line",
    [
        *("ls > file", "ls >> /dev/null2", "ls 2>&1 extra", "ls >/dev/null -R", "ls < file", "ls &", "ls $X", "X=1 ls"),
        *("ls $(touch x)", "ls `touch x`", 'ls "$(touch x)"', "ls ${x:-`touch x`}", "cat <<E\n`touch x`\nE", "(ls)"),
        *("ls <(touch x)", "f() { ls; }", "if ls; then ls; fi", "git {push,status}", "l? x", "ls $'a'", "export A=1"),
        *("ls\\\nblk", "ls\n\\touch x", "ls\rtouch x", "ls 'open", "time ls", "! ls", "# nothing", "ls &&"),
        *("ls \\  \n ", "ls \\  a"),
    ],
)
def test_anything_else_is_opaque(line):
    subjects, opaque = subjects_of(line)
    assert opaque
    assert subjects


def test_an_opaque_line_still_shows_its_commands_to_deny_rules():
    assert "rm -rf x" in subjects_of("if true; then A=1 rm -rf x > log; fi")[0]
    assert "rm x" in subjects_of('echo "$(rm x)"')[0]


def test_deep_nesting_does_not_blow_up():
    line = "a $(" * 15_000 + ")" * 15_000
    assert subjects_of(line) == ([line], True)


def test_a_line_that_is_understood_runs_exactly_its_subjects_in_bash(tmp_path):
    """No program is on the PATH, so bash hands each command to a function, which only writes its words down."""
    pieces = [*["aa", "b", " ", " "] * 8, *"'\"\\\n;|&#$`(){}=<>-1\t!,é", "&&", "2>&1", ">/dev/null", "\\\n", "''"]
    randomly, cases = random.Random(7), {}
    while len(cases) < 400:
        line = "".join(randomly.choices(pieces, k=randomly.randint(3, 10)))
        subjects, opaque = subjects_of(line)
        if not opaque and "||" not in line and not any("/" in each.split()[0] for each in subjects):
            cases[line] = subjects
    script = RECORDER
    script += "".join(f"log={index}.log; eval -- {shlex.quote(line)}\n" for index, line in enumerate(cases))
    (tmp_path / "script").write_text(script)
    subprocess.run([shutil.which("bash"), "script"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert [file.name for file in tmp_path.iterdir() if file.suffix != ".log"] == ["script"]
    assert len(list(tmp_path.iterdir())) > len(cases) * 0.9
    for index, (line, subjects) in enumerate(cases.items()):
        if (log := tmp_path / f"{index}.log").exists():  # otherwise bash refused the line, and ran nothing
            ran = [each.replace("\2", "\n").split("\1") for each in log.read_text().split("\n")[:-1]]
            shown = [" ".join(w if w.split() == [w] else shlex.quote(w) for w in words) for words in ran]
            assert sorted(shown) == sorted(subjects), repr(line)
