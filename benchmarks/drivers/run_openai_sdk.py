"""A control: the bare loop on the `openai` SDK, which every peer here sends through."""

import json

from common import KEY, LIMIT, MODEL, URL, echo, prompts, run_threads
from openai import OpenAI

PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOL = {
    "type": "function",
    "function": {"name": "echo", "description": "Echo the text back.", "parameters": PARAMETERS},
}
client = OpenAI(base_url=URL, api_key=KEY)


def session(number: int) -> None:
    history: list[dict] = []
    for prompt in prompts(number):
        history.append({"role": "user", "content": prompt})
        for _ in range(LIMIT):
            message = client.chat.completions.create(model=MODEL, tools=[TOOL], messages=history).choices[0].message
            history.append(message.to_dict())
            if not message.tool_calls:
                break
            for call in message.tool_calls:
                result = echo(**json.loads(call.function.arguments))
                history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        assert message.content == "done"


run_threads(session)
