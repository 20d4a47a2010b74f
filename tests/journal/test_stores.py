import pytest

from harness_host import MemoryStore, SQLiteStore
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
