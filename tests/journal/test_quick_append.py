"""SQLite's append in one statement, which must give way whenever the lease's idea of the session is out of date."""

import asyncio
import random
import sqlite3
from contextlib import closing

import pytest

from harness_host import Event, SQLiteStore, StaleOwner


def event(number):
    return Event("s", "test.counted", {"n": number}, 0.0)


@pytest.fixture
def stores(tmp_path):
    with closing(SQLiteStore(tmp_path / "j.db")) as own, closing(SQLiteStore(tmp_path / "j.db")) as other:
        yield own, other


@pytest.mark.parametrize("seed", range(3))
def test_events_are_numbered_without_a_gap_whatever_others_post(stores, seed):
    (own, other), choose = stores, random.Random(seed)

    async def main():
        lease, written, quick = await own.acquire("s"), [event(0)], 0
        await lease.append(written[:])
        while len(written) < 100:
            batch = [event(len(written) + index) for index in range(choose.choice([1, 1, 2, 3, 12]))]
            if choose.random() < 0.3:
                del batch[1:]
                assert await other.post(batch[0])
            elif lease.try_append(batch):
                quick += 1
            else:
                await lease.append(batch)
            written += batch
        return written, await other.read("s"), quick

    written, stored, quick = asyncio.run(main())
    assert stored == written and [each.seq for each in stored] == list(range(1, len(stored) + 1)) and quick


def test_an_owner_that_was_displaced_writes_nothing(stores):
    own, _ = stores

    async def main():
        lease = await own.acquire("s")
        await lease.append([event(0)])
        with closing(sqlite3.connect(own.path)) as database, database:
            database.execute("UPDATE sessions SET token = 'another'")
        assert not lease.try_append([event(1), event(2)])
        with pytest.raises(StaleOwner):
            await lease.append([event(1)])
        return await own.read("s")

    assert len(asyncio.run(main())) == 1
