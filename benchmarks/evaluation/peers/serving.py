"""What the peers' drivers share. A driver reads one job a line, and prints one attempt a line."""

import asyncio
import json
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace

import httpx2

ENVIRONMENT = {"PATH": os.environ["PATH"], "HOME": "/tmp", "LANG": "C.UTF-8"}


class OutOfSteps(BaseException):
    """Not an `Exception`, so that no client retries it."""


def confined(workspace: str) -> list[str]:
    """The start of a command line that can write only in the workspace, and has no network."""
    mounts = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--tmpfs", "/run"]
    own = ["--bind", workspace, workspace, "--chdir", workspace]
    return ["bwrap", *mounts, *own, "--unshare-all", "--die-with-parent", "--new-session"]


async def attempt(solve: Callable[..., Awaitable[str]], job: SimpleNamespace) -> dict:
    """Steps are counted, and the transcript is taken, from the requests, so in the same way for every peer."""
    said = {"status": "completed", "steps": 0, "usage": {"input_tokens": 0, "output_tokens": 0}}

    async def count(request: httpx2.Request) -> None:
        said["transcript"] = json.loads(request.content)["messages"]
        if said["steps"] == job.steps:
            said.update(status="stopped", reason="max_steps")
            raise OutOfSteps
        said["steps"] += 1

    async def record(response: httpx2.Response) -> None:
        await response.aread()
        if response.is_success:
            reply = response.json()
            said["transcript"].append(reply["choices"][0]["message"])
            said["usage"]["input_tokens"] += reply["usage"]["prompt_tokens"]
            said["usage"]["output_tokens"] += reply["usage"]["completion_tokens"]

    try:
        hooks = {"request": [count], "response": [record]}
        async with asyncio.timeout(job.seconds), httpx2.AsyncClient(event_hooks=hooks, timeout=None) as http:
            said["answer"] = await solve(job, http)
    except TimeoutError:
        said |= {"status": "stopped", "reason": "time_limit"}
    except (OutOfSteps, Exception) as error:
        if "reason" not in said:  # a peer may wrap `OutOfSteps` in an error of its own
            is_outage = not said["usage"]["input_tokens"]
            said |= {"status": "failed", "reason": "model_error" if is_outage else "exception", "error": repr(error)}
    return said


def serve(solve: Callable[..., Awaitable[str]]) -> None:
    for line in sys.stdin:
        job = SimpleNamespace(**json.loads(line))
        os.chdir(Path(job.workspace).parent)  # a peer may keep its own files in the current folder
        with redirect_stdout(sys.stderr):
            said = asyncio.run(attempt(solve, job))
        print(json.dumps(said), flush=True)
