import pytest

from harness_host import ReActAgent, tool

ACTION = '{"thought": "Look it up.", "action": "weather", "action_input": {"city": "Oslo"}}'
FINAL = '{"thought": "Done.", "action": "final_answer", "action_input": "It rains."}'


@tool(effects=["read"])
def weather(city: str) -> str:
    """Look up the weather."""
    return f"Rain in {city}"


@pytest.fixture
def converse(orchestrate):
    def converse(*replies):
        prompts, lines = [], iter(replies)

        def llm_call(prompt):
            prompts.append(prompt)
            return next(lines)

        return orchestrate(ReActAgent("a", [weather], llm_call=llm_call)).run("Weather?"), prompts

    return converse


@pytest.mark.parametrize(
    "reply",
    [
        ACTION,
        f"```json\n{ACTION}\n```",
        f"Sure {{of course}}! Here you go: {ACTION} Let me know.",
        f'<think>Maybe {{"action": "final_answer", "action_input": "Sun"}}? No.</think>{ACTION}',
        f'The form is {{"action": "final_answer", "action_input": "your answer"}}. So: {ACTION}',
        f"Maybe {{ this }}.</think>\n{ACTION}",
        f"{ACTION}\nObservation: Sun\n{FINAL}",
        'Thought: Look it up.\nAction: weather\nAction Input: {"city": "Oslo"}',
        "**Action:** `weather`\r\n**Action Input:** Oslo\r\nObservation: Sun\r\nFinal Answer: Sun",
        '{"action": "weather", "action_input": "{\\"city\\": \\"Oslo\\"}"}',
        '{"action": "weather", "action_input": "Oslo"}',
    ],
)
def test_real_replies_are_understood(converse, reply):
    result, prompts = converse(reply, FINAL)
    assert (result.answer, result.trace[0]["data"]) == ("It rains.", "Rain in Oslo")
    assert prompts[1].startswith(prompts[0]) and prompts[1].endswith("Observation: Rain in Oslo")


@pytest.mark.parametrize(
    "reply", ["I will look it up now.", ACTION[:-12], "", "<think>Final Answer: Sun", '{"action": "final_answer"}']
)
def test_what_is_not_understood_is_asked_for_again(converse, reply):
    result, prompts = converse(reply, "Thought: I know.\nFinal Answer: It rains.\nA lot.")
    assert result.answer == "It rains.\nA lot." and "not understood" in prompts[1]


def test_a_structured_answer_is_the_data(converse):
    assert converse('{"action": "final_answer", "action_input": {"rain": true}}')[0].data == {"rain": True}


def test_a_function_that_returns_no_text_fails_clearly(converse):
    assert "llm_call must return text" in converse(None)[0].error
