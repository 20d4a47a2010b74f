import json
import socket
import sqlite3
from pathlib import Path

import pytest

from harness_host import Failure, SmartRetry

ROWS = [json.loads(line) for line in Path(__file__).with_name("errors.jsonl").read_text(encoding="utf-8").splitlines()]


@pytest.fixture
def classify(harness):
    return SmartRetry(harness.use("retry").host().classifiers).classify


def test_real_errors(classify):
    classes = [classify(Failure(row["provider"], row["status"], row["code"], row["message"])) for row in ROWS]
    assert [row for row, given in zip(ROWS, classes, strict=True) if given != row["expected"]] == []


def raised(action):
    with pytest.raises(Exception) as caught:
        action()
    return Failure.of(caught.value)


def connect_to_a_closed_port():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        socket.create_connection(unused.getsockname())


def test_real_exceptions(classify, tmp_path):
    holder, other = (sqlite3.connect(tmp_path / "db", timeout=0, isolation_level=None) for _ in range(2))
    holder.execute("BEGIN EXCLUSIVE")
    assert classify(raised(lambda: other.execute("CREATE TABLE t (a)"))) == "transient"
    assert classify(raised(lambda: holder.execute("SELECT timeout"))) == "permanent"
    assert classify(raised(lambda: json.loads("1" + " " * 501 + "x"))) == "permanent"
    assert classify(raised(connect_to_a_closed_port)) == "transient"
    assert classify(raised((tmp_path / "timeout-503.txt").read_text)) == "permanent"
    holder.close()
    other.close()


@pytest.mark.parametrize(
    ("failure", "category"),
    [
        (Failure(message="Extra data: line 1 column 503"), "permanent"),
        (Failure(message="no such column: timeout"), "permanent"),
        (Failure(message="服务繁忙，请稍后再试"), "transient"),
        (Failure(message="余额不足，请充值"), "permanent"),
        (Failure(status=400, message="prompt is too long: 210000 tokens > 200000 maximum"), "context_overflow"),
        (
            Failure(status=429, message="Request too large on tokens per min (TPM): Limit 9, Requested 10"),
            "context_overflow",
        ),
        (Failure(status=429, message="Rate limit reached on tokens per min (TPM): Limit 9, Used 8"), "transient"),
        (Failure.of(ValueError("deadline must be in the future")), "permanent"),
        (Failure(status=500, should_retry=False), "permanent"),
        (Failure(status=401, message="Try again later"), "permanent"),
        (Failure(message="Something odd"), "unknown"),
        (Failure(), "unknown"),
    ],
)
def test_firm_evidence_goes_before_text(classify, failure, category):
    assert classify(failure) == category
