"""Print the rows that bench.py wrote as Markdown tables. A cell is the median over complete runs."""

import json
import statistics
import sys
from pathlib import Path

from bench import PEERS, RESULTS

OURS, NOT_RIVALS = "harness-host", {"bare", "bare-httpx2", "openai-sdk", "harness-host", "harness-host-unsafe"}
SPEED = {
    "Start to first request, CPU ms": ("steps100", "cold_cpu_ms"),
    "Step 100, CPU ms": ("steps100", "step100_cpu_ms"),
    "Step 500, CPU ms": ("steps500", "step500_cpu_ms"),
    "100 sessions, steps per CPU s": ("concurrent", "steps_per_cpu_s"),
    "Peak MiB, 100 steps": ("steps100", "rss_mib"),
}
OTHER = {
    "Step 100, wall ms": ("steps100", "step100_wall_ms"),
    "100 sessions, whole process, CPU s": ("concurrent", "cpu_s"),
    "First request, bytes": ("steps100", "first_bytes"),
    "Tool results in request 501": ("steps500", "echo_results"),
    "Prefix kept over six turns": ("prefix-turns", "prefix_kept"),
}


def median(rows, peer, scenario, key):
    values = [row[key] for row in rows if (row["peer"], row["scenario"]) == (peer, scenario) and row["ok"]]
    return statistics.median(values) if values else None


def shown(value, key=""):
    if value is None:
        return "-"
    if key == "prefix_kept":
        return f"{value:.0%}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def lead(rows, scenario, key):
    """How many times better than the best peer."""
    ours = median(rows, OURS, scenario, key)
    rivals = [value for peer in PEERS.keys() - NOT_RIVALS if (value := median(rows, peer, scenario, key))]
    if not (ours and rivals):
        return "-"
    return f"**{ours / max(rivals) if key == 'steps_per_cpu_s' else min(rivals) / ours:.1f}×**"


def table(rows, columns):
    print(f"| | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
    for peer in dict.fromkeys(row["peer"] for row in rows):
        cells = (shown(median(rows, peer, scenario, key), key) for scenario, key in columns.values())
        print(f"| {peer} | {' | '.join(cells)} |")


def main():
    rows = [json.loads(line) for line in Path(sys.argv[1] if sys.argv[1:] else RESULTS).read_text().splitlines()]
    table(rows, SPEED)
    print(f"| **Lead over the best peer** | {' | '.join(lead(rows, *column) for column in SPEED.values())} |\n")
    table(rows, OTHER)
    for row in rows:
        if not row["ok"]:
            how = "timed out" if row["timed_out"] else "failed"
            print(f"\n{row['peer']} {how} in {row['scenario']} at request {row['requests']}.")


if __name__ == "__main__":
    main()
