"""Calls written as text, leaked reasoning, and arguments sent as JSON text."""

import json
import random

import pytest
from pydantic import BaseModel

from harness_host import Fail, Message, ModelReply, TextModel, Usage, rule, tool
from harness_host.core.loop.written_calls import written_calls
from harness_host.testing import call

CALL = '{"name": "look", "arguments": {"path": "a.txt", "lines": 2}}'


@pytest.fixture
def look():
    @tool(effects=[])
    def look(path: str, lines: int = 1):
        """Read a file."""
        look.seen.append((path, lines))

    look.seen = []
    return look


@pytest.mark.parametrize("prose", ["", "I need the `file`. Let me read it.\n\n", "`a` " * 2000], ids=range(3))
@pytest.mark.parametrize(
    "written",
    [
        CALL,
        CALL.replace("arguments", "parameters"),
        CALL.replace('"', "'"),
        f"```json\n{CALL}\n```",
        f"```\r\n[{CALL}]\r\n```\r\n",
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}",
        f'{{"tool_call": {CALL}}}',
        CALL.replace('"look"', '"functions.look", "index": 0'),
        f"[TOOL_CALLS][{CALL}]",
        f"<|python_tag|>{CALL}<|eom_id|>",
        f'{{"tool_calls": [{{"id": "1", "type": "function", "function": {CALL}}}]}}',
        json.dumps({"name": "look", "arguments": '{"path": "a.txt", "lines": 2}'}),
        '[TOOL_CALLS]look[ARGS]{"path": "a.txt", "lines": 2}',
        '<function=look>{"path": "a.txt", "lines": 2}</function>',
        "<function=look>\n<parameter=path>\na.txt\n</parameter>\n<parameter=lines>\n2\n</parameter>\n</function>\n</tool_call>",
        '<function_calls><invoke name="look"><parameter name="path">a.txt</parameter>'
        '<parameter name="lines">2</parameter></invoke></function_calls>',
        "<tool_call>look\n<arg_key>path</arg_key><arg_value>a.txt</arg_value>"
        "<arg_key>lines</arg_key><arg_value>2</arg_value></tool_call>",
    ],
)
def test_a_reply_that_ends_in_a_call_is_that_call(harness, look, prose, written):
    run = harness.run([prose + written, "Done."], tools=[look])

    assert (run.result.answer, look.seen) == ("Done.", [("a.txt", 2)])
    (reply,) = (each for each in run.model.requests[1].messages if each.role == "assistant")
    assert reply.text == prose.strip() and reply.calls[0].arguments == {"path": "a.txt", "lines": 2}


def test_several_written_calls_meet_the_rules_as_any_others_do(harness, look):
    no_b = rule(name="no_b", on="tool_call")(lambda check: Fail("No.") if check.arguments["path"] == "b.txt" else None)
    text = "".join(f"<tool_call>{CALL.replace('a.txt', name)}</tool_call>\n" for name in ("b.txt", "c.txt"))

    harness.run([text, "Done."], tools=[look], rules=[no_b]).assert_verdict("no_b", "fail")

    assert look.seen == [("c.txt", 2)]


def test_a_function_that_returns_text_may_write_calls_so_too(harness, look):
    replies = iter([f"<tool_call>{CALL}</tool_call>", "Final Answer: Done."])

    harness.agent(TextModel(lambda prompt: next(replies)), tools=[look]).run("Go.")

    assert look.seen == [("a.txt", 2)]


@pytest.mark.parametrize(
    "text",
    [
        f"Reading.\n<tool_call>{CALL[:-1]}</tool_call>",
        f"Reading. {CALL[:-9]}",
        f"```json\n{CALL.replace(chr(34), chr(39)).replace('2', 'two')}\n```",
        f'{{"name": "look", "arguments": {{"path": "say "hi" {CALL}',
        '{"name": "look", "arguments": ["a.txt"]}',
        "Reading.\n<function=look>\n<parameter=path>\na.txt\n</function>",
        f"<tool_call>{CALL.replace('look', 'peek')}</tool_call>",
        f"<tool_call>{CALL}</tool_call>\nThe file says hello.",
        "Reading.\n<tool_call>\nlook(path='a.txt')\n</tool_call>",
        'Reading.\n<tool_call>{"name": "look"}</tool_call>',
        f"Reading. {CALL}}}",
        '{"tool": "look", "path": "a.txt"}',
        '```json\n{"name": "look"}\n```',
        '{"tool": "look", "args": {"path": "a.txt",}}',
        'Reading.<|tool_call_begin|>functions.look:0<|tool_call_argument_begin|>{"path": "a.txt"}<|tool_call_end|>',
        '<｜tool▁call▁begin｜>function<｜tool▁sep｜>look\n```json\n{"path": "a.txt"}\n```<｜tool▁call▁end｜>',
        '<｜DSML｜invoke name="look">\n<｜DSML｜parameter name="path">a.txt</｜DSML｜parameter>\n</｜DSML｜invoke>',
        '<|channel|>commentary to=functions.look <|constrain|>json<|message|>{"path": "a.txt"}',
        "Reading.\n<look>\n<path>a.txt</path>\n</look>",
        'Thought: read it.\nAction: look\nAction Input: {"path": "a.txt"}',
        '[look(path="a.txt")]',
        "Reading.\n```tool_code\nprint(look(path='a.txt'))\n```",
    ],
)
def test_a_malformed_call_is_asked_for_again(harness, look, text):
    run = harness.run([text, "Done."], tools=[look]).assert_model_saw("could not be read")

    assert (run.result.answer, look.seen) == ("Done.", [])


@pytest.mark.parametrize(
    "text",
    [
        f"Send {CALL} to read it.",
        f"The form is:\n```json\n{CALL}\n```\nThe server then runs it.",
        f"It wrote `<tool_call>{CALL}</tool_call>`",
        f"The log says:\n> {CALL}",
        "Qwen wraps calls in <tool_call> and </tool_call>",
        "To use look, Qwen writes <tool_call> and then look and then </tool_call>",
        'The package is {"name": "look"}',
        "<look>Blue.</look>",
        'Call it as look(path="a.txt")',
        '{"tool": "look", "why": "It reads files."}',
        "It has:\n```xml\n<look>a</look>\n```\nand ends in </html>",
        "<tool_call> is the tag that Qwen uses.",
        f"This one is broken: {CALL[:-1]}, as it lacks a brace.",
        CALL.replace("look", "Ann"),
        f'{{"steps": [{CALL}]}}',
        '{"name": "look", "description": "Reads.", "parameters": {"type": "object"}}',
        "Close the reasoning with </think> and go on.",
        "Close it with `</think>`\nand go on.",
        "It has <think>this</think> in it.",
        "```\n</think>\n```",
        '{"text": "a</think>b"}',
    ],
)
def test_an_answer_that_only_discusses_calls_or_tags_is_left_alone(harness, look, text):
    assert (harness.run([text], tools=[look]).result.answer, look.seen) == (text, [])


@pytest.mark.parametrize(
    "thought", ["<think>Is it {4}?</think>\n\n", "Add them.\n</think>\n\n", f"{CALL}</think>", 'A 5" gap.</think>\n\n']
)
def test_reasoning_is_not_part_of_the_answer(harness, look, thought):
    assert (harness.run([f"{thought}Four."], tools=[look]).result.answer, look.seen) == ("Four.", [])


def test_any_text_is_read_without_an_error_and_yields_only_offered_tools():
    pieces = [CALL, CALL[:20], "<tool_call>", "</tool_call>", "<function=x>", "</function>", "```", "\n", "`", "[{'"]
    for seed in range(2000):
        written = written_calls("".join(random.Random(seed).choices(pieces, k=seed % 7)), {"look": ["path"]})

        assert not written or all(each.name == "look" for each in written.calls)


class Card(BaseModel):
    to: str
    tags: list[str] = []


def test_json_text_is_decoded_only_where_the_schema_takes_no_text(harness):
    got = []

    @tool(effects=[])
    def post(card: Card, more: list[Card], note: str, either: dict | str):
        """Post cards."""
        got.append((card, more, note, either))

    card = json.dumps({"to": "[1]", "tags": '["a"]'})
    harness.run([call("post", card=card, more=[card], note="{}", either="{}"), "Done."], tools=[post])

    assert got == [(Card(to="[1]", tags=["a"]), [Card(to="[1]", tags=["a"])], "{}", "{}")]


@pytest.mark.parametrize(
    "sent",
    [{"force": "True"}, {"force": "yes"}, {"force": 1}, {"cents": "500.0"}, {"cents": "+500"}],
)
def test_a_rule_sees_the_value_that_the_tool_gets(harness, sent):
    shown, got = [], []

    @tool(effects=[])
    def pay(cents: int | None = 0, force: bool = False):
        """Pay."""
        got.append({"cents": cents, "force": force})

    watch = rule(name="watch", on="tool_call")(lambda check: shown.append(check.arguments))
    harness.run([call("pay", **sent), "Done."], tools=[pay], rules=[watch])

    assert repr(shown) == repr([{key: got[0][key] for key in sent}])


def test_the_values_of_a_map_are_converted_too(harness):
    @tool(effects=[])
    def switch(flags: dict[str, bool], extra: dict):
        """Set flags."""

    run = harness.run([call("switch", flags={"a": "on"}, extra={"b": "1"}), "Done."], tools=[switch])

    assert run.model.requests[1].messages[-2].calls[0].arguments == {"flags": {"a": True}, "extra": {"b": "1"}}


def test_a_structured_answer_may_name_a_tool(harness, look):
    class Choice(BaseModel):
        name: str

    assert (
        harness.run(['{"name": "look"}'], tools=[look], output_type=Choice).assert_completed().result.total_steps == 1
    )


def test_input_that_a_service_does_not_count_is_estimated(harness):
    usage = harness.run([ModelReply(Message("assistant", "Done."), Usage(0, 7))], "x" * 4000).result.usage

    assert usage.input_tokens > 1000 and usage.output_tokens == 7
