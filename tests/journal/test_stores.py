import asyncio

import pytest

from harness_host import Event, MemoryStore, SQLiteStore
from harness_host.testing import StoreSuite


class TestMemory(StoreSuite):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSQLite(StoreSuite):
    @pytest.fixture
    def store(self, tmp_path):
        store = SQLiteStore(tmp_path / "journal.db")
        yield store
        store.close()

    @pytest.mark.parametrize("sync", [False, True])
    def test_writes_made_together_share_one_commit_and_are_synced_if_one_asks(self, store, sync):
        statements = []

        async def write():
            leases = [await store.acquire(str(number)) for number in range(20)]
            store._db.set_trace_callback(statements.append)
            await asyncio.gather(
                *(
                    lease.append([Event(str(number), "a.b", {}, 1.0)], sync=sync and number == 7)
                    for number, lease in enumerate(leases)
                )
            )

        asyncio.run(write())
        assert statements.count("COMMIT") == 1
        assert (statements[0] == "PRAGMA synchronous = FULL") == sync
