"""How often recorded commands would need approval, or be refused as unclear. They are parsed, and never run.

    python benchmarks/commands.py commands.jsonl.gz

Each line of the file is one run: {"set": "swe-bench", "commands": [{"command": "ls"}, ...]}.
"""

import argparse
import gzip
import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness_plugin_shell.subjects import parse

from harness_host import Action, Check, Host, run_sync


def recorded(file: Path) -> Iterator[tuple[str, str]]:
    """Each command, with the name of its set."""
    with (gzip.open if file.suffix == ".gz" else open)(file, "rb") as lines:
        for run in map(json.loads, lines):
            yield from ((run["set"], each["command"]) for each in run["commands"])


async def classify(file: Path, deny: str) -> dict[str, Counter[str]]:
    """For each set, how many commands only read, and how many the rule refuses as a match or as unclear."""
    rule = Host(settings={"plugins": {"approval": {"deny": [deny]}}}).rules["deny"]
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, command in recorded(file):
        subjects, opaque, only_reads, _ = parse(command)
        action = Action(["exec"], subjects=subjects, opaque=opaque)
        counts[name].update(commands=1, unasked=only_reads)
        if refusal := await rule.check(Check("tool_call", {}, "shell", {"command": command}, action)):
            counts[name]["unclear" if "unclear" in refusal.message else "denied"] += 1
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--deny", default="shell(git push *)", help="The rule to apply. [default: %(default)s]")
    arguments = parser.parse_args()
    print("| Set | Commands | Need no approval | Denied | Refused as unclear |\n|---|--:|--:|--:|--:|")
    for name, count in run_sync(classify(arguments.file, arguments.deny)).items():
        shares = (
            f"{count[each]:,} ({count[each] / count['commands']:.2%})" for each in ("unasked", "denied", "unclear")
        )
        print(f"| {name} | {count['commands']:,} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()
