"""Measures the skill catalog against its targets, and exits with 1 if it misses one: python benchmarks/skills.py"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from unittest import mock

from harness_host import HarnessAgent, Host, tool
from harness_host.skills import Catalog, Place, Snapshot, scan, tree
from harness_host.testing import ScriptedModel, call

FEW, BYTES, STEPS = 3, 6000, 300
WORDS = "audit build chart deploy draft export format merge parse query review schema sketch test translate".split()  # noqa: SIM905


def save(folder: Path, version: int = 0) -> None:
    """Every other skill has front matter that needs the YAML parser."""
    choose = random.Random(folder.name)
    description = f"Version {version}. " + " ".join(choose.choices(WORDS, k=35))
    rich = f">\n  {description}\nlicense: MIT\nmetadata:\n  version: '1.0'\nallowed-tools:\n  - Read\n  - Bash(git:*)"
    head = f"---\nname: {folder.name}\ndescription: {choose.choice([description, rich])}\n---\n"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".new").write_text((head + " ".join(choose.choices(WORDS, k=1200)))[:BYTES])
    (folder / ".new").replace(folder / "SKILL.md")


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def latency_ms(catalog: Catalog, change: Callable[[], object], seen: Callable[[Snapshot], bool]) -> float:
    change()
    started = time.perf_counter()
    while not seen(catalog.current()):
        time.sleep(0.001)
    return (time.perf_counter() - started) * 1000


def changes_ms(catalog: Catalog, root: Path, version: int) -> list[float]:
    """An edit, a new skill, and a skill that is moved away."""
    mark = f"Version {version}."
    return [
        latency_ms(catalog, lambda: save(root / "s-1", version), lambda now: mark in now.skills["s-1"].description),
        latency_ms(catalog, lambda: save(root / "new"), lambda now: "new" in now.skills),
        latency_ms(catalog, lambda: (root / "new").rename(root.parent / mark), lambda now: "new" not in now.skills),
    ]


@tool(effects=[])
async def echo(number: int) -> int:
    """Return the number."""
    return number


def step_us(workspace: Path, plugins: list[str]) -> float:
    """CPU time of all threads for one step, from the first model call to the last."""
    times = []

    def reply(request: object) -> object:
        times.append(time.process_time())
        return call("echo", number=len(times)) if len(times) <= STEPS else "Done."

    host = Host({"loop": {"max_steps": STEPS + 1}}, only=plugins)
    agent = HarnessAgent(ScriptedModel([reply] * (STEPS + 1)), tools=[echo], host=host, workspace=workspace)
    assert agent.run("Count.").success
    return (times[-1] - times[0]) / STEPS * 1e6


def main(folder: Path, skills: int, repeats: int) -> bool:
    os.environ.update(HOME=str(folder), HARNESS_HOME=str(folder / "home"))
    for count in (skills, FEW):
        for number in range(count):
            save(folder / str(count) / "skills" / f"s-{number}")
    root = folder / str(skills) / "skills"
    with Catalog([Place(root)]) as catalog:
        first = cpu_seconds(catalog.current)
        assert len(catalog.current().skills) == skills
        latencies = [each for version in range(1, 11) for each in changes_ms(catalog, root, version)]
        with mock.patch.object(tree, "parse_skill", wraps=tree.parse_skill) as parse:
            latency_ms(catalog, lambda: save(root / "s-2", 1), lambda now: "n 1." in now.skills["s-2"].description)
    unwatched = cpu_seconds(lambda: scan([Place(root)]))
    setups = [(skills, ["skills"]), (FEW, ["skills"]), (FEW, [])]
    rounds = [[step_us(folder / str(count), plugins) for count, plugins in setups] for _ in range(repeats)]
    many, few, without = map(statistics.median, zip(*rounds, strict=True))
    slowest, median = max(latencies), statistics.median(latencies)
    rows = [
        (f"First scan of {skills:,}, with watches", f"{first:.2f} s CPU ({unwatched:.2f} s without)", first < 1),
        ("A change is in the catalog", f"{median:.0f} ms, at worst {slowest:.0f} ms", slowest < 200),
        ("Files parsed for one edit", str(parse.call_count), parse.call_count == 1),
        (
            f"A step with {skills:,} / with {FEW}",
            f"{many:.0f} / {few:.0f} µs CPU = {many / few:.2f}",
            many < few * 1.15,
        ),
    ]
    for title, figure, met in rows:
        print(f"{title:38}{figure:36}{'ok' if met else 'MISSED'}")
    print(f"{'A step without the plugin':38}{without:.0f} µs CPU")
    return all(met for *_, met in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skills", type=int, default=3500, help="skills in the large catalog")
    parser.add_argument("--rounds", type=int, default=9, help="runs of which a step's median is taken")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        met = main(Path(scratch).resolve(), options.skills, options.rounds)
    sys.exit(not met)
