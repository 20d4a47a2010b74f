import asyncio
import sys

import pytest
from harness_plugin_code.soundness import CodeParses, NoConflictMarkers

from harness_host import Check, RuleEngine
from harness_host.testing import call

CONFLICT = "<" * 7 + " HEAD\n{}\n" + "=" * 7 + "\n{}\n" + ">" * 7 + " other\n"


@pytest.fixture(autouse=True)
def plugins(harness):
    harness.use("code", "files", "shell", "snapshots").configure(plugins={"shell": {"probe": []}})


def write(path, content):
    return call("write_file", path=path, content=content)


@pytest.mark.parametrize(
    ("path", "content"),
    [
        ("a.py", b"\xef\xbb\xbfx = '\\d'\r\n"),
        ("a.py", b"# coding: latin-1\nx = '\xe9'\n"),
        ("a.py", b"assert (1 is 1, 'which the compiler warns of')\n"),
        ("A.JSON", '{"a": "é"}'.encode("utf-16")),
        ("a.json", b"\xef\xbb\xbf[" + b"9" * 5000 + b"]"),
        (".vscode/settings.json", b'{"url": "http://a/*b", // note\n "b": [1, /* x */],}'),
        ("a.toml", b"\xef\xbb\xbfa = 1\r\n"),
        ("a.yml", b"a: !Ref b\n---\nc: &c [1]\nd: *c\n"),
        ("a.yaml", b""),
    ],
)
def test_files_as_people_save_them_parse(harness, path, content):
    assert [finding.status for finding in harness.check(CodeParses(), content, path=path)] == ["pass"]


@pytest.mark.parametrize(
    ("path", "content", "place"),
    [
        ("a.py", b"x = 1\ndef f(:\n", "line 2"),
        ("a.py", b'x = f"{a"\n', "line 1"),
        ("a.py", b"x = 1\nreturn x\n", "line 2"),
        ("a.py", b"def f():\n    break\n", "line 2"),
        ("a.py", b"def f(a, a): pass\n", "line 1"),
        ("a.py", b"def f():\n    await g()\n", "line 2"),
        ("a.py", b"def f():\n    nonlocal x\n", "line 2"),
        ("a.py", b"x = 1\nfrom __future__ import annotations\n", "line 2"),
        pytest.param("a.py", b"x = 1\n" * 5000 + b"yield\n", "line 5001", id="long"),
        ("a.json", b'{\n"a": 1,\n"b"}', "line 3"),
        ("a.json", b"[NaN]", None),
        ("tsconfig.json", b"/* a\nb */ {a}", "line 2"),
        ("a.toml", b"a = 1\nb = = 2\n", "line 2, column 5"),
        ("a.toml", b"a = '\xe9'", "byte 5"),
        ("a.yml", b"a: ${{ b }}\n  c: d: e\n", "line 2"),
        ("a.yml", b"a: \0", None),
    ],
)
def test_a_fault_is_found_with_its_place(harness, path, content, place):
    assert [(f.status, f.place) for f in harness.check(CodeParses(), content, path=path)] == [("fail", place)]


@pytest.mark.parametrize(
    ("path", "content"),
    [("a.yaml", b"{{- if .On }}\na: 1\n{{- end }}\n"), ("a.json", b"[" * 200_000), ("a.yml", b"[" * 200_000)],
    ids=["template", "deep json", "deep yaml"],
)
def test_what_cannot_be_judged_is_unchecked(harness, path, content):
    assert [finding.status for finding in harness.check(CodeParses(), content, path=path)] == ["unchecked"]


def test_a_file_that_is_too_large_to_parse_is_unchecked(harness):
    (finding,) = harness.check(CodeParses(), b"[" + b"1," * 10_000_000, path="a.json")
    assert finding.status == "unchecked" and "20,000,000 bytes" in finding.message


@pytest.mark.parametrize("line", ["type A = int", "def f[T](a: T): pass", 'x = f"{a["b"]}"'])
def test_newer_python_is_no_fault(harness, line):
    (finding,) = harness.check(CodeParses(), line, path="a.py")
    assert finding.status == ("pass" if sys.version_info >= (3, 12) else "unchecked")


def test_the_checking_of_many_short_files_can_be_cancelled():
    async def check_after_a_cancellation():
        asyncio.current_task().cancel()
        checked.append(await RuleEngine([CodeParses()]).check(Check.of_file("a.py", b"")))

    checked = []
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(check_after_a_cancellation())
    assert not checked


def test_conflict_markers(harness):
    def statuses(text, path):
        return [(finding.status, finding.place) for finding in harness.check(NoConflictMarkers(), text, path=path)]

    conflict = CONFLICT.format("a", "b")
    assert statuses("x\r\n" + conflict.replace("\n", "\r\n"), "a.c") == [("fail", "line 2")]
    assert statuses("\ufeff" + conflict, "a.c") == [("fail", "line 1")]
    assert statuses("a\n" + ">" * 7 + " other\n", "a.c") == [("fail", "line 2")]
    assert statuses(f"```\n{conflict}```\n", "a.md") == [("pass", None)]
    assert statuses(f"```\nx\n```\n{conflict}", "a.md") == [("fail", "line 4")]
    assert statuses("Heading\n=======\n", "a.rst") == []


def test_a_broken_edit_must_be_mended(harness):
    run = harness.run([write("a.json", "{"), "Done.", write("a.json", "{}"), "Done."])
    run.assert_completed().assert_verdict("code_parses", "fail", "line 1").assert_model_saw("was not accepted")
    harness.run([write("b.json", "{"), *["Done."] * 9]).assert_status("failed", "verification_failed")


def test_a_file_that_was_broken_before_or_is_test_data_only_warns(harness):
    harness.write("old.json", "{a: 1}")
    edits = [call("edit_file", path="old.json", old="1", new="2"), write("tests/fixtures/cut.json", "{"), "Done."]
    run = harness.run(edits).assert_completed()
    run.assert_verdict("code_parses", "warn", "before the edit").assert_verdict("code_parses", "warn", "test data")


def test_conflicts_may_be_resolved_one_at_a_time_but_none_may_stay(harness):
    conflicts = [CONFLICT.format(f"a{n} = 1", f"a{n} = 2") for n in range(6)]
    harness.write("a.toml", "".join(conflicts))
    *most, last = (call("edit_file", path="a.toml", old=each, new=f"a{n} = 1\n") for n, each in enumerate(conflicts))
    run = harness.run([*most, "Done.", last, "Done."]).assert_completed()
    run.assert_verdict("no_conflict_markers", "fail").assert_model_saw("was not accepted")


def test_a_file_that_a_command_broke_is_caught(harness):
    harness.write("a.toml", "a = 1\n"), harness.write("untouched.json", "{")
    run = harness.run([call("shell", command="echo b >> a.toml"), "Done.", call("shell", command="rm a.toml"), "Done."])
    run.assert_completed().assert_verdict("code_parses", "fail", "a.toml, line 2")
    run.assert_model_never_saw("untouched.json")


def test_a_command_may_edit_a_file_that_was_broken(harness):
    harness.write("a.json", "{a: 1}")
    run = harness.run([call("shell", command="sed -i s/1/2/ a.json"), "Done."])
    assert not run.assert_completed().assert_verdict("code_parses", "warn", "a.json").result.verified
