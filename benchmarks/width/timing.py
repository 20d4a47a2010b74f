"""Times programs and the steps of `harness run`, and prints the rows of the table."""

import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from harness_host.testing import ModelServer

HARNESS = str(Path(sys.executable).with_name("harness"))
ROUNDS = 3
ENOUGH_MS = 1500  # no further round begins after this much

timed: set[str] = set()  # the tools and commands that have a row


class Baseline(NamedTuple):
    name: str
    ms: float


class Steps(NamedTuple):
    ms: list[float]  # for each call, from one request to the model until the next
    peak_mb: float

    @property
    def later_ms(self) -> float:
        return statistics.median(self.ms[1:])

    def part(self, start: int, end: int | None = None) -> "Steps":
        return self._replace(ms=self.ms[start:end])


def steps(calls, *flags: str) -> Steps:
    """One run that makes these calls, through the command line and with every installed plugin."""
    moments, peaks = [], []

    def reply(body):
        if "Go." not in str(body["messages"][1]):  # a child's request
            return "Done."
        moments.append(time.perf_counter())
        peaks.append(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024)
        server.requests[-1] = {}  # those of a long session would fill the memory
        return calls[len(moments) - 1] if len(moments) <= len(calls) else "Done."

    with ModelServer(reply) as server:
        command = [HARNESS, "run", "Go.", "--yes", "--context-window", "10000000", *flags, *server.flags]
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        said = process.communicate()[1].decode()
    assert len(re.findall(r"(?m)^ +execute +\w+ ok", said)) == len(calls), said[-2000:]
    return Steps([(end - start) * 1000 for start, end in pairwise(moments)][: len(calls)], peaks[len(calls)])


def median_ms(work: Callable[[], object], rounds: int = ROUNDS) -> float:
    times = []
    while len(times) < rounds and sum(times) < ENOUGH_MS:
        started = time.perf_counter()
        work()
        times.append((time.perf_counter() - started) * 1000)
    return statistics.median(times)


def run(*command: str, stdin: bytes = b"", code: int = 0) -> bytes:
    """The program's output. Another exit code than `code` ends the benchmark."""
    done = subprocess.run(command, input=stdin, capture_output=True)
    assert done.returncode == code, (command, done.returncode, (done.stdout + done.stderr).decode()[-2000:])
    return done.stdout


def program_ms(*command: str, stdin: bytes = b"", rounds: int = ROUNDS, code: int = 0) -> float:
    return median_ms(lambda: run(*command, stdin=stdin, code=code), rounds)


def program(name: str, *command: str) -> Baseline:
    return Baseline(name, program_ms(*command))


def python(name: str = "python", code: str = "pass", *arguments: str) -> Baseline:
    return program(name, sys.executable, "-c", code, *arguments)


def row(what: str, given: str, ms: float, baseline: Baseline, note: str = "") -> None:
    timed.update(re.findall(r"`((?:harness )?[\w-]+)", what))
    its_ms = f"{baseline.ms:,.{0 if baseline.ms >= 10 else 1}f}"
    cells = [what, given, f"{ms:,.0f}", baseline.name, its_ms, f"{ms / baseline.ms:,.1f}", note]
    print(f"| {' | '.join(cells)} |", flush=True)


def command_row(line: str, given: str, baseline: Baseline, *more: str, **options) -> None:
    """Time `harness LINE MORE`. The row names it by `line` alone."""
    row(f"`harness {line}`", given, program_ms(HARNESS, *line.split(), *more, **options), baseline)
