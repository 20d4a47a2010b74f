"""Times each tool, command and front end as users call it, on an input and one ten times larger, beside a baseline.

Run it with the Python of `scripts/test`, which has every plugin: .venv/bin/python benchmarks/width/width.py
It prints a Markdown table for each group, and its progress on stderr. It exits with 1 if a row failed or is missing.
"""

import argparse
import contextlib
import math
import os
import re
import shutil
import sys
import tempfile
import time
from pathlib import Path

import commands
import tools
from timing import HARNESS, Row, apart, failures, rows, run

from harness_host import counted
from harness_host.testing import ModelServer

GROUPS = {
    each.__name__: each
    for each in (tools.many_files, tools.large_file, tools.other_tools, commands.journal, commands.other_commands)
}
ON_TEMPORAL = {"harness submit", "harness worker", "harness cancel"}  # they need its server; see cluster.py


def untimed() -> set[str]:
    """The installed commands, and the tools that a model is offered, that have had no row."""
    with fresh_workspace(), ModelServer(["Done."]) as server:
        run(HARNESS, "run", "Go.", *server.flags)
        listed = re.findall(r"(?m)^  (\S+)  ", run(HARNESS, "--help").decode().partition("Commands:")[2])
    offered = {each["function"]["name"] for each in server.requests[0]["tools"]}
    timed = {name for each in rows for name in re.findall(r"`((?:harness )?[\w-]+)", each.what)}
    return {*offered, *(f"harness {name}" for name in listed)} - timed - ON_TEMPORAL


@contextlib.contextmanager
def fresh_workspace():
    # A random name may look like a credential, and then that run alone would load the secrets plugin's scanner.
    folder = Path(tempfile.gettempdir(), f"harness-width-{os.getpid()}")
    folder.mkdir(mode=0o700)
    try:
        os.environ["HARNESS_HOME"] = str(folder / "home")
        (folder / "workspace").mkdir()
        with contextlib.chdir(folder / "workspace"):
            yield
    finally:
        shutil.rmtree(folder)


def table(runs: list[list[Row]]) -> str:
    """One line for each thing that was timed, with its figures at each scale side by side."""

    def figure(ms: float) -> str:
        return "failed" if math.isnan(ms) else f"{ms:,.{0 if abs(ms) >= 10 else 1}f}"

    def cells(row: Row | None) -> list[str]:
        if not row:
            return [""] * 4
        ms = f"{figure(row.ms)} ({row.note})" if row.note and not math.isnan(row.ms) else figure(row.ms)
        return [row.given, ms, figure(row.baseline.ms), figure(row.ms / row.baseline.ms)]

    by_name = [{row.what: row for row in run} for run in runs]
    baselines = {row.what: row.baseline.name for run in runs for row in run}
    lines = [["What", "Baseline", *["Input", "ms", "Baseline, ms", "Times"] * len(runs)]]
    lines.append(["---", "---", *["---", "--:", "--:", "--:"] * len(runs)])
    for what, baseline in baselines.items():
        lines.append([what, baseline, *(cell for run in by_name for cell in cells(run.get(what)))])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--scales", nargs="+", type=int, choices=(1, 10), default=[1, 10])
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    for group in options.groups:
        runs = []
        for scale in options.scales:
            start, first = time.monotonic(), len(rows)
            with apart(), fresh_workspace():
                GROUPS[group](scale)
            runs.append(rows[first:])
            print(f"{group} at scale {scale} took {time.monotonic() - start:.0f} s.", file=sys.stderr)
        print(f"### {group.replace('_', ' ').capitalize()}\n\n{table(runs)}\n", flush=True)
    if set(options.groups) == set(GROUPS) and 1 in options.scales and (missing := untimed()):
        sys.exit(f"These have no row: {', '.join(sorted(missing))}.")
    if failures:
        sys.exit(f"{counted(len(failures), 'measurement')} failed; the causes are above.")


if __name__ == "__main__":
    main()
