"""The test kit's names. Import them from `harness_host.testing`."""

from harness_host.testing.fixture import Harness, Run
from harness_host.testing.scripted import ScriptedModel, call
from harness_host.testing.server import ModelServer
from harness_host.testing.suites import FileStoreSuite, StoreSuite

__all__ = ["FileStoreSuite", "Harness", "ModelServer", "Run", "ScriptedModel", "StoreSuite", "call"]
