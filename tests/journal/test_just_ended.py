import asyncio

import pytest

from harness_host import MemoryStore, SessionClient, tool
from harness_host.testing import call


@pytest.mark.parametrize("listing", [False, True])
def test_a_run_that_ends_while_it_is_looked_at_was_not_interrupted(harness, listing):
    async def main():
        began, may_end, store = asyncio.Event(), asyncio.Event(), MemoryStore()

        @tool(effects=[])
        async def wait():
            began.set()
            await may_end.wait()

        agent = harness.agent([call("wait"), "Done."], tools=[wait], store=store)
        running, owner = asyncio.create_task(agent.arun("Go.", session="s")), store.owner
        await began.wait()

        async def owner_once_it_has_ended(session):
            may_end.set()
            await running
            return await owner(session)

        store.owner, client = owner_once_it_has_ended, SessionClient(store)
        return (await client.asessions())[0] if listing else await client.aresult("s")

    assert asyncio.run(main()).status == "completed"
