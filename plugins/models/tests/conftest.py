"""A scripted service on loopback, and well-formed streams for it. `test_sdks.py` has the vendors' SDKs check those."""

import json
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from harness_host import HarnessAgent, Image, Message, ModelOptions, ModelRequest, ToolResult, run_sync, tool

PAGE = {"url": "https://example.com/tides", "title": "Tides"}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.server.lookups.append(self.path)
        page = self.server.pages.get(self.path)
        self.answer(404 if page is None else 200, json.dumps(page))

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        request = SimpleNamespace(path=self.path, headers=self.headers, body=json.loads(raw), peer=self.client_address)
        self.server.requests.append(request)
        line = self.server.script.pop(0) if self.server.script else (400, {"error": "The script has ended."})
        line = line(self) if callable(line) else line
        if isinstance(line, tuple):
            status, body, *headers = line
            self.answer(status, body if isinstance(body, str) else json.dumps(body), *headers)
        elif line is not None:
            self.answer(200, line if isinstance(line, str) else self.events(line), kind="text/event-stream")

    @staticmethod
    def events(events):
        def event(data):
            name = f"event: {data['type']}\n" if "type" in data and data != "[DONE]" else ""
            return f"{name}data: {data if isinstance(data, str) else json.dumps(data)}\n\n"

        return "".join(map(event, events))

    def answer(self, status, text, headers=None, kind="application/json"):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(text.encode()), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def begin(self, text=""):
        """Start a stream that lasts until the connection closes."""
        self.close_connection = True
        self.wfile.write(
            f"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n{text}".encode()
        )

    def handle(self):
        with suppress(OSError):  # the client has had enough
            super().handle()

    def log_message(self, *arguments):
        pass


class Service(ThreadingHTTPServer):
    """A line of the script is a list of events, a stream's text, `(status, body, headers)`, or a function."""

    request_queue_size = 128

    def __init__(self, script, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.script, self.requests, self.pages, self.lookups = list(script), [], {}, []
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}/v1"

    @property
    def bodies(self):
        return [request.body for request in self.requests]


def chat_stream(text, calls, thought, search):
    deltas = [{"role": "assistant"}, *([{"reasoning_content": thought}] if thought else [])]
    deltas += [{"content": piece} for piece in (text[:2], text[2:]) if piece]
    for index, (id, name, arguments) in enumerate(calls):
        first = {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": arguments[:3]}}
        deltas += [
            {"tool_calls": [first]},
            {"tool_calls": [{"index": index, "function": {"arguments": arguments[3:]}}]},
        ]
    deltas += [{"annotations": [{"type": "url_citation", "url_citation": PAGE}]}] if search else []
    usage = {"prompt_tokens": 1000, "completion_tokens": 20, "total_tokens": 1020}
    chunks = [
        *({"choices": [{"index": 0, "delta": delta}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}]},
        {"choices": [], "usage": usage | {"prompt_tokens_details": {"cached_tokens": 600}}},
    ]
    return [
        *({"id": "r1", "object": "chat.completion.chunk", "created": 0, "model": "m"} | c for c in chunks),
        "[DONE]",
    ]


def responses_stream(text, calls, thought, search):
    items, done = [], {"status": "completed"}
    if thought:
        summary = [{"type": "summary_text", "text": thought}]
        items.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"})
    if search:
        action = {"type": "search", "query": "tides", "sources": [{"type": "url", "url": PAGE["url"]}]}
        items.append({"type": "web_search_call", "id": "ws_1", "action": action, **done})
    if text:
        notes = [{"type": "url_citation", "start_index": 0, "end_index": 1, **PAGE}] if search else []
        content = [{"type": "output_text", "text": text, "annotations": notes}]
        phase = "commentary" if calls else "final_answer"
        items.append(
            {"type": "message", "id": "msg_1", "role": "assistant", "content": content, "phase": phase, **done}
        )
    items += ({"type": "function_call", "id": f"fc_{i}", "call_id": i, "name": n, "arguments": a} for i, n, a in calls)
    response = {"id": "r1", "object": "response", "created_at": 0, "model": "m", "output": [], "tools": []}
    response |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    events = [{"type": "response.created", "response": response}]
    for index, item in enumerate(items):
        place = {"output_index": index, "item_id": item["id"]}
        early = {key: value for key, value in item.items() if key != "encrypted_content"}
        events.append({"type": "response.output_item.added", "output_index": index, "item": early})
        if item["type"] == "message":
            events.append(
                {"type": "response.output_text.delta", "delta": text, "content_index": 0, "logprobs": []} | place
            )
        if item["type"] == "reasoning":
            events.append(
                {"type": "response.reasoning_summary_text.delta", "delta": thought, "summary_index": 0} | place
            )
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    usage = {"input_tokens": 1000, "output_tokens": 20, "total_tokens": 1020}
    usage["input_tokens_details"] = {"cached_tokens": 600, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    events.append({"type": "response.completed", "response": response | done | {"output": items, "usage": usage}})
    return [event | {"sequence_number": number} for number, event in enumerate(events)]


def messages_stream(text, calls, thought, search):
    def json_deltas(whole):
        return [{"type": "input_json_delta", "partial_json": piece} for piece in (whole[:3], whole[3:])]

    blocks = []
    if thought:
        deltas = [{"type": "thinking_delta", "thinking": thought}, {"type": "signature_delta", "signature": "sealed"}]
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
        blocks.append(({"type": "redacted_thinking", "data": "hidden"}, []))
    if search:
        use = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
        found = [{"type": "web_search_result", "encrypted_content": "page", **PAGE}]
        blocks.append((use, json_deltas('{"query": "tides"}')))
        blocks.append(({"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": found}, []))
    if text:
        citation = {"type": "web_search_result_location", "cited_text": "…", "encrypted_index": "i", **PAGE}
        cited = [{"type": "citations_delta", "citation": citation}] if search else []
        blocks.append(({"type": "text", "text": ""}, [*cited, {"type": "text_delta", "text": text}]))
    blocks += (({"type": "tool_use", "id": i, "name": n, "input": {}}, json_deltas(a)) for i, n, a in calls)
    usage = {"input_tokens": 400, "cache_read_input_tokens": 600, "output_tokens": 1}
    message = {"id": "r1", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": usage}
    events = [{"type": "message_start", "message": message}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        events.append({"type": "content_block_stop", "index": index})
    used = {"output_tokens": 20, "server_tool_use": {"web_search_requests": int(search), "web_fetch_requests": 0}}
    ending = {"type": "message_delta", "delta": {"stop_reason": "tool_use" if calls else "end_turn"}, "usage": used}
    return [*events, ending, {"type": "message_stop"}]


@tool(effects=[])
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@tool(effects=[])
def draw() -> ToolResult:
    """Draw a chart."""
    return ToolResult(data="A chart.", images=[Image("image/png", "aGk=")])


class Wire:
    def __init__(self, harness, resources):
        self.harness, self._resources = harness.use("models", "retry"), resources

    @staticmethod
    def says(provider, text="", *calls, thought="", search=False):
        """A stream in the provider's protocol. A call is `(id, name, arguments)`."""
        stream = {"openai": responses_stream, "azure": responses_stream, "anthropic": messages_stream}
        calls = [(id, name, given if isinstance(given, str) else json.dumps(given)) for id, name, given in calls]
        return stream.get(provider.partition(":")[0], chat_stream)(text, calls, thought, search)

    def serve(self, *script, tls=None):
        service = self._resources.enter_context(Service(script, tls))
        threading.Thread(target=service.serve_forever, args=(0.005,), daemon=True).start()
        self._resources.callback(service.shutdown)
        return service

    def model(self, spec, url=None, **settings):
        return self.harness.host(plugins={"models": settings}).model(spec if ":" in spec else f"{spec}:m", url)

    def agent(self, spec, service, models=None, settings=None, **options):
        host = self.harness.host(plugins={"models": models or {}}, **(settings or {}))
        spec = spec if ":" in spec else f"{spec}:m"
        agent = HarnessAgent(spec, base_url=service.url, host=host, tools=[add, draw], **options)
        self._resources.callback(agent.store.close)
        return agent

    def ask(self, spec, line, messages=None, models=None, **options):
        """One request: the reply, what was streamed, and the service."""
        service, deltas = self.serve(line), []
        model = self.model(spec, service.url, **(models or {}))
        request = ModelRequest(
            model,
            "Be brief.",
            messages or [Message("user", "Hi.")],
            (add.spec,),
            ModelOptions(**options),
            on_delta=lambda *delta: deltas.append(delta),
        )
        reply = run_sync(model.complete(request))
        return SimpleNamespace(reply=reply, deltas=deltas, body=service.bodies[0], request=service.requests[0])


@pytest.fixture
def wire(harness):
    with ExitStack() as resources:
        yield Wire(harness, resources)


@pytest.fixture(params=["openai-chat", "openai", "anthropic"])
def provider(request):
    """One for each protocol."""
    return request.param
