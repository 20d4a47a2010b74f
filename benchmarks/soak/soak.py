"""Kills `harness` at seeded random instants, continues the session, and checks that nothing is lost or repeated."""

import argparse
import itertools
import json
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flow
import workday
from killing import Victim

SCENARIOS = {"flow": flow.one_session, "workday": workday.one_session}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=2000, help="at least this many, inside a turn")
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2 * os.cpu_count())
    options = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # for the preload
    totals, seeds = {name: Counter() for name in options.scenarios}, itertools.count(options.seed)

    def work(job: int) -> None:
        while (kills := sum(each["kills"] for each in totals.values())) < options.kills:
            print(f"\r{kills} kills", end="", file=sys.stderr)
            name, seed = min(totals, key=lambda name: totals[name]["kills"]), next(seeds)
            with tempfile.TemporaryDirectory() as folder:
                victim = Victim(Path(folder).resolve(), seed)
                try:
                    totals[name].update(SCENARIOS[name](victim) + victim.counts + Counter(sessions=1))
                except Exception as error:
                    options.kills = 0
                    kept = Path(folder).rename(f"{folder}-failed")
                    error.add_note(f"in --scenarios {name} --seed {seed}; its journal and workspace are in {kept}")
                    raise
                finally:
                    victim.client.store.close()

    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(work, range(options.jobs)))
    print(file=sys.stderr)
    print(json.dumps(totals))


if __name__ == "__main__":
    main()
