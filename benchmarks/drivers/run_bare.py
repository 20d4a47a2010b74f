"""The floor: http.client, one connection, each message serialised once."""

import http.client
import json

from common import KEY, LIMIT, MODEL, URL, echo, prompts, run_threads

PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOL = {
    "type": "function",
    "function": {"name": "echo", "description": "Echo the text back.", "parameters": PARAMETERS},
}
HEAD = json.dumps({"model": MODEL, "tools": [TOOL]})[:-1].encode() + b', "messages": ['
HEADERS = {"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"}


def session(number: int) -> None:
    connection = http.client.HTTPSConnection(URL.split("/")[2])
    history: list[bytes] = []
    for prompt in prompts(number):
        history.append(json.dumps({"role": "user", "content": prompt}).encode())
        for _ in range(LIMIT):
            connection.request("POST", "/v1/chat/completions", HEAD + b",".join(history) + b"]}", HEADERS)
            message = json.load(connection.getresponse())["choices"][0]["message"]
            history.append(json.dumps(message).encode())
            if not message.get("tool_calls"):
                break
            for call in message["tool_calls"]:
                result = echo(**json.loads(call["function"]["arguments"]))
                history.append(json.dumps({"role": "tool", "tool_call_id": call["id"], "content": result}).encode())
        assert message["content"] == "done"


run_threads(session)
