"""Errors, limits, proxies, certificates and connections."""

import asyncio
import gzip
import multiprocessing
import random
import re
import select
import socket
import socketserver
import ssl
import threading
import time
from contextlib import suppress
from email.utils import formatdate
from types import SimpleNamespace

import httpx2
import pytest
import trustme
from harness_plugin_models.clients import open_clients

from harness_host import Message, ModelError, SetupError, SmartRetry

NO_RETRIES = {"loop": {"max_retries": 0}}
GEMINI_DETAILS = [{"violations": [{"quotaId": "GenerateRequestsPerDayPerProject"}]}, {"retryDelay": "7s"}]


def error(status=None, headers=None, **fields):
    return (status, {"error": fields}, headers or {}) if status else [{"type": "error", "error": fields}]


def failure_of(wire, provider, line):
    with pytest.raises(ModelError) as raised:
        wire.ask(provider, line)
    return raised.value.failure


@pytest.mark.parametrize(
    ("provider", "line", "category"),
    [
        ("openai", error(429, type="insufficient_quota", code=None, message="Check your plan."), "permanent"),
        ("openai", error(429, code="rate_limit_exceeded", message="Slow."), "transient"),
        ("openai", error(400, {"x-should-retry": "true"}, message="Odd."), "transient"),
        ("openai", error(503, {"x-should-retry": "false"}, message="Odd."), "permanent"),
        ("openai", [{"type": "error", "code": "server_error", "message": "Oops."}], "transient"),
        (
            "openai",
            [{"type": "response.failed", "response": {"error": {"code": "context_length_exceeded"}}}],
            "context_overflow",
        ),
        ("anthropic", error(type="overloaded_error", message="Overloaded"), "transient"),
        ("anthropic", error(400, type="invalid_request_error", message="prompt is too long"), "context_overflow"),
        ("anthropic", error(402, type="billing_error", message="Pay."), "permanent"),
        ("dashscope", error(429, code="insufficient_quota", message="Quota."), "transient"),
        (
            "gemini",
            (429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": GEMINI_DETAILS}}]),
            "permanent",
        ),
        ("gemini", (429, [{"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Quota"}}]), "transient"),
        ("openrouter", [{"error": {"code": 502, "message": "Provider error"}}], "transient"),
        (
            "openrouter",
            error(400, message="Error", metadata={"raw": "maximum context length is 9"}),
            "context_overflow",
        ),
        ("openrouter", (200, {"error": {"code": 402, "message": "More credits"}}), "permanent"),
        ("vllm", (400, {"object": "error", "message": "maximum context length is 9"}), "context_overflow"),
        ("ollama", (404, {"error": "model 'm' not found"}), "permanent"),
        ("openai-chat", error(400, code=400, type="exceed_context_size_error", message="No."), "context_overflow"),
        ("openai-chat", (502, "<html><h1>Bad Gateway</h1></html>"), "transient"),
    ],
)
def test_a_services_error_carries_what_the_classifier_needs(wire, provider, line, category):
    assert SmartRetry(wire.harness.host().classifiers).classify(failure_of(wire, provider, line)) == category


def test_the_wait_that_a_service_asks_for(wire):
    def wait(headers, **fields):
        return failure_of(wire, "gemini", error(429, headers, **fields)).retry_after

    assert wait({"Retry-After": "3"}) == 3
    assert wait({"Retry-After": "3", "retry-after-ms": "250"}) == 0.25
    assert 3000 < wait({"Retry-After": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert wait({"Retry-After": "soon"}) is None
    assert wait({}, details=GEMINI_DETAILS) == 7


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stream_with_a_bom_no_label_and_no_last_blank_line(wire, newline):
    text = '\ufeffdata: {"choices": [{"delta": {"content": "é\u2028"}}]}\n\n: comment\n\ndata:\n\n'
    text += 'event: x\ndata:{"choices":\ndata:[{"finish_reason": "stop"}]}'
    line = 200, text.replace("\n", newline), {"Content-Type": "text/plain"}

    assert wire.ask("vllm", line).reply.message.text == "é\u2028"


@pytest.mark.parametrize(("text", "problem"), [("Hi.", None), ("x" * 900_000, "larger than 50,000 bytes")], ids=[0, 1])
def test_a_gzipped_stream_is_read_within_the_limit(wire, text, problem):
    def send(handler):
        assert "gzip" in handler.headers["Accept-Encoding"]
        body = gzip.compress(handler.events(wire.says("vllm", text)).encode())
        head = f"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: {len(body)}\r\n\r\n"
        handler.wfile.write(head.encode() + body)

    result = wire.agent("vllm", wire.serve(send), settings={"limits": {"reply_bytes": 50_000}}).run("Hi.")

    assert problem in result.error if problem else result.answer == text


@pytest.mark.parametrize("begins", [False, True])
def test_a_stalled_stream_times_out_and_is_retried(wire, begins):
    def stall(handler):
        if begins:
            handler.begin(handler.events(wire.says("vllm", "Half")[:2]))
        handler.rfile.read()

    agent = wire.agent("vllm", wire.serve(stall, stall), {"stall_seconds": 0.3}, {"loop": {"max_retries": 1}})
    events = []

    result = agent.run("Hi.", listener=events.append)

    assert result.reason == "model_error" and "sent nothing for 0.3 s (stall_seconds)" in result.error
    assert [event.data["category"] for event in events if event.type == "model_failed"] == ["transient"] * 2


def endless(text):
    def send(handler):
        handler.begin()
        while True:
            handler.wfile.write(text.encode())

    return send


def test_keep_alive_comments_do_not_hold_a_run_for_ever(wire):
    def trickle(handler):
        handler.begin()
        while True:
            handler.wfile.write(b": PROCESSING\n\n")
            time.sleep(0.02)

    result = wire.agent("vllm", wire.serve(trickle), {"reply_seconds": 0.3}, NO_RETRIES).run("Hi.")

    assert "took over 0.3 s (reply_seconds)" in result.error


@pytest.mark.parametrize(
    "line",
    [
        endless('data: {"choices": [{"delta": {"content": "%s"}}]}\n\n' % ("é" * 500)),
        endless("data: one line that never ends"),
        endless("data: one event that never ends\n"),
        endless(": comments\n\n"),
        (200, {"choices": [{"message": {"content": "x" * 60_000}, "finish_reason": "stop"}]}),
    ],
)
def test_a_reply_past_the_limit_is_refused_at_once(wire, line):
    service = wire.serve(line)

    result = wire.agent("vllm", service, settings={"limits": {"reply_bytes": 50_000}}).run("Hi.")

    assert "larger than 50,000 bytes (limits.reply_bytes)" in result.error and len(service.requests) == 1


def test_a_streams_framing_does_not_count_as_the_reply(wire):
    token = {"id": "x" * 150, "choices": [{"delta": {"content": "word "}}]}
    service = wire.serve([*[token] * 1000, *wire.says("vllm", "end")])

    assert len(wire.agent("vllm", service, settings={"limits": {"reply_bytes": 50_000}}).run("Hi.").answer) == 5003


def test_a_large_request(wire):
    text = "x" * 3_000_000

    assert wire.ask("vllm", wire.says("vllm", "Hi."), [Message("user", text)]).body["messages"][1]["content"] == text


@pytest.mark.parametrize("seed", range(3))
def test_a_history_of_any_shape_arrives_whole(wire, seed):
    choose = random.Random(seed)
    sizes = [choose.choice([1, 900, 70_000, 300_000]) for _ in range(choose.randrange(1, 30, 2))]
    messages = [Message(("user", "assistant")[n % 2], f"{n}" + "é" * size) for n, size in enumerate(sizes)]

    sent = wire.ask("vllm", wire.says("vllm", "Hi."), messages).body["messages"][1:]

    assert [each["content"] for each in sent] == [each.text for each in messages]


def test_a_reply_is_taken_though_the_server_keeps_the_stream_open(wire, provider):
    def linger(handler):
        handler.begin(handler.events(wire.says(provider, "Hi.")))
        handler.rfile.read()

    assert wire.ask(provider, linger).reply.message.text == "Hi."


def test_a_redirect_is_not_followed(wire):
    elsewhere = wire.serve()

    failure = failure_of(wire, "vllm", (307, "", {"Location": elsewhere.url}))

    assert f"redirects to {elsewhere.url}" in failure.message and not elsewhere.requests


def test_a_wrong_address_says_what_to_check(wire):
    assert "sent a web page" in failure_of(wire, "vllm", (200, "<html>", {"Content-Type": "text/html"})).message
    assert "is the API's base URL" in failure_of(wire, "vllm", (404, "")).message
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        nobody = SimpleNamespace(url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1")
        assert f"Cannot connect to {nobody.url} (Connection refused)" in wire.agent("vllm", nobody).run("Hi.").error


@pytest.fixture
def secure(wire, tmp_path, monkeypatch):
    """A service whose certificate comes from a CA that nothing trusts yet."""
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    service = wire.serve(wire.says("vllm", "Hi."), tls=tls)
    service.tls, service.authority = tls, str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(service.authority)
    return service


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
def test_a_certificate_counts_once_its_ca_is_named(wire, secure, monkeypatch, variable):
    assert "is not trusted" in wire.agent("vllm", secure).run("Hi.").error
    monkeypatch.setenv(variable, secure.authority + ".missing")
    with pytest.raises(SetupError, match=f"Correct {variable}"):
        wire.agent("vllm", secure).run("Hi.")
    monkeypatch.setenv(variable, secure.authority)
    assert wire.agent("vllm", secure).run("Hi.").answer == "Hi."


def test_a_certificate_for_another_host_is_refused(wire, secure, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", secure.authority)
    secure.url = secure.url.replace("127.0.0.1", "localhost")

    assert "Hostname mismatch" in wire.agent("vllm", secure).run("Hi.").error and not secure.requests


def test_the_wrong_scheme_is_named(wire, secure):
    plain = wire.serve()
    plain.url, secure.url = plain.url.replace("http", "https"), secure.url.replace("https", "http")
    quick = {"connect_seconds": 2}  # a plain server may wait for the end of a line instead

    assert re.search(
        "Should it be http://|connect_seconds", wire.agent("vllm", plain, quick, NO_RETRIES).run("Hi.").error
    )
    assert "broke" in wire.agent("vllm", secure, settings=NO_RETRIES).run("Hi.").error


def test_a_proxys_refusal(wire, secure, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", wire.serve().url.replace("//", "//me:hunter2@"))  # it knows no CONNECT

    error = wire.agent("vllm", secure).run("Hi.").error

    assert "the proxy answered 501" in error and "hunter2" not in error and not secure.requests


def relay(client, service, greeting):
    with suppress(OSError), socket.create_connection(service.server_address) as target:
        client.sendall(greeting)
        other = {client: target, target: client}
        while data := (source := select.select(list(other), [], [])[0][0]).recv(65536):
            other[source].sendall(data)


def test_https_goes_through_a_socks_proxy(wire, secure, monkeypatch):
    ports = []

    class Socks(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(300)
            self.request.sendall(b"\x05\x00")
            ports.append(int.from_bytes(self.request.recv(300)[-2:]))
            relay(self.request, secure, b"\x05\x00\x00\x01" + bytes(6))

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", secure.authority)
        result = wire.agent("vllm", secure).run("Hi.")
        proxy.shutdown()

    assert result.answer == "Hi." and set(ports) == {secure.server_port}


@pytest.mark.parametrize("scheme", ["", "https://"])
def test_https_goes_through_a_proxy_that_never_sees_the_key(wire, secure, monkeypatch, scheme):
    heard = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            heard.append(self.request.recv(65536))
            relay(self.request, secure, b"HTTP/1.1 200 OK\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy:
        proxy.socket = secure.tls.wrap_socket(proxy.socket, server_side=True) if scheme else proxy.socket
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}user:pass@127.0.0.1:{proxy.server_address[1]}")
        monkeypatch.setenv("SSL_CERT_FILE", secure.authority)
        monkeypatch.setenv("VLLM_API_KEY", "the-key")
        result = wire.agent("vllm", secure).run("Hi.")
        proxy.shutdown()

    assert result.answer == "Hi." and secure.requests[0].headers["Authorization"] == "Bearer the-key"
    assert (
        heard[0].startswith(b"CONNECT 127.0.0.1") and b"Basic dXNlcjpwYXNz" in heard[0] and b"the-key" not in heard[0]
    )


def test_proxy_variables(wire, monkeypatch):
    proxy, direct = wire.serve(wire.says("vllm", "By proxy.")), wire.serve(wire.says("vllm", "Direct."))

    monkeypatch.setenv("all_proxy", proxy.url.replace("http", "gopher"))
    with pytest.raises(SetupError, match="not a proxy's address"):
        wire.agent("vllm", direct).run("Hi.")
    monkeypatch.delenv("all_proxy")
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
    assert wire.agent("vllm", direct).run("Hi.").answer == "By proxy."
    assert proxy.requests[0].path == f"{direct.url}/chat/completions"
    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.0/8")
    assert wire.agent("vllm", direct).run("Hi.").answer == "Direct."


def test_an_application_can_pass_its_own_client(wire):
    service = wire.serve(wire.says("vllm", "Hi."))

    async def main():
        async with httpx2.AsyncClient(headers={"x-team": "a"}) as client:
            result = await wire.agent("vllm", service, {"http_client": client}).arun("Hi.")
            return result.answer, client.is_closed

    assert asyncio.run(main()) == ("Hi.", False) and service.requests[0].headers["x-team"] == "a"
    with pytest.raises(SetupError, match=r"give an httpx2\.AsyncClient"):
        wire.agent("vllm", service, {"http_client": "mine"}).run("Hi.")


def test_the_shared_client_keeps_no_cookie(wire):
    empty = 200, {"choices": [{"finish_reason": "stop"}]}, {"Set-Cookie": "user=ann"}
    service = wire.serve(empty, wire.says("vllm", "Hi."))

    assert wire.agent("vllm", service).run("Hi.").success and "Cookie" not in service.requests[1].headers


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_uses_none_of_its_parents_connections(wire):
    service = wire.serve(*[wire.says("vllm", "Hi.")] * 3)
    agent = wire.agent("vllm", service)

    async def main():
        async with agent.open():
            await agent.arun("Hi.")
            worker = multiprocessing.get_context("fork").Process(target=agent.run, args=("Hi.",), daemon=True)
            worker.start()
            worker.join(60)
            await agent.arun("Hi.")
        return worker.exitcode

    assert asyncio.run(main()) == 0
    before, forked, after = (request.peer for request in service.requests)
    assert before == after != forked


def test_sessions_share_connections_which_close_with_the_last_of_them(wire):
    service = wire.serve(*[wire.says("vllm", "Hi.")] * 25)
    agent = wire.agent("vllm", service)

    async def main():
        assert all(each.success for each in await asyncio.gather(*(agent.arun("Hi.") for _ in range(20))))
        async with agent.open():
            for _ in range(5):
                await wire.agent("vllm", service).arun("Hi.")
        return asyncio.all_tasks()

    assert len(asyncio.run(main())) == 1 and not open_clients
    assert len({request.peer for request in service.requests[20:]}) == 1
    assert len(service.lookups) == 1 + 5  # one for each agent, however many sessions it starts


@pytest.mark.parametrize("during", ["the lookup", "the reply"])
def test_a_cancelled_run_lets_go_of_its_connection(wire, during):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        silent = SimpleNamespace(url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
        agent = wire.agent("vllm", silent, settings={"context_window": 9000} if during == "the reply" else {})

        async def main():
            loop, run = asyncio.get_running_loop(), asyncio.create_task(agent.arun("Hi."))
            peer, _ = await loop.sock_accept(listener)
            await loop.sock_recv(peer, 1)
            run.cancel()
            await asyncio.wait([run])
            return peer

        with asyncio.run(main()) as peer:
            peer.settimeout(60)
            while peer.recv(65536):
                pass
    assert not open_clients
