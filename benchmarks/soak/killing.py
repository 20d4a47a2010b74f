"""Runs `harness` in a real process, kills it at a random instant, and checks what must hold after any kill."""

import multiprocessing
import os
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager
from multiprocessing.connection import wait
from pathlib import Path

from harness_host import Host, ReplayedState, SessionClient, SQLiteStore, run_sync
from harness_host.cli.main import main
from harness_host.testing import ModelServer

# Each process is forked from one that has done the imports, which would otherwise be most of the time.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["preload"])
_ONE_POLL = threading.Lock()  # `start` polls every process, and two threads that poll one lose its exit code


def _harness(folder: Path, arguments: list[str]) -> None:
    os.chdir(folder / "work")
    os.environ["HARNESS_HOME"] = str(folder / "home")
    with open(os.devnull) as nothing, (folder / "output").open("w") as output:  # noqa: PTH123
        for source, stream in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(source.fileno(), stream)
    main(arguments)


class Victim:
    """The session `s`, with its own home folder and workspace."""

    def __init__(self, folder: Path, seed: int) -> None:
        self.folder, self.workspace, self.chance = folder, folder / "work", random.Random(seed)
        self.workspace.mkdir()
        self.client = SessionClient(SQLiteStore(folder / "home/journal.db"), host=Host(only=()))
        self.counts, self._known, self._checked = Counter(), {}, 0

    @contextmanager
    def serving(self, reply):
        with ModelServer(reply) as self._server:
            yield self._server.flags

    def run_and_kill(self, arguments: list[str], longest: float) -> bool:
        """Kill it within `longest` seconds of its taking up the session. Returns whether it completed first."""
        seen = len(self._events("s"))
        process = PROCESSES.Process(target=_harness, args=(self.folder, arguments))
        with _ONE_POLL:
            process.start()
        while not wait([process.sentinel], 0) and not run_sync(self.client.store.read("s", seen)):
            time.sleep(0.005)
        longest *= 1 + self.counts["kills"] / 10  # so that a session ends on a slow machine too
        has_ended = wait([process.sentinel], longest * self.chance.random() * self.chance.choice([0.1, 0.3, 1]))
        if not has_ended:
            process.kill()
        with _ONE_POLL:
            process.join()
        said = (self.folder / "output").read_text()
        # Three kills in a row inside a call stop the turn, which then goes on like any other.
        assert process.exitcode in (-9, 0, 3) or "consecutive_failures" in said, (process.exitcode, said)
        self._await_commands()
        self._check()
        status = self.states()[-1].status
        self.counts["kills"] += status == "running"
        return status == "completed" and process.exitcode == 0

    def effects(self) -> set[str]:
        log = self.workspace / "effects.log"
        effects = Counter(log.read_text().split() if log.exists() else ())
        assert set(effects.values()) <= {1}, f"a side effect happened twice: {effects}"
        return set(effects)

    def states(self) -> list[ReplayedState]:
        """The children's, and last the session's own."""
        names = sorted((row.session for row in self.client.sessions()), reverse=True)
        return [ReplayedState.replay(self._events(name)) for name in names]

    def calls(self, *tools: str):
        return [call for state in self.states() for call in state.all_calls.values() if call.tool in tools]

    def _events(self, session: str):
        return run_sync(self.client.store.read(session))

    def _await_commands(self) -> None:
        """A killed host's commands end a moment after it does."""
        deadline = time.monotonic() + 30
        while str(self.workspace) in _working_folders():
            assert time.monotonic() < deadline, "a command outlived its host"
            time.sleep(0.005)

    def _check(self) -> None:
        self.effects()
        for name in [row.session for row in self.client.sessions()]:
            events, known = self._events(name), self._known.get(name, [])
            assert events[: len(known)] == known, "the journal lost an event"
            self._known[name] = events
        texts = {}
        for state in self.states():
            for call in state.all_calls.values():
                texts.setdefault(call.id, []).append(call.text)
        requests, self._checked = self._server.requests[self._checked :], len(self._server.requests)
        for body in requests:
            assert _is_paired(body["messages"]), "a request was not validly paired"
            for message in (each for each in body["messages"] if each["role"] == "tool"):
                assert message["content"].startswith(tuple(texts[message["tool_call_id"]])), "a result was lost"


def _working_folders():
    for name in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        try:
            yield os.readlink(f"/proc/{name}/cwd")  # noqa: PTH115
        except OSError:
            continue


def _is_paired(messages) -> bool:
    waiting = set()
    for message in messages:
        if message["role"] == "tool" and message["tool_call_id"] in waiting:
            waiting.remove(message["tool_call_id"])
        elif waiting or message["role"] == "tool":
            return False
        else:
            waiting = {each["id"] for each in message.get("tool_calls", ())}
    return not waiting
