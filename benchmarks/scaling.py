"""How the host scales: `--help` among many plugins, long sessions, many sessions, and a neighbour that blocks.

Run it with the Python of `benchmarks/setup.sh`: benchmarks/venvs/harness-host/bin/python benchmarks/scaling.py
"""

import argparse
import asyncio
import gc
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from pathlib import Path

from mock_model import MockModel, Script, make_certificate

from harness_host import HarnessAgent, LoopConfig, Message, Model, ModelReply, ToolCall, Usage, rule, tool


@tool(effects=[])
def echo(text: str) -> str:
    """Echo the text back."""
    return text.ljust(1024, ".")


class Stepper(Model):
    """Calls `echo` as often as the task says. It keeps nothing, so what is measured is the host's."""

    context_window = 10**9

    async def complete(self, request):
        done = len(request.messages) // 2
        usage = Usage(2000 + 280 * done, 10)  # without it, the host would estimate it from the whole history
        if done >= int(request.messages[0].text):
            return ModelReply(Message("assistant", "done"), usage)
        return ModelReply(Message("assistant", calls=(ToolCall("echo", {"text": f"step {done}"}),)), usage)


def make_agent(folder, model, **options):
    store = f"sqlite:///{folder}/journal.db"
    options = {"tools": [echo], "loop_config": LoopConfig(max_steps=10**6), **options}
    return HarnessAgent(model, workspace=folder, store=store, **options)


def cpu_of(command, environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1000


def help_among_plugins(folder):
    for name in (f"extra{number}" for number in range(100)):
        (folder / f"{name}.py").write_text("import time; time.sleep(10)")
        (info := folder / f"{name}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[harness_host]\n{name} = {name}\n")
    environment = {**os.environ, "PYTHONPATH": str(folder)}
    commands = (
        [Path(sys.executable).with_name("harness"), "--help"],
        [sys.executable, "-c", "import click, pluggy, importlib.metadata"],
    )
    rounds = [[cpu_of(command, environment) for command in commands] for _ in range(15)]
    ours, floor = map(statistics.median, zip(*rounds, strict=True))
    print(f"--help with 100 more plugins: {ours:.0f} ms, {ours / floor:.2f} times the three imports ({floor:.0f} ms)")


def long_sessions(folder, most):
    make_agent(folder, Stepper()).run("1")  # so that no row pays for the first imports
    print(
        "| Steps | Run, CPU ms a step | Resume, CPU ms | Journal, MB | Memory once resumed, MB |\n" + "|--:" * 5 + "|"
    )
    for steps in (most // 10, most):
        (place := folder / str(steps)).mkdir()
        agent, started = make_agent(place, Stepper()), time.process_time()
        assert agent.run(str(steps), session="s").success
        ran = time.process_time() - started
        gc.collect()
        started = time.process_time()
        assert agent.resume("s").success
        resumed = time.process_time() - started
        tracemalloc.start()
        kept = agent.resume("s")
        memory = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        agent.store.close()
        size = (place / "journal.db").stat().st_size
        cells = f"{ran / kept.total_steps * 1000:.2f} | {resumed * 1000:,.0f} | {size / 1e6:.1f} | {memory / 1e6:.1f}"
        print(f"| {steps:,} | {cells} |")


def many_sessions(folder, more):
    def held():
        time.sleep(6)  # idle threads end after two seconds, and the skill watcher within four
        server.records.clear()
        gc.collect()
        return threading.active_count(), len(list(Path("/proc/self/fd").iterdir())), sys.getallocatedblocks()

    tls, roots = make_certificate(folder)
    os.environ["SSL_CERT_FILE"] = str(roots)
    with MockModel(Script(2), tls) as server:
        agent = make_agent(folder, "openai-chat:mock", base_url=server.url)
        readings = []
        for count in (more // 10, more):
            assert all(agent.run("bench_0_0_0").success for _ in range(count))
            readings.append(held())
    for what, before, after in zip(("threads", "descriptors", "memory blocks"), *readings, strict=True):
        print(f"After {more:,} more sessions, {what}: {before:,} -> {after:,}")


async def blocking_neighbours(folder):
    release = threading.Event()
    stuck_tool = make_agent(folder, Stepper(), tools=[tool(name="echo", effects=[])(lambda text: release.wait())])
    stuck_rule = make_agent(folder, Stepper(), rules=[rule(on="task", name="stuck")(lambda check: release.wait())])
    agent = make_agent(folder, Stepper())

    async def timed():
        return statistics.median([(await agent.arun("100")).elapsed_seconds for _ in range(9)])

    alone = await timed()
    blocked = [asyncio.create_task(each.arun("2")) for each in (stuck_tool, stuck_rule) * 50]
    while threading.active_count() < len(blocked):
        await asyncio.sleep(0.1)
    beside = await timed()
    release.set()
    await asyncio.gather(*blocked)
    print(f"A 100-step session beside 50 blocked tools and 50 blocked rules: {beside / alone:.2f} times as long")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000, help="steps of the longest session")
    parser.add_argument("--sessions", type=int, default=1000, help="sessions that run one after another")
    options = parser.parse_args()
    for part in (
        help_among_plugins,
        lambda folder: long_sessions(folder, options.steps),
        lambda folder: many_sessions(folder, options.sessions),
        lambda folder: asyncio.run(blocking_neighbours(folder)),
    ):
        with tempfile.TemporaryDirectory() as name, tempfile.TemporaryDirectory() as home:
            os.environ["HARNESS_HOME"] = home
            part(Path(name))
