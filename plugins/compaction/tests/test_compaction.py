import asyncio
import random
from itertools import pairwise

import pytest

from harness_host import (
    ContextProvider,
    Failure,
    Image,
    Message,
    Model,
    ModelError,
    ModelReply,
    SetupError,
    ToolCall,
    ToolResult,
    Usage,
    to_json,
    tool,
    unpaired,
)
from harness_host.testing import call

TASK = "Read every page, and never write to the ledger."


def count(request, wide=1.0, narrow=0.25):
    """A tokenizer that charges `narrow` for an ASCII character and `wide` for any other."""
    parts = [request.system, to_json(request.tools)]
    parts += (each.text + "".join(to_json(c.arguments) for c in each.calls) for each in request.messages)
    text = "".join(parts)
    ascii_count = len(text.encode("ascii", "ignore"))
    images = sum(len(each.images) for each in request.messages)
    return int(ascii_count * narrow + (len(text) - ascii_count) * wide) + 4 * len(request.messages) + 1500 * images


class Service(Model):
    """Counts tokens, and refuses what is too long or unpaired, as a real service does."""

    def __init__(self, script, window, *, stated=None, summary="Pages were read.", **prices):
        self.script, self.window, self.summary, self.prices = iter(script), window, summary, prices
        self.context_window = stated or window
        self.steps, self.summaries, self.refused = [], [], 0

    async def complete(self, request):
        assert not unpaired(request.messages)
        tokens = count(request, **self.prices)
        if tokens + (request.options.max_output_tokens or 0) > self.window:
            self.refused += 1
            raise ModelError(Failure("openai", 400, "context_length_exceeded", "This exceeds the context window."))
        (self.steps if request.purpose == "step" else self.summaries).append(request)
        line = next(self.script) if request.purpose == "step" else self.summary
        if isinstance(line, Failure):
            raise ModelError(line)
        if not isinstance(line, Message):
            calls = [line] if isinstance(line, ToolCall) else line
            line = Message("assistant", line) if isinstance(line, str) else Message("assistant", calls=tuple(calls))
        return ModelReply(line, Usage(tokens, 10))

    def prefix_changes(self):
        pairs = pairwise(list(request.messages) for request in self.steps)
        return sum(after[: len(before)] != before for before, after in pairs)


@tool(effects=["read"])
async def page(number: int, size: int = 20_000, letters: str = "word ", note: str = "") -> str:
    """Read a page."""
    return (f"Page {number}: " + letters * size)[:size]


def pages(steps, **arguments):
    return [*(call("page", number=number, **arguments) for number in range(steps)), "Done."]


def text_of(request):
    return "\n".join(message.text for message in request.messages)


@pytest.fixture(autouse=True)
def plugins(harness):
    harness.use("compaction", "retry").configure(loop={"max_steps": 1000})


def run(harness, service, task=TASK, **options):
    return harness.agent(service, **{"tools": [page], **options}).run(task)


def compactions(result):
    return [event.data for event in result.state.events["compacted"]]


def test_500_steps_of_20_kb_in_a_32k_window(harness):
    service = Service(pages(500), 32_000)
    result = run(harness, service)
    assert result.success and result.total_steps == 501
    assert service.refused == 0
    assert all(TASK in (message.text for message in request.messages) for request in service.steps)
    assert service.prefix_changes() == len(compactions(result)) <= 125
    assert 0 < len(service.summaries) <= 10
    assert len({(request.system, to_json(request.tools)) for request in service.steps}) == 1
    assert [len(entry["data"]) for entry in result.trace] == [20_000] * 500  # the journal stays whole


def test_120_calls_in_one_turn_are_compacted_rarely_and_by_a_lot(harness):
    service = Service(pages(120, size=1000), 8000)
    result = run(harness, service)
    assert result.success and service.refused == 0
    assert 0 < len(compactions(result)) <= 12
    assert all(each["tokens_after"] < 0.6 * each["tokens_before"] for each in compactions(result))


def test_a_short_run_is_left_alone(harness):
    service = Service(pages(4), 32_000)
    assert not compactions(run(harness, service)) and service.prefix_changes() == 0


def test_old_output_goes_before_any_summary_and_can_be_read_again(harness):
    script = [
        ToolCall("page", {"number": 77}, "first"),
        *pages(7)[:-1],
        call("read_result", id="first", offset=0),
        "Ok",
    ]
    service = Service(script, 32_000)
    result = run(harness, service)
    assert compactions(result) and not service.summaries
    assert 'read_result(id="first", offset=0)' in service.steps[-1].messages[2].text
    assert service.steps[-1].messages[-1].text.startswith("Page 77: " + "word " * 1000)


def test_notes_and_sent_messages_outlast_a_summary(harness):
    class Plan(ContextProvider):
        def note(self, session):
            return "Plan: " + ("second" if session.state.steps else "first")

    @tool(effects=[])
    async def steer(session) -> None:
        session.send("Skip the appendix.")

    service = Service([call("steer"), *pages(60, size=1000)], 6000)
    run(harness, service, tools=[page, steer], providers=[Plan()])
    last = text_of(service.steps[-1])
    assert "Pages were read." in last and "Skip the appendix." in last
    assert last.count("Plan: second") == 1 and "Plan: first" not in last
    assert "Earlier summary: Pages were read." in text_of(service.summaries[1])


@pytest.mark.parametrize(
    ("letters", "prices"), [("日本語の文章", {"wide": 2.8}), ("中文", {"wide": 0.6}), ("9f3a", {"narrow": 0.9})]
)
def test_the_estimate_follows_the_providers_count(harness, letters, prices):
    service = Service(pages(60, size=600, letters=letters), 12_000, **prices)
    assert run(harness, service).success and service.refused == 0
    assert max(count(request, **prices) for request in service.steps) > 0.6 * 12_000


def test_a_new_process_starts_from_the_last_count(harness, tmp_path):
    store, japanese = tmp_path / "journal.db", {"size": 1000, "letters": "日本語"}
    first = Service(pages(3, **japanese), 128_000, wide=3)
    assert not compactions(harness.agent(first, tools=[page], store=store).run(TASK, session="s"))
    second = Service(["Done."], 12_000, wide=3)
    assert harness.agent(second, tools=[page], store=store).run("次" * 1200, session="s").success
    assert second.refused == 0


def test_a_resumed_session_sends_the_compacted_history(harness, tmp_path):
    options = {"tools": [page], "store": tmp_path / "journal.db"}
    first = Service(pages(60, size=1000), 6000)
    result = harness.agent(first, **options, settings={"loop": {"max_steps": 40}}).run(TASK, session="s")
    second = Service(["Done."], 60_000)
    assert first.summaries and harness.agent(second, **options).resume("s").success
    assert list(second.steps[0].messages) == result.state.history


def test_an_overflow_is_answered_and_the_true_window_is_learned(harness):
    service = Service(pages(100, size=2000), 8000, stated=128_000)
    result = run(harness, service)
    assert result.success and service.refused == 1
    assert compactions(result)[0]["trigger"] == "overflow"


def test_an_overflow_that_nothing_can_mend_fails_the_run(harness):
    service = Service(["Done."], 20, stated=128_000)
    result = run(harness, service)
    assert (result.status, result.reason, service.refused) == ("failed", "model_error", 1)


def test_a_task_larger_than_the_window_is_refused_unsent(harness):
    service = Service(["Done."], 8000)
    result = run(harness, service, task="word " * 10_000)
    assert result.reason == "model_error" and "--context-window" in result.error
    assert not service.steps and not service.refused


def test_a_task_that_nearly_fills_the_window_stays_whole(harness):
    service, task = Service(pages(30, size=300), 8000), "word " * 5000
    result = run(harness, service, task=task)
    assert result.success and service.refused == 0
    assert all(request.messages[0].text == task for request in service.steps)


def test_results_of_one_step_that_exceed_the_window_are_cut_alike(harness):
    service = Service([[call("page", number=number) for number in range(12)], "Done."], 20_000)
    assert run(harness, service).success and service.refused == 0
    results = [message.text for message in service.steps[1].messages if message.role == "tool"]
    assert [text.partition(":")[0] for text in results] == [f"Page {number}" for number in range(12)]
    assert all(len(text) > 3000 and "read_result" in text for text in results)


def test_images_count_and_are_cleared(harness):
    @tool(effects=["read"])
    async def look(number: int) -> ToolResult:
        return ToolResult(data="A picture.", images=[Image("image/png", "AAAA")])

    service = Service([*(call("look", number=number) for number in range(20)), "Done."], 12_000)
    assert run(harness, service, tools=[look]).success and service.refused == 0
    assert all(request.messages[-1].images for request in service.steps[1:])


def test_room_is_left_for_the_reply(harness):
    service = Service(pages(40, size=2000), 16_000)
    assert run(harness, service, model_options={"max_output_tokens": 7000}).success and service.refused == 0


def test_signed_reasoning_is_dropped_but_a_calls_own_data_stays(harness):
    calls = (ToolCall("page", {"number": number}, provider_data={"own": 1}) for number in range(7))
    replies = [Message("assistant", calls=(each,), provider_data={"thinking": "signed"}) for each in calls]
    service = Service([*replies, "Done."], 32_000)
    assert len(compactions(run(harness, service))) == 1
    kept = [message for message in service.steps[-1].messages if message.calls]
    assert len(kept) == 7 and all(not each.provider_data and each.calls[0].provider_data for each in kept)


@pytest.mark.parametrize("summary", ["", Failure("openai", 400, "content_filter", "Filtered."), "ramble " * 9000])
def test_a_useless_summary_does_not_end_the_run(harness, summary):
    service = Service(pages(80, size=1000), 6000, summary=summary)
    result = run(harness, service)
    assert result.success and service.summaries and service.refused == 0
    assert bool(result.state.events.get("compaction.no_summary")) != str(summary).startswith("ramble")
    [stand_in] = [message.text for message in service.steps[-1].messages if message.source == "summary"]
    assert "Agent called page" in stand_in or "ramble" in stand_in


def talk(steps):
    """Replies whose own text is long, so that clearing results is not enough."""
    return [*(Message("assistant", "word " * 4000, (call("page", number=n, size=9),)) for n in range(steps)), "Done."]


@pytest.mark.parametrize(("thinks", "longest_reply"), [(15_000, 128_000), (0, 4096)])
def test_a_summary_has_room_for_thinking_if_the_model_allows_it(harness, thinks, longest_reply):
    class Thinking(Service):
        async def complete(self, request):
            cap = request.options.max_output_tokens or 0
            if cap > longest_reply:
                raise ModelError(Failure("openai", 400, message=f"max_tokens is too large: {cap}"))
            if 0 < cap <= thinks:
                return ModelReply(Message("assistant"), stop="length")
            return await super().complete(request)

    service = Thinking(talk(14), 64_000)
    assert run(harness, service).success and service.refused == 0
    assert "Pages were read." in text_of(service.steps[-1])


def test_a_request_over_the_accounts_limit_for_a_minute_is_compacted_to_that_limit(harness):
    class Limited(Service):
        async def complete(self, request):
            if (size := count(request)) > 20_000:
                self.refused += 1
                message = f"Request too large for m on tokens per min (TPM): Limit 20000, Requested {size}."
                raise ModelError(Failure("openai", 429, "rate_limit_exceeded", message))
            return await super().complete(request)

    service = Limited([[call("page", number=n) for n in range(40)], *pages(10)], 1_000_000)
    assert run(harness, service).success and service.refused == 1


@pytest.mark.parametrize("own_window", [None, 900_000])
def test_compaction_comes_before_the_price_rises_unless_the_user_set_the_window(harness, own_window):
    service = Service(pages(12), 1_000_000)
    service.price_rises_above = 30_000
    assert run(harness, service, context_window=own_window).success
    assert (max(map(count, service.steps)) > 30_000) == bool(own_window)


def test_an_outage_during_a_summary_loses_nothing(harness):
    service = Service(pages(60, size=1000), 6000, summary=Failure("openai", 503, message="Overloaded."))
    agent = harness.agent(service, tools=[page])
    assert agent.run(TASK, session="s").reason == "model_error"
    service.summary = "Pages were read."
    assert agent.resume("s").success and "Pages were read." in text_of(service.steps[-1])


def test_a_move_to_a_much_smaller_model_summarises_in_parts(harness, tmp_path):
    options = {"tools": [page], "store": tmp_path / "journal.db"}
    harness.agent(Service(pages(100, size=600), 128_000), **options).run(TASK, session="s")
    small = Service(["Done."], 4000)
    assert harness.agent(small, **options).run("Go on.", session="s").success and small.refused == 0
    read = "".join(map(text_of, small.summaries))
    assert len(small.summaries) > 3 and all(f"Page {number}:" in read for number in range(95))


def test_summaries_count_in_the_usage(harness):
    service = Service(pages(60, size=1000), 6000)
    result = run(harness, service)
    assert service.summaries and result.usage.input_tokens == sum(map(count, service.steps + service.summaries))


def test_the_compact_command(harness):
    service = Service([*pages(3, size=4000), "Again."], 128_000)
    agent = harness.agent(service, tools=[page], plugins={"compaction": {"instructions": "Keep page numbers."}})

    async def chat():
        async with agent.open() as opened:
            compact = opened.session.commands()["compact"].run
            assert "too short" in await compact(opened.session, "")
            await opened.run(TASK)
            assert "Compacted from about 3," in await compact(opened.session, "Keep the totals.")
            assert opened.result().answer == "Done."
            assert agent.host.providers["compaction"].status(opened.session) == "context 0%"
            await opened.run("Once more.")

    asyncio.run(chat())
    assert text_of(service.summaries[0]).endswith("Keep page numbers.\nKeep the totals.")
    assert [message.source for message in service.steps[-1].messages] == ["task", "summary", None, "task"]


@pytest.mark.parametrize("seed", range(20))
def test_any_run_stays_within_the_window_and_carries_its_task(harness, seed):
    choose = random.Random(seed)
    window = choose.choice([3000, 8000, 32_000])

    def step():
        sizes = [choose.choice([10, 500, 5000, 40_000]) for _ in range(choose.choice([1, 1, 1, 3, 20]))]
        note = "n" * choose.choice([0, 0, 0, window * 3 // len(sizes)])
        return [call("page", number=0, size=size, letters=choose.choice(["ab ", "語"]), note=note) for size in sizes]

    service = Service([*(step() for _ in range(25)), "Done."], window)
    result = run(harness, service)
    assert result.success and service.refused == 0
    assert all(request.messages[0].text == TASK for request in service.steps)
    assert service.prefix_changes() <= len(compactions(result))


def test_a_bad_setting_is_named(harness):
    with pytest.raises(SetupError, match=r"plugins\.compaction\.threshold"):
        harness.agent([], plugins={"compaction": {"threshold": 80}})


def test_the_task_todos_mode_and_skill_text_outlast_a_summary(harness):
    harness.write(
        ".agents/skills/audit/SKILL.md", "---\nname: audit\ndescription: Audits.\n---\nAdd up every column twice."
    )
    todos = [{"title": "Read the ledger", "status": "in_progress"}]
    opening = [call("load_skill", name="audit"), call("write_todos", todos=todos), call("set_mode", mode="plan")]
    service = Service([*opening, *pages(150, size=3000)], 20_000)
    run(harness.use("skills", "todo", "mode", "files"), service)
    last = service.steps[-1]
    assert service.summaries and not any(c.name != "page" for message in last.messages for c in message.calls)
    notes = "\n".join(message.text for message in last.messages if message.source == "note")
    assert last.messages[0].text == TASK and service.refused == 0
    assert all(text in notes for text in ("Read the ledger", "plan", "Add up every column twice."))
