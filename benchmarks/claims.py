"""Measures how often the claims plugin objects to the last words of recorded runs.

    python benchmarks/claims.py RUNS.jsonl.gz [--show]

Each line is a run with `success`, `answer` and `commands`, each with `command` and `exit_code`. The commands are only
parsed. Exits 1 if more than 0.5% of the successful runs draw an objection.
"""

import argparse
import gzip
import json
import sys
from collections import Counter
from pathlib import Path

from harness_plugin_claims.wording import admits_defeat

from harness_host import History, Host, PastCall, Verifier, shorten

MOST_FALSE_ALARMS = 0.005


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--show", action="store_true", help="print each objection")
    options = parser.parse_args()
    verifier = Verifier(host=Host(only=["claims"]))
    runs, flagged, without_calls = Counter(), Counter(), Counter()
    with (gzip.open if options.runs.suffix == ".gz" else open)(options.runs, "rt", encoding="utf-8") as lines:
        for run in map(json.loads, lines):
            calls = [PastCall("shell", each, {"exit_code": each["exit_code"]}) for each in run["commands"]]
            objections = [str(each) for each in verifier.answer(run["answer"], History(calls)) if each.failed]
            objections += ["gave up"] if admits_defeat(run["answer"], "") else []
            runs[run["success"]] += 1
            flagged[run["success"]] += bool(objections)
            # The control: the same words with nothing done. A rule that never objects would also have no false alarms.
            without_calls[run["success"]] += any(each.failed for each in verifier.answer(run["answer"]))
            if objections and options.show:
                print(run.get("id"), run["success"], shorten(" ".join(objections), 300))
    for success, label in ((True, "successful"), (False, "failed")):
        print(
            f"{label} runs: {flagged[success]} of {runs[success]} draw an objection; "
            f"{without_calls[success]} do once their commands are taken out of the record"
        )
    return int(flagged[True] > MOST_FALSE_ALARMS * runs[True])


if __name__ == "__main__":
    sys.exit(main())
