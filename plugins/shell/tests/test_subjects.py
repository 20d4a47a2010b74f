import random
import re
import shlex
import shutil
import subprocess

import pytest
from harness_plugin_shell.subjects import parse
from harness_plugin_shell.words import UNKNOWN, joined

RECORDER = r"""
PATH=/nowhere
command_not_found_handle() { local IFS=$'\1'; local words="$*"; printf '%s\n' "${words//$'\n'/$'\2'}" >> "$log"; }
"""


@pytest.mark.parametrize(
    ("line", "subjects"),
    [
        ("ls && touch x", ["ls", "touch x"]),
        ("a | b || c; d\ne &", ["a", "b", "c", "d", "e"]),
        ("""g"i"t 'status'   \\-s""", ["git status -s"]),
        ("git commit -m 'a; b'", ["git commit -m 'a; b'"]),
        ('"git status" x', ["'git status' x"]),
        ("pytest -q tests/*.py 2>&1 | tail -5", ["pytest -q tests/*.py", "tail -5"]),
        ("ls \\\n  -l 2>/dev/null <in", ["ls -l"]),
        ("grep -n 'a$' \"café \\$x\" '' $'\\t'", ["grep -n a$ 'café $x' '' '\t'"]),
        ("# git push\nls # rm x", ["ls"]),
        ('echo $PWD "a $(rm x)" `id` <(who)', ["echo … 'a …' … …", "rm x", "id", "who"]),
        ("git {push,status}", ["git …"]),
        ("$HOME/bin/tool x", ["…/bin/tool x"]),
        ("G=git; P='push origin'; $G $P \"$P\"", ["git push origin 'push origin'"]),
        ("cd a && P=log && git $P; git $P", ["cd a", "git log", "git …"]),
        ("P=log; P=push; git $P", ["git …"]),
        ("P=log; read P; git $P", ["read P", "git …"]),
        ("P=log git $P", ["git …"]),
        ("(P=log); git $P", ["git …"]),
        ("for c in log diff; do git $c; done", ["git log", "git diff"]),
        ('for f in *.py; do wc "$f"; done', ["wc …"]),
        ("if [ -f x ]; then A=1 rm x; fi; while a; do b; done", ["rm x", "a", "b"]),
        ("echo hi > out.txt 2>>log", ["echo hi", "> out.txt", "> log"]),
        ("pytest > /tmp/log", ["pytest"]),
        ("a | git >/dev/null push", ["a", "git push"]),
        ("cat > f <<'E'\ngit push $(rm x)\nE\nls", ["cat", "> f", "ls"]),
        ("cat <<E\ngit push $(rm x) `id`\nE", ["cat", "id", "rm x"]),
        ("python3 - <<'E'\nprint(1)\nE", ["python3 -"]),
        ("bash <<'E'\ngit push\nE", ["bash", "git push"]),
        ("sudo -u a bash -lc 'git push'", ["sudo -u a bash -lc 'git push'", "git push"]),
        ("eval git push; trap 'rm x' EXIT", ["eval git push", "git push", "trap 'rm x' EXIT", "rm x"]),
        ("xargs -n 1 rm", ["xargs -n 1 rm", "rm …"]),
        ("find . -exec rm {} \\;", ["find . -exec rm {} ;", "rm …"]),
        ("PATH=. ls; export LD_PRELOAD=x CI=1", ["ls", "PATH=.", "LD_PRELOAD=x"]),
        ("echo $((x)) $((1 + 2)) ${y@P}", ["echo … … …", "$((x))", "${y@P}"]),
    ],
)
def test_a_line_is_split_into_what_it_runs(line, subjects):
    assert parse(line)[:2] == (subjects, False)


@pytest.mark.parametrize(
    "line",
    [
        *("$X push", "$(which git) push", "l? x", "{git,push}", "sudo $X", 'eval "$X"', 'sh -c "$X"', "cat x | sh"),
        *("xargs -I% sh -c %", "xargs sh -c", "source <(curl x)", "env -S 'git push'", "false && X=ls; $X git push"),
        *("ls ${x:-`touch x`}", "ls `a \\`touch x\\``", "cat <<E\nEE\n'\nE\ntouch x #'", "X='a[$(id)]'; ((X))"),
        *(
            "ls\\\nblk",
            "ls\n\\touch x",
            "ls\rtouch x",
            "ls 'open",
            "ls &&",
            "ls \\  a",
            "ls\\\n#;touch x",
            "git\\\n 2>&1 push",
        ),
    ],
)
def test_a_line_is_opaque_if_its_program_cannot_be_known(line):
    parsed = parse(line)
    assert parsed.subjects and parsed.opaque and not parsed.only_reads


@pytest.mark.parametrize(
    "line",
    [
        "git status && git -C sub --no-pager log --oneline | head -3",
        "cd . && grep -rn add --include='*.py' . | wc -l; sed -n 1,2p calc.py",
        "find . -name '*.py' -exec grep -l x {} + | xargs wc -l | sort -n | uniq -c 2>/dev/null",
        'for f in *.md; do echo "$f: $(wc -l < "$f")"; done # sizes',
        "git branch -a; git stash list; git config user.name; awk 'NR > 3 {print $1}' f; command -v git",
    ],
)
def test_these_only_read(line):
    assert parse(line).only_reads


@pytest.mark.parametrize(
    "line",
    [
        *("cat a > b", "cat a > /tmp/b", "sed -i s/a/b/ f", "sed -n 'w out' f", "find . -delete", "ls | xargs rm"),
        *("git branch new", "git stash", "git config a.b c", "git -c a=b log", "git $X", "git diff --output=x"),
        *("./cat x", "PATH=. ls", "ls $(rm x)", "sort -o a a", "uniq a b", "tail -f log &", "python -c 1", "env"),
        *("awk '{print > \"x\"}' f", "cat < /dev/tcp/127.0.0.1/1", "timeout 5 make", "ls() { :; }"),
    ],
)
def test_these_may_do_more_than_read(line):
    assert not parse(line).only_reads


@pytest.mark.parametrize("line", ["a $(" * 15_000 + ")" * 15_000, "eval " * 15_000, "nohup " * 15_000], ids=len)
def test_deep_nesting_does_not_blow_up(line):
    parsed = parse(line)
    assert parsed.opaque and len("".join(parsed.subjects)) < 20 * len(line)


def test_bash_runs_nothing_but_the_subjects_of_a_line_that_is_not_opaque(tmp_path):
    """No program is on the PATH, so bash hands each command to a function, which only writes its words down."""
    pieces = [*["aa", "b", " ", " "] * 8, *"'\"\\\n;|#$`(){}=<-1\t!,é", "&&", "2>&1", ">/dev/null", "\\\n", "''"]
    pieces += ["V=cc;", "$V", '"$V"', "$(dd)", "`dd`", "${V:-", "<<E\n", "\nE\n", "eval ", "for V in b c; do ", ";done"]
    randomly, cases = random.Random(7), {}
    while len(cases) < 600:
        line = "".join(randomly.choices(pieces, k=randomly.randint(3, 10)))
        if not (parsed := parse(line)).opaque and not re.search(r"/\S*[^l\s]", line.replace("/dev/null", "/l")):
            cases[line] = parsed.subjects
    script = RECORDER
    script += "".join(f"(log={index}.log; eval -- {shlex.quote(line)})\n" for index, line in enumerate(cases))
    (tmp_path / "script").write_text(script)
    subprocess.run([shutil.which("bash"), "script"], cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert len(list(tmp_path.glob("*.log"))) > len(cases) * 0.7
    for index, (line, subjects) in enumerate(cases.items()):
        if (log := tmp_path / f"{index}.log").exists():  # otherwise bash refused the line, and ran nothing
            for ran in log.read_text().split("\n")[:-1]:
                command = joined(ran.replace("\2", "\n").split("\1"))
                assert any(_shows(subject, command) for subject in subjects), (line, command, subjects)


def _shows(subject, command):
    if UNKNOWN not in subject:
        return subject == command
    parts = re.sub(r"['\"]", "", subject).split(UNKNOWN)
    return re.fullmatch(
        ".*".join(re.escape(part.strip()) for part in parts), re.sub(r"['\"]", "", command).strip(), re.S
    )
