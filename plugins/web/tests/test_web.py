import gzip
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from harness_plugin_web import Settings, WebFetch, addresses, fetching

from harness_host import SessionClient
from harness_host.testing import call

HTML = {"Content-Type": "text/html"}
PAGE = """<html><head><title>Tides</title><meta charset="gbk"><script>alert(1)</script></head>
<body><nav>Menu</nav><h1>潮汐</h1><p>See <a href="../ports">the ports</a>.</p><pre>high_tide()</pre></body></html>"""


@pytest.fixture
def site():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append((self.headers["Host"].partition(":")[0], self.path))
            if self.path == "/slow":
                return server.finished.wait()
            status, headers, body = server.pages[self.path]
            self.send_response(status)
            for name, value in {**headers, "Content-Length": len(body)}.items():
                self.send_header(name, value)
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.finished = [], threading.Event()
        server.pages = {"/": (200, {}, b"Home."), "/docs/a/": (200, HTML, PAGE.encode("gbk"))}
        server.url = f"http://docs.test:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.finished.set()
        server.shutdown()


@pytest.fixture
def public(monkeypatch):
    """127.0.0.1 stands for a public address, and 127.0.0.2 for a private one."""
    monkeypatch.setattr(fetching, "is_private", lambda address: address != "127.0.0.1")


def fetched(harness, *calls, resolved=None, allow=("web_fetch(docs.test)",), settings=None, **approval):
    async def resolve(host):
        looked_up.append(host)
        return resolved.pop(0) if resolved else ["127.0.0.1"]

    looked_up = []
    script = [*(call("web_fetch", **({"url": each} if isinstance(each, str) else each)) for each in calls), "Done."]
    tool, plugins = WebFetch(Settings(**settings or {}), resolve), {"approval": {"allow": list(allow), **approval}}
    limits = {"limits": {"result_characters": 300}, "loop": {"consecutive_failures_limit": 9}}
    run = harness.use("approval").run(script, tools=[tool], plugins=plugins, settings=limits)
    run.looked_up, run.said = looked_up, [step["data"] or step["error"] for step in run.result.trace]
    return run


def test_a_page_is_read_as_markdown(harness, site, public):
    [text] = fetched(harness, f"{site.url}/docs/a/#top").said
    assert text == f"Tides\n\n# 潮汐\n\nSee [the ports]({site.url}/docs/ports).\n\n```\nhigh_tide()\n```"
    assert site.asked == [("docs.test", "/docs/a/")]


def test_a_long_page_is_fetched_once_and_read_in_parts(harness, site, public):
    site.pages["/"] = (200, {}, b"a" * 200 + b"b" * 50)
    run = fetched(harness, site.url, {"url": site.url, "offset": 200})
    assert run.said == ["a" * 200 + "\n[50 more from offset=200]", "b" * 50] and len(site.asked) == 1


def test_a_host_that_is_not_approved_is_not_even_looked_up(harness, site, public):
    run = fetched(harness, site.url.replace("docs.test", "docs.test.other.test"))
    assert not run.looked_up and not site.asked


def test_only_a_redirect_within_the_host_is_followed(harness, site, public):
    site.pages["/old"] = (301, {"Location": "/"}, b"")
    site.pages["/away"] = (302, {"Location": f"http://127.0.0.1:{site.server_port}/"}, b"")
    site.pages["/round"] = (302, {"Location": "/round"}, b"")
    within, away, endless = fetched(harness, *(site.url + path for path in ("/old", "/away", "/round"))).said
    assert within == "Home." and "has moved to http://127.0.0.1" in away and "more than 10 times" in endless
    assert {host for host, _ in site.asked} == {"docs.test"} and site.asked.count(("docs.test", "/round")) == 11


def test_a_failure_without_a_message_is_named(harness, monkeypatch):
    async def fail(*_, **__):
        raise httpx2.ConnectTimeout("")

    monkeypatch.setattr(fetching, "fetch", fail)
    assert "could not be read: ConnectTimeout" in fetched(harness, "docs.test").said[0]


def test_a_name_with_a_private_address_needs_its_own_approval(harness, site):
    run = fetched(harness, site.url, site.url, yes=True)
    assert "private address 127.0.0.1" in run.said[0] and not site.asked
    assert fetched(harness, site.url, site.url, allow=["web_fetch(docs.test)", "private_network"]).said[1] == "Home."


def test_a_name_that_turns_private_at_a_redirect_is_held_back(harness, site, public):
    site.pages["/old"] = (301, {"Location": "/"}, b"")
    run = fetched(harness, f"{site.url}/old", resolved=[["127.0.0.1"], ["127.0.0.1", "127.0.0.2"]])
    assert "private address 127.0.0.2" in run.said[0] and site.asked == [("docs.test", "/old")]


def test_yes_does_not_approve_loopback(harness, site):
    fetched(harness, f"http://127.0.0.1:{site.server_port}/", allow=["web_fetch(*)"], yes=True)
    assert not site.asked


def test_private_addresses_are_known_in_every_form():
    private = "localhost a.localhost 127.0.0.1 10.1.2.3 100.64.0.1 0.0.0.0 ::1 fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1"
    assert all(map(addresses.is_private, private.split()))
    assert not any(map(addresses.is_private, ["example.com", "notlocalhost", "93.184.216.34", "2606:2800::1"]))


def test_size_time_and_type_are_bounded(harness, site, public):
    site.pages["/big"] = (200, {"Content-Encoding": "gzip"}, gzip.compress(b"0" * 10_000_000))
    site.pages["/image"] = (200, {"Content-Type": "image/png"}, b"\x89PNG")
    site.pages["/gone"] = (404, {}, b"No such page.")
    big, image, gone = fetched(harness, *(site.url + path for path in ("/big", "/image", "/gone"))).said
    assert "plugins.web.max_bytes" in big and "image/png" in image and gone == "HTTP 404\nNo such page."
    assert "plugins.web.seconds" in fetched(harness, f"{site.url}/slow", settings={"seconds": 0.2}).said[0]


@pytest.mark.parametrize("url", ["file:///a.txt", "http://docs.test@other.test/", "http://", "http://a.test:x/"])
def test_a_bad_url_is_explained(harness, url):
    run = fetched(harness, url, allow=["web_fetch(*)"])
    assert run.result.trace[0]["outcome"] == "invalid" and "URL" in run.said[0] and not run.looked_up


def test_a_proxy_is_used(harness, site, public, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{site.server_port}")
    site.pages["http://docs.test/a"] = (200, {}, b"By proxy.")
    assert fetched(harness, "http://docs.test/a").said == ["By proxy."]


def test_a_page_that_leaves_out_optional_end_tags_keeps_its_body(harness, site, public):
    site.pages["/"] = (200, HTML, b'<head><title>T</title><base href="/v2/"><body><p>See <a href="a">this</a>')
    assert fetched(harness, site.url).said == [f"T\n\nSee [this]({site.url}/v2/a)"]


def test_a_private_name_can_be_approved_after_the_run_has_ended(harness, site):
    async def resolve(host):
        return ["127.0.0.1"]

    script = [call("web_fetch", url=site.url), call("web_fetch", url=site.url), "Done."]
    options = {"tools": [WebFetch(Settings(), resolve)], "plugins": {"approval": {"allow": ["web_fetch(docs.test)"]}}}
    agent = harness.use("approval").agent(script, **options)
    [request] = agent.run("Read it.", session="s").pending
    SessionClient(agent.store).decide(request.id, "approve")
    assert agent.resume("s").trace[-1]["data"] == "Home."


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/html; charset=iso-8859-1", b"<p>caf\xe9 a_b * c", "café a_b * c"),
        ("text/html; charset=nonsense", "<p>café".encode(), "café"),
        ("text/plain; charset=nonsense", "\ufeffcafé".encode(), "café"),
        ("text/plain; charset=gbk", "潮汐".encode("gbk"), "潮汐"),
        ("text/plain", "café <b>".encode("utf-16"), "café <b>"),
        ("text/html", b'<a href="http://[bad">a</a><p hidden>b', "[a](http://[bad)"),
        ("text/html", b"<div>" * 20_000 + b"deep", "deep"),
        ("text/html", b"<table><tr><th>a<th>b<tr><td>1<td>2</table>", "| a | b |\n| --- | --- |\n| 1 | 2 |"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_odd_pages_are_read(harness, site, public, kind, body, text):
    site.pages["/"] = (200, {"Content-Type": kind}, body)
    assert fetched(harness, site.url).said == [text]
