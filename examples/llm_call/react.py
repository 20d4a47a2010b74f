"""ReAct through any function from a prompt to a reply. This one calls a Chat Completions server, such as Ollama's.

Usage: python react.py BASE_URL MODEL
"""

import json
import sys
from urllib.request import Request, urlopen

from harness_host import Orchestrator, ReActAgent, tool

base_url, model = sys.argv[1:]


def llm_call(prompt: str) -> str:
    body = json.dumps({"model": model, "messages": [{"role": "user", "content": prompt}]}).encode()
    with urlopen(Request(f"{base_url}/chat/completions", body, {"Content-Type": "application/json"})) as response:
        return json.load(response)["choices"][0]["message"]["content"]


@tool(effects=[])
def multiply(a: int, b: int) -> int:
    """Multiply two numbers."""
    return a * b


result = Orchestrator([ReActAgent("calculator", [multiply], llm_call=llm_call, max_steps=5)]).run("What is 123 * 456?")
print(result.answer or result.error)
sys.exit(result.exit_code)
