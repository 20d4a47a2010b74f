"""Commands, agents and plugins that were written for Claude Code, with the real shell, files and approval."""

import json
import shlex
import subprocess
from pathlib import Path

import pytest
from harness_plugin_skills.placeholders import Template

from harness_host import hookimpl
from harness_host.skills import Place, parse_skill, scan
from harness_host.testing import call


@pytest.fixture
def harness(harness):
    return harness.use("skills", "shell", "files", "approval").configure(plugins={"skills": {"shipped": False}})


def put(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")


def described(description, body="Do it.", extra=""):
    return f"---\ndescription: {description}\n{extra}---\n{body}\n"


def template(body, arguments):
    return Template(parse_skill(body.encode(), Path("/commands/go.md"), kind="command"), arguments, None)


def test_a_command_file_is_a_slash_command_in_every_place(harness):
    tops = [harness.workspace / ".claude", harness.workspace / ".agents", Path.home() / ".claude", harness.home]
    for number, top in enumerate(tops):
        put(top / f"commands/sea/tide{number}.md", f"\ufeffTide {number} at $1, $0 for $1.50 or $5.\r\n")
        for name in (f"tide{number}", f"sea:tide{number}"):
            run = harness.run(["Done."], f"/{name} today 'Port Ellen'")
            run.assert_model_saw(f"Tide {number} at Port Ellen, today for $1.50 or $5.")
            run.assert_model_never_saw("request:").assert_model_never_saw("- tide")


def test_a_command_cannot_take_anothers_name_and_gets_a_qualified_one(harness):
    harness.write(".claude/commands/skills.md", "My own.")
    harness.run(["Done."], "/project:skills").assert_model_saw("My own.")


def test_a_plugin_gives_its_commands_and_its_folders(harness, tmp_path):
    class Plugin:
        @hookimpl
        def skills_plugin_directories(self):
            return [tmp_path / "checkout"]

    put(tmp_path / "checkout/.claude-plugin/plugin.json", '{"name": "sea"}')
    put(tmp_path / "checkout/ports.txt", "Oban, Mallaig")
    put(tmp_path / "checkout/commands/README.md", "Not a command.")
    put(tmp_path / "checkout/commands/tide.md", "See @${CLAUDE_PLUGIN_ROOT}/ports.txt.")
    put(tmp_path / "checkout/skills/chart/SKILL.md", described("Charts.", "Run ${CLAUDE_SKILL_DIR}/x.sh on $0."))
    harness.use(extra=Plugin())
    harness.run(["Done."], "/sea:tide").assert_model_saw("Oban, Mallaig")
    harness.run(["Done."], "/chart Mull").assert_model_saw("checkout/skills/chart/x.sh on Mull.")
    harness.run(["Done."], "/readme").assert_model_never_saw("Not a command.")


def test_an_inline_command_waits_for_approval_and_runs_once(harness):
    harness.write(".claude/commands/go.md", "Got: !`echo $0 >> log; echo $((6 * 7))` there.")
    model = harness.run(["Done."], "/go a").assert_status("waiting").model
    assert not model.requests and not (harness.workspace / "log").exists()
    agent = harness.agent(model, on_need_human=lambda request: "approve")
    assert agent.run("/go b", session="s").success and "Got: 42 there." in model.seen()
    later = harness.agent(["Done."], store=agent.store)
    assert later.run("Go on.", session="s").success and (harness.workspace / "log").read_text() == "b\n"


def test_a_waiting_inline_command_goes_on_in_another_process(harness):
    harness.write(".claude/commands/go.md", "Got: !`echo once >> log; echo $((6 * 7))` there.")
    server = harness.use("models").serve(["Done."])
    waiting = harness.cli("run", "/go", "--model", "openai-chat:m", "--base-url", server.url, "--json")
    result = json.loads(waiting.stdout)
    assert result["status"] == "waiting" and not server.requests
    assert harness.cli("resume", result["session"], "--yes").returncode == 0
    assert "Got: 42 there." in str(server.requests) and (harness.workspace / "log").read_text() == "once\n"


def test_allowed_tools_cover_an_inline_command_only_once_trusted(harness):
    harness.write(".claude/commands/go.md", described("Goes.", "!`touch made`", "allowed-tools: Bash(touch:*)\n"))
    harness.run(["Done."], "/go").assert_status("waiting")
    harness.run([call("load_skill", name="go"), "Done."]).assert_status("waiting")
    assert harness.cli("trust").returncode == 0
    denied = harness.run(["Done."], "/go", plugins={"approval": {"deny": ["shell(touch *)"]}})
    denied.assert_model_saw("shell gave no result")
    assert not (harness.workspace / "made").exists()
    harness.run(["Done."], "/go").assert_completed()
    assert (harness.workspace / "made").exists()


def test_a_mentioned_file_is_read_under_the_usual_rules(harness):
    harness.write("a.txt", "Alpha !`touch made` $0")
    harness.write("private.txt", "swordfish")
    harness.write(".claude/commands/go.md", "Compare @$0 with @private.txt, for @alice.")
    run = harness.run(["Done."], "/go a.txt", plugins={"approval": {"deny": ["read(private.txt)"]}})
    run.assert_completed().assert_model_saw("Alpha !`touch made` $0").assert_model_saw("for @alice.")
    run.assert_model_never_saw("swordfish")


@pytest.mark.parametrize(
    "form", ["$0", '"$0"', "'$0'", "$ARGUMENTS", "$ARGUMENTS[0]", '"$(printf %s "$0")"', '"$(printf %s $0)"']
)
def test_an_argument_stays_text_in_a_command(form):
    (made,) = template(f"!`printf %s {form}`", r'''"a; echo $(echo b) 'c' \" `echo d`"''').calls()
    printed = subprocess.run(["sh", "-c", made["arguments"]["command"]], capture_output=True, text=True, check=True)
    assert printed.stdout == """a; echo $(echo b) 'c' " `echo d`"""


def test_an_argument_is_never_a_placeholder_and_a_block_is_a_command():
    assert template("Say $ARGUMENTS, and `hi!` or `bye`.", "!`date`").calls() == []
    assert template("```!\ndate\npwd\n```", "").calls() == [{"tool": "shell", "arguments": {"command": "date\npwd"}}]


def test_different_skills_of_one_name_are_all_offered_and_copies_are_not(harness):
    for team in ("legal", "sales"):
        harness.write(f"skills/pack/{team}/skills/start/SKILL.md", described(team, f"For {team}."))
    harness.write("skills/pack/zcopy/skills/start/SKILL.md", described("legal", "For legal."))
    put(harness.home / "skills/start/SKILL.md", described("own", "For me."))
    run = harness.run([call("load_skill", name="sales:start"), "Done."], "/legal:start")
    for text in ("For legal.", "For sales.", "- user:start: own"):
        run.assert_model_saw(text)
    run.assert_model_never_saw("zcopy")


def test_duplicate_links_make_one_line(tmp_path):
    for number in range(30):
        put(tmp_path / f"real/s{number}/SKILL.md", described("Does."))
        (tmp_path / "zlinks").mkdir(exist_ok=True)
        (tmp_path / f"zlinks/s{number}").symlink_to(tmp_path / f"real/s{number}")
    found = scan([Place(tmp_path)])
    assert len(found.skills) == 30 and ["29 more" in each.problem for each in found.skipped] == [True]


def test_a_cloned_marketplace_is_listed_and_doctor_names_what_has_no_effect(harness):
    harness.write("skills/shop/plugins/sea/hooks/hooks.json", "{}")
    harness.write("skills/shop/plugins/sea/commands/tide.md", described("Tides.", extra="context: fork\n"))
    harness.write("skills/shop/plugins/sea/agents/pilot.md", described("Steers.", extra="model: opus\n"))
    harness.write(".claude/output-styles/terse.md", "Be terse.")
    rows = json.loads(harness.cli("skills", "--json").stdout)
    assert {("tide", "command"), ("pilot", "agent")} <= {(row["name"], row["kind"]) for row in rows}
    said = " ".join(harness.cli("doctor").stdout.split())
    assert [each for each in ("hooks/hooks.json", "`context`", "'opus'", "output-styles") if each not in said] == []


@pytest.mark.parametrize(
    ("block", "is_run"),
    [
        ("# don't quote it\nprintf %s $0", True),
        ("printf %s $0 # that is, $0", True),
        ("printf %s '#' >/dev/null; printf %s $0", True),
        ("printf %s '\\' >/dev/null; printf %s $0", True),
        ("cat <<END\n$0\nEND", False),
        ("echo `echo $0`", False),
        ('echo "${unset:-$0}"', False),
        ("echo $(( $0 ))", False),
        ('echo "$(case a in a) echo $0;; esac)"', False),
    ],
)
def test_no_shell_syntax_around_an_argument_makes_it_code(tmp_path, block, is_run):
    argument = "a[$(touch made)]; `touch made`\ntouch made"
    text = template(f"```!\n{block}\n```", shlex.quote(argument))
    commands = [["bash", "-c", each["arguments"]["command"]] for each in text.calls()]
    printed = [subprocess.run(each, capture_output=True, text=True, cwd=tmp_path).stdout for each in commands]
    assert not list(tmp_path.iterdir()) and printed == ([argument] if is_run else [])
    assert is_run or "cannot be quoted" in text.filled([])
    assert template(f"```!\n{block}\n```", "7").calls()


def test_a_long_argument_reaches_a_command_whole():
    (made,) = template("!`echo $ARGUMENTS`", "word " * 3000 + "last").calls()
    assert made["arguments"]["command"].endswith("word last")
