"""Each command, on a journal of many sessions of which one is long."""

import json
import os
from pathlib import Path

from timing import HARNESS, PYTHON, program_ms, row, steps

from harness_host import HarnessAgent, Host
from harness_host.testing import ModelServer, ScriptedModel, call

RULE = '[no_rm]\ntools = ["shell"]\nfield = "command"\nforbid = "rm -rf"\n'


def journal(scale: int) -> None:
    home, sessions, length = Path(os.environ["HARNESS_HOME"]), 1000 * scale, 100 * scale
    (home / "rules").mkdir(parents=True)
    (home / "rules/own.toml").write_text(RULE)
    (home / "harness.toml").write_text("[loop]\nmax_steps = 2000\n")
    agent = HarnessAgent(ScriptedModel(["Done."] * sessions), host=Host(only=()), store=home / "journal.db")
    for _ in range(sessions):
        agent.model.requests.clear()
        agent.run("Go.")
    agent.store.close()
    Path("notes.txt").write_text("a line of the notes\n" * 2000)
    reads = [call("read_file", path="notes.txt", offset=number + 1, limit=40) for number in range(length)]
    steps(reads, "--session", "long")

    python, many, long = program_ms(*PYTHON, rounds=9), f"{sessions:,} sessions", f"{length:,} steps"
    with ModelServer(lambda body: "Done.") as server:
        timed = [
            *((each, many) for each in ("sessions", "pending", "dead-letters", "rules", "backtest --last 100")),
            *((f"show long{each}", long) for each in ("", " --html out.html", " --markdown out.md")),
            *((f"{each} long", long) for each in ("transcript", "export", "fork", "backtest")),
            (f"resume long Again. {' '.join(server.flags)}", long),
            (f"run Go. {' '.join(server.flags)}", many),
        ]
        if scale == 1:
            timed += ((each, "") for each in ("--help", "plugins", "doctor", "skills", "grants", "add --list"))
            timed.append((f"inspect {' '.join(server.flags)}", ""))
        for line, given in timed:
            shown = line.partition(" --model")[0].replace(" long", "").split(" out.")[0]
            row(f"`harness {shown}`", given, program_ms(HARNESS, *line.split()), "python", python)
    row("`harness delete`", long, program_ms(HARNESS, "delete", "long", rounds=1), "python", python)
    greeting = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": 1}}
    if scale == 1:
        row(
            "`harness acp`, to its first reply",
            "",
            program_ms(HARNESS, "acp", stdin=f"{json.dumps(greeting)}\n".encode()),
            "python",
            python,
        )
