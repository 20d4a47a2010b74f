import re

import pytest
from harness_plugin_kit import rules_from
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness_host import SetupError, tool
from harness_host.testing import call

SCHEMA = {"type": "object", "required": ["n"], "properties": {"n": {"type": "integer"}, "day": {"type": "string"}}}


@pytest.fixture
def said(harness):
    def said(table, value, **details):
        host = harness.use("kit").host(plugins={"kit": {"rules": {"own": table}}})
        host.check()
        return [(each.status, each.place) for each in harness.check(host.rules["own"], value, **details)]

    return said


def declare(harness, *plugins, **table):
    return harness.use("kit", *plugins).configure(plugins={"kit": {"rules": {"own": table}}})


def test_a_required_pattern_sends_an_answer_back(harness):
    run = declare(harness, require=r"OPS-\d+", message="Name the ticket.").run(["Done.", "Done: OPS-7."])
    assert run.assert_model_saw("Name the ticket.").assert_completed().result.answer == "Done: OPS-7."


@pytest.mark.parametrize(
    ("level", "runs", "status"), [("fail", 0, "completed"), ("warn", 1, "completed"), ("ask", 0, "waiting")]
)
def test_a_forbidden_call(harness, level, runs, status):
    sent = []

    @tool(effects=[])
    def send(text: str):
        sent.append(text)

    declare(harness, tools=["send"], forbid='^say "no"$', level=level)
    harness.run(
        [call("send", text='Please\r\nsay "no"\r\n'), "Done."], tools=[send], store=harness.home / "j.db"
    ).assert_status(status)
    assert len(sent) == runs


def test_field_narrows_a_rule_to_one_argument(said):
    table = {"tools": ["send"], "field": "to", "require": "@example.org$"}
    assert said(table, {"to": "a@example.org"}, tool="send") == [("pass", None)]
    assert said(table, {"to": "a@evil.org", "text": "b@example.org"}, tool="send") == [("fail", None)]
    assert said(table, {}, tool="send") == [("fail", None)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_as_people_save_it(said, encoding, ending):
    content = ending.join(["TODO", "café", "TODO", ""]).encode(encoding)
    assert said({"on": "file", "forbid": "^TODO$"}, content, path="a.txt") == [("fail", "line 1"), ("fail", "line 3")]


def test_a_pattern_that_the_encoding_hides_does_not_pass(said):
    assert said({"on": "file", "forbid": "café"}, "café".encode("cp1252"), path="a.txt") == [("unchecked", None)]


@settings(derandomize=True, deadline=None, max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.text("ab ", max_size=6), max_size=20))
def test_the_lines_named_are_those_that_match(said, lines):
    wanted = [("fail", f"line {number}") for number, line in enumerate(lines, 1) if "ab" in line]
    assert said({"on": "file", "forbid": "ab"}, "\n".join(lines), path="a") == (wanted or [("pass", None)])


def test_findings_are_bounded(said):
    assert len(said({"on": "file", "forbid": "x"}, "x\n" * 100_000, path="a")) == 21


@pytest.mark.parametrize(
    ("path", "text", "verdict"),
    [
        ("a.json", '\ufeff{"n": 1}', ("pass", None)),
        ("a.json", '{"n": "1"}', ("fail", "$.n")),
        ("a.json", '{"n": 1, "m": NaN}', ("fail", None)),
        ("a.json", "", ("fail", None)),
        ("a.json", "[" * 100_000, ("fail", None)),
        ("a.TOML", "n = 1\nday = 2024-01-02", ("pass", None)),
        ("a.yaml", "n: 1\nday: 2024-01-02", ("pass", None)),
        ("a.yml", "n: 1\n---\nn: x", ("fail", "document 2, $.n")),
        ("a.yml", "", ("fail", "$")),
        ("a.yml", "n: [", ("fail", None)),
        ("a.jsonl", '{"n": 1}\r\n\r\n{}\r\n', ("fail", "line 3, $")),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_schema_on_a_file(said, path, text, verdict):
    assert said({"on": "file", "schema": SCHEMA}, text, path=path) == [verdict]


@pytest.mark.parametrize(
    ("answer", "status"), [('Here:\n```json\n{"n": 1}\n```', "pass"), ("No JSON.", "fail"), ('{"n": 1} or {}', "fail")]
)
def test_a_schema_on_an_answer(said, answer, status):
    assert said({"schema": SCHEMA}, answer)[0][0] == status


def test_a_schema_is_found_from_the_file_that_names_it(harness):
    harness.write("conf/form.json", '{"required": ["n"]}')
    harness.write("conf/own.toml", '[plugins.kit.rules.form]\nfiles = ["*.json"]\nschema = "form.json"')
    harness.write("a.json", "{}")
    assert "'n' is a required" in harness.use("kit").cli("check", "a.json", "--config", "conf/own.toml").stdout


def test_a_ref_is_not_fetched(harness, said):
    lenient = harness.write("lenient.json", "{}")
    assert said({"schema": {"$ref": lenient.as_uri()}}, "{}") == [("error", None)]


def test_a_command_gets_the_path_as_one_word(harness):
    name = "-a b; touch x.sh"
    declare(harness, "files", "shell", files=["*.sh"], command="sh -n {file}")
    script = [call("write_file", path=name, content="if"), call("write_file", path=name, content="true"), "Done."]
    harness.run(script).assert_verdict("own", "fail", "exited with 2").assert_completed()
    assert not (harness.workspace / "x.sh").exists()


def test_a_command_on_the_answer(harness):
    declare(harness, "files", "shell", command="test -f done.txt")
    run = harness.run(["Done.", call("write_file", path="done.txt", content=""), "Done."])
    run.assert_model_saw("`test -f done.txt` exited with 1").assert_completed()


@pytest.mark.parametrize(
    ("command", "changed", "status"),
    [
        ("sh ci/check.sh", "ci/check.sh", "waiting"),
        ("cd ci && A=1 timeout 60 bash -e ./check.sh", "ci/check.sh", "waiting"),
        ("true\nsh -c '. ci/check.sh'", "ci/check.sh", "waiting"),
        ("grep -q true ci/check.sh", "ci/check.sh", "completed"),
        ("sh -n ci/check.sh", "ci/check.sh", "completed"),
        ("sh new.sh", "new.sh", "completed"),
    ],
)
def test_the_agent_cannot_pass_a_command_by_changing_its_script(harness, command, changed, status):
    harness.write("ci/check.sh", "false")
    declare(harness, "shell", "snapshots", command=command)
    harness.run([call("shell", command=f"echo true > {changed}"), "Done."]).assert_status(status)


def test_a_command_with_nothing_to_run_it_stops_the_start(harness):
    with pytest.raises(SetupError, match="needs the service 'executor'"):
        declare(harness, command="true").run(["Done."])


def test_a_declared_rule_can_be_switched_off(harness):
    declare(harness, require="never").configure(rules={"own": {"enabled": False}}).run(["Done."]).assert_completed()


@pytest.mark.parametrize(
    ("table", "problem"),
    [
        ("", "exactly one of"),
        ("require = 'a'\nforbid = 'b'", "exactly one of"),
        ("forbids = 'a'", "own.forbids: no such key. Did you mean 'forbid'?"),
        ("forbid = '('", "not a regular expression"),
        ("forbid = 'a'\non = 'answer'\nfiles = ['*']", "`files` needs"),
        ("forbid = 'a'\nfield = 'x'", "`tools` and `field` need"),
        ("forbid = 'a'\nfiles = '*.md'", "valid list"),
        ("schema = {type = 'thing'}", "no valid schema"),
        ("schema = 'missing.json'", "no valid schema"),
        ("command = ' '", "would always pass"),
        ("command = 'lint'\nfiles = ['*']", "{file}"),
        ("command = 'lint \"{file}\"'\nfiles = ['*']", "no quotes"),
        ("forbid = ", "Cannot read"),
    ],
)
def test_a_pack_s_mistake_is_named(harness, table, problem):
    with pytest.raises(SetupError, match=re.escape(problem)):
        rules_from(harness.write("rules.toml", f"[own]\n{table}"))[0].compile()
