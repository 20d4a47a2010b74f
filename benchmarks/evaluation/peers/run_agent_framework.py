"""create_harness_agent with its own file and shell tools. Like `--yes`, it starts in execute mode and never asks."""

import tempfile

from agent_framework import AgentModeProvider, FileSystemAgentFileStore, create_harness_agent
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework_tools.shell import LocalShellTool
from openai import AsyncOpenAI
from serving import ENVIRONMENT, confined, serve


async def solve(job, http) -> str:
    service = AsyncOpenAI(base_url=job.base_url, api_key="none", http_client=http)
    shell = LocalShellTool(
        mode="stateless",
        shell=[*confined(job.workspace), "bash", "-c"],
        workdir=job.workspace,
        env=ENVIRONMENT,
        clean_env=True,
        approval_mode="never_require",
        acknowledge_unsafe=True,
    )
    with tempfile.TemporaryDirectory() as memory:
        agent = create_harness_agent(
            OpenAIChatCompletionClient(model=job.model, async_client=service),
            tools=[shell.as_function()],  # `shell_executor` is ignored with a Chat Completions client
            mode_provider=AgentModeProvider(default_mode="execute"),
            file_memory_store=FileSystemAgentFileStore(memory),
            file_access_store=FileSystemAgentFileStore(job.workspace),
            file_access_disable_readonly_tool_approval=True,
            file_access_disable_write_tool_approval=True,
            disable_web_search=True,
        )
        return (await agent.run(job.task, session=agent.create_session())).messages[-1].text


serve(solve)
