import asyncio
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest
from harness_plugin_postgres import Settings, schema
from harness_plugin_postgres.database import Database
from harness_plugin_postgres.store import PostgresStore
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness_host import FORMAT, Event, MemoryStore, SessionBusy, SetupError, StoreError
from harness_host.testing import StoreSuite, call


class TestPostgres(StoreSuite):
    pass


def event(type="a.b", session="s", ref=None, **data):
    return Event(session, type, data, time.time(), ref)


async def begun(store, session="s"):
    lease = await store.acquire(session)
    await lease.append([event("session_started", session, format=FORMAT, uid="u", parent=None)])
    return lease


async def until_unowned(store, session="s"):
    async with asyncio.timeout(60):
        while await store.owner(session):
            await asyncio.sleep(0.05)


async def until_blocking(sql):
    """Until another connection waits for a lock of this one."""
    query = "SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))"
    async with asyncio.timeout(60):
        while not sql(query).rowcount:
            await asyncio.sleep(0.01)


TEXT = st.text(st.sampled_from("\x00\\\"'%u0 \n合🙂"), min_size=1, max_size=8)


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(name=TEXT, text=TEXT, moment=st.floats(1, 4e9))
def test_any_text_reads_back_as_it_does_from_memory(store, name, text, moment):
    async def seen_in(store):
        lease = await store.acquire(name)
        await lease.append([Event(name, "session_started", {"parent": text}, moment)])
        await lease.append(
            [Event(name, "turn_started", {"task": text}, moment), Event(name, text, {text: 1}, 1.0, text)]
        )
        await lease.append([Event(name, "turn_ended", {"status": "stopped", "reason": text}, moment)])
        await lease.release()
        views = (
            store.read(name),
            store.sessions(),
            store.find(text, text),
            store.unmatched(text, "x"),
            store.delete(name),
        )
        return [await view for view in views]

    assert asyncio.run(seen_in(store)) == asyncio.run(seen_in(MemoryStore()))


def test_an_agent_keeps_its_session_there(harness, url):
    def read_binary() -> str:
        """Read a file."""
        return "a\x00b"

    harness.use("postgres").run(
        [call("read_binary"), "Done."], "Read\x00it", tools=[read_binary], store=url, session="s"
    )
    result = harness.agent(tools=[read_binary], store=url.replace("postgresql:", "postgres:")).resume("s")
    assert (result.status, result.task, result.trace[0]["data"]) == ("completed", "Read\x00it", "a\x00b")


def test_processes_that_start_together_create_the_schema_once(url, sql):
    with ThreadPoolExecutor(4) as pool:
        for store in pool.map(PostgresStore, [url] * 4):
            store.close()
    assert sql("SELECT version FROM harness.journal_versions").fetchall() == [(1,)]


def test_an_older_schema_is_upgraded_and_a_newer_one_refused(store, url, sql, tmp_path, monkeypatch):
    asyncio.run(begun(store))
    (tmp_path / "next.sql").write_text("ALTER TABLE harness.sessions ADD COLUMN colour text")
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, tmp_path / "next.sql"])
        PostgresStore(url).close()
    assert sql("SELECT session, colour FROM harness.sessions").fetchall() == [("s", None)]
    with pytest.raises(SetupError, match=r"newer schema 2.*Upgrade"):
        PostgresStore(url)


def test_another_programs_schema_is_left_alone(url, sql):
    sql("CREATE SCHEMA harness; CREATE TABLE harness.straps (id int)")
    with pytest.raises(SetupError, match="another program's"):
        PostgresStore(url)


def test_a_database_that_cannot_hold_all_text_is_refused(new_database):
    with pytest.raises(SetupError, match="LATIN1"):
        PostgresStore(new_database("ENCODING LATIN1 TEMPLATE template0"))


def test_a_role_needs_only_its_own_schema(url, sql):
    role = url.rpartition("/")[2]
    sql(f"CREATE ROLE {role} LOGIN PASSWORD 'p@ss/word'")
    limited = f"postgresql://{role}:p%40ss%2Fword@{url.partition('@')[2]}"
    with pytest.raises(StoreError, match="permission denied"):
        PostgresStore(limited)
    sql(f"CREATE SCHEMA harness AUTHORIZATION {role}")
    with closing(PostgresStore(limited)) as store:
        asyncio.run(begun(store))
        assert len(asyncio.run(store.read("s"))) == 1


def test_commits_are_synchronous_whatever_the_server_prefers(url):
    with closing(Database(url + "?options=-csynchronous_commit%3Doff", Settings())) as database:
        assert asyncio.run(database.query("SHOW synchronous_commit")) == [("on",)]


def test_many_sessions_share_a_few_connections(url, sql):
    async def write(store):
        await asyncio.gather(*(begun(store, str(number)) for number in range(40)))

    with closing(PostgresStore(url + "?application_name=counted", Settings(pool_size=2))) as store:
        asyncio.run(write(store))
        [(connections,)] = sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'counted'")
    assert connections <= 3


@pytest.mark.parametrize("password", ["hunter2", "hunter2%zz", "x@hunter2", "hunter2/x", "1/hunter2", "hunter2 x"])
def test_a_password_is_never_printed(harness, url, password):
    wrong = f"postgresql://harness:{password}@{url.partition('@')[2]}"
    done = harness.use("postgres").cli("sessions", "--store", wrong, env={"HARNESS_DEBUG": "1"})
    assert "hunter2" not in done.stdout + done.stderr
    assert ("authentication failed" if password == "hunter2" else "URL is not valid") in done.stderr


def test_a_write_whose_reply_was_lost_is_stored_once(store, monkeypatch):
    execute, lost = psycopg.Connection.execute, []

    def lose_every_other_reply(connection, statement, *values):
        cursor = execute(connection, statement, *values)
        if any(name in statement for name in (".acquire", ".append", ".post")):
            lost.append(statement)
            if len(lost) % 2:
                raise psycopg.OperationalError("server closed the connection unexpectedly")
        return cursor

    async def scenario():
        lease = await begun(store)
        events = [event("a.sent"), event("decision", ref="r"), event("a.own")]
        assert await store.post(events[0]) and await store.post(events[1])
        await lease.append(events[2:])
        assert await store.read("s", after=1) == events

    monkeypatch.setattr(psycopg.Connection, "execute", lose_every_other_reply)
    asyncio.run(scenario())
    assert len(lost) == 10


def test_an_owner_does_not_build_on_a_database_that_lost_commits(store, sql):
    async def scenario():
        lease = await begun(store)
        await lease.append([event()])
        sql("DELETE FROM harness.events WHERE seq = 2; UPDATE harness.sessions SET batch = 1, last_seq = 1")
        with pytest.raises(StoreError, match="lost committed events"):
            await lease.append([event()])

    asyncio.run(scenario())


def test_a_cancelled_acquire_leaves_the_session_free(store, sql):
    async def scenario():
        await (await begun(store)).release()
        sql("BEGIN; SELECT FROM harness.sessions FOR UPDATE")
        attempt = asyncio.create_task(store.acquire("s"))
        await until_blocking(sql)
        attempt.cancel()
        await asyncio.wait([attempt])
        sql("COMMIT")
        async with asyncio.timeout(60):
            while not sql("SELECT FROM harness.sessions WHERE batch = 0 AND holder IS NULL").rowcount:
                await asyncio.sleep(0.05)
        await store.acquire("s")

    asyncio.run(scenario())


def test_a_session_given_up_while_cut_off_is_not_owned_again_on_reconnecting(store, sql):
    async def scenario():
        await begun(store)
        sql("BEGIN; SELECT FROM harness.sessions FOR UPDATE")  # holds up the release, so that the order shows
        store._presence.drop_lease(1)
        await until_blocking(sql)
        sql(
            "SELECT pg_terminate_backend(pid, 60000) FROM pg_locks WHERE pg_backend_pid() = ANY (pg_blocking_pids(pid))"
        )
        await until_blocking(sql)
        assert await store.owner("s") is None
        sql("COMMIT")
        await store.acquire("s")

    asyncio.run(scenario())


OWNER = """
import asyncio, sys
from harness_host import Event, StaleOwner
from harness_plugin_postgres import Settings
from harness_plugin_postgres.store import PostgresStore

lease = asyncio.run(PostgresStore(sys.argv[1], Settings(owner_timeout_seconds=float(sys.argv[2]))).acquire("s"))
input("owned\\n")
try:
    asyncio.run(lease.append([Event("s", "a.late", {}, 1.0)]))
except StaleOwner:
    print("fenced")
"""


@pytest.mark.parametrize(("fate", "timeout"), [(signal.SIGKILL, 3600), (signal.SIGSTOP, 3)])
def test_a_dead_or_frozen_owner_is_replaced_and_fenced(store, url, fate, timeout):
    command = [sys.executable, "-c", OWNER, url, str(timeout)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as owner:
        try:
            assert owner.stdout.readline() == "owned\n"
            with pytest.raises(SessionBusy, match=f"process {owner.pid} "):
                asyncio.run(store.acquire("s"))
            owner.send_signal(fate)
            asyncio.run(until_unowned(store))
            asyncio.run(begun(store))
            owner.send_signal(signal.SIGCONT)
            assert owner.communicate("\n")[0] == ("fenced\n" if fate == signal.SIGSTOP else "")
        finally:
            owner.kill()
    assert [each.type for each in asyncio.run(store.read("s"))] == ["session_started"]


@pytest.mark.parametrize("how", ["stop", "crash"])
def test_a_restart_loses_and_repeats_nothing(own_server, how):
    async def scenario(store):
        names = [f"{how}{number}" for number in range(6)]
        leases = [await begun(store, name) for name in names]

        async def write(name, lease):
            count = 0
            while not restart.done() or count < 3:
                await lease.append([event(session=name, number=count)])
                count += 1
            assert [each.data["number"] for each in await store.read(name, after=1)] == list(range(count))

        restart = asyncio.create_task(asyncio.to_thread(lambda: (getattr(own_server, how)(), own_server.start())))
        await asyncio.gather(restart, *map(write, names, leases))
        async with asyncio.timeout(60):
            while not await store.owner(names[0]):
                await asyncio.sleep(0.05)

    with closing(PostgresStore(own_server.url)) as store:
        asyncio.run(scenario(store))


def test_a_long_outage_ends_the_run_and_it_resumes(harness, own_server):
    sent = []

    def send() -> str:
        """Send the mail."""
        sent.append(1)
        return "sent"

    harness.use("postgres").configure(plugins={"postgres": {"outage_seconds": 0.5}})
    script = [call("send"), lambda request: own_server.stop() or "Lost.", "Done."]
    agent = harness.agent(script, tools=[send], store=own_server.url)
    try:
        with pytest.raises(StoreError, match=r"Cannot use the journal postgresql://127.*refused"):
            agent.run("Send it.", session="outage")
    finally:
        own_server.start()
    with closing(PostgresStore(own_server.url)) as other:
        asyncio.run(until_unowned(other, "outage"))
    result = harness.agent(["Done."], tools=[send], store=own_server.url).resume("outage")
    assert (result.answer, sent) == ("Done.", [1])


def test_loading_the_plugin_does_not_import_the_driver():
    code = "import sys, harness_host; harness_host.Host(only=['postgres']).check(); print('psycopg' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_an_interrupt_does_not_wait_for_a_database_that_is_down(harness, own_server):
    async def scenario():
        stopped = asyncio.Event()

        async def stop_the_database(request):
            await asyncio.to_thread(own_server.stop)
            stopped.set()
            return "Lost."

        run = asyncio.create_task(harness.agent([stop_the_database], store=own_server.url).arun("Go."))
        await stopped.wait()
        run.cancel()
        try:
            assert (await asyncio.wait([run], timeout=30))[0]
        finally:
            await asyncio.to_thread(own_server.start)

    harness.use("postgres").configure(plugins={"postgres": {"outage_seconds": 3600}})
    asyncio.run(scenario())
