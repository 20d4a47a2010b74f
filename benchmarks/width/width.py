"""Times the tools and commands as users call them, on a small and a ten times larger input, beside a baseline.

Run it with the Python of `scripts/test`, which has every plugin: .venv/bin/python benchmarks/width/width.py
"""

import argparse
import contextlib
import os
import tempfile
from pathlib import Path

import commands
import tools

GROUPS = {each.__name__: each for each in (tools.many_files, tools.large_file, tools.other_tools, commands.journal)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=list(GROUPS))
    parser.add_argument("--scales", nargs="+", type=int, choices=(1, 10), default=[1, 10])
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print("| What | Input | ms | Baseline | Its ms | Times | |\n|---|---|--:|---|--:|--:|---|")
    for group in options.groups:
        for scale in options.scales:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["HARNESS_HOME"] = str(Path(folder, "home"))
                (workspace := Path(folder, "workspace")).mkdir()
                with contextlib.chdir(workspace):
                    GROUPS[group](scale)


if __name__ == "__main__":
    main()
