"""Each command: on a journal of many sessions, of which one is long; and those whose input is something else."""

import json
import os
from dataclasses import replace
from pathlib import Path

import front_ends
from timing import HARNESS, Baseline, apart, command_row, program_ms, python, row, run, steps

from harness_host import HarnessAgent, Host, SQLiteStore, run_sync
from harness_host.testing import ModelServer, ScriptedModel, call

RULE = '[no_rm]\ntools = ["shell"]\nfield = "command"\nforbid = "rm -rf"\n'
READING = """import json, sqlite3, sys
for (data,) in sqlite3.connect(sys.argv[1]).execute("SELECT data FROM events JOIN sessions USING (id) " + sys.argv[2]):
    json.loads(data)
"""


def _home() -> Path:
    home = Path(os.environ["HARNESS_HOME"])
    (home / "rules").mkdir(parents=True)
    (home / "rules/own.toml").write_text(RULE)
    (home / "harness.toml").write_text("[loop]\nmax_steps = 2000\n")
    return home


async def _fill(store: SQLiteStore, sessions: int) -> None:
    """With copies of one short session, which is quicker than running each."""
    first = await HarnessAgent(ScriptedModel(["Done."]), host=Host(only=()), store=store).arun("Go.")
    header, *rest = await store.read(first.session)
    for name in (f"short-{number}" for number in range(1, sessions)):
        lease, own = await store.acquire(name), replace(header, data=header.data | {"uid": name})
        await lease.append([replace(event, session=name) for event in (own, *rest)])
        await lease.release()
    store.close()


def journal(scale: int) -> None:
    file, sessions, length = _home() / "journal.db", 1000 * scale, 100 * scale
    run_sync(_fill(SQLiteStore(file), sessions))
    Path("notes.txt").write_text("a line of the notes\n" * 2000)
    steps([call("read_file", path="notes.txt", offset=n + 1, limit=40) for n in range(length)], "--session", "long")

    def reading(which: str) -> Baseline:
        return python("reading the events", READING, str(file), which)

    many, long = f"{sessions:,} sessions", f"{length:,} steps"
    of_all, of_long = (many, reading("")), (long, reading("WHERE session = 'long'"))
    of_latest = many, reading("WHERE id IN (SELECT id FROM sessions ORDER BY updated DESC LIMIT 100)")
    for line in ("sessions", "pending", "dead-letters", "backtest --last 100"):
        command_row(line, *of_latest)
    for line in ("rules", "backtest", "salvage"):
        command_row(line, *of_all)
    command_row("export", *of_all, "--output", "../all.jsonl", rounds=1)
    command_row("import", *of_all, "../all.jsonl", "--store", f"sqlite:///{file.with_name('other.db')}", rounds=1)
    for line in ("show", "transcript", "export", "backtest", "fork"):
        row(f"`harness {line} SESSION`", long, program_ms(HARNESS, line, "long"), of_long[1])
    for line in ("show --html", "show --markdown"):
        command_row(line, *of_long, "-", "long")
    with apart():
        Path("../long.json").write_bytes(run(HARNESS, "transcript", "long"))
        loading = python("python, json", "import json; json.load(open('../long.json'))")
        command_row("backtest --from", long, loading, "../long.json")

    front_ends.chat(scale, of_latest, of_long)
    front_ends.serve(of_latest, of_long)
    front_ends.acp(of_long)
    command_row("send", *of_long, "long", "A message.")
    with ModelServer(lambda body: "Done.") as server:
        command_row("run", *of_latest, "Go.", *server.flags)
        command_row("resume", *of_long, "long", "Again.", *server.flags)
    with ModelServer(lambda body: call("ask_user", question="Which?")) as server:
        asked = program_ms(HARNESS, "resume", "long", "Ask.", *server.flags, rounds=1, code=3)
    row("`ask_user`, a whole resume", long, asked, of_long[1])
    with apart():
        [request] = json.loads(run(HARNESS, "pending", "--json"))
        command_row("decide", *of_long, request["id"], "approve", rounds=1)
    command_row("abort", *of_long, "long", rounds=1)
    command_row("delete", *of_long, "long", rounds=1)


def other_commands(scale: int) -> None:
    _home()
    start, count = python(), 2 * scale
    front_ends.hook(scale, start)
    cases = (f'[cases.c{number}]\ntask = "Go."\nrules.right.require = "Done"\n' for number in range(count))
    Path("cases.toml").write_text("".join(cases))
    with ModelServer(lambda body: "Done.") as server:
        command_row("eval", f"{count} cases", start, "cases.toml", *server.flags)
        if scale > 1:  # the others have no input that grows
            return
        command_row("inspect", "", start, *server.flags)
    with ModelServer(lambda body: call("give_up", reason="It cannot be done.")) as server:
        row("`give_up`, a whole run", "", program_ms(HARNESS, "run", "Go.", *server.flags, code=1), start)
    for line in ("--help", "plugins", "doctor", "grants", "add --list", "conform checks"):
        command_row(line, "", start)
    command_row("new plugin", "", start, "mine", rounds=1)
    Path("harness.toml").write_text("[loop]\nmax_steps = 50\n")
    command_row("trust", "", start, rounds=1)
