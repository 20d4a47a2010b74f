from harness_host import HarnessAgent, ToolCall, tool
from harness_host.testing import ModelServer


def test_smoke():
    @tool(effects=[])
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    with ModelServer([ToolCall("add", {"a": 1, "b": 2}), "It is 3."]) as server:
        result = HarnessAgent("openai-chat:x", base_url=server.url, tools=[add]).run("Add.")
    assert result.answer == "It is 3."
    assert server.requests[1]["messages"][-1]["content"] == "3"
