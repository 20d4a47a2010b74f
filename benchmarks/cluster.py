"""Many sessions on real workers, PostgreSQL and Temporal, which it starts on loopback. Linux only.

faults   Three workers. One is killed, the database crashes, and another worker is frozen and then continued.
scaling  Steps per second, memory and CPU time with one, two and three workers.
listing  The commands that read the journal, with 100 sessions in it and with 100,000.

Each prints one line of JSON for each run. A broken promise is listed under `problems`, and the exit code is then 1.
"""

import argparse
import asyncio
import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import time
import timeit
from collections import Counter, defaultdict
from contextlib import AsyncExitStack, ExitStack, closing, suppress
from itertools import cycle, pairwise
from pathlib import Path

import psycopg
from harness_plugin_temporal import Cluster, Task

from harness_host import (
    Agent,
    Ask,
    HarnessAgent,
    Host,
    Observer,
    Orchestrator,
    Session,
    SessionClient,
    open_store,
    rule,
    tool,
)

STEPS = 10  # nine calls and the answer
LATENCY = 0.2
HARNESS = [sys.executable, "-m", "harness_host"]
SERVERS = Path(__file__).resolve().parents[1] / "scripts/servers"
OPTIONAL = ("acp", "adapters", "bridge", "finance", "local", "mcp", "secrets", "serve")


def note(file: Path, *words: object) -> None:
    with file.open("a") as stream:
        stream.write(" ".join(map(str, words)) + "\n")


def clerk(host: Host, workspace: Path) -> HarnessAgent:
    """What the workers run: every standard plugin, and a tool that is unsafe to repeat."""
    logs = workspace.parent  # in the workspace, each call would take a snapshot of them

    @tool(effects=["write"])
    async def book(entry: int, session: Session) -> str:
        """Book an entry."""
        note(logs / "effects", session.id, entry)
        await asyncio.sleep(0.02)  # so that faults also strike between an effect and its record
        return f"Booked entry {entry}."

    if (acknowledged := logs / "acknowledged").exists():
        host.observers.append(Observer("witness", lambda e: note(acknowledged, e.session, e.seq, e.type, e.time)))
    return HarnessAgent(host=host, workspace=workspace, tools=[book])


class ModelService:
    """Chat Completions over HTTP. A reply depends only on the request, so any worker can ask for any step."""

    requests = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while head := (await reader.readuntil(b"\r\n\r\n")).lower():
                if not head.startswith(b"post"):  # the question for the model's window
                    writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    continue
                body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
                self.requests += 1
                await asyncio.sleep(LATENCY)
                reply = self.reply(1 + sum(each["role"] == "assistant" for each in json.loads(body)["messages"]))
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
                writer.write(b"Content-Length: %d\r\n\r\n%s" % (len(reply), reply))

    @staticmethod
    def reply(step: int) -> bytes:
        call = {"index": 0, "id": f"call_{step}", "function": {"name": "book", "arguments": f'{{"entry": {step}}}'}}
        delta, stop = ({"tool_calls": [call]}, "tool_calls") if step < STEPS else ({"content": "Booked."}, "stop")
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": stop}]}
        return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()


def cpu_seconds(pid: int) -> float:
    """Of a process and its children, living or not."""
    ticks = 0
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = file.read_text().rpartition(")")[2].split()
            ticks += sum(map(int, fields[11:15])) if pid in (int(file.parent.name), int(fields[1])) else 0
    return ticks / os.sysconf("SC_CLK_TCK")


def peak_megabytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024


def sql(url: str, statement: str, *values: object) -> object:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchone()[0] if cursor.description else None


def unusual_lines(log: Path) -> list[str]:
    return [line for line in log.read_text().splitlines() if not line.endswith(("started", "(task_complete)"))][-80:]


async def until(condition) -> None:
    while not await asyncio.to_thread(condition):
        await asyncio.sleep(0.05)


async def strike(postgres, workers, model: ModelService, steps: int) -> dict[str, int]:
    """Inject the faults while sessions are under way, and return how many sessions each worker held."""

    def held(worker) -> int:
        """Without those that have ended: nobody takes one over, so it keeps the name of a frozen owner."""
        query = "SELECT count(*) FROM harness.sessions WHERE owner LIKE %s AND status IN ('new', 'running')"
        return sql(postgres.url, query, f"process {worker.pid} %")

    async def freeze(candidates: list) -> tuple[subprocess.Popen, int]:
        """Whichever holds sessions: one that is slow to start, or to reconnect, may never get any."""
        in_turn = cycle(candidates)
        while True:
            (worker := next(in_turn)).send_signal(signal.SIGSTOP)
            if sessions := await asyncio.to_thread(held, worker):
                return worker, sessions
            worker.send_signal(signal.SIGCONT)
            await asyncio.sleep(0.1)

    await until(lambda: model.requests >= steps * 0.1)
    victim, killed = await freeze(workers)
    victim.kill()
    await until(lambda: model.requests >= steps * 0.25)
    await asyncio.to_thread(postgres.crash)
    await asyncio.to_thread(postgres.start)
    await until(lambda: model.requests >= steps * 0.45)
    sleeper, frozen = await freeze([worker for worker in workers if worker is not victim])
    await until(lambda: not held(sleeper))
    sleeper.send_signal(signal.SIGCONT)
    return {"sessions_of_killed_worker": killed, "sessions_of_frozen_worker": frozen}


async def problems_in(results, store, folder: Path) -> dict[str, int]:
    """Compare the journal with what happened outside it: the effects, and the commits that workers were told of."""
    effects = Counter(tuple(line.split()) for line in (folder / "effects").read_text().splitlines())
    outcomes = {(r.session, str(call["arguments"]["entry"])): call["outcome"] for r in results for call in r.trace}
    journals = [await store.read(result.session) for result in results]
    stored = {f"{e.session} {e.seq} {e.type} {e.time}" for events in journals for e in events}
    acknowledged = {line for file in folder.glob("acknowledged") for line in file.read_text().splitlines()}
    counts = {
        "not_completed": sum((r.answer, r.total_steps) != ("Booked.", STEPS) for r in results),
        "effects_repeated": sum(times > 1 for times in effects.values()),
        "effects_not_on_record": sum(outcomes.get(effect) not in ("ok", "unknown") for effect in effects),
        "effects_missing": sum(outcome != "unknown" and call not in effects for call, outcome in outcomes.items()),
        "events_lost": len(acknowledged - stored),
        "journals_with_gaps": sum(events[-1].seq != len(events) for events in journals),
    }
    return {name: count for name, count in counts.items() if count}


async def run_sessions(postgres, temporal, options, worker_count: int, faults: bool) -> dict:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (workspace := folder / "workspace").mkdir()
        if faults:
            (folder / "acknowledged").touch()
        model = ModelService()
        server = await asyncio.start_server(model.serve, "127.0.0.1", 0, backlog=1000)
        stack.callback(server.close)
        queue = {"address": temporal.address, "queue": folder.name, "heartbeat_seconds": options.heartbeat}
        disabled = [name for name in OPTIONAL if name in Host().plugins]
        cluster = Cluster(postgres.url, host=Host({"disable": disabled}), **queue)
        stack.callback(cluster.store.close)

        began, temporal_before = time.monotonic(), cpu_seconds(temporal.process.pid)
        tasks = [Task("Book the entries.", agent="cluster:clerk", workspace=".")] * options.sessions
        sessions = await cluster.asubmit_all(tasks)
        report = {"workers": worker_count, "sessions": len(sessions)}
        report["submitted_per_second"] = round(len(sessions) / (time.monotonic() - began))

        environment = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
        environment |= {f"HARNESS_PLUGINS__TEMPORAL__{key.upper()}": str(value) for key, value in queue.items()}
        environment |= {"HARNESS_PLUGINS__POSTGRES__OWNER_TIMEOUT_SECONDS": str(options.heartbeat)}
        environment |= {"HARNESS_STORE": postgres.url, "HARNESS_DISABLE": ",".join(disabled)}
        environment |= {"PYTHONPATH": str(Path(__file__).resolve().parent)}
        command = [*HARNESS, "worker", "--agent", "cluster:clerk", "--concurrency", str(options.concurrency), "--yes"]
        command += ["--model", "openai-chat:scripted"]
        command += ["--base-url", f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"]
        log, workers = stack.enter_context((folder / "log").open("a")), []
        for _ in range(worker_count):
            workers.append(stack.enter_context(subprocess.Popen(command, cwd=workspace, env=environment, stderr=log)))
            stack.callback(workers[-1].kill)

        steps = len(sessions) * STEPS
        try:
            async with asyncio.timeout(options.deadline):
                await until(lambda: model.requests)
                began, wal = time.time(), sql(postgres.url, "SELECT pg_current_wal_lsn()::text")
                pids = [postgres.process.pid, *(worker.pid for worker in workers)]
                before = [cpu_seconds(pid) for pid in pids]
                if faults:
                    report |= await strike(postgres, workers, model, steps)
                await until(lambda: model.requests >= steps)  # no polling of the journal while it is measured
                after = [cpu_seconds(pid) for pid in pids]
                results = await cluster.await_all(sessions)
        except TimeoutError:
            statuses = Counter(row.status for row in await cluster.store.sessions())
            return report | {"problems": {"timed_out": statuses, "log": unusual_lines(folder / "log")}}

        seconds = sql(postgres.url, "SELECT max(updated) FROM harness.sessions") - began
        report |= {"seconds": round(seconds, 1), "steps_per_second": round(steps / seconds)}
        report["peak_megabytes"] = [peak_megabytes(worker.pid) for worker in workers if worker.poll() is None]
        if faults:
            report["takeovers"] = sum(len(result.state.events["resumed"]) for result in results)
            report["outcomes_unknown"] = sum(len(result.dead_letters) for result in results)
            report["events_acknowledged"] = len((folder / "acknowledged").read_text().splitlines())
        else:
            database, *each = (1000 * (end - start) / steps for start, end in zip(before, after, strict=True))
            report["cpu_ms_per_step"] = {"workers": round(sum(each), 2), "postgres": round(database, 2)}
            spent = cpu_seconds(temporal.process.pid) - temporal_before
            report["cpu_ms_per_step"]["temporal"] = round(1000 * spent / steps, 2)
            report["commits_per_step"] = sql(postgres.url, "SELECT sum(batch) FROM harness.sessions") / steps
            report["wal_bytes_per_step"] = int(sql(postgres.url, "SELECT pg_current_wal_lsn() - %s", wal)) // steps
            size = sql(postgres.url, "SELECT pg_total_relation_size('harness.events')")
            report["stored_bytes_per_session"] = size // len(sessions)
        report["problems"] = await problems_in(results, cluster.store, folder)
        if codes := [worker.returncode for worker in workers[faults:] if worker.poll() is not None]:
            report["problems"]["workers_exited"] = {"codes": codes, "log": unusual_lines(folder / "log")}
        return report


# Each copy has its own request and dead letter. In the first 100 copies they are left open.
COPIES = """
    WITH copies AS (
        INSERT INTO harness.sessions (session, updated, status, reason, task, last_seq)
        SELECT 's' || n, updated + n, status, reason, task, last_seq
        FROM harness.sessions, generate_series(%s::int, %s::int) n WHERE session = 'model' RETURNING id, session
    ) INSERT INTO harness.events
    SELECT copies.id, seq, type, ref || copies.session, time,
        CASE WHEN ref IS NULL THEN data ELSE replace(data, ref, ref || copies.session) END,
        NULL, CASE WHEN copies.id > 101 THEN followed_by ELSE '' END
    FROM copies, harness.events e WHERE e.id = (SELECT id FROM harness.sessions WHERE session = 'model')
        AND (copies.id > 101 OR type NOT IN ('decision', 'dead_letter_closed'))"""


def listing(postgres, sizes: list[int]) -> dict:
    def transfer() -> None:
        """Transfer money."""
        raise ValueError("The account is closed.")

    host = Host(only=["postgres"])
    with closing(open_store(postgres.url, host)) as store:
        confirm = rule(on="tool_call", name="confirm")(lambda check: Ask("Transfer it?"))
        answers = {"approval": "approve", "failure": "skip"}
        options = {"host": host, "store": store, "on_need_human": lambda request: answers[request.kind]}
        Orchestrator([Agent("clerk", [transfer])], [confirm], **options).run("Transfer it.", session="model")
        client, environment = SessionClient(store, host=host), os.environ | {"HARNESS_STORE": postgres.url}
        command_ms, query_ms = defaultdict(list), defaultdict(list)

        def measure(line: str, query) -> None:
            def command() -> None:
                words = line.format(next(approvals)).split()
                subprocess.run([*HARNESS, *words], env=environment, capture_output=True, check=True)

            for table, action in ((command_ms, command), (query_ms, query)):
                table[line.split()[0]].append(round(1000 * min(timeit.repeat(action, number=1, repeat=3)), 1))

        for first, last in pairwise([0, *sizes]):
            sql(postgres.url, COPIES, first + 1, last)
            sql(postgres.url, "VACUUM ANALYZE")
            approvals = (each.id for each in client.pending() if each.kind == "approval")
            measure("sessions", lambda: asyncio.run(store.sessions(100)))
            measure("show s50", lambda: client.result("s50"))
            measure("pending", client.pending)
            measure("dead-letters", client.dead_letters)
            measure("send s50 Hello", lambda: client.send("s50", "Hello"))
            measure("decide {} deny", lambda ids=approvals: client.decide(next(ids), "deny"))
    events = sql(postgres.url, "SELECT count(*) FROM harness.events")
    return {"sessions": sizes, "events": events, "command_ms": command_ms, "query_ms": query_ms}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["faults", "scaling", "listing"], help="by default, all three")
    parser.add_argument("--sessions", type=int, default=1000)
    parser.add_argument("--concurrency", type=int, default=50, help="sessions at once on each worker")
    parser.add_argument("--heartbeat", type=float, default=20, help="seconds of silence after which sessions move")
    parser.add_argument("--deadline", type=float, default=600, help="seconds after which a run counts as failed")
    parser.add_argument("--listed", type=int, default=100_000, help="sessions in the large journal")
    options, servers = parser.parse_args(), runpy.run_path(str(SERVERS))
    parts = [options.part] if options.part else ["faults", "scaling", "listing"]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are stopped
    for name in [name for name in os.environ if name.startswith(("HARNESS_", "TEMPORAL_", "OTEL_"))]:
        del os.environ[name]
    failed = False
    for part, workers in [("faults", 3), ("scaling", 1), ("scaling", 2), ("scaling", 3), ("listing", 0)]:
        if part not in parts:
            continue
        with ExitStack() as stack:
            os.environ["HARNESS_HOME"] = stack.enter_context(tempfile.TemporaryDirectory())
            postgres = stack.enter_context(servers["Postgres"]())
            if part == "listing":
                report = listing(postgres, [100, options.listed])
            else:
                temporal = stack.enter_context(servers["Temporal"]())
                report = asyncio.run(run_sessions(postgres, temporal, options, workers, faults=part == "faults"))
        print(json.dumps({"part": part, **report}), flush=True)
        failed |= bool(report.get("problems"))
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
