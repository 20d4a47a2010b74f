"""A scripted Chat Completions server on loopback, for tests that run real processes."""

import json
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from harness_host.core.spec.failures import Failure
from harness_host.testing.scripted import as_reply


class ModelServer:
    """`with ModelServer(script) as server:` then pass `*server.flags` to `harness run`.

    The script's lines are those of `ScriptedModel`, but a function is given the request's JSON body. The whole
    script may be one such function. `requests` holds the bodies.
    """

    def __init__(self, script: Iterable[Any] | Callable[[dict[str, Any]], Any]) -> None:
        lines = iter(()) if callable(script) else iter(script)
        self._next: Callable[[], Any] = lambda: script if callable(script) else next(lines, None)
        self.requests: list[dict[str, Any]] = []
        respond = self._respond

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                with suppress(ConnectionError, json.JSONDecodeError):  # the client was killed
                    status, kind, text = respond(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                    self.send_response(status)
                    self.send_header("Content-Type", kind)
                    self.send_header("Content-Length", str(len(text)))
                    self.end_headers()
                    self.wfile.write(text.encode())

            def log_message(self, format: str, *arguments: Any) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.flags = ("--model", "openai-chat:scripted", "--base-url", self.url)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _respond(self, body: dict[str, Any]) -> tuple[int, str, str]:
        self.requests.append(body)
        line = self._next()
        line = line(body) if callable(line) else line
        if line is None:
            line = Failure(status=400, message="The script has no more replies.")
        if isinstance(line, Failure):
            error = {"error": {"message": line.message or "", "code": line.code}}
            return line.status or 500, "application/json", json.dumps(error)
        message = as_reply(line).message
        calls = [
            {
                "index": index,
                "id": call.id or f"call_{len(self.requests)}_{index}",
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for index, call in enumerate(message.calls)
        ]
        delta = {"role": "assistant", "content": message.text or None, **({"tool_calls": calls} if calls else {})}
        tokens = len(json.dumps(body)) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
        ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
        common = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": body["model"]}
        if not body.get("stream"):
            whole = {"object": "chat.completion", "choices": [{**ending, "message": delta}], "usage": usage}
            return 200, "application/json", json.dumps(common | whole)
        chunks: list[dict[str, Any]] = [
            {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            {"choices": [{**ending, "delta": {}}]},
            {"choices": [], "usage": usage},
        ]
        events = [*(json.dumps(common | chunk) for chunk in chunks), "[DONE]"]
        return 200, "text/event-stream", "".join(f"data: {event}\n\n" for event in events)
