"""How a command starts and ends, in each sandbox and in none."""

import asyncio
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness_plugin_shell.output import Output

from harness_host.testing import ScriptedModel, call

HOST = """
import sys
from harness_host import HarnessAgent, Host
from harness_host.testing import ScriptedModel, call
model = ScriptedModel([call("shell", command=sys.argv[2]), "Done."])
host = Host({"plugins": {"shell": {"sandbox": sys.argv[1], "probe": []}}}, only=["shell"])
HarnessAgent(model, host=host, workspace=".").run("Go.")
print(model.seen())
"""


def start_host(shell, command, launcher=(), **options):
    shell("true")  # skips the test if the sandbox is missing
    options["env"] = os.environ | {"TMPDIR": str(Path.home())}  # a killed host leaves its temp folder for the resume
    return subprocess.Popen(
        [*launcher, sys.executable, "-c", HOST, shell.sandbox, command], cwd=shell.workspace, text=True, **options
    )


def test_a_non_zero_exit_is_a_result(anywhere):
    assert anywhere.each("echo out; echo err >&2; exit 3", "kill -9 $$", "exit 1", "exit 126", "yes | head -1") == [
        "out\nerr\n[Exit code 3]",
        "[Exit code 137]",
        "[Exit code 1]",
        "[Exit code 126]",
        "y",
    ]


def test_a_timeout_kills_a_child_that_ignores_sigterm_and_holds_the_pipe(anywhere, sleeper):
    for seconds in (0.5, 5, 30):  # a busy machine may not have started it in time
        text = anywhere(f"trap '' TERM; {sleeper} & setsid {sleeper} & echo so far; wait", timeout=seconds)
        assert sleeper.count() == 0
        if "so far" in text:
            break
    assert text == f"so far\n[Timed out after {seconds:g} s, and was killed.]"


def test_background_jobs_end_with_the_session(anywhere, sleeper):
    assert anywhere(f"{sleeper} & (setsid nohup {sleeper} >/dev/null 2>&1 &); sleep 0.1; echo done").startswith("done")
    assert sleeper.count() == 0


def test_nothing_outlives_a_killed_host(anywhere, sleeper, eventually):
    with start_host(anywhere, f"echo x > harness.toml; trap '' TERM; setsid {sleeper} & {sleeper}") as host:
        try:
            eventually(lambda: sleeper.count() == 2)
        finally:
            host.send_signal(signal.SIGKILL)
    eventually(lambda: sleeper.count() == 0)
    eventually(lambda: anywhere.sandbox == "off" or not (anywhere.workspace / "harness.toml").exists())


def test_cancelling_a_run_lets_the_command_clean_up_and_ends_it(anywhere, sleeper, eventually, monkeypatch):
    anywhere("true")
    monkeypatch.setattr("tempfile.tempdir", str(Path.home()))
    for name in ("_GRACE_SECONDS", "_CLEAN_UP_SECONDS"):  # so that a busy machine gets to the trap
        monkeypatch.setattr(f"harness_plugin_shell.process.{name}", 60)
    agent = anywhere.harness.agent([call("shell", command=f"trap ': > cleaned' TERM; {sleeper} & wait")])

    async def cancel():
        run = asyncio.create_task(agent.arun("Go."))
        await asyncio.to_thread(eventually, sleeper.count)
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        await asyncio.to_thread(eventually, lambda: not sleeper.count())

    asyncio.run(cancel())
    eventually((anywhere.workspace / "cleaned").exists)


def test_there_is_no_stdin_and_no_terminal(anywhere):
    master, terminal = pty.openpty()
    command = "cat; read line; echo $?; read line < /dev/tty; echo end"
    with start_host(anywhere, command, ["setsid", "-wc"], stdin=terminal, stdout=subprocess.PIPE) as host:
        seen = host.communicate(timeout=100)[0]
    os.close(master), os.close(terminal)
    assert "\n1\n" in seen
    assert "/dev/tty" in seen
    assert "\nend\n" in seen


def test_invalid_utf8_is_kept(anywhere):
    assert anywhere(r"printf 'caf\351 \377 é end'") == r"caf\xe9 \xff é end"


def test_output_is_bounded_to_whole_lines_of_its_head_and_tail(shell):
    lines = shell("seq 1000000 3000000", settings={"output_bytes": 1001}).splitlines()
    (gap,) = (line for line in lines if len(line) != 7)
    assert (lines[0], lines[-1]) == ("1000000", "3000000")
    assert abs(int(gap[1:].split()[0].replace(",", "")) + 8 * (len(lines) - 1) - 8 * 2_000_001) <= 1


def test_the_temp_folder_lasts_for_the_session(anywhere):
    folder, kept = anywhere.each("echo $TMPDIR; mkdir -p $TMPDIR/a/b; chmod 500 $TMPDIR/a", "ls $TMPDIR")
    assert kept == "a"
    assert not Path(folder).exists()


def test_progress_frames_and_colours_are_collapsed_before_the_limit_applies(shell):
    frames = r"echo first; for i in $(seq 9000); do printf '\033[2K\r\033[32mgot %d\033[0m' $i; done; echo; echo last"
    assert shell(frames, settings={"output_bytes": 200}) == "first\ngot 9000\nlast"


@pytest.mark.parametrize(
    ("raw", "shown"),
    [
        (b"a\r\nb\r\n", "a\nb\n"),
        (b"1%\r50%\r100%\r\n", "100%\n"),
        (b"top\na 1\nb 1\n\x1b[2A\x1b[Ka 2\nb 2\n", "top\na 2\nb 2\n"),
        (b"\x1b]0;title\x07one\x1b[1Gtwo\x1b(B", "two"),
    ],
)
def test_output_is_what_a_terminal_would_leave(raw, shown):
    output = Output(1000)
    for byte in raw:
        output.add(bytes([byte]))
    assert output.take() == shown


def test_the_user_sees_output_while_the_command_runs(shell):
    command = "echo working; until test -e seen; do sleep 0.05; done; echo finished"
    model = ScriptedModel([call("shell", command=command), "Done."])

    async def watch():
        async for event in shell.harness.agent(model).stream("Go."):
            if event.type == "progress" and event.data["text"] == "working":
                (shell.workspace / "seen").touch()

    asyncio.run(watch())
    assert "working\nfinished" in model.seen()


def test_a_timeout_with_the_network_has_an_unknown_outcome_however_it_is_called_again(shell):
    first, again = (call("shell", command="sleep 60", timeout=seconds, network=True) for seconds in (0.2, 0.3))
    run = shell.harness.run([first, again, "Done."]).assert_status("waiting")
    assert run.result.trace[0]["outcome"] == "unknown"


def test_max_seconds_stops_a_running_command(shell, sleeper):
    shell.harness.use("termination")
    run = shell.harness.run(
        [call("shell", command=f"{sleeper}; touch late")], plugins={"termination": {"max_seconds": 1}}
    )
    run.assert_stopped("budget")
    assert sleeper.count() == 0
    assert not (shell.workspace / "late").exists()
