"""The chat, the console, an editor and another agent's hooks, each driven as its user or client drives it."""

import json
import os
import subprocess
from itertools import count
from pathlib import Path

import httpx2
import pexpect
from harness_plugin_hook.command import reply_to
from timing import HARNESS, Baseline, apart, median_ms, program_ms, python, row, started

from harness_host.testing import ModelServer

Input = tuple[str, Baseline]  # its description, and the time that it takes to read it

PARAGRAPH = "## A heading\n\nSome *text* with `code` in it, and a list:\n\n- one\n- two\n\n```python\nx = 1\n```\n\n"
RENDERING = "import sys, rich, rich.markdown; rich.print(rich.markdown.Markdown(sys.argv[1]))"
WINDOW = "--context-window", "10000000"


def _request(server: ModelServer) -> Baseline:
    """A turn can be no quicker than one request to the model."""
    with httpx2.Client(trust_env=False) as client:
        return Baseline("one request", median_ms(lambda: client.post(server.url, json={"model": ""}), rounds=9))


class _Terminal:
    """`harness chat` in a pseudo-terminal."""

    def __init__(self, *flags: str) -> None:
        variables = os.environ | {"TERM": "xterm-256color", "PROMPT_TOOLKIT_NO_CPR": "1"}
        self._chat = pexpect.spawn(HARNESS, ["chat", *flags], env=variables, timeout=30, maxread=1 << 16)
        self._chat.delaybeforesend = self._chat.delayafterread = None
        self.start_ms = median_ms(lambda: self._chat.expect_exact("Ask anything"), rounds=1)

    def say(self, line: str, answer: str) -> None:
        """Enter the line, and wait for that answer and the next prompt."""
        self._chat.send(f"{line}\r")
        self._chat.expect_exact(answer)
        self._chat.expect_exact("Ask anything")

    def close(self) -> None:
        with self._chat:
            self._chat.send("/exit\r")
            self._chat.expect(pexpect.EOF)
            assert self._chat.wait() == 0


@apart()
def chat(scale: int, latest: Input, long: Input) -> None:
    essay = PARAGRAPH * 90 * scale
    with ModelServer(lambda body: essay if "Write." in str(body) else "Done.") as server:
        terminal = _Terminal(*server.flags, *WINDOW)
        row("`harness chat`, to its prompt", latest[0], terminal.start_ms, latest[1])
        row("The chat, a turn", "", median_ms(lambda: terminal.say("Go.", "completed")), _request(server))
        row("The chat, `/resume`", latest[0], median_ms(lambda: terminal.say("/resume", "long  ")), latest[1])
        written = median_ms(lambda: terminal.say("Write.", "completed"), rounds=1)
        row("The chat, a long reply", f"{len(essay) // 1000} kB", written, python("rich", RENDERING, essay))
        terminal.close()
        terminal = _Terminal("--session", "long", *server.flags)
        row("`harness chat --session`, to its prompt", long[0], terminal.start_ms, long[1])
        terminal.close()


@apart()
def serve(latest: Input, long: Input) -> None:
    token, numbers = os.urandom(16).hex(), count()

    def follow() -> None:
        with client.stream("GET", "/api/follow?session=long") as events:
            assert any('"kind": "ended"' in line for line in events.iter_lines())

    def turn() -> None:
        message = {"id": str(next(numbers)), "role": "user", "content": "Go."}
        assert "RUN_FINISHED" in client.post("/ag-ui", json={"threadId": "t", "runId": "r", "messages": [message]}).text

    def start() -> None:
        client.base_url = process.stdout.readline().split()[1]
        client.get("/").raise_for_status()

    pages = {
        "its list": ("sessions", latest),
        "a search": ("sessions?text=absent", latest),
        "its inbox": ("inbox", latest),
        "a session's status": ("session?session=long", long),
    }
    with (
        ModelServer(lambda body: "Done.") as server,
        httpx2.Client(headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=120) as client,
    ):
        command, variables = [HARNESS, "serve", "--port", "0", *server.flags], {"HARNESS_SERVE_TOKEN": token}
        with started(*command, env=os.environ | variables, stdout=subprocess.PIPE, text=True) as process:
            row("`harness serve`, to its first page", latest[0], median_ms(start, rounds=1), latest[1])
            for what, (path, (given, baseline)) in pages.items():
                ms = median_ms(lambda path=path: client.get(f"/api/{path}").raise_for_status())
                row(f"The console, {what}", given, ms, baseline)
            row("The console, a session's timeline", long[0], median_ms(follow), long[1])
            row("AG-UI, a turn", "", median_ms(turn), _request(server))


@apart()
def acp(long: Input) -> None:
    def ask(method: str, **parameters):
        request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": parameters}
        print(json.dumps(request), file=process.stdin, flush=True)
        reply = next(each for each in map(json.loads, process.stdout) if "method" not in each)
        assert "result" in reply, reply
        return reply["result"]

    place, pipes = {"cwd": str(Path.cwd()), "mcpServers": []}, {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        ModelServer(lambda body: "Done.") as server,
        started(HARNESS, "acp", *server.flags, text=True, **pipes) as process,
    ):
        first = median_ms(lambda: ask("initialize", protocolVersion=1), rounds=1)
        row("`harness acp`, to its first reply", "", first, python())
        prompt = {"sessionId": ask("session/new", **place)["sessionId"], "prompt": [{"type": "text", "text": "Go."}]}
        row("An editor, a turn", "", median_ms(lambda: ask("session/prompt", **prompt)), _request(server))
        loaded = median_ms(lambda: ask("session/load", sessionId="long", **place), rounds=1)
        row("An editor, loading a session", long[0], loaded, long[1])
        process.communicate(timeout=30)


@apart()
def hook(scale: int, start: Baseline) -> None:
    calls, numbers = 10 * scale, count()

    def event(name: str, **fields) -> bytes:
        return json.dumps({"session_id": "s", "cwd": str(Path.cwd()), "hook_event_name": name, **fields}).encode()

    def about_a_call() -> dict[str, bytes]:
        call = {"tool_name": "Bash", "tool_input": {"command": "git status"}, "tool_use_id": str(next(numbers))}
        result = {"stdout": "clean", "stderr": ""}
        return {
            "before a call": event("PreToolUse", **call),
            "after a call": event("PostToolUse", **call, tool_response=result),
        }

    task = event("UserPromptSubmit", prompt="Go on.")
    reply_to("claude", task)
    for _ in range(calls):
        for each in about_a_call().values():
            reply_to("claude", each)
    Path("a.py").write_text("x = 1\n")
    write = {"tool_name": "Write", "tool_input": {"file_path": "a.py", "content": "x = 1\n"}, "tool_response": "Done."}
    events = about_a_call() | {
        "after a write": event("PostToolUse", **write),
        "at the answer": event("Stop", last_assistant_message="Done."),
        "at a task": task,
    }
    for when, stdin in events.items():
        ms = program_ms(HARNESS, "hook", "claude", stdin=stdin, rounds=1)
        row(f"`harness hook`, {when}", f"{calls:,} calls", ms, start)
