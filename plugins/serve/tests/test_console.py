"""`harness serve` in a real process, and its console in Chromium."""

import json
import os
import secrets
import signal
import threading
import time
from contextlib import closing

import psycopg
import pytest
from playwright.sync_api import expect

from harness_host import FORMAT, Event, SQLiteStore, run_sync
from harness_host.testing import call

WRITE = call("write_file", path="a.txt", content="one\n")
MARKUP = '<img src=x onerror="window.ran=1"><b id="made">bold</b>'


def leave_waiting(harness, model, *flags, session="s"):
    done = harness.cli("run", "Write a.txt", "--session", session, *model.flags, *flags)
    assert done.returncode == 3, done.stderr


def test_a_waiting_write_is_approved_and_the_run_completes(harness, serve, page):
    write = call("write_file", path="a.txt", content=f"{MARKUP}\u202e\n")
    leave_waiting(harness, harness.serve([[MARKUP, write], MARKUP]), "--check", "test -s a.txt", session=f"a/{MARKUP}")
    served, loaded = serve(), []
    page.on("request", lambda request: loaded.append(request.url))
    page.goto(served.link)
    expect(page.locator("#count")).to_have_text("1")
    assert served.token not in page.url
    page.get_by_role("link", name="Write a.txt").click()
    expect(page.get_by_role("heading", name="Waiting for a decision")).to_be_visible()
    expect(page.locator(".request .diff .added")).to_have_text(f"+{MARKUP}\\u202e")
    page.get_by_role("button", name="Approve").click()

    expect(page.get_by_role("heading", name="Completed and verified")).to_be_visible()
    expect(page.locator(".entry.change .added")).to_contain_text(MARKUP)
    expect(page.locator(".entry.rule .badge").last).to_have_text("pass")
    expect(page.locator(".outcome")).to_contain_text(MARKUP)
    assert (harness.workspace / "a.txt").read_text() == f"{MARKUP}\u202e\n"
    assert page.locator("img, #made").count() == 0 and page.evaluate("window.ran") is None
    assert all(url.startswith(served.url) for url in loaded)


def test_without_the_token_or_from_another_origin_nothing_is_decided(harness, serve, page):
    model = harness.serve([WRITE, "Done."])
    leave_waiting(harness, model)
    served = serve("--allow-origin", "https://app.example")
    [request] = served.get("inbox")["requests"]
    body, good = {"id": request["id"], "choice": "approve"}, served.headers
    for status, headers in [
        (401, {}),
        (401, {"Authorization": "Bearer wrong"}),
        (403, good | {"Origin": "https://other.example"}),
        (403, good | {"Origin": "https://app.example"}),  # it may call the agent, and not the console
        (403, good | {"Origin": "http://127.0.0.1:1"}),
        (403, good | {"Origin": "null"}),
        (403, good | {"Host": "other.example", "Origin": "http://other.example"}),
        (415, good | {"Content-Type": "text/plain"}),
    ]:
        assert served.http.post("/api/decide", json=body, headers=headers).status_code == status, headers
    for path in ("sessions", "session", "follow", "inbox"):
        assert served.http.get(f"/api/{path}?session=s").status_code == 401
    assert served.http.post("/ag-ui", json={}).status_code == 401

    page.goto(model.url)  # any page of another origin, here the mock's error page
    script = """async ([url, headers, body]) => {
        for (const mode of ["cors", "no-cors"]) await fetch(url, {method: "POST", mode, headers, body}).catch(() => {})
    }"""
    page.evaluate(script, [f"{served.url}/api/decide", good | {"Content-Type": "application/json"}, json.dumps(body)])
    page.goto(served.url)
    expect(page.get_by_text("This console needs its token")).to_be_visible()
    assert served.get("inbox")["requests"] == [request] and not (harness.workspace / "a.txt").exists()

    page.get_by_label("Token").fill(served.token)
    page.get_by_role("button", name="Open").click()
    page.get_by_role("link", name="Write a.txt").click()
    page.get_by_role("button", name="Stop the run").click()
    expect(page.get_by_role("heading", name="Stopped")).to_be_visible()
    assert "already decided" in served.post("decide", **body).json()["error"]


def test_a_question_is_answered_and_the_servers_flags_stay_its_own(harness, serve, page):
    model = harness.serve([call("ask_user", question="Which colour?"), WRITE, "Not written."])
    leave_waiting(harness, model)
    served = serve("--yes")
    page.goto(served.link)
    page.get_by_role("link", name="Inbox").click()
    page.get_by_label("Your answer").fill("Ultramarine")
    with page.expect_response("**/api/inbox*"):  # what is typed outlasts a refresh
        pass
    page.get_by_role("button", name="Answer").click()
    page.locator(".request", has_text="write_file").get_by_role("button", name="Deny").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    served.until(lambda: model.requests[2:])
    assert "A human denied" in str(model.requests[2])
    assert "Ultramarine" in str(model.requests[1]) and not (harness.workspace / "a.txt").exists()


def test_a_dead_letter_is_run_again_and_the_run_goes_on(harness, serve, page):
    command = "if [ -e began ]; then touch again; else touch began; sleep 600; fi"
    model = harness.serve([call("shell", command=command), "Done."])
    run = harness.start("run", "Deploy", "--session", "s", "--yes", *model.flags)
    served = serve()
    served.until((harness.workspace / "began").exists)
    page.goto(served.link)
    page.get_by_role("link", name="Deploy").click()
    expect(page.get_by_role("heading", name="Running")).to_be_visible()
    run.send_signal(signal.SIGTERM)
    run.wait()
    expect(page.get_by_text("dead letter: unknown")).to_be_visible()
    page.get_by_role("button", name="Run it again").click()
    expect(page.get_by_role("heading", name="Completed")).to_be_visible()
    assert (harness.workspace / "again").exists() and served.get("inbox")["total"] == 0


def test_an_ag_ui_interrupt_is_decided_in_the_console(harness, serve):
    called, released = threading.Event(), threading.Event()

    def slow(request):
        called.set()
        released.wait(120)

    model, token = harness.serve([WRITE, slow, "Written."]), secrets.token_hex(16)

    def start():
        served = serve(*model.flags, env={"HARNESS_SERVE_TOKEN": token})
        assert token not in served.link
        served.headers = {"Authorization": f"Bearer {token}"}
        return served

    served = start()
    [interrupt] = served.ag_ui("Write a.txt")[-1]["outcome"]["interrupts"]
    assert served.post("decide", id=interrupt["id"], choice="approve").status_code == 200
    served.until(called.is_set)
    served.process.terminate()
    served.process.wait()
    released.set()
    assert "Traceback" not in served.process.stderr.read()

    served = start()
    assert served.get("session", session="ag-ui:t")["status"] == "interrupted"
    served.post("continue", session="ag-ui:t")
    served.until(lambda: served.ag_ui("Write a.txt")[-1].get("result", {}).get("answer") == "Written.")
    assert len(model.requests) == 3


def test_a_session_that_cannot_go_on_here_says_why(harness, serve):
    harness.use("files", "approval").run([WRITE], session="s", store=harness.home / "journal.db")
    served = serve()
    [request] = served.get("inbox")["requests"]
    assert "built in code" in served.post("decide", id=request["id"], choice="approve").json()["message"]
    assert "built in code" in served.get("session", session="s")["problem"]
    assert served.ag_ui("Hello")[-1]["type"] == "RUN_ERROR"  # it has no model
    taken = harness.cli("serve", "--port", served.url.rpartition(":")[2])
    assert taken.returncode == 2 and "Give another --port" in taken.stderr


def test_a_session_that_was_handed_to_workers_is_left_to_them(harness, serve):
    leave_waiting(harness, harness.serve([WRITE]))
    with closing(SQLiteStore(harness.home / "journal.db")) as store:
        run_sync(store.post(Event("s", "queue.submitted", {"continued_by": "a worker"}, time.time())))
    served = serve()
    [request] = served.get("inbox")["requests"]
    reply = served.post("decide", id=request["id"], choice="approve").json()
    assert reply["message"] == "Recorded. It is continued by a worker."


async def fill(store, count):
    for number in range(count):
        name, lease = f"s{number}", await store.acquire(f"s{number}")
        header = {"format": FORMAT, "uid": name, "parent": "s0" if number % 3 == 2 else None, "task": f"Job {number}."}
        await lease.append([Event(name, "session_started", header, time.time())])
        await lease.release()


def test_sessions_are_paged_and_searched_at_a_phones_width(harness, serve, page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(serve().link)
    expect(page.get_by_text("No sessions yet")).to_be_visible()
    with closing(SQLiteStore(harness.home / "journal.db")) as store:
        run_sync(fill(store, 180))
    expect(page.locator(".row").first).to_contain_text("Job 178.")
    page.get_by_role("button", name="Older").click()
    expect(page.get_by_text("Page 2")).to_be_visible()
    page.get_by_role("button", name="Older").click()
    expect(page.locator(".row")).to_have_count(20)
    page.get_by_role("searchbox").fill("JOB s0")
    expect(page.locator(".row")).to_have_count(1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


@pytest.fixture
def cluster_settings():
    url, address = os.environ.get("SERVERS_POSTGRES_URL"), os.environ.get("SERVERS_TEMPORAL_ADDRESS")
    if not (url and address):
        pytest.skip("needs PostgreSQL and Temporal: run `scripts/servers scripts/test`")
    name = f"test_{secrets.token_hex(6)}"
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    store = f"{url.rpartition('/')[0]}/{name}"
    return {"HARNESS_STORE": store, "TEMPORAL_ADDRESS": address, "HARNESS_PLUGINS__TEMPORAL__QUEUE": name}


def test_over_postgresql_a_worker_continues_the_run(harness, serve, page, cluster_settings):
    model = harness.serve([WRITE, "Written."])
    served = serve(env=cluster_settings)
    worker = harness.start("worker", *model.flags, env=cluster_settings)
    done = harness.cli("submit", "Write a.txt", "--session", "s", "--wait", env=cluster_settings)
    assert done.returncode == 3, done.stderr
    page.goto(served.link)
    page.get_by_role("link", name="Write a.txt").click()
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("#toast")).to_contain_text("continued by a worker")  # it is hidden again after some seconds
    expect(page.get_by_role("heading", name="Completed")).to_be_visible()
    assert (harness.workspace / "a.txt").exists() and worker.poll() is None


def test_whoever_approves_an_edit_here_is_asked_about_the_tests_too(harness, serve):
    harness.write("Makefile", "test:\n\ttouch tested\n")
    leave_waiting(harness, harness.serve([call("write_file", path="a.py", content="A = 1\n"), "Written."]))
    served = serve()
    for subject in ("write_file", "Run the project's tests"):
        served.until(lambda: served.get("session", session="s")["status"] == "waiting")
        [request] = served.until(lambda: served.get("inbox")["requests"])
        assert subject in request["message"]
        served.post("decide", id=request["id"], choice="approve")
    served.until(lambda: served.get("session", session="s")["status"] == "completed")
    assert (harness.workspace / "tested").exists()
