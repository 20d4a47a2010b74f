"""Times snapshots and the file tools in large workspaces: python benchmarks/snapshots.py [FILES...]

It exits with 1 if a target is missed. Each figure is a median, through an agent's own calls.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from harness_plugin_files import ripgrep

from harness_host import HarnessAgent, Host, ModelRequest, Session, ToolCall, tool
from harness_host.testing import ScriptedModel, call

ROUNDS = 11
MOST_ADDED_MS = {10_000: 80, 100_000: 300}
MOST_TIMES_RIPGREP = {100_000: 3}


@tool(effects=["exec", "write"])
def command(line: str, session: Session) -> int:
    """Run a command, with no sandbox to blur the figure."""
    return subprocess.run(line, shell=True, cwd=session.workspace, check=True).returncode


def fill(workspace: Path, count: int) -> None:
    for number in range(count):
        file = workspace / f"package_{number // 1000}" / f"part_{number // 20}" / f"module_{number}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"def function_{number}_{line}(value):\n    return value\n" for line in range(40)))
    (workspace / ".gitignore").write_text("build/\n*.log\n")
    time.sleep(2)  # git reads a file again while it is as new as the index


def step_ms(workspace: Path, plugins: list[str], calls: Sequence[ToolCall]) -> list[float]:
    """For each call, the time from one request to the model until the next."""
    moments: list[float] = []

    def reply(request: ModelRequest) -> ToolCall | str:
        moments.append(time.perf_counter())
        return calls[len(moments) - 1] if len(moments) <= len(calls) else "Done."

    model = ScriptedModel([reply] * (len(calls) + 1))
    result = HarnessAgent(model, tools=[command], host=Host(only=plugins), workspace=workspace).run("Go.")
    assert [step["outcome"] for step in result.trace] == ["ok"] * len(calls), result.trace
    return [(end - start) * 1000 for start, end in pairwise(moments)]


def program_ms(workspace: Path, *arguments: str) -> float:
    def once() -> float:
        started = time.perf_counter()
        subprocess.run(arguments, cwd=workspace, capture_output=True, check=True)
        return (time.perf_counter() - started) * 1000

    return statistics.median(once() for _ in range(ROUNDS))


def measure(workspace: Path, count: int) -> bool:
    fill(workspace, count)
    print(f"{count:,} files")
    commands = [call("command", line=f"echo {number} > out.txt") for number in range(ROUNDS)]
    reads = [call("read_file", path=".gitignore")] * ROUNDS
    plain, first, later = (step_ms(workspace, each, commands) for each in ([], ["snapshots"], ["snapshots"]))
    added = statistics.median(later[1:]) - statistics.median(plain[1:])
    without, with_it = (statistics.median(step_ms(workspace, ["files", *more], reads)) for more in ([], ["snapshots"]))
    print(f"  added to a command: {added:.0f} ms; to a read: {with_it - without:.1f} ms")
    print(f"  added to a turn's first command: {later[0] - plain[0]:.0f} ms; the first ever: {first[0]:.0f} ms")
    holds, rg = added <= MOST_ADDED_MS.get(count, added), ripgrep.program()
    assert rg, "ripgrep is not installed"
    for ours, theirs in (
        (call("list_files"), ["--files"]),
        (call("list_files", glob="*.py"), ["--files", "--glob=*.py"]),
        (call("search_files", pattern=r"function_7_\d+"), ["--line-number", r"function_7_\d+"]),
        (call("search_files", pattern="return"), ["--line-number", "--max-count=1", "return"]),
    ):
        ms, baseline = (
            statistics.median(step_ms(workspace, ["files"], [ours] * 3)),
            program_ms(workspace, rg, *theirs, "."),
        )
        print(f"  {ours.name} {ours.arguments}: {ms:.0f} ms, {ms / baseline:.1f} times ripgrep")
        holds &= ms / baseline <= MOST_TIMES_RIPGREP.get(count, ms / baseline)
    return holds


def main() -> None:
    held = []
    for count in map(int, sys.argv[1:]) if sys.argv[1:] else MOST_ADDED_MS:
        with tempfile.TemporaryDirectory() as folder:
            os.environ["HARNESS_HOME"] = str(Path(folder, "home"))
            held.append(measure(Path(folder, "workspace"), count))
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
