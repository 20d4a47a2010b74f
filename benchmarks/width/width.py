"""Times each tool, command and front end as users call it, on an input and one ten times larger, beside a baseline.

Run it with the Python of `scripts/test`, which has every plugin: .venv/bin/python benchmarks/width/width.py
"""

import argparse
import contextlib
import os
import re
import sys
import tempfile
import time
from pathlib import Path

import commands
import tools
from timing import HARNESS, run, timed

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
    return {*offered, *(f"harness {name}" for name in listed)} - timed - ON_TEMPORAL


@contextlib.contextmanager
def fresh_workspace():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HARNESS_HOME"] = str(Path(folder, "home"))
        (workspace := Path(folder, "workspace")).mkdir()
        with contextlib.chdir(workspace):
            yield


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--scales", nargs="+", type=int, choices=(1, 10), default=[1, 10])
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| What | Input | ms | Baseline | Its ms | Times | |\n|---|---|--:|---|--:|--:|---|")
    for group in options.groups:
        for scale in options.scales:
            started = time.monotonic()
            with fresh_workspace():
                GROUPS[group](scale)
            print(f"{group} at scale {scale} took {time.monotonic() - started:.0f} s.", file=sys.stderr)
    if set(options.groups) == set(GROUPS) and 1 in options.scales and (missing := untimed()):
        sys.exit(f"These have no row: {', '.join(sorted(missing))}.")


if __name__ == "__main__":
    main()
