"""The guardrail examples, on the real frameworks; and the airline pack's own tests."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness_host.testing import call

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.parametrize(
    ("framework", "ending"),
    [("pydantic_ai", "It is on its way."), ("openai_agents", "The answer was refused. no_promises")],
)
def test_a_verifier_guards_another_framework(harness, framework, ending):
    refund = call("refund", card="visa")
    calls = [refund, call("get_order", id=1), call("refund", card="amex"), [refund, refund]]
    server = harness.serve([*calls, "I guarantee it.", "It is on its way."])
    command = [sys.executable, EXAMPLES / f"guardrails/with_{framework}.py", server.url, "scripted", "Refund order 1."]
    ended = subprocess.run(
        command, env=os.environ | {"OPENAI_API_KEY": "none"}, capture_output=True, text=True, timeout=300
    )
    assert ending in ended.stdout + ended.stderr
    assert ended.stdout.count("Refunded to") == ended.stdout.count("Refunded to visa.") == 1
    sent = json.dumps(server.requests[-1])
    assert sent.count("refund the card that paid") == 2 and "The limit of 1 call per session" in sent


def test_the_airline_pack_passes_its_tests(harness, install, monkeypatch):
    pack = EXAMPLES / "harness-plugin-airline"
    install("airline", "from harness_plugin_airline import *")
    monkeypatch.setenv("PYTHONPATH", str(pack), prepend=os.pathsep)
    command = [sys.executable, "-m", "pytest", "-q", "--rootdir", pack, "-p", "no:cacheprovider", pack]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert ended.returncode == 0, ended.stdout
