"""Run scenarios against every peer, interleaved, writing results/runs.jsonl (Linux only)."""

from __future__ import annotations

import argparse
import json
import os
import re
import signal
import ssl
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from mock_model import MockModel, Record, Script, ToolCall, echo_call, make_certificate, measure_prefixes

ROOT = Path(__file__).resolve().parent
RESULTS = ROOT / "results/runs.jsonl"
ENV = {  # the child's whole environment: no proxies, no real keys, no telemetry
    "LANG": "C.UTF-8",
    "PATH": "/usr/bin:/bin",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "ENABLE_INSTRUMENTATION": "false",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
}


def deepagents_planning(step: int) -> ToolCall:
    """Rewrite the todo list every fifth step. deepagents has no modes."""
    if step % 5 != 2:
        return echo_call(step)
    done = [{"content": f"item {i}", "status": "completed"} for i in range(step // 5)]
    return "write_todos", {"todos": [*done, {"content": f"item {step // 5}", "status": "in_progress"}]}


def agent_framework_todos(step: int) -> ToolCall:
    return ("todos_add", {"todos": [{"title": f"item {step // 5}"}]}) if step % 5 == 2 else echo_call(step)


def agent_framework_planning(step: int) -> ToolCall:
    """In every five steps, add one todo and switch mode once."""
    if step % 5 == 4:
        return "mode_set", {"mode": ("execute", "plan")[step // 5 % 2]}
    return agent_framework_todos(step)


def harness_host_planning(step: int) -> ToolCall:
    """In every five steps, rewrite the todo list and write a memory. Leaving plan mode would need a human."""
    if step % 5 == 4:
        return "memory", {"action": "write", "name": f"note-{step}.md", "text": f"item {step // 5}"}
    todos = [{"title": f"item {i}", "status": "done"} for i in range(step // 5 + 1)]
    return ("write_todos", {"todos": todos}) if step % 5 == 2 else echo_call(step)


@dataclass(frozen=True)
class Peer:
    driver: str  # a file in drivers/, then its arguments
    planning: Callable[[int], ToolCall] = echo_call
    final_tool: str | None = None
    venv: str | None = None  # in venvs/; by default, the peer's name


@dataclass(frozen=True)
class Scenario:
    steps: int  # per turn
    turns: int = 1
    sessions: int = 1
    prefix: bool = False  # untimed: measure prefix reuse, with the loopback guard on
    planning: bool = False


PEERS = {
    "bare": Peer("run_bare.py"),
    "bare-httpx2": Peer("run_bare_httpx2.py", venv="harness-host"),
    "harness-host": Peer("run_harness_host.py", harness_host_planning),
    "harness-host-unsafe": Peer("run_harness_host.py unsafe", harness_host_planning, venv="harness-host"),
    "openai-sdk": Peer("run_openai_sdk.py"),
    "deepagents": Peer("run_deepagents.py", deepagents_planning),
    "deepagents-sqlite": Peer("run_deepagents.py sqlite", deepagents_planning),
    "agent-framework": Peer("run_agent_framework.py", agent_framework_planning),
    "pydantic-ai": Peer("run_pydantic_ai.py"),
    "pydantic-ai-streaming": Peer("run_pydantic_ai.py streaming", venv="pydantic-ai"),
    "openai-agents": Peer("run_openai_agents.py"),
    "openai-agents-streaming": Peer("run_openai_agents.py streaming", venv="openai-agents"),
    "smolagents": Peer("run_smolagents.py", final_tool="final_answer"),
}
SCENARIOS = {
    "steps100": Scenario(100),
    "steps500": Scenario(500),
    "concurrent": Scenario(10, sessions=100),
    "prefix-turns": Scenario(5, turns=6, prefix=True, planning=True),
}
WINDOWS = {10: (5, 15), 100: (90, 100), 500: (490, 500)}  # the ten gaps that stand for "step N"


def cpu_clock(pid: int) -> float:
    """CPU seconds used so far by all threads of `pid` (Linux's clock_getcpuclockid)."""
    try:
        return time.clock_gettime((~pid << 3) | 2)
    except OSError:
        return float("nan")


def run(name: str, scenario: Scenario, timeout: float, tls: ssl.SSLContext, roots: Path) -> dict[str, Any]:
    peer = PEERS[name]
    script = Script(scenario.steps, peer.planning if scenario.planning else echo_call, peer.final_tool)
    driver, *arguments = peer.driver.split()
    command = [ROOT / "venvs" / (peer.venv or name) / "bin/python", ROOT / "drivers" / driver, *arguments]
    with MockModel(script, tls) as mock, tempfile.TemporaryDirectory() as cwd, tempfile.TemporaryFile("w+") as log:
        env = {
            **ENV,
            "HOME": cwd,
            "SSL_CERT_FILE": str(roots),
            "BENCH_URL": mock.url,
            "BENCH_SESSIONS": str(scenario.sessions),
            "BENCH_TURNS": str(scenario.turns),
            "BENCH_PLANNING": "1" * scenario.planning,
            "BENCH_GUARD": "1" * scenario.prefix,
        }
        start = time.monotonic()
        child = subprocess.Popen(command, cwd=cwd, env=env, stdout=log, stderr=log)
        mock.probe = lambda: cpu_clock(child.pid)
        timer = threading.Timer(timeout, os.kill, (child.pid, signal.SIGKILL))
        timer.start()
        _, status, usage = os.wait4(child.pid, 0)
        timer.cancel()
        wall = time.monotonic() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        log.seek(0)
        output = log.read()
        disk = sum(p.stat().st_size for p in Path(cwd).rglob("*") if p.is_file())
    records = mock.records
    result: dict[str, Any] = {
        "ok": child.returncode == 0 and len(records) == scenario.sessions * scenario.turns * (scenario.steps + 1),
        "timed_out": wall >= timeout,
        "requests": len(records),
        "load": os.getloadavg()[0],
        "wall_s": wall,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "disk_bytes": disk,
    }
    if rss := re.search(r"VmHWM:\s*(\d+)", output):
        result["rss_mib"] = int(rss[1]) / 1024
    if not result["ok"]:
        result["output"] = output[-1500:]
    if records:
        result |= metrics(records, scenario, start)
        if scenario.prefix:
            (ROOT / "results" / f"last-request.{name}.{scenario.turns}-turns.json").write_bytes(records[-1].body)
    return result


def metrics(records: list[Record], scenario: Scenario, start: float) -> dict[str, Any]:
    first, last = records[0], records[-1]
    out: dict[str, Any] = {
        "cold_wall_ms": (first.arrived - start) * 1e3,
        "cold_cpu_ms": first.probe * 1e3,
        "first_bytes": first.body_bytes,
        "last_bytes": last.body_bytes,
        "sent_bytes": sum(r.body_bytes for r in records),
        "echo_results": last.body.count(b"lorem ipsum dolor sit amet " * 30),  # proof the tool ran
        "mock_ms": statistics.median(r.finished - r.arrived for r in records) * 1e3,
    }
    if scenario.prefix:
        measure_prefixes(records)
        pairs = list(pairwise(records))
        out["prefix_kept"] = sum(b.prefix_bytes for _, b in pairs) / sum(a.rendered_bytes for a, _ in pairs)
        out["prefix_hit"] = sum(r.prefix_bytes for r in records) / sum(r.rendered_bytes for r in records)
        out["uncached_bytes"] = sum(r.rendered_bytes - r.prefix_bytes for r in records)
        out["breaks"] = [
            (b.turn, b.step, b.prefix_bytes, a.rendered_bytes) for a, b in pairs if b.prefix_bytes < a.rendered_bytes
        ]
    elif scenario.sessions > 1:
        # From the last session's first request. Some clients open all their connections before any request and some
        # do not, so an earlier start would count the TLS handshakes against only some of them.
        begun, *steps = records[max(index for index, record in enumerate(records) if record.step == 0) :]
        out["steps_per_s"] = len(steps) / (last.finished - begun.arrived)
        out["steps_per_cpu_s"] = len(steps) / (last.probe - begun.probe)
    else:
        for step, (low, high) in WINDOWS.items():
            if high < len(records):
                gaps = [records[i + 1].arrived - records[i].finished for i in range(low, high)]
                out[f"step{step}_wall_ms"] = statistics.median(gaps) * 1e3
                out[f"step{step}_cpu_ms"] = (records[high].probe - records[low].probe) / len(gaps) * 1e3
    return out


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=f"of {', '.join(SCENARIOS)}")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=list(PEERS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one run")
    args = parser.parse_args()
    if unknown := set(args.scenarios) - SCENARIOS.keys():
        parser.error(f"there is no scenario {unknown.pop()}")
    RESULTS.parent.mkdir(exist_ok=True)
    with RESULTS.open("w") as out, tempfile.TemporaryDirectory() as folder:
        https = make_certificate(Path(folder))
        for scenario in args.scenarios:
            for _ in range(1 if SCENARIOS[scenario].prefix else args.runs):
                for name in args.peers:
                    row = {"scenario": scenario, "peer": name, **run(name, SCENARIOS[scenario], args.timeout, *https)}
                    print(json.dumps(row), file=out, flush=True)
                    print(scenario, name, f"{row['wall_s']:.1f} s", row.get("output", ""), flush=True)


if __name__ == "__main__":
    main()
