import asyncio
import subprocess
import sys
import threading

import pytest
from harness_plugin_temporal import Task

from harness_host import Ask, ContextProvider, HITLManager, SessionWaiting, SetupError, hookimpl, rule, tool
from harness_host.testing import call

LONG = 120  # a wait that is never meant to run out


class Bank:
    """A plugin with a tool that is unsafe to repeat, and that a human may have to approve."""

    def __init__(self, asks=False):
        self.paid, self.asks = [], asks
        self.entered, self.may_finish = threading.Event(), threading.Event()
        self.may_finish.set()

    @hookimpl
    def harness_tools(self):
        @tool(effects=["network"])
        def pay(to: str) -> str:
            """Pay."""
            self.paid.append(to)
            self.entered.set()
            self.may_finish.wait(LONG)
            return f"paid {to}"

        return [pay]

    @hookimpl
    def harness_verifier_rules(self):
        return [rule(on="tool_call", name="confirm")(lambda check: Ask("Pay?") if self.asks else None)]


@pytest.fixture
def bank(fleet):
    plugin = Bank()
    fleet.harness.use(bank=plugin)
    fleet.models.script = [call("pay", to="ann"), call("pay", to="bob"), "Both are paid.", "Nothing more."]
    yield plugin
    plugin.may_finish.set()


def handle_of(cluster, session):
    return asyncio.run(cluster.temporal.client()).get_workflow_handle(cluster.temporal.workflow_id(session))


def ask_temporal(request):
    async def awaited():
        return await request

    return asyncio.run(awaited())


def test_a_task_runs_and_only_its_name_goes_through_temporal(fleet, bank):
    fleet.worker()
    cluster = fleet.cluster()
    session = cluster.submit("Pay the \x00 invoices.", {"ledger": "confidential"})
    result = cluster.result(session, timeout=LONG)
    assert (result.answer, result.task, bank.paid) == ("Both are paid.", "Pay the \x00 invoices.", ["ann", "bob"])
    handle = handle_of(cluster, session)
    ask_temporal(handle.result())
    history = b"".join(event.SerializeToString() for event in ask_temporal(handle.fetch_history()).events)
    assert session.encode() in history
    assert not any(text in history for text in (b"invoices", b"confidential", b"paid", b"postgresql:"))


def test_a_known_session_gets_a_new_turn_and_never_shows_the_old_answer(fleet, bank):
    stop, cluster = fleet.worker(), fleet.cluster()
    assert cluster.result(cluster.submit("Pay.", session="s"), timeout=LONG).success
    stop()
    queued = cluster.result(cluster.submit("Anything else?", session="s"), timeout=0)
    assert (queued.status, queued.task, queued.answer) == ("queued", "Anything else?", None)
    with pytest.raises(SetupError, match="under way"):
        cluster.submit("A third.", session="s")
    fleet.worker()
    assert cluster.result("s", timeout=LONG).answer == "Nothing more."


def test_a_result_is_given_once_the_session_can_take_a_new_turn(fleet):
    class SlowToClose(ContextProvider):
        async def close(self, session):
            await asyncio.sleep(0.5)

        @hookimpl
        def harness_context_providers(self):
            return [self]

    fleet.harness.use(slow=SlowToClose())
    fleet.worker(["One.", "Two."])
    cluster = fleet.cluster()
    answers = [cluster.result(cluster.submit("Go.", session="s"), timeout=LONG).answer for _ in range(2)]
    assert answers == ["One.", "Two."]


def test_a_batch_is_safe_to_submit_again(fleet, bank):
    fleet.worker([call("pay", to="ann"), "Paid."])
    cluster, tasks = fleet.cluster(), [Task(f"Pay {number}.", session=f"s{number}") for number in range(5)]
    cluster.wait_all(cluster.submit_all(tasks[:3]), timeout=LONG)
    results = cluster.wait_all(cluster.submit_all(tasks), timeout=LONG)
    assert [(result.task, result.status) for result in results] == [(task.task, "completed") for task in tasks]
    assert len(bank.paid) == 5


def test_a_bad_task_in_a_batch_queues_none(fleet):
    with pytest.raises(SetupError, match="not empty"):
        fleet.cluster().submit_all(["Fine.", " "])
    assert asyncio.run(fleet.store.sessions()) == []


def test_a_waiting_session_holds_no_worker_and_wakes_on_the_decision(fleet, bank):
    bank.asks = True
    fleet.worker([call("pay", to="ann"), "Paid."], concurrency=1, recheck_seconds=3600)
    cluster = fleet.cluster()
    first, second = cluster.wait_all(cluster.submit_all(["One.", "Two."]), timeout=LONG)
    assert (first.status, second.status, bank.paid) == ("waiting", "waiting", [])
    with pytest.raises(SessionWaiting):
        cluster.submit("Another.", session=first.session)
    cluster.desk.decide(first.pending[0].id, "approve")
    assert (cluster.result(first.session, timeout=LONG).answer, bank.paid) == ("Paid.", ["ann"])


def test_a_decision_whose_signal_is_lost_is_found(fleet, bank, monkeypatch):
    monkeypatch.setattr("harness_plugin_temporal.workflow._ROUNDS", 2)
    bank.asks = True
    fleet.worker([call("pay", to="ann"), "Paid."], recheck_seconds=0.01)
    cluster = fleet.cluster()
    waiting = cluster.result(cluster.submit("Pay."), timeout=LONG)
    handle = handle_of(cluster, waiting.session)
    first_run = ask_temporal(handle.describe()).run_id
    fleet.until(lambda: ask_temporal(handle.describe()).run_id != first_run)  # its history stays short
    assert not fleet.events(waiting.session, "resumed")
    HITLManager(fleet.store, host=fleet.harness.host()).decide(waiting.pending[0].id, "approve")  # knows no address
    assert cluster.result(waiting.session, timeout=LONG).answer == "Paid."


def test_an_unanswered_request_times_out_though_no_worker_was_there(fleet, bank):
    bank.asks = True
    stop, cluster = fleet.worker(recheck_seconds=3600), fleet.cluster()
    session = cluster.submit("Pay.", settings={"loop": {"hitl_timeout_seconds": 2}})
    fleet.until(lambda: fleet.events(session, "turn_ended"))
    stop()
    fleet.worker(recheck_seconds=3600)
    result = cluster.result(session, for_humans=True, timeout=LONG)
    assert (result.status, result.reason, bank.paid) == ("stopped", "explicit_abort", [])
    assert "hitl_timeout_seconds" in result.error


@pytest.mark.parametrize("when", ["queued", "waiting", "running", "now", "in temporal"])
def test_cancelling(fleet, bank, when):
    bank.asks = when == "waiting"
    bank.may_finish.clear()
    cluster = fleet.cluster()
    session = cluster.submit("Pay.")
    if when != "queued":
        fleet.worker(recheck_seconds=3600)
        assert cluster.result(session, timeout=LONG).pending if bank.asks else bank.entered.wait(LONG)
    if when == "in temporal":
        ask_temporal(handle_of(cluster, session).cancel())
    else:
        cluster.cancel(session, now=when == "now")
    if when == "queued":
        fleet.worker()
    elif when == "running":
        bank.may_finish.set()
    result = cluster.result(session, timeout=LONG)
    assert (result.status, result.reason, result.pending) == ("stopped", "explicit_abort", [])
    assert bank.paid == ([] if when in ("queued", "waiting") else ["ann"])
    assert [letter.outcome for letter in result.dead_letters] == ["unknown"] * (when in ("now", "in temporal"))
    fleet.until(lambda: not asyncio.run(cluster.temporal.is_running(session)))
    with pytest.raises(SetupError, match="already ended"):
        cluster.cancel(session)


@pytest.mark.parametrize("grace", [LONG, 0])
def test_a_worker_that_stops_hands_its_session_over(fleet, bank, grace, caplog):
    caplog.set_level("INFO", "harness_host.worker")
    bank.may_finish.clear()
    stop, cluster = fleet.worker(grace_seconds=grace), fleet.cluster()
    session = cluster.submit("Pay.")
    assert bank.entered.wait(LONG)
    stopping = threading.Thread(target=stop)
    stopping.start()
    if grace:
        fleet.until(lambda: "Stopping" in caplog.text)
        bank.may_finish.set()
    stopping.join()
    bank.may_finish.set()
    fleet.worker()
    result = cluster.result(session, timeout=LONG)
    assert (result.status, bank.paid) == ("completed", ["ann", "bob"])
    assert [call["outcome"] for call in result.trace] == ["ok" if grace else "unknown", "ok"]


def test_a_stopped_session_goes_on_only_when_it_is_resumed(fleet, bank):
    fleet.worker()
    cluster = fleet.cluster()
    session = cluster.submit("Pay.", settings={"loop": {"max_steps": 1}})
    assert (cluster.result(session, timeout=LONG).reason, bank.paid) == ("max_steps", ["ann"])
    for _ in range(2):
        cluster.resume(session, settings={"loop": {"max_steps": 9}})
        assert (cluster.result(session, timeout=LONG).answer, bank.paid) == ("Both are paid.", ["ann", "bob"])


def test_a_wait_notices_that_the_workflow_is_gone(fleet, bank):
    cluster = fleet.cluster()
    session = cluster.submit("Pay.")
    ask_temporal(handle_of(cluster, session).terminate())
    assert cluster.result(session, timeout=LONG).reason == "workflow_lost"
    fleet.worker()
    cluster.resume(session)
    assert cluster.result(session, timeout=LONG).success


def test_the_workflow_of_a_deleted_session_ends(fleet):
    cluster = fleet.cluster()
    session = cluster.submit("Pay.")
    asyncio.run(fleet.store.delete(session))
    fleet.worker(max_takeovers=0)
    fleet.until(lambda: not asyncio.run(cluster.temporal.is_running(session)))


def test_loading_the_plugin_does_not_import_the_sdk():
    code = "import sys, harness_host; harness_host.Host(only=['temporal']).check(); print('temporalio' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
