"""HarnessAgent with a workspace, all standard plugins, streaming and the SQLite journal.

With `unsafe`, the tool is declared unsafe to repeat, so each call is approved by rule and synced to disk first.
"""

import asyncio
import os
import sys
from pathlib import Path

from common import KEY, LIMIT, MODEL, URL, echo, prompts, run_tasks

from harness_host import HarnessAgent, LoopConfig, tool

os.environ["OPENAI_API_KEY"] = KEY
Path("workspace").mkdir()
agent = HarnessAgent(
    f"openai-chat:{MODEL}",
    base_url=URL,
    tools=[tool(effects=["write"] if "unsafe" in sys.argv else [])(echo)],
    workspace="workspace",
    store="sqlite:///journal.db",
    plugins={"approval": {"allow": ["echo"]}},
    loop_config=LoopConfig(max_steps=LIMIT),
    context_window=1_000_000,  # no compaction, so that it sends the same history as the peers
)


async def session(number: int) -> None:
    for prompt in prompts(number):
        assert (await agent.arun(prompt, session=str(number))).answer == "done"


asyncio.run(run_tasks(session))
