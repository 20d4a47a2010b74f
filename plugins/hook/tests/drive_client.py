"""Runs one real client, with our hooks, against a scripted model, and prints the model's requests.

Usage, inside a network namespace that has only loopback: drive_client.py CLIENT NODE_MODULES
"""

import json
import os
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCRIPT = [["touch forbidden.txt"], ["echo ok > made.txt; exit 3"], "Answer 1.", "Answer 2."]  # a list is a command
requests = []


def claude_stream(line, id):
    if isinstance(line, list):
        block = {"type": "tool_use", "id": id, "name": "Bash", "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": json.dumps({"command": line[0]})}, "tool_use"
    else:
        block, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": line}, "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{id}", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def codex_stream(line, id):
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": line}]}
    if isinstance(line, list):
        item = {
            "type": "function_call",
            "name": "exec_command",
            "call_id": id,
            "arguments": json.dumps({"cmd": line[0]}),
        }
    yield {"type": "response.created", "response": {"id": f"r{id}"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": f"r{id}"}}


def gemini_stream(line, id):
    part = {"text": line}
    if isinstance(line, list):
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": line[0]}}}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        body, line = self.rfile.read(int(self.headers["Content-Length"])).decode(), "Something else."
        if json.loads(body).get("tools"):
            requests.append(body)
            line = SCRIPT[min(len(requests), len(SCRIPT)) - 1]
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in STREAM(line, f"c{len(requests)}"):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())


def claude(modules, url):
    quiet = (
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
        "DISABLE_TELEMETRY",
        "DISABLE_AUTOUPDATER",
        "DISABLE_ERROR_REPORTING",
    )
    os.environ.update({"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "made-up", **dict.fromkeys(quiet, "1")})
    program = next(modules.glob("@anthropic-ai/claude-code-linux-*/claude"))
    return [program, "-p", "Go.", "--permission-mode", "acceptEdits", "--allowedTools", "Bash"]


def codex(modules, url):
    os.environ["MADE_UP_KEY"] = "made-up"
    (Path.home() / ".codex/config.toml").write_text(f"""model = "mock"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{ plugins = false, apps = false, daemon_auto_start = false, daemon_updates = false }}
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", env_key = "MADE_UP_KEY", wire_api = "responses" }}
""")
    program = next(modules.glob("@openai/codex-linux-*/vendor/*/bin/codex"))
    return [program, "exec", "--skip-git-repo-check", "-s", "workspace-write", "--dangerously-bypass-hook-trust", "Go."]


def gemini(modules, url):
    os.environ.update(
        {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "made-up", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    )
    settings = {
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    }
    (Path.home() / ".gemini/settings.json").write_text(json.dumps(settings))
    return [modules / ".bin/gemini", "-m", "gemini-2.5-flash", "--yolo", "-p", "Go."]


if [name for _, name in socket.if_nameindex()] != ["lo"]:
    sys.exit("This must run in a network namespace that has only loopback.")
CLIENT = sys.argv[1]
SET_UP, STREAM = {"claude": (claude, claude_stream), "codex": (codex, codex_stream), "gemini": (gemini, gemini_stream)}[
    CLIENT
]
server = ThreadingHTTPServer(("127.0.0.1", 0), Model)
threading.Thread(target=server.serve_forever, daemon=True).start()
(Path.home() / f".{CLIENT}").mkdir()
start = SET_UP(Path(sys.argv[2]), f"http://127.0.0.1:{server.server_port}")
for command in ([sys.executable, "-m", "harness_host", "hook", "install", CLIENT], start):
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)
print(json.dumps(requests))
