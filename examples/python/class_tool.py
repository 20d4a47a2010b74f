"""A tool in class form, in a registry."""

from harness_host import Agent, Orchestrator, Tool, ToolRegistry, ToolResult


class WordCount(Tool):
    name = "word_count"
    description = "Count the words of a text."
    input_schema = {"text": "str", "shortest": "int"}
    effects = []

    def execute(self, text, shortest=1):
        if not text.strip():
            return ToolResult(success=False, error="The text is empty.")
        return ToolResult(success=True, data=sum(len(word) >= shortest for word in text.split()))


registry = ToolRegistry()
registry.register(WordCount())
counter = Orchestrator([Agent("counter", registry.list_all())])

result = counter.run("Count the long words", context={"text": "a harness is the loop around a model", "shortest": 4})
print(result.status, result.data)
assert result.data == 4

result = counter.run("Count nothing", context={"text": " "})
print(result.status, result.error)
assert result.reason == "tool_failed"
