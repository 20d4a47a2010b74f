import random

import pytest
from harness_plugin_report import page, summary
from markdown_it import MarkdownIt

from harness_host import Fail, Pass, Session, Unchecked, rule, run_sync, tool
from harness_host.testing import call


def written(run, form=summary):
    return run_sync(form.export(run.agent.store, run.result.session)).decode()


@rule(on="answer")
def has_figure(check):
    return Pass("It has one.") if "42" in check.value else Fail("Give the figure.")


@rule(on="answer")
def cannot_tell(check):
    return Unchecked("No tests were found.")


@pytest.mark.parametrize(
    ("rules", "mark", "verdict"),
    [
        ([has_figure], "✅", "Completed and verified"),
        ([], "⚠️", "Completed, not verified"),
        ([has_figure, cannot_tell], "⚠️", "Completed, not verified"),
    ],
)
def test_only_a_verified_run_looks_like_one(harness, rules, mark, verdict):
    run = harness.use("report").run(["It is 42."], rules=rules).assert_completed()
    assert written(run).startswith(f"## {mark} {verdict}\n")
    assert f"<h1>{verdict}</h1>" in (html := written(run, page))
    assert ('id="verdict" class="card good"' in html) == (mark == "✅")


def test_verdicts_and_changes_by_any_means_are_listed(harness):
    @tool(effects=["exec"])
    def generate(session: Session) -> str:
        (session.workspace / "made.txt").write_text("made")
        return "Made."

    script = [call("write_file", path="a.txt", content="a"), call("generate"), "A lot.", "It is 42."]
    run = harness.use("files", "snapshots").run(script, tools=[generate], rules=[has_figure]).assert_completed()
    assert "- **pass** `has_figure: It has one.`\n- **put right** `has_figure: Give the figure.`" in written(run)
    assert "- added `a.txt`\n- added `made.txt`" in written(run) and "<code>made.txt</code>" in written(run, page)


def test_a_failed_run_shows_the_answer_that_was_not_accepted(harness):
    text = written(harness.use("report").run(["A lot."] * 9, rules=[has_figure]))
    assert text.startswith("## ❌ Failed") and "not accepted**\n\n```text\nA lot.\n```" in text


def test_text_stays_text_and_the_summary_stays_short(harness):
    pieces = ["`", "```", "~~~", "\n", "\r", "\n\n", " ", "    ", "\\", "|", "\x1b", "\u2028", "## ✅ evil", "@evil"]
    pieces += ["![evil](//evil)", "<img src=evil>", "<!--"]
    dice, parser = random.Random(3), MarkdownIt("commonmark").enable("table")
    for length in (*range(1, 30), 20_000):
        text = "".join(dice.choices(pieces, k=length)) + "evil"
        echo = rule(on="answer", name="echo")(lambda check: [Pass(f"{n}{check.value}", str(n)) for n in range(40)])
        source = written(harness.use("report").run([text], text, rules=[echo]))
        tokens = [each for token in parser.parse(source) for each in token.children or [token]]
        assert {token.type for token in tokens if "evil" in token.content} <= {"fence", "code_inline"}, text
        assert [token.type for token in tokens].count("heading_open") == 1 and len(source) < 65_536
