"""Times programs and the steps of `harness run`, and prints the rows of the table."""

import re
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from harness_host.testing import ModelServer

HARNESS = str(Path(sys.executable).with_name("harness"))
PYTHON = [sys.executable, "-c", "pass"]
ROUNDS = 3


class Steps(NamedTuple):
    ms: list[float]  # for each call, from one request to the model until the next
    peak_mb: float

    @property
    def later_ms(self) -> float:
        return statistics.median(self.ms[1:])


def steps(calls, *flags: str) -> Steps:
    """One run that makes these calls, through the command line and with every installed plugin."""
    moments, peaks = [], []

    def reply(body):
        if "Go." not in str(body["messages"][1]):  # a child's request
            return "Done."
        moments.append(time.perf_counter())
        peaks.append(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024)
        return calls[len(moments) - 1] if len(moments) <= len(calls) else "Done."

    with ModelServer(reply) as server:
        command = [HARNESS, "run", "Go.", "--yes", "--context-window", "10000000", *flags, *server.flags]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        said = process.communicate()[1].decode()
    assert len(re.findall(r"(?m)^ +execute +\w+ ok", said)) == len(calls), said[-2000:]
    return Steps([(end - start) * 1000 for start, end in pairwise(moments)][: len(calls)], peaks[len(calls)])


def program_ms(*command: str, stdin: bytes = b"", rounds: int = ROUNDS, codes=(0,)) -> float:
    def once() -> float:
        started = time.perf_counter()
        done = subprocess.run(command, input=stdin, capture_output=True)
        assert done.returncode in codes, (command, done.stderr.decode()[-2000:])
        return (time.perf_counter() - started) * 1000

    return statistics.median(once() for _ in range(rounds))


def row(what: str, given: str, ms: float, baseline: str, baseline_ms: float, note: str = "") -> None:
    cells = [what, given, f"{ms:,.0f}", baseline, f"{baseline_ms:,.0f}", f"{ms / baseline_ms:.1f}", note]
    print(f"| {' | '.join(cells)} |", flush=True)
