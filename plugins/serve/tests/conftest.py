import json
import shutil
import time
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlsplit

import httpx2 as httpx
import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=60_000)


@pytest.fixture
def connect():
    """Makes HTTP clients that keep no connection: a server may close an idle one just as it is used again."""
    options = {"timeout": 120, "trust_env": False, "limits": httpx.Limits(max_keepalive_connections=0)}
    with ExitStack() as clients:
        yield lambda url, **more: clients.enter_context(httpx.Client(base_url=url, **options, **more))


class Served:
    """`harness serve` in a real process, on a free port."""

    def __init__(self, harness, connect, *flags, **options):
        self.process = harness.start("serve", "--port", 0, *flags, **options)
        line = self.process.stdout.readline()
        assert line, self.process.stderr.read()
        self.link = line.split()[-1]
        parts = urlsplit(self.link)
        self.url, self.token = f"http://{parts.netloc}", parts.fragment.removeprefix("token=")
        self.headers = {"Authorization": f"Bearer {self.token}"}
        self.http = connect(self.url)

    def get(self, path, **query):
        return self.http.get(f"/api/{path}", params=query, headers=self.headers).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(f"/api/{path}", json=body, headers=self.headers)

    def ag_ui(self, text):
        body = {"threadId": "t", "runId": "r", "messages": [{"id": "1", "role": "user", "content": text}]}
        lines = self.http.post("/ag-ui", json=body, headers=self.headers).raise_for_status().text.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith("data: ")]

    @staticmethod
    def until(condition):
        deadline = time.monotonic() + 120
        while not (value := condition()):
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.1)
        return value


@pytest.fixture
def serve(harness, connect):
    return partial(Served, harness, connect)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert errors == []
