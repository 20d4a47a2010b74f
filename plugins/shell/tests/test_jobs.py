"""Commands that go on in the background."""

import socket

import pytest
from harness_plugin_shell.jobs import running_jobs

from harness_host import Session
from harness_host.testing import call

UNTIL_GO = "until test -e go; do sleep 0.05; done"


@pytest.fixture
def port():
    """Bound but not listening, so that no other test is given it, and a server can still take it."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def test_a_server_started_in_one_command_answers_the_next(every_sandbox, port):
    shell = every_sandbox
    shell.harness.write("page", "served")
    get = f"exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET /page\\r\\n\\r\\n' >&3 && cat <&3"
    started, fetched, stopped, gone = shell.each(
        call("shell", command=f"{shell.python} -IS -m http.server {port} --bind 127.0.0.1", background=True),
        f"until ({get}) 2>/dev/null; do sleep 0.1; done",
        call("job", id=1, stop=True),
        get,
    )
    assert "[Running as job 1.]" in started
    assert fetched == "served"
    assert "GET /page" in stopped
    assert stopped.endswith("[Job 1 was stopped.]")
    assert "refused" in gone


@pytest.mark.parametrize("network", [False, True])
def test_a_job_is_waited_for_until_its_port_is_open(anywhere, network, port):
    serve = f"echo {port}; {UNTIL_GO}; {anywhere.python} -IS -m http.server {port} --bind 127.0.0.1"
    _, early, _, ready, answered = anywhere.each(
        call("shell", command=serve, background=True, network=network),
        call("job", id=1, until=str(port), wait=0.1),
        "touch go",
        call("job", id=1, until=port),
        call("shell", command=f": <>/dev/tcp/127.0.0.1/{port}", network=network),
    )
    assert "did not reach" in early and "and reached" in ready and answered == "(no output)"


def test_a_job_is_waited_for_until_it_prints_a_text_or_ends(shell):
    job = f"echo Ready; {UNTIL_GO}; printf 'Built \\e[1mall\\e[0m'; until test -e end; do sleep 0.05; done"
    until = [call("job", id=1, until=text) for text in ("ready", "built all", "ready")]
    texts = shell.each(
        call("shell", command=job, background=True), until[0], "touch go", until[1], "touch end", until[2]
    )
    assert "running" in texts[1] and "and reached" in texts[1]
    assert texts[3].startswith("Built all\n") and "and reached" in texts[3]
    assert "exit code 0, and did not reach 'ready'" in texts[5]


def test_an_ampersand_starts_a_job_whose_output_is_read_once(anywhere):
    texts = anywhere.each(f"({UNTIL_GO}; echo late) & echo early", "touch go", *[call("job", id=1, wait=60)] * 2)
    assert texts == ["early\n[Running as job 1.]", "(no output)", "late\n[Job 1 has ended.]", "[Job 1 has ended.]"]


def test_a_command_that_leaves_nothing_running_is_no_job_however_slow_the_machine(anywhere, monkeypatch):
    async def report(session: Session):
        process = await session.executor.start("echo a | cat", may_stay=True)
        await process.ended.wait()
        return process._report

    monkeypatch.setattr("harness_plugin_shell.process._SETTLE_SECONDS", 0)
    assert anywhere.each(call("report"), tools=[report]) == ["exit 0\n"]


def test_the_model_hears_once_when_a_job_ends(shell):
    async def let_it_end(session: Session):
        (job,) = running_jobs(session)
        shell.harness.write("go", "")
        await job.process.ended.wait()

    start = call("shell", command=f"{UNTIL_GO}; exit 3", background=True)
    script = [start, call("let_it_end"), call("shell", command="true"), "Done."]
    run = shell.harness.run(script, tools=[let_it_end]).assert_completed()
    assert run.model.seen().count("has ended with exit code 3") == 1
    run.model.assert_prefix_stable()


def test_a_later_command_can_kill_a_job_and_pkill_spares_the_sandbox(namespaces, sleeper):
    texts = namespaces.each(
        f"{sleeper} & echo $! > pid",
        "cat /proc/[0-9]*/cmdline | grep -ac 'pytho[n]'; kill $(<pid)",
        call("job", id=1, wait=60),
    )
    assert texts[1:] == ["0", "[Job 1 has ended.]"]


def test_a_resume_says_which_jobs_were_lost(shell, sleeper, tmp_path):
    harness, store = shell.harness.use("approval"), f"sqlite:///{tmp_path}/journal.db"
    harness.configure(plugins={"approval": {"yes": True}, "shell": {"probe": []}})
    script = [call("shell", command=str(sleeper), background=True), call("shell", command="true", network=True)]
    harness.run(script, store=store, session="s").assert_status("waiting")
    assert sleeper.count() == 0
    seen = []
    answer = [lambda request: seen.extend(each.text for each in request.messages) or "Done."]
    harness.agent(answer, store=store, on_need_human=lambda request: "approve").resume("s")
    assert f"Job 1 ({sleeper}) was lost" in "".join(seen)


def test_waiting_and_polling_are_no_loop(shell, sleeper):
    shell.harness.use("termination")
    polls = [*[call("job", id=1)] * 8, *["sleep 0.01; echo not yet"] * 7]
    assert len(shell.each(f"{sleeper} &", *polls)) == 16


def test_an_unknown_job_is_explained(shell):
    assert "There is no job 4" in shell.each(call("job", id=4))[0]


def test_what_a_check_leaves_running_ends_with_it(shell, sleeper):
    async def check(session: Session):
        result = await session.executor.run(f"{sleeper} & echo over", timeout=60)
        return f"{result.exit_code} {result.output.strip()} {sleeper.count()}"

    assert shell.each(call("check"), tools=[check]) == ["0 over 0"]
