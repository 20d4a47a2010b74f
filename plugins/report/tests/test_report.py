import shutil

import pytest
from harness_plugin_report.page import export
from playwright.sync_api import sync_playwright

from harness_host import (
    Agent,
    Ask,
    Fail,
    Failure,
    Image,
    Message,
    ModelReply,
    Orchestrator,
    Pass,
    ToolCall,
    ToolResult,
    TransientError,
    Usage,
    Warn,
    rule,
    run_sync,
    tool,
)
from harness_host.testing import call

MARKUP = "</pre></title></style>\"'><script>window.ran = 1</script><img src=x onerror='window.ran = 1'>{{ 7 * 7 }}"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a session's page. Its own policy is lifted, so that escaping alone has to keep text as text."""
    with browser.new_context(bypass_csp=True, offline=True) as context:

        def show(store, session="s", **media):
            file = tmp_path / "report.html"
            file.write_bytes(run_sync(export(store, session)))
            page, loaded = context.new_page(), []
            page.on("request", lambda request: loaded.append(request.url))
            page.emulate_media(**media)
            page.goto(file.as_uri())
            assert loaded == [file.as_uri()]
            targets = page.eval_on_selector_all("a[href^='#']", "all => all.map(a => a.hash.slice(1))")
            ids = page.eval_on_selector_all("[id]", "all => all.map(each => each.id)")
            assert set(targets) <= set(ids) and len(set(ids)) == len(ids)
            return page

        yield show


def reply(line, *usage):
    message = Message("assistant", line) if isinstance(line, str) else Message("assistant", calls=tuple(line))
    return ModelReply(message, Usage(*usage, cost=0.002))


def texts(page, selector):
    return [" ".join(text.split()) for text in page.locator(selector).all_text_contents()]


@tool(effects=["read"])
def echo(text: str) -> str:
    return text


@rule(on="file", files=["*.md"])
def no_todo(check):
    return Fail("A TODO is left.", place="line 2") if "TODO" in check.value else None


@rule(on="answer", root_only=True)
def has_figure(check):
    return Warn("It is only an estimate.") if "42" in check.value else Fail("Give the figure.")


@rule(on="tool_call", tools=["echo"])
def polite(check):
    return {"rude": Fail("Be polite."), "risky": Ask("Say it?")}.get(check.value["text"])


@pytest.fixture
def eventful(harness):
    failures = [TransientError("The line is busy.")]

    @tool(effects=["network"])
    def fetch() -> dict:
        if failures:
            raise failures.pop()
        return {"total": 42}

    script = [
        Failure("openai", 503, message="Overloaded."),
        reply([call("fetch"), call("echo", text="rude")], 1000, 50, 0, 800),
        reply([call("echo", text="risky")], 1200, 40, 1000),
        reply([call("write_file", path="notes.md", content="# Notes\nTODO\n-- end\n")], 1500, 90, 1200),
        reply([call("edit_file", path="notes.md", old="TODO\n-- end", new="Total: 42")], 1700, 60, 1500),
        reply([call("start_agent", task="Check the total."), call("manage_agents", action="wait")], 1900, 30, 1700),
        reply([call("write_file", path="check.txt", content="checked\n")], 300, 10),
        Failure("openai", 401, message="The key has expired."),
        reply("It is a lot.", 2100, 10, 1900),
        reply("The total is **42**.\n\n- See `notes.md`.", 2200, 20, 2100),
    ]
    options = {"tools": [fetch, echo], "verifier": [no_todo, has_figure, polite], "on_need_human": lambda _: "approve"}
    run = harness.use("files", "retry", "subagents").run(script, "Find the total.", session="s", **options)
    return run.assert_completed()


def test_the_verdict_comes_first(show, eventful):
    page = show(eventful.agent.store)
    assert page.inner_text("main").split()[1:4] == ["Completed", "and", "verified"]
    assert page.title() == "Completed and verified: Find the total."
    assert "2 failures put right" in page.inner_text(".verdict") and texts(page, "header strong") == ["42"]
    tokens = f"{eventful.result.usage.total_tokens:,} tokens"
    assert texts(page, ".figures li")[1:] == ["8 steps", "8 tool calls", tokens, "79% of input cached", "$0.0160 cost"]


def test_the_timeline_has_model_calls_tools_retries_and_waits(show, eventful):
    page = show(eventful.agent.store)
    assert texts(page, "#timeline :is(.model, .tool, .retry, .wait, .agent) .title")[:9] == [
        *("Retry model", "Step 1", "fetch", "Retry fetch", "echo", "Step 2", "Approval", "echo", "Step 3")
    ]
    assert texts(page, "#timeline .tool .badge")[:5] == ["ok", "blocked", "ok", "rejected", "ok"]
    assert texts(page, "#timeline .wait .badge") == ["approve"]
    result = page.locator("#timeline .tool pre").first
    assert not result.is_visible()
    page.locator("#timeline .tool summary").first.click()
    assert result.inner_text() == '{\n  "total": 42\n}'


def test_failed_rules_stand_beside_their_corrections(show, eventful):
    page = show(eventful.agent.store)
    left, right = (texts(page, f"#rules .correction > :{side}-child") for side in ("first", "last"))
    assert len(left) == 3
    assert "Be polite. echo rude" in left[0] and "echo risky" in right[0]
    assert "line 2: A TODO is left." in left[1] and "put right edit_file" in right[1] and "+Total: 42" in right[1]
    assert "Give the figure. Answer It is a lot." in left[2] and "The total is **42**." in right[2]
    failure, remedy = (page.locator("#rules .correction > div").nth(n).bounding_box() for n in (0, 1))
    assert failure["y"] == remedy["y"] and failure["x"] < remedy["x"]
    assert "only an estimate" in page.inner_text("#rules .list")


def test_diffs_children_and_the_chart(show, eventful):
    page = show(eventful.agent.store)
    assert texts(page, "#changes summary") == ["notes.md added +4 −2", "check.txt added +1 −0"]
    assert texts(page, "#changes .removed") == ["-TODO", "--- end"]
    assert "The key has expired." in page.inner_text("#children .outcome")  # a failed child is open
    bars = page.locator("#tokens .bar")
    assert bars.count() == 7
    assert bars.nth(1).get_attribute("title") == "Step 2\nRead from cache: 1,000\nUncached input: 200\nOutput: 40"
    cached, fresh = (bars.nth(1).locator(name).bounding_box()["height"] for name in (".cached", ".fresh"))
    assert cached == pytest.approx(5 * fresh, rel=0.02)
    bars.nth(1).click()
    assert page.inner_text(":target .title") == "Step 2"


def test_markup_stays_text_wherever_it_comes_from(harness, show):
    @tool(effects=["read"])
    def picture() -> ToolResult:
        return ToolResult(data="\x1b[31m\u202e", images=[Image("image/png", PIXEL), Image(MARKUP, MARKUP)])

    said = rule(on="answer", name=MARKUP)(lambda check: Fail(MARKUP, MARKUP) if check.value == MARKUP else None)
    answer = f"{MARKUP} [link](javascript:ran=1) ![image](missing.png) <file:///missing>"
    sources = [{"url": "javascript:ran=1", "title": MARKUP}, {"url": f"https://example.org/{MARKUP}", "title": ""}]
    script = [
        [MARKUP, call("echo", text=MARKUP), ToolCall(MARKUP, {MARKUP: f"\n{MARKUP}"}), call("picture")],
        call("write_file", path="<b>.txt", content=MARKUP),
        MARKUP,
        ModelReply(Message("assistant", answer), sources=sources, model=MARKUP),
    ]
    run = harness.use("files").run(script, MARKUP, session=MARKUP, tools=[echo, picture], rules=[said], name=MARKUP)
    page = show(run.assert_completed().agent.store, MARKUP)
    assert page.evaluate("window.ran") is None and page.locator("script, [onerror], a[href^=javascript]").count() == 0
    assert page.locator("#timeline .tool").first.locator("pre").last.text_content() == MARKUP
    assert page.inner_text("header .markdown") == answer and texts(page, "#changes code") == ["<b>.txt"]
    assert page.eval_on_selector_all("img", "all => all.map(each => each.naturalWidth)") == [1, 0]
    assert "\\x1b[31m\\u202e" in page.text_content("#timeline")
    assert "default-src 'none'" in page.get_attribute("meta[http-equiv]", "content")


def test_light_dark_and_narrow(show, eventful):
    def brightness(page, property):
        colour = page.evaluate(f"getComputedStyle(document.body).{property}")
        return sum(map(int, colour[4:-1].split(","))) / 3

    light, dark = (show(eventful.agent.store, color_scheme=scheme) for scheme in ("light", "dark"))
    assert brightness(light, "backgroundColor") > 200 > 60 > brightness(light, "color")
    assert brightness(dark, "color") > 200 > 60 > brightness(dark, "backgroundColor")
    dark.set_viewport_size({"width": 360, "height": 700})
    assert dark.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_failed_run_shows_its_refused_answer_and_what_was_not_put_right(harness, show):
    page = show(harness.run(["A lot."] * 9, session="s", rules=[has_figure]).agent.store)
    assert page.inner_text("h1") == "Failed" and texts(page, "header dt") == ["Task", "Why", "Last answer"]
    assert texts(page, "header dd")[-1] == "not accepted A lot."
    assert texts(page, ".correction .badge") == ["failed 4 times", "not put right"]


def test_a_waiting_run_says_how_to_answer(harness, show):
    run = harness.run([call("echo", text="risky")], session="s", tools=[echo], rules=[polite])
    page = show(run.agent.store)
    assert page.inner_text("h1") == "Waiting"
    assert f"harness decide {run.result.pending[0].id} approve|deny|abort" in page.inner_text("header")


def test_a_pipeline_with_a_fallback_and_no_model(harness, show):
    @tool(effects=["read"])
    def primary() -> dict:
        raise ValueError("No such table.")

    @tool(effects=["read"])
    def spare() -> dict:
        return {"rows": [[1]]}

    flow = Orchestrator([Agent("load", [primary], tool_fallbacks={"primary": [spare]})], host=harness.host())
    assert flow.run("Load it.", session="s").success
    page = show(flow.store)
    assert page.locator("#tokens").count() == 0 and "as a fallback" in texts(page, ".tool .summary")
    assert '"rows": [' in page.inner_text("header") and "No such table." in page.inner_text("header")


def test_a_tools_text_is_no_markdown_and_a_pass_says_what_it_checked(harness, show):
    @tool(effects=["read"])
    def listing() -> ToolResult:
        return ToolResult(data={"files": 1}, text="__init__.py    1")

    counted = rule(name="counted")(lambda check: Pass("The count agrees."))
    flow = Orchestrator([Agent("list", [listing])], [counted], host=harness.host())
    assert flow.run("List it.", session="s").success
    page = show(flow.store)
    assert page.inner_text("header pre") == "__init__.py    1" and "The count agrees." in page.text_content(".passes")


def test_a_journal_cut_at_any_event_still_makes_a_page(eventful):
    class Cut:
        async def read(self, session):
            events = await eventful.agent.store.read(session)
            return events[:length] if session == "s" else events

        async def owner(self, session):
            return None

    events = run_sync(eventful.agent.store.read("s"))
    for length in range(2, len(events), 5):
        assert b"<h1>Interrupted</h1>" in run_sync(export(Cut(), "s")), length


def test_a_long_run_with_compactions_and_huge_results_stays_bounded(harness):
    @tool(effects=["read"])
    async def dump(number: int) -> list:
        return [{"row": n} for n in range(5000)]

    script = [*(call("dump", number=number) for number in range(30)), "Done."]
    run = harness.use("compaction").run(script, session="s", tools=[dump], context_window=32_000).assert_completed()
    page = run_sync(export(run.agent.store, "s"))
    assert len(page) < 1_500_000 and page.count(b'class="bar compacted"') == len(run.result.state.events["compacted"])


def test_the_command(harness):
    harness.use("report", "models")
    assert harness.cli("run", "Greet.", "--session", "s", *harness.serve(["Héllo."]).flags).returncode == 0
    assert harness.cli("show", "s", "--html", "run.html").returncode == 0
    assert "<p>Héllo.</p>" in (harness.workspace / "run.html").read_text(encoding="utf-8")
    for arguments, said in [
        (("nobody", "--html", "other.html"), "There is no session 'nobody'"),
        (("s", "--html", "missing/run.html"), "missing/run.html"),
    ]:
        done = harness.cli("show", *arguments)
        assert done.returncode and said in done.stderr and "Traceback" not in done.stderr
