import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness_host import SetupError
from harness_host.testing import call


class Shell:
    """Runs commands as a model would: through the tool, in one session."""

    python = shlex.quote(sys.executable)

    def __init__(self, harness, sandbox):
        self.harness, self.sandbox, self.workspace = harness, sandbox, harness.workspace
        harness.use("shell").configure(plugins={"shell": {"sandbox": sandbox, "probe": []}})

    def each(self, *calls, settings=None, **options):
        script = [call("shell", command=each) if isinstance(each, str) else each for each in calls]
        try:
            run = self.harness.run([*script, "Done."], plugins={"shell": settings or {}}, **options)
        except SetupError as error:
            if "The sandbox is set to" in str(error):
                pytest.skip(str(error))
            raise
        run.assert_completed()
        return [message.text for message in run.model.requests[-1].messages if message.role == "tool"]

    def git(self, line, folder=None):
        """Run git as the user would, outside the sandbox."""
        (Path.home() / ".gitconfig").write_text("[user]\nname=A\nemail=a@example.invalid\n[init]\ndefaultBranch=main\n")
        command = ["git", *shlex.split(line)]
        return subprocess.run(command, cwd=folder or self.workspace, check=True, capture_output=True, text=True).stdout

    def __call__(self, command, *, settings=None, **arguments):
        return self.each(call("shell", command=command, **arguments), settings=settings)[0]

    def py(self, code, **options):
        return self(f"{self.python} -IS -c {shlex.quote(code)}", **options)


@pytest.fixture(params=["namespaces", "landlock"])
def sandboxed(request, harness):
    return Shell(harness, request.param)


@pytest.fixture(params=["namespaces", "landlock", "off"])
def anywhere(request, harness):
    return Shell(harness, request.param)


@pytest.fixture(params=["namespaces", "bubblewrap", "landlock"])
def every_sandbox(request, harness):
    """Bubblewrap only makes the user namespace, so most tests need not be repeated under it."""
    return Shell(harness, request.param)


@pytest.fixture
def namespaces(harness):
    return Shell(harness, "namespaces")


@pytest.fixture
def landlock(harness):
    return Shell(harness, "landlock")


@pytest.fixture
def shell(harness):
    return Shell(harness, "auto")


@pytest.fixture
def eventually():
    def wait(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.02)

    return wait


class Sleeper:
    """A command that sleeps, and can be told from every other process by its argument."""

    def __init__(self):
        self._seconds = f"90.{int.from_bytes(os.urandom(6))}"

    def __str__(self):
        return f"sleep {self._seconds}"

    def count(self):
        found = 0
        for file in Path("/proc").glob("[0-9]*/cmdline"):
            try:
                found += file.read_bytes() == f"sleep\0{self._seconds}\0".encode()
            except OSError:
                continue
        return found


@pytest.fixture
def sleeper():
    return Sleeper()
