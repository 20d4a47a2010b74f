"""The test kit's names. Import them from `harness_host.testing`."""

from harness_host.testing.bench import Harness, Run
from harness_host.testing.scripted import ScriptedModel, call
from harness_host.testing.server import ModelServer

__all__ = ["Harness", "ModelServer", "Run", "ScriptedModel", "call"]
