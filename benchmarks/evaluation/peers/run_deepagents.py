"""create_deep_agent with its defaults, on the backend that gives it real files and a shell."""

import shlex

from deepagents import create_deep_agent
from deepagents.backends import LocalShellBackend
from langchain_openai import ChatOpenAI
from serving import ENVIRONMENT, confined, serve


class ConfinedBackend(LocalShellBackend):
    def execute(self, command, *, timeout=None):
        return super().execute(shlex.join([*confined(str(self.cwd)), "sh", "-c", command]), timeout=timeout)


async def solve(job, http) -> str:
    model = ChatOpenAI(
        model=job.model, base_url=job.base_url, api_key="none", use_responses_api=False, http_async_client=http
    )
    agent = create_deep_agent(model, backend=ConfinedBackend(job.workspace, env=ENVIRONMENT, timeout=30))
    state = await agent.ainvoke({"messages": [{"role": "user", "content": job.task}]})
    return str(state["messages"][-1].text)


serve(solve)
