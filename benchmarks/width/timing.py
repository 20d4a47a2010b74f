"""Times programs and the steps of `harness run`, and collects the rows. A time that could not be taken is NaN."""

import json
import math
import re
import signal
import statistics
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from harness_host.testing import ModelServer

HARNESS = str(Path(sys.executable).with_name("harness"))
ROUNDS = 3
ENOUGH_MS = 1500  # no further round begins after this much
PATIENCE_SECONDS = 120  # for one measurement


class Baseline(NamedTuple):
    name: str
    ms: float


class Row(NamedTuple):
    what: str
    given: str
    ms: float
    baseline: Baseline
    note: str


rows: list[Row] = []
failures: list[Exception] = []


@contextmanager
def apart() -> Iterator[None]:
    """A failure within this is printed, and the benchmark goes on."""
    try:
        yield
    except Exception as error:
        failures.append(error)
        traceback.print_exception(error)


@contextmanager
def _measurement() -> Iterator[None]:
    def give_up(*_) -> None:
        raise RuntimeError(f"It took more than {PATIENCE_SECONDS} s.")

    signal.signal(signal.SIGALRM, give_up)
    with apart():
        signal.alarm(PATIENCE_SECONDS)
        try:
            yield
        finally:
            signal.alarm(0)


@contextmanager
def started(*command: str, **options) -> Iterator[subprocess.Popen]:
    """A process that does not outlast the block."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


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
        peaks.append(int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024 / 1e6)
        server.requests[-1] = {}  # those of a long session would fill the memory
        return calls[len(moments) - 1] if len(moments) <= len(calls) else "Done."

    with _measurement(), ModelServer(reply) as server:
        command = [HARNESS, "run", "Go.", "--yes", "--json", "--context-window", "10000000", *flags, *server.flags]
        with started(*command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            result, said = process.communicate()
        trace = json.loads(result)["trace"] if result else []
        assert [each["outcome"] for each in trace if each["tool"]] == ["ok"] * len(calls), said.decode()[-2000:]
        return Steps([(end - start) * 1000 for start, end in pairwise(moments)][: len(calls)], peaks[len(calls)])
    return Steps([math.nan] * len(calls), math.nan)


def median_ms(work: Callable[[], object], rounds: int = ROUNDS) -> float:
    times = []
    with _measurement():
        while len(times) < rounds and sum(times) < ENOUGH_MS:
            start = time.perf_counter()
            work()
            times.append((time.perf_counter() - start) * 1000)
        return statistics.median(times)
    return math.nan


def run(*command: str, stdin: bytes = b"", code: int = 0) -> bytes:
    """The program's output. Another exit code than `code` is a failure."""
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
    rows.append(Row(what, given, ms, baseline, note))
    print(
        f"{what}, {given or 'no input'}: {ms:,.0f} ms; {baseline.name} {baseline.ms:,.1f} ms. {note}", file=sys.stderr
    )


def command_row(line: str, given: str, baseline: Baseline, *more: str, **options) -> None:
    """Time `harness LINE MORE`. The row names it by `line` alone."""
    row(f"`harness {line}`", given, program_ms(HARNESS, *line.split(), *more, **options), baseline)
