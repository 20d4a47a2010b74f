import json
import os
import threading

import pytest

from harness_host import Profile, SetupError
from harness_host.cli import stdin
from harness_host.testing import call

SECRET = """
from typing import Annotated
from pydantic import SecretStr

class Settings(Options):
    password: Annotated[SecretStr | None, Flag("--password")] = None

@hookimpl
def harness_tools(settings):
    def connect() -> bool:
        '''Connect.'''
        return settings.password.get_secret_value() == "plum-4471"
    return [connect]
"""


@pytest.fixture
def harness(harness):
    return harness.use("models")


def test_piped_text_and_attachments_join_the_task(harness):
    server = harness.serve(["Fine."])
    harness.cli("run", "Review.", "--attach", harness.write("a.txt", "Attached"), *server.flags, stdin="+ Piped\n")
    said = server.requests[0]["messages"][-1]["content"]
    assert said.startswith("Review.\n\n+ Piped") and said.endswith("Attached")


def test_no_stdin_holds_for_a_flow_with_a_task(harness):
    flow = harness.write("flow.toml", '[[agents]]\nname = "a"\nkind = "react"')
    server = harness.serve(["Fine."])
    harness.cli("run", "Review.", "--flow", flow, "--no-stdin", *server.flags, stdin="Meant for the next command.")
    assert "Review." in str(server.requests) and "next command" not in str(server.requests)


@pytest.fixture
def open_pipe(monkeypatch):
    """Stdin is a pipe whose writer keeps it open."""
    (read_end, write_end), before = os.pipe(), set(threading.enumerate())
    with os.fdopen(read_end) as reader:
        monkeypatch.setattr("sys.stdin", reader)
        yield write_end
        os.close(write_end)
        for pump in set(threading.enumerate()) - before:  # it must not read from whatever gets the descriptor next
            pump.join(60)


def test_a_silent_pipe_does_not_hang(harness, monkeypatch, open_pipe):
    monkeypatch.setattr(stdin, "_FIRST_SECONDS", 0.01)
    assert stdin.task_text(Profile(), "Go.") == "Go."


def test_a_part_of_the_input_does_not_pass_for_the_whole(harness, monkeypatch, open_pipe):
    monkeypatch.setattr(stdin, "_FIRST_SECONDS", 60)
    monkeypatch.setattr(stdin, "_LATER_SECONDS", 0.01)
    os.write(open_pipe, b"a part")
    with pytest.raises(SetupError, match="may be incomplete"):
        stdin.task_text(Profile(), "Go.")


def test_events_are_lines_of_json_that_end_with_the_result(harness):
    done = harness.cli("run", "Go.", "--events", *harness.serve(["Done."]).flags)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert "turn_started" in [line["type"] for line in lines]
    assert (lines[-1]["type"], lines[-1]["data"]["answer"]) == ("result", "Done.")


def test_an_unchecked_run_says_so_and_can_be_made_to_fail(harness):
    server = harness.serve(lambda body: "Done.")
    assert "not verified" in harness.cli("run", "Go.", *server.flags).stderr
    result = json.loads(harness.cli("run", "Go.", "--require-verified", "--json", *server.flags).stdout)
    assert (result["reason"], result["answer"], result["unverified_answer"]) == ("unverified", None, "Done.")


def test_an_answer_survives_a_legacy_code_page(harness):
    done = harness.cli("run", "Go.", *harness.serve(["Done → 合计"]).flags, env={"PYTHONIOENCODING": "cp1252"})
    assert done.stdout == "Done → 合计\n"


def test_a_secret_setting_is_not_journaled_and_works_after_a_resume(harness, install):
    install("db", SECRET)
    server = harness.use("db").serve(["Ready.", call("connect"), "Done."])
    harness.cli("run", "Go.", "--session", "s", "--password", "plum-4471", *server.flags)
    assert json.loads(harness.cli("resume", "s", "Connect.", "--json").stdout)["trace"][0]["data"] is True
    assert not [file for file in harness.home.glob("journal*") if file.is_file() and b"plum-4471" in file.read_bytes()]
    assert harness.cli("delete", "s").returncode == 0 and not list((harness.home / "withheld").iterdir())


@pytest.mark.parametrize(
    "setting",
    [
        'plugins.db.password = "plum-4471"',
        'base_url = "http://ann:plum-4471@127.0.0.1/v1"',
        'instructions = "The data is at postgresql://ann:plum-4471@127.0.0.1/db"',
    ],
)
def test_nor_is_a_flow_that_holds_a_secret(harness, install, tmp_path, setting):
    install("db", SECRET.replace("settings.password.get_secret_value() ==", '"" !='))
    flow = harness.use("db").write("flow.toml", f'{setting}\n[[agents]]\nname = "a"\ntools = ["connect", "connect"]')
    assert harness.cli("run", "--flow", flow, "--session", "s", "--max-steps", 1).returncode == 4
    flow.unlink()
    store, other_home = f"--store=sqlite:///{harness.home}/journal.db", {"HARNESS_HOME": str(tmp_path / "other")}
    assert "the HARNESS_HOME in which it began" in harness.cli("resume", "s", store, env=other_home).stderr
    assert harness.cli("resume", "s", "--max-steps", 2).stdout == "true\n"
    assert not [file for file in harness.home.glob("journal*") if file.is_file() and b"plum-4471" in file.read_bytes()]
