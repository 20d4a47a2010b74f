"""The floor for a harness on httpx2: a streamed request for each step, and nothing else."""

import asyncio
import json

import httpx2
from common import KEY, LIMIT, MODEL, URL, echo, prompts, run_tasks

TOOL = {"type": "function", "function": {"name": "echo", "parameters": {"type": "object"}}}
HEAD = json.dumps({"model": MODEL, "stream": True, "tools": [TOOL]})[:-1].encode() + b', "messages": ['
client = httpx2.AsyncClient(
    headers={"Authorization": f"Bearer {KEY}", "Content-Type": "application/json"},
    limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
    timeout=None,
)


async def reply_to(history: list[bytes]) -> dict:
    text, call = "", None
    async with client.sse(
        f"{URL}/chat/completions", method="POST", content=HEAD + b",".join(history) + b"]}"
    ) as events:
        async for event in events:
            for choice in json.loads(event.data)["choices"] if event.data != "[DONE]" else ():
                text += choice["delta"].get("content") or ""
                for part in choice["delta"].get("tool_calls") or ():
                    if call:
                        call["function"]["arguments"] += part["function"]["arguments"]
                    call = call or part
    return {"role": "assistant", "content": text} | ({"tool_calls": [call]} if call else {})


async def session(number: int) -> None:
    history: list[bytes] = []
    for prompt in prompts(number):
        history.append(json.dumps({"role": "user", "content": prompt}).encode())
        for _ in range(LIMIT):
            history.append(json.dumps(message := await reply_to(history)).encode())
            if "tool_calls" not in message:
                break
            [call] = message["tool_calls"]
            result = echo(**json.loads(call["function"]["arguments"]))
            history.append(json.dumps({"role": "tool", "tool_call_id": call["id"], "content": result}).encode())
        assert message["content"] == "done"


asyncio.run(run_tasks(session))
