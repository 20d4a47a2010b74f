import asyncio
import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness_host import in_thread
from harness_host.core.util import threads


def test_calls_that_block_starve_no_other():
    everyone = threading.Barrier(100, timeout=30)

    async def meet():
        return await asyncio.gather(*(in_thread(everyone.wait) for _ in range(100)))

    assert sorted(asyncio.run(meet())) == list(range(100))


@pytest.mark.parametrize("seed", range(3))
def test_every_call_returns_its_own_result_while_workers_come_and_go(seed, monkeypatch):
    monkeypatch.setattr(threads, "_IDLE_SECONDS", 0.001)

    def echo(value, pause):
        time.sleep(pause)
        return value

    async def bursts(chance):
        for _ in range(60):
            values = [chance.random() for _ in range(chance.randint(1, 8))]
            calls = (in_thread(echo, value, chance.choice([0, 0.001])) for value in values)
            assert await asyncio.wait_for(asyncio.gather(*calls), 30) == values
            await asyncio.sleep(chance.choice([0, 0.001, 0.002]))

    with ThreadPoolExecutor(3) as loops:
        list(loops.map(lambda number: asyncio.run(bursts(random.Random(f"{seed} {number}"))), range(3)))


def test_a_call_that_exits_fails_alone():
    with pytest.raises(RuntimeError, match="SystemExit"):
        asyncio.run(in_thread(sys.exit, 3))
    assert asyncio.run(in_thread(abs, -1)) == 1
