import pytest
from harness_plugin_code import regressions


@pytest.fixture(autouse=True)
def ample_time(harness, monkeypatch):
    """The plugin does less when tests are slow, and a busy machine must not decide that."""
    monkeypatch.setattr(regressions, "_QUICK_SECONDS", 600)
    monkeypatch.setattr(regressions, "_RERUN_SECONDS", 600)
    monkeypatch.setattr(regressions, "_PATIENCE_SECONDS", 300)
    harness.configure(plugins={"code": {"suite_seconds": 600}})
